// SPDX-License-Identifier: MIT
#include "cli/usage/usage.h"

static const char *const forms[] = {
	"ls|verify [OPTION...] LOG",
	"restore [OPTION...] LOG REGION FILE",
	NULL,
};

static const struct usage_text verbs[] = {
	{ "ls", "List the checkpoints, and the regions of one." },
	{ "verify", "Read the checkpoints, and fail at the first damage." },
	{ "restore",
	  "Check a checkpoint, and only then write one of its regions to FILE, or to standard "
	  "output if FILE is `-`." },
	{},
};

static const struct usage_option options[] = {
	{ OPTION_EPOCH, "--epoch", "N",
	  "Use this checkpoint; by default the newest, and for `verify` all." },
	{ OPTION_JSON, "--json", NULL, "Print the result as one JSON object." },
	{},
};

static const struct usage_group groups[] = {
	{ "Options", options },
	{},
};

const struct command_usage checkpoint_usage = {
	.name = "checkpoint",
	.summary = "list, verify or restore from a log of checkpoints",
	.forms = forms,
	.about = "Reads a log that a program wrote through `netpath_checkpoint.h` or Python, and "
		 "never changes it.",
	.verbs = verbs,
	.groups = groups,
	.operands = ANY_FILE,
	.see_also = "libnetpath(3)",
};

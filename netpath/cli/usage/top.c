// SPDX-License-Identifier: MIT
#include "cli/usage/usage.h"

static const char *const forms[] = {
	"[--interval SECONDS] [--count N]",
	NULL,
};

static const struct usage_option options[] = {
	{ OPTION_INTERVAL, "--interval", "SECONDS", "The time between updates; default 1." },
	{ OPTION_COUNT, "--count", "N", "Print N updates, one below the other, and end.",
	  .more = "Without a terminal, updates are always printed in that way." },
	{},
};

static const struct usage_group groups[] = {
	{ "Options", options },
	{},
};

const struct command_usage top_usage = {
	.name = "top",
	.summary = "watch the flows of this host, the fastest first",
	.forms = forms,
	.about = "Shows the tables of `netpath stat` until `q` or Ctrl-C is pressed. As root, it "
		 "also traces the tokens of every socket while it runs, so that other programs "
		 "have fragment counts and hold times too.",
	.groups = groups,
	.see_also = "netpath-stat(1)",
};

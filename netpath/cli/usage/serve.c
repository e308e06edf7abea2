// SPDX-License-Identifier: MIT
#include "cli/usage/usage.h"

static const char *const forms[] = {
	"--listen ADDR [OPTION...] DIR|FILE...",
	NULL,
};

static const struct usage_option options[] = {
	{ OPTION_LISTEN, "--listen", "ADDR", "Where to listen for peers." },
	{},
};

static const struct usage_group groups[] = {
	{ "Options", options },
	{ TRANSFER_OPTIONS },
	{},
};

static const struct usage_text sections[] = {
	{ "Example",
	  " netpath serve --listen 0.0.0.0:7100 /models\n"
	  "A Python program on another host, with the same secret, then loads `/models/llama`:\n"
	  " netpath.load(\"netpath://storage:7100/llama\", model.state_dict())" },
	{ "What peers can read",
	  "The files are listed anew for each peer, which can read those, up to 1,048,576, and "
	  "nothing else. Below a DIR, names that start with a dot are left out. Links to files "
	  "are followed wherever they lead, and links to directories are not." },
	{},
};

const struct command_usage serve_usage = {
	.name = "serve",
	.summary = "let peers load a model or a data set from a directory",
	.forms = forms,
	.about = "Lets peers read the files as `netpath://HOST:PORT`, straight into their "
		 "memory. It writes no file, and runs until SIGINT, SIGTERM or SIGHUP.",
	.groups = groups,
	.sections = sections,
	.operands = ANY_FILE,
	.see_also = "netpath-send(1)",
};

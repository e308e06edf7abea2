// SPDX-License-Identifier: MIT
#include "cli/usage/usage.h"

static const char *const forms[] = {
	"[--queues N] [--mem KIND] [--force] [--json] IFACE",
	"--undo [--json] IFACE",
	NULL,
};

static const struct usage_option options[] = {
	{ OPTION_QUEUES, "--queues", "N",
	  "Receive queues to keep other traffic off; default 1, or as many as before.",
	  .more = "Each receiver takes one, or as many as its own `--queues`. Receivers take "
		  "these first, and others when they run out." },
	{ OPTION_MEM, "--mem", "KIND", "The memory for the trial; default `udmabuf`.",
	  .choices = BINDABLE_MEMORY },
	{ OPTION_FORCE, "--force", NULL, "Also try a driver or kernel that is not known to work.",
	  .more = "The same goes for a NIC that has refused a bind before." },
	{ OPTION_UNDO, "--undo", NULL, "Put the NIC back as it was found.",
	  .more = "If programs are receiving on it, the last of them does. Rules and an RSS "
		  "table that others have set since are kept, and flow steering stays on for "
		  "those rules." },
	{ OPTION_JSON, "--json", NULL, "Print the result as one JSON object." },
	{},
};

static const struct usage_group groups[] = {
	{ "Options", options },
	{},
};

static const struct usage_text sections[] = {
	{ "What it changes",
	  "It first checks what it can without touching the NIC. Then it turns on header split, "
	  "flow steering and hardware GRO, tries a bind, and takes the last free queues out of "
	  "RSS. If a step fails, it puts everything back. It needs a writable `/run/netpath` and "
	  "a link that is up.\n"
	  "For a VLAN or an active-backup bond it does this to each port beneath, the active one "
	  "first, and stops at the first that fails.\n"
	  "Running it again changes only what is amiss. A reboot or a reload of the driver ends "
	  "the setup, so run it from whatever brings the interface up." },
	{},
};

const struct command_usage setup_usage = {
	.name = "setup",
	.summary = "hand a NIC to netpath, and prepare it for devmem TCP",
	.forms = forms,
	.about = "Turns on what devmem TCP needs, tries a bind, and keeps the NIC so until a "
		 "reboot. From then on the default path receives on it with devmem. Both this "
		 "and `--undo` can restart the NIC, and need `CAP_NET_ADMIN`.",
	.groups = groups,
	.sections = sections,
	.operands = ANY_INTERFACE,
	.see_also = "netpath-doctor(1)",
};

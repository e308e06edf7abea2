// SPDX-License-Identifier: MIT
#include "cli/usage/usage.h"

static const char *const forms[] = {
	"[--json] [--fix] [IFACE]",
	"[--json] --read-back ADDR [--mem KIND] IFACE",
	NULL,
};

static const struct usage_option options[] = {
	{ OPTION_JSON, "--json", NULL, "Print the report as one JSON object." },
	{ OPTION_FIX, "--fix", NULL,
	  "First clear what killed processes left behind, turn on missing offloads and raise low "
	  "socket limits." },
	{ OPTION_READ_BACK, "--read-back", "ADDR",
	  "Also receive from `netpath bench --listen ADDR` on another host, and check that the "
	  "NIC's writes reach the memory.",
	  .more = "This needs IFACE and a receiver's privileges, and can restart the NIC." },
	{ OPTION_MEM, "--mem", "KIND", "The memory for `--read-back`; default `cuda`.",
	  .choices = BINDABLE_MEMORY },
	{},
};

static const struct usage_group groups[] = {
	{ "Options", options },
	{},
};

const struct command_usage doctor_usage = {
	.name = "doctor",
	.summary = "say whether devmem TCP can be used here, and what to fix",
	.forms = forms,
	.about = "Checks the host and IFACE, or else every interface but loopback, and ends with "
		 "a verdict for each direction. Run it as the user, and in the container, that "
		 "will make the transfers. It needs no privileges, and changes nothing without "
		 "`--fix` or `--read-back`.",
	.groups = groups,
	.operands = ANY_INTERFACE,
	.exit_status = "The exit status is 0 if nothing blocks devmem TCP, 1 if something does, "
		       "a fix failed or IFACE does not exist, and 2 for wrong usage.",
	.see_also = "netpath-setup(1)",
};

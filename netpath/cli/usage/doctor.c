// SPDX-License-Identifier: MIT
#include "cli/usage/usage.h"

static const char *const forms[] = {
	"[OPTION...] [IFACE]",
	"[OPTION...] --read-back ADDR [--mem KIND] IFACE",
	NULL,
};

static const struct usage_option options[] = {
	{ OPTION_PATH, "--path", "PATH",
	  "The path that has to work; default `auto`, or with IFACE `devmem`.",
	  .choices = "auto devmem tcp rdma" },
	{ OPTION_PEER, "--peer", "ADDR[,...]",
	  "Also check that each of these listeners answers and accepts the secret.",
	  .more = "The listener's library answers, so its program sees no peer. No payload moves." },
	{ OPTION_STORE, "--store", "ADDR[,...]",
	  "The same for stores, which also say how full they are." },
	{ OPTION_SECRET_FILE, "--secret-file", "FILE",
	  "Check this secret in place of the environment's.", .choices = ANY_FILE },
	{ OPTION_NO_AUTH, "--no-auth", NULL, "Connect with no secret." },
	{ OPTION_WAIT, "--wait", "SECONDS", "Wait this long for each listener to start." },
	{ OPTION_TIMEOUT, "--timeout", "SECONDS", "Give up on a silent listener; default 10." },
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
	.summary = "say which paths work here and to a peer, and what to fix",
	.forms = forms,
	.about = "Checks the build, the secret, the host and IFACE, or else every interface but "
		 "loopback. Run it as the user, and in the container, that "
		 "will make the transfers. It needs no privileges, and changes nothing without "
		 "`--fix` or `--read-back`.",
	.groups = groups,
	.operands = ANY_INTERFACE,
	.exit_status =
		"The exit status is 0 if the path works and every listener answers, 1 if not or if "
		"a fix failed, and 2 for wrong usage. `auto` works wherever `tcp` does, unless an "
		"interface that was handed to netpath is blocked. `devmem` and `rdma` need IFACE, "
		"or else any one interface, to be ready.",
	.see_also = "netpath-setup(1)",
};

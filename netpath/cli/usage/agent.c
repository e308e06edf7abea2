// SPDX-License-Identifier: MIT
#include "cli/usage/usage.h"

static const char *const forms[] = {
	"[OPTION...]",
	"attach --dev IFACE --address ADDRESS[/PREFIX]... [OPTION...] NETNS",
	"detach NETNS",
	NULL,
};

static const struct usage_text verbs[] = {
	{ "attach",
	  "Give a network namespace an interface that leases queues of a NIC. NETNS is a name of "
	  "`ip netns`, or a path such as `/proc/PID/ns/net`." },
	{ "detach", "Take that interface away." },
	{},
};

static const struct usage_option options[] = {
	{ OPTION_ALLOW_USER, "--allow-user", "USER",
	  "Serve this user as well as root; may be repeated.",
	  .more = "Users and groups are those of the agent's user namespace.",
	  .choices = ANY_USER },
	{ OPTION_ALLOW_GROUP, "--allow-group", "GROUP",
	  "Serve this group's members; may be repeated.", .choices = ANY_GROUP },
	{ OPTION_DEV, "--dev", "IFACE[,...]", "Serve only these NICs; may be repeated.",
	  .choices = ANY_INTERFACE },
	{ OPTION_MAX_QUEUES, "--max-queues", "N", "Receive queues for each user; default 16." },
	{ OPTION_MAX_RULES, "--max-rules", "N", "Steered connections for each user; default 256." },
	{ OPTION_MAX_CONNECTIONS, "--max-connections", "N",
	  "Connections to the agent for each user; default 64.",
	  .more = "A context makes one for each NIC that it receives on, and one for its socket "
		  "selector." },
	{ OPTION_NO_NIC_RESTART, "--no-nic-restart", NULL,
	  "Never interrupt the other traffic of a NIC." },
	{ OPTION_VERBOSE, "--verbose", NULL, "Report each refusal, and what BPF is missing." },
	{},
};

static const struct usage_option attach[] = {
	{ OPTION_DEV, "--dev", "IFACE", "The NIC whose queues are leased.",
	  .choices = ANY_INTERFACE },
	{ OPTION_ADDRESS, "--address", "ADDRESS",
	  "The namespace's address. Give one for IPv4, one for IPv6, or both.",
	  .more = "The network must route them to this host." },
	{ OPTION_QUEUES, "--queues", "N", "How many queues to lease; default 1." },
	{ OPTION_NAME, "--name", "NAME", "The interface's name in the namespace; default `np0`." },
	{},
};

static const struct usage_option detach[] = { {} };

static const struct usage_group groups[] = {
	{ "Options", options },
	{ "Options of attach", attach, .verb = "attach" },
	{ "Options of detach", detach, .verb = "detach" },
	{},
};

const struct command_usage agent_usage = {
	.name = "agent",
	.summary = "let workers without privileges receive with devmem TCP",
	.forms = forms,
	.about = "The agent, one for each host, sets up NICs, binds dma-bufs and steers "
		 "connections on behalf of workers, and cleans up when they die. Payload never "
		 "passes through it. It runs until SIGTERM or SIGINT, and then leaves the NICs "
		 "as it found them.",
	.verbs = verbs,
	.groups = groups,
	.operands = ANY_FILE,
	.files = "`/run/netpath/agent/socket`\tThe socket for workers, unless `$NETPATH_AGENT` "
		 "names another. Mount its directory into containers.\n"
		 "`/run/netpath/agent.admin`\tThe socket for `attach` and `detach`. Keep it out "
		 "of containers.\n"
		 "`/etc/default/netpath`\tIt can set `NETPATH_AGENT_OPTIONS` for "
		 "`netpath-agent.service`, which by default serves the group `netpath`.",
	.see_also = "ip-netns(8)",
};

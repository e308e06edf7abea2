// SPDX-License-Identifier: MIT
/* netpath agent: its options. */
#include <grp.h>
#include <pwd.h>
#include <stdio.h>

#include "agent/agent.h"
#include "cli/agent/manage.h"
#include "cli/cli.h"

#define MAX_LIMIT 65536

enum {
	OPTION_ALLOW_USER = 256,
	OPTION_ALLOW_GROUP,
	OPTION_DEV,
	OPTION_NO_NIC_RESTART,
	OPTION_VERBOSE,
	OPTION_MAX, /* plus the resource */
};

static const struct option options[] = {
	{ "allow-user", required_argument, NULL, OPTION_ALLOW_USER },
	{ "allow-group", required_argument, NULL, OPTION_ALLOW_GROUP },
	{ "dev", required_argument, NULL, OPTION_DEV },
	{ "max-connections", required_argument, NULL, OPTION_MAX + CONNECTIONS },
	{ "max-queues", required_argument, NULL, OPTION_MAX + QUEUES },
	{ "max-rules", required_argument, NULL, OPTION_MAX + RULES },
	{ "no-nic-restart", no_argument, NULL, OPTION_NO_NIC_RESTART },
	{ "verbose", no_argument, NULL, OPTION_VERBOSE },
	{ "help", no_argument, NULL, 'h' },
	{},
};

static bool look_up_id(const char *name, bool is_user, u64 *id)
{
	const struct passwd *user = is_user ? getpwnam(name) : NULL;
	const struct group *group = is_user ? NULL : getgrnam(name);

	if (user)
		*id = user->pw_uid;
	if (group)
		*id = group->gr_gid;
	return user || group;
}

static const char *add_id(struct id_set *set, const char *text, bool is_user)
{
	u64 id;

	if (set->count == POLICY_MAX_IDS)
		return "at most 64 values";
	if (!cli_parse_number(text, 0, UINT32_MAX - 1, &id) && !look_up_id(text, is_user, &id))
		return "a number, or a name that exists";
	set->ids[set->count++] = id;
	return NULL;
}

static const char *add_nics(struct agent *agent, const char *list)
{
	static const char expected[] = "up to 64 of the interfaces that 'ip link' lists";
	u32 before = agent->nr_nics;
	char name[64];

	while (np_parse_next_name(&list, name, sizeof(name))) {
		if (agent->nr_nics == AGENT_MAX_NICS ||
		    !if_indextoname(if_nametoindex(name), agent->nics[agent->nr_nics]))
			return expected;
		agent->nr_nics++;
	}
	/* No NICs at all would mean every NIC. */
	return agent->nr_nics > before ? NULL : expected;
}

/* Returns NULL, or what the value should be. */
static const char *take_option(struct agent *agent, int option, const char *value)
{
	u64 number;

	switch (option) {
	case OPTION_ALLOW_USER:
		return add_id(&agent->policy.users, value, true);
	case OPTION_ALLOW_GROUP:
		return add_id(&agent->policy.groups, value, false);
	case OPTION_DEV:
		return add_nics(agent, value);
	case OPTION_NO_NIC_RESTART:
		agent->may_restart = false;
		return NULL;
	case OPTION_VERBOSE:
		agent->verbose = true;
		return NULL;
	default:
		if (!cli_parse_number(value, 1, MAX_LIMIT, &number))
			return "a number from 1 to 65536";
		agent->policy.limits[option - OPTION_MAX] = number;
		return NULL;
	}
}

static void print_log(void *data, enum netpath_log_level level, const char *message)
{
	const struct agent *agent = data;
	char text[2 * NETPATH_MAX_TEXT];

	if (level != NETPATH_LOG_WARNING && !agent->verbose)
		return;
	np_copy_printable(text, sizeof(text), message, strlen(message));
	fprintf(stderr, "netpath: %s%s\n", level == NETPATH_LOG_WARNING ? "warning: " : "", text);
}

static int agent_run(int argc, char **argv)
{
	/* Static, since a client can keep its thread until the process ends. */
	static struct agent agent = { .log = { print_log, &agent }, .may_restart = true };
	const char *path = np_agent_path();
	struct netpath_error err;
	int option, index;

	if (argc > 1 && !strcmp(argv[1], "attach"))
		return manage_attach(argc - 1, argv + 1);
	if (argc > 1 && !strcmp(argv[1], "detach"))
		return manage_detach(argc - 1, argv + 1);

	policy_init(&agent.policy);
	while ((option = getopt_long(argc, argv, ":h", options, &index)) != -1) {
		const char *expected;

		if (option == 'h')
			return cli_help(&agent_command);
		if (option < OPTION_ALLOW_USER)
			return cli_bad_option(&agent_command, option, argv);
		expected = take_option(&agent, option, optarg);
		if (expected)
			return cli_usage_error(&agent_command, "--%s takes %s, not '%s'",
					       options[index].name, expected, optarg);
	}
	if (optind < argc)
		return cli_usage_error(&agent_command, "'%s' is neither attach nor detach",
				       argv[optind]);
	if (!path)
		return cli_usage_error(&agent_command,
				       "NETPATH_AGENT is off, which names no socket");
	return agent_serve(&agent, path, &err) ? cli_failure(&err, false) : EXIT_SUCCESS;
}

const struct command agent_command = {
	.name = "agent",
	.summary = "let workers without privileges receive with devmem TCP",
	.help = "usage: netpath agent [OPTION...]\n"
		"       netpath agent attach --dev IFACE --address ADDRESS[/PREFIX]... [OPTION...] NETNS\n"
		"       netpath agent detach NETNS\n"
		"\n"
		"Serve workers at $NETPATH_AGENT, or " NP_AGENT_SOCKET ", until a signal.\n"
		"\n"
		"  --allow-user USER     serve this user as well as root; may be repeated\n"
		"  --allow-group GROUP   serve this group's members; may be repeated\n"
		"  --dev IFACE[,...]     serve only these NICs; may be repeated\n"
		"  --max-queues N        receive queues for each user; default 16\n"
		"  --max-rules N         steered connections for each user; default 256\n"
		"  --max-connections N   connections to the agent for each user; default 64\n"
		"  --no-nic-restart      never interrupt the other traffic of a NIC\n"
		"  --verbose             report each refusal, and what BPF is missing\n"
		"\n"
		"attach gives a network namespace an interface that leases queues of a NIC.\n"
		"NETNS is a name of 'ip netns', or a path such as /proc/PID/ns/net.\n"
		"\n"
		"  --dev IFACE           the NIC\n"
		"  --address ADDRESS     one of IPv4, one of IPv6, or both; route them to this host\n"
		"  --queues N            how many to lease; default 1\n"
		"  --name NAME           of the interface in the namespace; default np0\n",
	.run = agent_run,
};

// SPDX-License-Identifier: MIT
/* netpath agent: its options. */
#include <grp.h>
#include <pwd.h>
#include <stdio.h>

#include "agent/agent.h"
#include "cli/agent/manage.h"
#include "cli/cli.h"

#define MAX_LIMIT 65536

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

static const char *set_limit(struct agent *agent, int resource, const char *text)
{
	u64 number;

	if (!cli_parse_number(text, 1, MAX_LIMIT, &number))
		return "a number from 1 to 65536";
	agent->policy.limits[resource] = number;
	return NULL;
}

static const char *take_option(int option, const char *value, void *data)
{
	struct agent *agent = data;

	switch (option) {
	case OPTION_ALLOW_USER:
		return add_id(&agent->policy.users, value, true);
	case OPTION_ALLOW_GROUP:
		return add_id(&agent->policy.groups, value, false);
	case OPTION_DEV:
		return add_nics(agent, value);
	case OPTION_MAX_CONNECTIONS:
		return set_limit(agent, CONNECTIONS, value);
	case OPTION_MAX_QUEUES:
		return set_limit(agent, QUEUES, value);
	case OPTION_MAX_RULES:
		return set_limit(agent, RULES, value);
	case OPTION_NO_NIC_RESTART:
		agent->may_restart = false;
		return NULL;
	default:
		agent->verbose = true;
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

int agent_main(int argc, char **argv)
{
	/* Static, since a client can keep its thread until the process ends. */
	static struct agent agent = { .log = { print_log, &agent }, .may_restart = true };
	const char *path = np_agent_path();
	struct netpath_error err;
	int status;

	if (argc > 1 && !strcmp(argv[1], "attach"))
		return manage_attach(argc - 1, argv + 1);
	if (argc > 1 && !strcmp(argv[1], "detach"))
		return manage_detach(argc - 1, argv + 1);

	policy_init(&agent.policy);
	status = cli_parse_options(argc, argv, take_option, &agent);
	if (status != OPTIONS_PARSED)
		return status;
	if (optind < argc)
		return cli_usage_error("'%s' is neither attach nor detach", argv[optind]);
	if (!path)
		return cli_usage_error("NETPATH_AGENT is off, which names no socket");
	return agent_serve(&agent, path, &err) ? cli_failure(&err, false) : EXIT_SUCCESS;
}

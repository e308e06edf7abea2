// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/agent/manage.h"
#include "cli/cli.h"
#include "nic/agent.h"
#include "nic/control.h"

enum {
	OPTION_DEV = 256,
	OPTION_ADDRESS,
	OPTION_QUEUES,
	OPTION_NAME,
};

static int open_namespace(const char *name, struct netpath_error *err)
{
	char path[PATH_MAX];
	int fd;

	snprintf(path, sizeof(path), "%s%s", strchr(name, '/') ? "" : "/run/netns/", name);
	fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (fd < 0)
		return np_fail(
			err, np_errno(),
			"cannot open %.200s: %s; name a namespace of 'ip netns', or a path such as /proc/PID/ns/net",
			path, np_strerror(errno));
	return fd;
}

static int ask_agent(struct np_agent_request request, const char *name, struct netpath_error *err)
{
	int netns = open_namespace(name, err), ret;
	struct np_agent agent;

	if (netns < 0)
		return netns;
	ret = np_agent_connect(&agent, NP_AGENT_ADMIN, err);
	if (ret == NP_AGENT_ABSENT) {
		np_error_set(err, ret, "no agent runs on this host; start 'netpath agent'");
	} else if (!ret) {
		ret = np_agent_call(&agent, request, netns, NULL, NULL, err);
		np_agent_disconnect(&agent);
	}
	close(netns);
	return ret;
}

static bool parse_address(const char *text, struct np_attachment *attachment)
{
	bool is_ipv6 = strchr(text, ':');
	u32 *prefix = is_ipv6 ? &attachment->ipv6_prefix : &attachment->ipv4_prefix;
	size_t length = strcspn(text, "/");
	u64 bits = is_ipv6 ? 128 : 32;
	char ip[INET6_ADDRSTRLEN];

	if (*prefix || length >= sizeof(ip) ||
	    (text[length] && !cli_parse_number(text + length + 1, 1, bits, &bits)))
		return false;
	*prefix = bits;
	snprintf(ip, sizeof(ip), "%.*s", (int)length, text);
	return is_ipv6 ? inet_pton(AF_INET6, ip, attachment->ipv6) == 1 :
			 inet_pton(AF_INET, ip, attachment->ipv4) == 1;
}

/* Returns NULL, or what the value should be. */
static const char *take_option(int option, const char *value, struct np_attachment *attachment)
{
	u64 number;

	switch (option) {
	case OPTION_ADDRESS:
		return parse_address(value, attachment) ? NULL :
							  "one ADDRESS[/PREFIX] of each family";
	case OPTION_QUEUES:
		if (!cli_parse_number(value, 1, NP_MAX_POOLS, &number))
			return "a number from 1 to 16";
		attachment->queues = number;
		return NULL;
	default:
		if (!*value || strlen(value) >= sizeof(attachment->name) || strpbrk(value, "%/: "))
			return "an interface name of up to 15 characters";
		memcpy(attachment->name, value, strlen(value) + 1);
		return NULL;
	}
}

int manage_attach(int argc, char **argv)
{
	static const struct option options[] = {
		{ "dev", required_argument, NULL, OPTION_DEV },
		{ "address", required_argument, NULL, OPTION_ADDRESS },
		{ "queues", required_argument, NULL, OPTION_QUEUES },
		{ "name", required_argument, NULL, OPTION_NAME },
		{ "help", no_argument, NULL, 'h' },
		{},
	};
	struct np_agent_request request = { .op = NP_AGENT_ATTACH,
					    .attachment = { .name = "np0", .queues = 1 } };
	struct np_attachment *attachment = &request.attachment;
	const char *nic = NULL, *expected;
	struct netpath_error err;
	struct np_link link;
	int option, index;

	while ((option = getopt_long(argc, argv, ":h", options, &index)) != -1) {
		if (option == 'h')
			return cli_help(&agent_command);
		if (option < OPTION_DEV)
			return cli_bad_option(&agent_command, option, argv);
		if (option == OPTION_DEV)
			nic = optarg;
		else if ((expected = take_option(option, optarg, attachment)))
			return cli_usage_error(&agent_command, "--%s takes %s, not '%s'",
					       options[index].name, expected, optarg);
	}
	if (argc - optind != 1 || !nic || !(attachment->ipv4_prefix || attachment->ipv6_prefix))
		return cli_usage_error(&agent_command,
				       "attach takes --dev, --address and one namespace");
	if (np_link_by_name(&link, nic, &err))
		return cli_failure(&err, false);
	request.ifindex = link.ifindex;
	return ask_agent(request, argv[optind], &err) ? cli_failure(&err, false) : EXIT_SUCCESS;
}

int manage_detach(int argc, char **argv)
{
	static const struct option options[] = { { "help", no_argument, NULL, 'h' }, {} };
	struct np_agent_request request = { .op = NP_AGENT_DETACH };
	int option = getopt_long(argc, argv, ":h", options, NULL);
	struct netpath_error err;

	if (option != -1)
		return option == 'h' ? cli_help(&agent_command) :
				       cli_bad_option(&agent_command, option, argv);
	if (argc - optind != 1)
		return cli_usage_error(&agent_command, "detach takes one namespace");
	return ask_agent(request, argv[optind], &err) ? cli_failure(&err, false) : EXIT_SUCCESS;
}

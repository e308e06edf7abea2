// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/agent/manage.h"
#include "cli/cli.h"
#include "nic/agent.h"
#include "nic/control.h"

struct attach {
	const char *nic;
	struct np_agent_request request;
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

static const char *take_option(int option, const char *value, void *data)
{
	struct attach *attach = data;
	struct np_attachment *attachment = &attach->request.attachment;
	u64 number;

	switch (option) {
	case OPTION_DEV:
		attach->nic = value;
		return NULL;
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
	struct attach attach = { .request = { .op = NP_AGENT_ATTACH,
					      .attachment = { .name = "np0", .queues = 1 } } };
	int status = cli_parse_verb_options("attach", argc, argv, take_option, &attach);
	const struct np_attachment *attachment = &attach.request.attachment;
	struct netpath_error err;
	struct np_link link;

	if (status != OPTIONS_PARSED)
		return status;
	if (argc - optind != 1 || !attach.nic ||
	    !(attachment->ipv4_prefix || attachment->ipv6_prefix))
		return cli_usage_error("attach takes --dev, --address and one namespace");
	if (np_link_by_name(&link, attach.nic, &err))
		return cli_failure(&err, false);
	attach.request.ifindex = link.ifindex;
	return ask_agent(attach.request, argv[optind], &err) ? cli_failure(&err, false) :
							       EXIT_SUCCESS;
}

int manage_detach(int argc, char **argv)
{
	int status = cli_parse_verb_options("detach", argc, argv, NULL, NULL);
	struct np_agent_request request = { .op = NP_AGENT_DETACH };
	struct netpath_error err;

	if (status != OPTIONS_PARSED)
		return status;
	if (argc - optind != 1)
		return cli_usage_error("detach takes one namespace");
	return ask_agent(request, argv[optind], &err) ? cli_failure(&err, false) : EXIT_SUCCESS;
}

// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <unistd.h>

#include "base/address.h"
#include "cli/options.h"
#include "memory/memory.h"

#define MAX_TIMEOUT_S 1000000

struct takers {
	struct transfer_options *options;
	option_fn *take_own;
	void *data;
};

static const char *parse_path(const char *text, enum netpath_path *path)
{
	for (*path = 0; netpath_path_name(*path); ++*path)
		if (!strcmp(text, netpath_path_name(*path)))
			return NULL;
	return "auto, devmem, tcp or rdma";
}

static const char *parse_count(const char *text, u32 *count)
{
	u64 number;

	if (!cli_parse_number(text, 1, NETPATH_MAX_LANES, &number))
		return "a number from 1 to 16";
	*count = number;
	return NULL;
}

const char *option_parse_timeout(const char *text, u32 *timeout_ms)
{
	double seconds;

	if (!np_parse_duration(text, &seconds) || seconds < 0.001 || seconds > MAX_TIMEOUT_S)
		return TIMEOUT_WANTED;
	/* In floating point, 1.001 * 1000 is just below 1001. */
	*timeout_ms = (u32)(seconds * 1000 + 0.001);
	return NULL;
}

const char *option_parse_delay(const char *text, u32 *delay_ms)
{
	double seconds;

	*delay_ms = 0;
	if (np_parse_duration(text, &seconds) && seconds == 0)
		return NULL;
	return option_parse_timeout(text, delay_ms);
}

const char *option_append(char **list, const char *value)
{
	char *all;

	if (asprintf(&all, "%s %s", *list ?: "", value) < 0)
		return "a list that fits in memory";
	free(*list);
	*list = all;
	return NULL;
}

static const char *take_common(int option, const char *value, struct transfer_options *options)
{
	struct netpath_ctx_opts *ctx = &options->ctx;
	u64 size;

	switch (option) {
	case OPTION_PATH:
		options->path_given = true;
		return parse_path(value, &ctx->path);
	case OPTION_MEM:
		ctx->memory = value;
		return np_memory_kind(value) ? NULL : "host, udmabuf, dmaplane, bar or cuda";
	case OPTION_DEV:
		ctx->interfaces = value;
		return NULL;
	case OPTION_LANES:
		return parse_count(value, &ctx->lanes);
	case OPTION_QUEUES:
		return parse_count(value, &ctx->queues);
	case OPTION_POOL:
		if (!np_parse_size(value, &size) || !size)
			return "a size above 0, such as 64M or 1.5GiB";
		ctx->pool_size = size;
		return NULL;
	case OPTION_RX_PAGE:
		if (!np_parse_size(value, &size) || size < 4 * KiB || size > 2 * MiB ||
		    size & (size - 1))
			return "a power of two from 4K to 2M";
		ctx->rx_page_size = size;
		return NULL;
	case OPTION_TRAFFIC_CLASS:
		if (!cli_parse_number(value, 0, UINT8_MAX, &size))
			return "a number from 0 to 255, such as 104 for DSCP 26";
		ctx->traffic_class = size;
		return NULL;
	case OPTION_TIMEOUT:
		return option_parse_timeout(value, &ctx->timeout_ms);
	case OPTION_WAIT:
		return option_parse_delay(value, &ctx->connect_wait_ms);
	case OPTION_ADVERTISE:
		ctx->advertise = value;
		if (np_host_port_parse_advertised(&(struct np_host_port){}, value, NULL))
			return "the HOST, HOST:PORT or [IPv6]:PORT that peers connect to";
		return NULL;
	case OPTION_SECRET_FILE:
		options->secret_file = value;
		return *value ? NULL : "the name of a file";
	default:
		ctx->flags |= option == OPTION_NO_AUTH ? NETPATH_CTX_NO_AUTH : 0;
		ctx->flags |= option == OPTION_NO_NIC_RESTART ? NETPATH_CTX_NO_NIC_RESTART : 0;
		options->checksum |= option == OPTION_CHECKSUM;
		options->json |= option == OPTION_JSON;
		options->verbose |= option == OPTION_VERBOSE;
		return NULL;
	}
}

static const char *take_any(int option, const char *value, void *data)
{
	const struct takers *takers = data;

	if (option <= OPTION_LAST_OF_TRANSFERS)
		return take_common(option, value, takers->options);
	return takers->take_own(option, value, takers->data);
}

int transfer_options_parse(int argc, char **argv, struct transfer_options *options, option_fn *take,
			   void *data)
{
	int status;

	*options = (struct transfer_options){ .ctx.size = sizeof(options->ctx) };
	status = cli_parse_options(argc, argv, take_any, &(struct takers){ options, take, data });
	if (status != OPTIONS_PARSED)
		return status;
	if (options->secret_file && options->ctx.flags & NETPATH_CTX_NO_AUTH)
		return cli_usage_error("--secret-file and --no-auth exclude each other");
	if (options->ctx.traffic_class && options->ctx.path != NETPATH_PATH_RDMA)
		return cli_usage_error("--traffic-class needs --path rdma");
	return OPTIONS_PARSED;
}

int transfer_options_check_address(const char *text)
{
	struct np_host_port parsed;
	struct netpath_error err;

	if (np_host_port_parse(&parsed, text, &err))
		return cli_usage_error("%s", err.message);
	return OPTIONS_PARSED;
}

static void print_log(void *data, enum netpath_log_level level, const char *message)
{
	const struct transfer_options *options = data;

	if (level == NETPATH_LOG_WARNING || options->verbose)
		fprintf(stderr, "netpath: %s%s\n", level == NETPATH_LOG_WARNING ? "warning: " : "",
			message);
}

void transfer_options_name_secret(const struct transfer_options *options)
{
	if (!options->secret_file)
		return;
	unsetenv("NETPATH_SECRET");
	setenv("NETPATH_SECRET_FILE", options->secret_file, 1);
}

int transfer_options_open(struct transfer_options *options, struct netpath_ctx **ctx,
			  struct netpath_error *err)
{
	if (!options->ctx.memory && options->ctx.path == NETPATH_PATH_DEVMEM)
		options->ctx.memory = "udmabuf";
	if (!options->ctx.memory && options->ctx.path == NETPATH_PATH_RDMA)
		options->ctx.memory = "dmaplane";
	transfer_options_name_secret(options);
	options->ctx.log = print_log;
	options->ctx.log_data = options;
	return netpath_ctx_create(&options->ctx, ctx, err);
}

void transfer_options_announce(const struct transfer_options *options, struct netpath_ctx *ctx,
			       const char *address)
{
	char line[4 * NETPATH_MAX_BLOB], text[NETPATH_MAX_BLOB];
	struct np_host_port name;
	size_t length = 0;

	np_host_port_parse(&name, address, NULL);
	if (name.port && !options->verbose && !isatty(STDERR_FILENO))
		return;
	/* In one write, since a script may be reading. */
	for (u32 i = 0;
	     length < sizeof(line) && netpath_address_text(ctx, i, text, sizeof(text)) > 0; i++)
		length += snprintf(line + length, sizeof(line) - length, "%s%s", i ? " and " : "",
				   text);
	fprintf(stderr, "netpath: listening on %s\n", length ? line : address);
}

int transfer_options_listen(const struct transfer_options *options, struct netpath_ctx *ctx,
			    const char *address, struct netpath_error *err)
{
	int port = netpath_listen(ctx, address, err);

	if (port < 0)
		return port;
	transfer_options_announce(options, ctx, address);
	return 0;
}

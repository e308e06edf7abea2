// SPDX-License-Identifier: MIT
/* ncdevmem's flags, and the few that netpath adds. */
#include "cli/cat/cat.h"
#include "cli/cat/pattern.h"
#include "cli/options.h"
#include "nic/nic.h"

#define DEFAULT_TX_POOL	   (16 * MiB)
#define DEFAULT_TIMEOUT_MS 30000
#define MAX_POOL	   (MiB * MiB)
#define UNSET		   UINT64_MAX

/* What makes sense only together with other flags. */
struct flags {
	struct cat_options *options;
	bool listen;
	u64 port;
};

static const char *parse_ip(const char *given, union np_address *address)
{
	char text[NP_HOST_MAX];
	struct in6_addr ip;

	np_trim_copy(text, sizeof(text), given);
	if (inet_pton(AF_INET, text, &ip) == 1)
		np_address_init(address, AF_INET, &ip, 0);
	else if (inet_pton(AF_INET6, text, &ip) != 1)
		return "an IPv4 or IPv6 address, without a port";
	else if (IN6_IS_ADDR_V4MAPPED(&ip))
		np_address_init(address, AF_INET, &ip.s6_addr[12], 0);
	else
		np_address_init(address, AF_INET6, &ip, 0);
	return NULL;
}

static const char *parse_page_size(const char *text, u64 *size)
{
	char *end = NULL;

	/* ncdevmem takes this one flag in hexadecimal too. */
	if (!strncmp(text, "0x", 2))
		*size = strtoull(text, &end, 16);
	if ((end ? *end : !np_parse_size(text, size)) || *size & (*size - 1) ||
	    (*size && *size < 4 * KiB) || *size > 2 * MiB)
		return "a power of two from 4K to 2M";
	return NULL;
}

static const char *parse_memory(const char *text)
{
	const struct np_memory_ops *kind = np_memory_kind(text);

	return kind && kind->exports ? NULL :
				       "memory that a NIC can bind: udmabuf, dmaplane, bar or cuda";
}

static const char *take_option(int option, const char *value, void *data)
{
	struct flags *flags = data;
	struct cat_options *options = flags->options;

	switch (option) {
	case 'f':
		options->interface = value;
		return *value ? NULL : "the name of an interface";
	case 's':
		return parse_ip(value, &options->server);
	case 'c':
		return parse_ip(value, &options->client);
	case 'p':
		return cli_parse_number(value, 0, UINT16_MAX, &flags->port) ? NULL :
									      "a port up to 65535";
	case 'v':
		if (!cli_parse_number(value, 0, PATTERN_MAX_PERIOD, &options->period) ||
		    options->period == 1)
			return "the length of the pattern, from 2 to 256";
		return NULL;
	case 't':
		if (!cli_parse_number(value, 0, NP_MAX_QUEUES - 1, &options->first_queue))
			return "a queue from 0 to 1023";
		return NULL;
	case 'q':
		if (!cli_parse_number(value, 1, NP_MAX_QUEUES, &options->nr_queues))
			return "a number from 1 to 1024";
		return NULL;
	case 'z':
		return np_parse_size(value, &options->chunk) ? NULL : "a size, such as 4K";
	case 'b':
		return parse_page_size(value, &options->page_size);
	case OPTION_MEM:
		options->memory = value;
		return parse_memory(value);
	case OPTION_POOL:
		if (!np_parse_size(value, &options->pool_size) || !options->pool_size ||
		    options->pool_size > MAX_POOL)
			return "a size up to 1024G, such as 64M";
		return NULL;
	case OPTION_WAIT:
		return option_parse_delay(value, &options->wait_ms);
	case OPTION_TIMEOUT:
		return option_parse_timeout(value, &options->idle_ms);
	default:
		flags->listen |= option == 'l';
		options->skip_setup |= option == 'n';
		options->devmem_only |= option == 'L';
		options->json |= option == OPTION_JSON;
		return NULL;
	}
}

/* Returns NULL, or what is wrong. */
static const char *check_together(const struct cat_options *options, const struct flags *flags)
{
	int server = options->server.any.sa_family, client = options->client.any.sa_family;

	if (!options->interface)
		return "name the interface with -f";
	if ((options->first_queue == NP_ANY_QUEUE) != !options->nr_queues)
		return "give both -t and -q, or neither";
	if (!server && (client || flags->listen || flags->port != UNSET))
		return "give the listener's address with -s";
	if (server && flags->port == UNSET)
		return "give the port with -p";
	if (server && !flags->port && !flags->listen)
		return "only a listener can take port 0; give its port with -p";
	if (client && client != server)
		return "-s and -c must both be IPv4 or both be IPv6";
	return NULL;
}

static void complete_addresses(struct cat_options *options, u16 port)
{
	if (options->role == CAT_PROBE)
		np_address_init(&options->server, AF_INET, &in6addr_any, 0);
	else
		np_address_set_port(&options->server, port);

	/* As in ncdevmem, a named client uses the server's port number. */
	if (options->client.any.sa_family)
		np_address_set_port(&options->client, port);
	else
		np_address_init(&options->client, options->server.any.sa_family, &in6addr_any, 0);
}

static void complete(struct cat_options *options, const struct flags *flags)
{
	if (options->server.any.sa_family)
		options->role = flags->listen ? CAT_RECEIVE : CAT_SEND;
	complete_addresses(options, flags->port);
	if (!options->pool_size && options->role == CAT_SEND)
		options->pool_size = DEFAULT_TX_POOL;
	options->nr_queues = options->nr_queues ?: 1;
	options->chunk = options->chunk ?: CAT_BATCH;
	options->timeout_ms = options->idle_ms ?: DEFAULT_TIMEOUT_MS;
}

int cat_parse_options(struct cat_options *options, int argc, char **argv)
{
	struct flags flags = { .options = options, .port = UNSET };
	const char *problem;
	int status;

	*options = (struct cat_options){ .memory = "udmabuf", .first_queue = NP_ANY_QUEUE };
	status = cli_parse_options(argc, argv, take_option, &flags);
	if (status != OPTIONS_PARSED)
		return status;
	if (optind < argc)
		return cli_usage_error(
			"unexpected '%s'; give the address with -s and the port with -p",
			argv[optind]);
	problem = check_together(options, &flags);
	if (problem)
		return cli_usage_error("%s", problem);
	complete(options, &flags);
	return OPTIONS_PARSED;
}

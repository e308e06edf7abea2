// SPDX-License-Identifier: MIT
/* What the three roles share: the NIC, the memory device, and the result. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/cat/cat.h"
#include "cli/json.h"
#include "cli/options.h"
#include "nic/nic.h"
#include "nic/port.h"

static const char help[] =
	"usage: netpath cat -f IFACE -l -s IP -p PORT [OPTION...]   receive to standard output\n"
	"       netpath cat -f IFACE -s IP -p PORT [OPTION...]      send standard input\n"
	"       netpath cat -f IFACE [OPTION...]                    try the NIC, and restore it\n"
	"\n"
	"One raw TCP stream through device memory. The peer may be ncdevmem, nc or socat.\n"
	"\n"
	"  -f IFACE           the interface\n"
	"  -l                 listen for one connection\n"
	"  -s IP              the listener's address\n"
	"  -c IP              the sender's address; its port is then PORT as well\n"
	"  -p PORT            the listener's port; with -l, 0 takes a free one\n"
	"  --mem KIND         udmabuf (default), dmaplane[:NODE], bar[:PROVIDER] or cuda[:N]\n"
	"  --pool SIZE        of each dma-buf; default 64M to receive, 16M to send\n"
	"  --timeout SECONDS  give up on a peer that makes no progress; by default a sender\n"
	"                     waits 30 and a listener for ever\n"
	"  --json             print the result as one JSON object; on standard error if\n"
	"                     standard output carries the stream\n"
	"Receiving:\n"
	"  -v N               print no bytes, but check that they are 1 to N-1 and a newline,\n"
	"                     repeated\n"
	"  -t QUEUE -q COUNT  bind COUNT queues from QUEUE on; default the last free one\n"
	"  -b SIZE            receive page size; default the system's page size\n"
	"  -n                 only bind: leave header split, RSS and rules alone\n"
	"  -L                 fail if any byte misses the dma-buf\n"
	"Sending:\n"
	"  --wait SECONDS     wait this long for the listener to start\n"
	"  -z SIZE            split each send into chunks of at most SIZE\n"
	"\n" CLI_UNITS_HELP;

int cat_run_copies(struct cat *cat, struct netpath_error *err)
{
	int ret = cat->job.count ? np_job_run(&cat->job, cat->device.ops->copy) : 0;

	cat->job.count = 0;
	if (ret)
		return np_fail(err, ret, "cannot copy between %s memory and the host: %s",
			       cat->options.memory, np_strerror(ret));
	return 0;
}

/* Before anything is opened, which could otherwise take a closed stream's number. */
static int take_stream(struct cat *cat, struct netpath_error *err)
{
	const struct cat_options *options = &cat->options;
	bool sending = options->role == CAT_SEND;

	if (options->role == CAT_PROBE || (!sending && options->period))
		return 0;
	cat->stream = fcntl(sending ? STDIN_FILENO : STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
	if (cat->stream < 0)
		return np_fail_errno(err, "cannot use standard %s", sending ? "input" : "output");
	/* Nothing that is printed from here on can get into the stream. */
	if (!sending)
		dup2(STDERR_FILENO, STDOUT_FILENO);
	return 0;
}

static int find_nic(struct cat *cat, struct netpath_error *err)
{
	int ret = np_link_by_name(&cat->link, cat->options.interface, err);

	if (ret)
		return ret;
	np_address_set_scope(&cat->options.server, cat->link.ifindex);
	np_address_set_scope(&cat->options.client, cat->link.ifindex);
	if (cat->options.role == CAT_SEND)
		return np_nic_check_tx(&cat->link, err);
	return np_link_port(&cat->link, &cat->link, err) ?: np_nic_check_rx(&cat->link, err);
}

static int play_role(struct cat *cat, struct netpath_error *err)
{
	static int (*const roles[])(struct cat *, struct netpath_error *) = {
		[CAT_PROBE] = cat_probe,
		[CAT_RECEIVE] = cat_receive,
		[CAT_SEND] = cat_send,
	};
	int ret = np_device_open(&cat->device, cat->options.memory, err);

	if (ret)
		return ret;
	cat->job.device = &cat->device;
	ret = np_buffer_alloc(&cat->bounce, &cat->device, CAT_BATCH, NP_FOR_STAGING, err);
	if (!ret) {
		ret = roles[cat->options.role](cat, err);
		np_buffer_free(&cat->bounce);
	}
	np_job_free(&cat->job);
	np_device_close(&cat->device);
	return ret;
}

static void print_json(const struct cat *cat)
{
	const struct cat_totals *totals = &cat->totals;
	u64 bounced = totals->linear_bytes + totals->ordinary_bytes;
	struct json json = {};

	json_open(&json, NULL, '{');
	json_string(&json, "path", netpath_path_name(NETPATH_PATH_DEVMEM));
	json_string(&json, "remote", totals->peer);
	json_uint(&json, "bytes", totals->bytes);
	json_double(&json, "seconds", (double)(totals->ended - totals->started) / NSEC_PER_SEC);
	json_uint(&json, "devmem_bytes", totals->bytes - bounced);
	json_uint(&json, "bounced_bytes", bounced);
	if (cat->options.role == CAT_RECEIVE) {
		json_uint(&json, "linear_bytes", totals->linear_bytes);
		json_uint(&json, "ordinary_bytes", totals->ordinary_bytes);
		json_uint(&json, "fragments", totals->fragments);
		json_bool(&json, "validated", cat->options.period);
	}
	json_close(&json, '}');
}

static int run(int argc, char **argv)
{
	struct cat cat = { .stream = -1 };
	int status = cat_parse_options(&cat.options, argc, argv);
	struct netpath_error err;

	if (status != OPTIONS_PARSED)
		return status;
	cli_catch_signals();
	if (take_stream(&cat, &err) || find_nic(&cat, &err) || play_role(&cat, &err))
		return cli_failure(&err, cat.options.json);
	if (cat.options.role != CAT_PROBE && cat.options.json)
		print_json(&cat);
	else if (cat.options.role == CAT_RECEIVE && cat.options.period)
		printf("Validated %llu bytes\n", cat.totals.bytes);
	return EXIT_SUCCESS;
}

const struct command cat_command = {
	.name = "cat",
	.summary = "send or receive a raw TCP stream, with ncdevmem's flags",
	.help = help,
	.run = run,
};

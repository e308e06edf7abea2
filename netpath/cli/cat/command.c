// SPDX-License-Identifier: MIT
/* What the three roles share: the NIC, the memory device, and the result. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/cat/cat.h"
#include "cli/json.h"
#include "nic/nic.h"
#include "nic/port.h"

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

int cat_main(int argc, char **argv)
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

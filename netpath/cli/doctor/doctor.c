// SPDX-License-Identifier: MIT
/* netpath doctor: which checks there are, and running them. */
#include <stdio.h>

#include "cli/doctor/checks.h"
#include "store/members.h"

#define TIMEOUT_MS 10000

struct check {
	const char *name; /* part of the JSON interface */
	enum direction affects; /* unless a finding says otherwise */
	check_fn *run;
	check_fn *fix;
	bool every_path; /* what it finds blocked stops tcp too; on an interface, if that was named */
};

static const struct check host_checks[] = {
	{ "build", NEITHER, check_build },
	{ "kernel", BOTH, check_kernel },
	{ "privileges", RECEIVE, check_privileges },
	{ "agent", RECEIVE, check_agent },
	{ "interfaces", BOTH, check_interfaces },
	{ "memory", BOTH, check_memory },
	{ "gpu_modules", NEITHER, check_gpu_modules },
	{ "gpu_dmabuf", NEITHER, check_gpu_dmabuf },
	{ "gpu_bar1", NEITHER, check_gpu_bar1 },
	{ "io_uring", BOTH, check_io_uring },
	{ "socket_limits", BOTH, check_socket_limits, fix_socket_limits },
	{ "open_files", BOTH, check_open_files },
	{ "bpf_guard", NEITHER, check_bpf_guard, .every_path = true },
	{ "bpf_tracing", NEITHER, check_bpf_tracing },
	{ "bpf_views", NEITHER, check_bpf_views },
	{ "orphans", NEITHER, check_orphans, fix_orphans },
	{ "secret", NEITHER, check_secret, .every_path = true },
	{ "peer", NEITHER, check_peers, .every_path = true },
	{ "store", NEITHER, check_stores, .every_path = true },
	{},
};

/* Those that affect neither direction run whatever the driver can do. */
static const struct check interface_checks[] = {
	{ "driver", NEITHER, check_driver },
	{ "ports", NEITHER, check_ports },
	{ "leftovers", NEITHER, check_leftovers, fix_leftovers },
	{ "subnet", NEITHER, check_subnet },
	{ "setup", RECEIVE, check_setup },
	{ "link", BOTH, check_link, .every_path = true },
	{ "header_split", RECEIVE, check_header_split },
	{ "threshold", RECEIVE, check_threshold },
	{ "ntuple", RECEIVE, check_ntuple },
	{ "rss", RECEIVE, check_rss },
	{ "queues", RECEIVE, check_queues },
	{ "rules", RECEIVE, check_rules },
	{ "arfs", RECEIVE, check_arfs },
	{ "xdp", RECEIVE, check_xdp },
	{ "offloads", BOTH, check_offloads, fix_offloads },
	{ "iommu", BOTH, check_iommu },
	{ "numa", BOTH, check_numa },
	{ "pcie_link", BOTH, check_pcie_link },
	{ "pcie_path", BOTH, check_pcie_path },
	{ "rdma", NEITHER, check_rdma },
	{ "read_back", NEITHER, check_read_back },
	{},
};

static void run_checks(struct report *report, const struct check *check,
		       const struct subject *subject, bool fixing)
{
	for (; check->name; check++) {
		check_fn *step = fixing ? check->fix : check->run;
		bool ruled_out = subject && check->affects && !(check->affects & subject->possible);

		report->every_path = check->every_path && (!subject || report->request->interface);
		if (!step || (ruled_out && !report->every_path))
			continue;
		report->check = check->name;
		report->affects = check->affects;
		step(report, subject);
	}
}

static void visit_interface(struct report *report, bool fixing)
{
	struct section *section = report->section;
	struct netpath_error err;
	struct subject subject;

	if (!subject_open(&subject, &section->link, &err)) {
		memcpy(section->driver, subject.driver.driver, sizeof(section->driver) - 1);
		run_checks(report, interface_checks, &subject, fixing);
		subject_close(&subject);
	} else if (!fixing) {
		report->check = "link";
		report->affects = BOTH;
		report->every_path = report->request->interface;
		report_error(report, STATUS_BLOCKED, &err);
	}
}

static void visit_all(struct report *report, bool fixing)
{
	report->section = &report->host;
	run_checks(report, host_checks, NULL, fixing);
	for (size_t i = 0; i < report->nr_interfaces; i++) {
		report->section = &report->interfaces[i];
		visit_interface(report, fixing);
	}
}

static int choose_one(struct report *report, const char *name, struct netpath_error *err)
{
	report->interfaces = calloc(1, sizeof(struct section));
	if (!report->interfaces)
		return np_fail_nomem(err);
	report->nr_interfaces = 1;
	return np_link_by_name(&report->interfaces->link, name, err);
}

static int choose_all(struct report *report, struct netpath_error *err)
{
	struct if_nameindex *names = if_nameindex();
	size_t count = 0;

	if (!names)
		return np_fail_errno(err, "cannot list the interfaces");
	while (names[count].if_index)
		count++;
	report->interfaces = calloc(count + 1, sizeof(struct section));
	for (size_t i = 0; report->interfaces && i < count; i++) {
		struct np_link *link = &report->interfaces[report->nr_interfaces].link;

		/* One that has vanished meanwhile is simply left out. */
		if (!np_link_by_index(link, (int)names[i].if_index, NULL) && !link->loopback)
			report->nr_interfaces++;
	}
	if_freenameindex(names);
	return report->interfaces ? 0 : np_fail_nomem(err);
}

static char *make_printable(char *text)
{
	np_copy_printable(text, strlen(text) + 1, text, strlen(text));
	return text;
}

static int examine(struct report *report, struct netpath_error *err)
{
	const char *name = report->request->interface;
	int ret = name ? choose_one(report, name, err) : choose_all(report, err);

	if (ret)
		return ret;
	/* Fixes come first, so that the findings describe what they left. */
	if (report->request->fix)
		visit_all(report, true);
	visit_all(report, false);
	return report->incomplete ? np_fail_nomem(err) : 0;
}

static int diagnose(const struct request *request)
{
	struct report report = { .request = request };
	bool json = request->options.json;
	struct netpath_error err;
	int status;

	transfer_options_name_secret(&request->options);
	if (examine(&report, &err)) {
		make_printable(err.message);
		status = cli_failure(&err, json);
	} else {
		(json ? report_print_json : report_print_text)(&report);
		status = report_obstacle(&report) ? EXIT_FAILURE : EXIT_SUCCESS;
	}
	report_free(&report);
	return status;
}

static int settle_read_back(struct request *request)
{
	struct netpath_ctx_opts *ctx = &request->options.ctx;

	if (!request->read_back)
		return ctx->memory ? cli_usage_error("--mem goes with --read-back") :
				     OPTIONS_PARSED;
	if (!request->interface)
		return cli_usage_error("--read-back needs the interface to test");
	if (ctx->path != NETPATH_PATH_DEVMEM)
		return cli_usage_error("--read-back tests only the devmem path");
	ctx->memory = ctx->memory ?: "cuda";
	return transfer_options_check_address(request->read_back);
}

static int check_addresses(const char *list)
{
	struct netpath_error err;

	return list && np_store_check_addresses(list, &err) ? cli_usage_error("%s", err.message) :
							      OPTIONS_PARSED;
}

static const char *take_option(int option, const char *value, void *data)
{
	struct request *request = data;

	request->fix |= option == OPTION_FIX;
	if (option == OPTION_READ_BACK)
		request->read_back = value;
	if (option == OPTION_PEER || option == OPTION_STORE)
		return option_append(option == OPTION_PEER ? &request->peers : &request->stores,
				     value);
	return NULL;
}

static int parse(int argc, char **argv, struct request *request)
{
	struct transfer_options *options = &request->options;
	int status = transfer_options_parse(argc, argv, options, take_option, request);

	if (status != OPTIONS_PARSED)
		return status;
	if (argc - optind > 1)
		return cli_usage_error("name at most one interface");
	request->interface = argv[optind];
	if (request->interface && !options->path_given)
		options->ctx.path = NETPATH_PATH_DEVMEM;
	options->ctx.timeout_ms = options->ctx.timeout_ms ?: TIMEOUT_MS;
	status = check_addresses(request->peers);
	if (status == OPTIONS_PARSED)
		status = check_addresses(request->stores);
	return status == OPTIONS_PARSED ? settle_read_back(request) : status;
}

int doctor_main(int argc, char **argv)
{
	struct request request = {};
	int status = parse(argc, argv, &request);

	if (status == OPTIONS_PARSED)
		status = diagnose(&request);
	free(request.peers);
	free(request.stores);
	return status;
}

// SPDX-License-Identifier: MIT
/* netpath stat: one look at the flows of the host. */
#include "cli/options.h"
#include "cli/stat/print.h"
#include "cli/stat/sampler.h"

#define DEFAULT_INTERVAL_MS 250

struct request {
	u32 interval_ms;
	bool json;
	bool prometheus;
};

static int measure(struct sampler *sampler, u32 interval_ms, struct netpath_error *err)
{
	struct timespec pause = np_timespec(interval_ms * NSEC_PER_MSEC);
	int ret = sampler_sample(sampler, err);

	if (ret || !interval_ms || !sampler->latest.nr_flows)
		return ret;
	nanosleep(&pause, NULL);
	return sampler_sample(sampler, err);
}

static int print(const struct snapshot *snapshot, const struct request *request,
		 struct netpath_error *err)
{
	if (request->json)
		print_json(snapshot);
	else if (request->prometheus)
		print_prometheus(snapshot);
	else if (print_tables(stdout, snapshot, 0))
		return np_fail_nomem(err);
	return 0;
}

static int show(const struct request *request)
{
	struct netpath_error err;
	struct sampler sampler;
	int ret = sampler_open(&sampler, false, &err);

	if (!ret) {
		ret = measure(&sampler, request->interval_ms, &err) ?:
			      print(&sampler.latest, request, &err);
		sampler_close(&sampler);
	}
	return ret ? cli_failure(&err, request->json) : EXIT_SUCCESS;
}

static const char *take_option(int option, const char *value, void *data)
{
	struct request *request = data;

	request->json |= option == OPTION_JSON;
	request->prometheus |= option == OPTION_PROMETHEUS;
	if (option == OPTION_INTERVAL && option_parse_delay(value, &request->interval_ms))
		return "0 or " TIMEOUT_WANTED;
	return NULL;
}

int stat_main(int argc, char **argv)
{
	struct request request = { .interval_ms = DEFAULT_INTERVAL_MS };
	int status = cli_parse_options(argc, argv, take_option, &request);

	if (status != OPTIONS_PARSED)
		return status;
	if (request.json && request.prometheus)
		return cli_usage_error("--json and --prometheus exclude each other");
	if (optind < argc)
		return cli_usage_error("stat takes no operand");
	return show(&request);
}

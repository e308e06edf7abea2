// SPDX-License-Identifier: MIT
/* netpath stat: one look at the flows of the host. */
#include "cli/options.h"
#include "cli/stat/print.h"
#include "cli/stat/sampler.h"

#define DEFAULT_INTERVAL_MS 250

enum format {
	FORMAT_TABLES,
	FORMAT_JSON = 256,
	FORMAT_PROMETHEUS,
};

#define OPTION_INTERVAL (FORMAT_PROMETHEUS + 1)

static int measure(struct sampler *sampler, u32 interval_ms, struct netpath_error *err)
{
	struct timespec pause = np_timespec(interval_ms * NSEC_PER_MSEC);
	int ret = sampler_sample(sampler, err);

	if (ret || !interval_ms || !sampler->latest.nr_flows)
		return ret;
	nanosleep(&pause, NULL);
	return sampler_sample(sampler, err);
}

static int print(const struct snapshot *snapshot, enum format format, struct netpath_error *err)
{
	if (format == FORMAT_JSON)
		print_json(snapshot);
	else if (format == FORMAT_PROMETHEUS)
		print_prometheus(snapshot);
	else if (print_tables(stdout, snapshot, 0))
		return np_fail_nomem(err);
	return 0;
}

static int show(enum format format, u32 interval_ms)
{
	struct netpath_error err;
	struct sampler sampler;
	int ret = sampler_open(&sampler, false, &err);

	if (!ret) {
		ret = measure(&sampler, interval_ms, &err) ?: print(&sampler.latest, format, &err);
		sampler_close(&sampler);
	}
	return ret ? cli_failure(&err, format == FORMAT_JSON) : EXIT_SUCCESS;
}

static int stat_run(int argc, char **argv)
{
	static const struct option options[] = {
		{ "json", no_argument, NULL, FORMAT_JSON },
		{ "prometheus", no_argument, NULL, FORMAT_PROMETHEUS },
		{ "interval", required_argument, NULL, OPTION_INTERVAL },
		{ "help", no_argument, NULL, 'h' },
		{},
	};
	u32 interval_ms = DEFAULT_INTERVAL_MS;
	int option, format = FORMAT_TABLES;

	while ((option = getopt_long(argc, argv, ":h", options, NULL)) != -1) {
		const char *expected;

		switch (option) {
		case 'h':
			return cli_help(&stat_command);
		case OPTION_INTERVAL:
			expected = option_parse_delay(optarg, &interval_ms);
			if (expected)
				return cli_usage_error(&stat_command,
						       "--interval takes 0 or %s, not '%s'",
						       expected, optarg);
			break;
		case FORMAT_JSON:
		case FORMAT_PROMETHEUS:
			if (format && format != option)
				return cli_usage_error(
					&stat_command,
					"--json and --prometheus exclude each other");
			format = option;
			break;
		default:
			return cli_bad_option(&stat_command, option, argv);
		}
	}
	if (optind < argc)
		return cli_usage_error(&stat_command, "stat takes no operand");
	return show(format, interval_ms);
}

const struct command stat_command = {
	.name = "stat",
	.summary = "show the flows of this host, with their credit and tokens",
	.help = "usage: netpath stat [--json | --prometheus] [--interval SECONDS]\n"
		"\n"
		"Show every lane of the programs that use libnetpath, and every socket that\n"
		"holds devmem tokens. It shows what its privileges allow, and says what is\n"
		"missing; root sees everything.\n"
		"\n"
		"  --json              print one JSON object\n"
		"  --prometheus        print metrics in Prometheus's text format\n"
		"  --interval SECONDS  measure rates for this long; default 0.25, and 0 for none\n",
	.run = stat_run,
};

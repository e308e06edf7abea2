// SPDX-License-Identifier: MIT
/* netpath top: the tables of netpath stat, kept up to date. */
#include <signal.h>

#include "cli/options.h"
#include "cli/stat/print.h"
#include "cli/stat/sampler.h"
#include "cli/stat/screen.h"

/* The first frame should not keep the user waiting. */
#define FIRST_INTERVAL_MS 250

struct top {
	u32 interval_ms;
	u64 count; /* 0: until it is stopped */
	struct sampler sampler;
	struct screen screen;
	bool full_screen;
	u64 frames;
};

static int print_frame(FILE *to, const struct top *top, size_t height)
{
	const struct snapshot *snapshot = &top->sampler.latest;
	time_t now = time(NULL);
	char clock[16];

	strftime(clock, sizeof(clock), "%T", localtime(&now));
	fprintf(to, "netpath top at %s, every %g s: %zu flow%s%s\n", clock,
		top->interval_ms / 1000.0, snapshot->nr_flows, snapshot->nr_flows == 1 ? "" : "s",
		top->screen.reads_keys ? "; q quits" : "");
	return print_tables(to, snapshot, height);
}

static int draw(struct top *top)
{
	char *text = NULL;
	size_t length;
	FILE *frame = open_memstream(&text, &length);
	int ret;

	if (!frame)
		return -ENOMEM;
	screen_measure(&top->screen);
	ret = print_frame(frame, top, max_u64(top->screen.height, 2) - 1);
	if (fclose(frame))
		ret = -ENOMEM;
	if (!ret)
		screen_show(&top->screen, text);
	free(text);
	return ret;
}

static int show(struct top *top, struct netpath_error *err)
{
	if (!top->full_screen && top->frames > 1)
		putchar('\n');
	if (top->full_screen ? draw(top) : print_frame(stdout, top, 0))
		return np_fail_nomem(err);
	return fflush(stdout) ? np_fail_errno(err, "cannot write the tables") : 0;
}

static int watch(struct top *top, struct netpath_error *err)
{
	int ret = sampler_sample(&top->sampler, err);
	u64 due = np_now() + min_u64(top->interval_ms, FIRST_INTERVAL_MS) * NSEC_PER_MSEC;

	while (!ret && (!top->count || top->frames < top->count)) {
		if (cli_check_interrupted(NULL) || screen_wait(&top->screen, due) ||
		    cli_check_interrupted(NULL))
			break;
		if (np_now() >= due) {
			top->frames++;
			ret = sampler_sample(&top->sampler, err) ?: show(top, err);
			due = np_now() + top->interval_ms * NSEC_PER_MSEC;
		} else if (top->full_screen && top->frames) {
			ret = show(top, err);
		}
	}
	return ret;
}

static int run(struct top *top)
{
	struct netpath_error err;
	int ret = sampler_open(&top->sampler, true, &err);

	if (ret)
		return cli_failure(&err, false);
	cli_catch_signals();
	/* Like any filter, it ends in silence once its reader has seen enough. */
	signal(SIGPIPE, SIG_DFL);
	/* Counted frames are for reading afterwards, so they stay off the alternate screen. */
	top->full_screen = !top->count && screen_open(&top->screen);
	ret = watch(top, &err);
	if (top->full_screen)
		screen_close(&top->screen);
	sampler_close(&top->sampler);
	return ret ? cli_failure(&err, false) : EXIT_SUCCESS;
}

static const char *take_option(int option, const char *value, void *data)
{
	struct top *top = data;

	if (option == OPTION_INTERVAL)
		return option_parse_timeout(value, &top->interval_ms);
	return cli_parse_number(value, 1, UINT64_MAX, &top->count) ? NULL : "a number from 1 up";
}

int top_main(int argc, char **argv)
{
	struct top top = { .interval_ms = 1000 };
	int status = cli_parse_options(argc, argv, take_option, &top);

	if (status != OPTIONS_PARSED)
		return status;
	if (optind < argc)
		return cli_usage_error("top takes no operand");
	return run(&top);
}

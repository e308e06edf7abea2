// SPDX-License-Identifier: MIT
/* Talking to the user: signals, failures, sizes and progress. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/json.h"

#define PROGRESS_INTERVAL (200 * NSEC_PER_MSEC)

static volatile sig_atomic_t interrupted;
static u64 progress_shown_at;

static void on_signal(int signal)
{
	__atomic_store_n(&interrupted, signal, __ATOMIC_RELAXED);
}

void cli_catch_signals(void)
{
	/* No SA_RESTART, so that waits end; a second Ctrl-C kills. */
	struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_RESETHAND };

	netpath_interrupt_on(&interrupted);
	sigaction(SIGINT, &action, NULL);
	/* timeout(1) sends its signal twice. */
	action.sa_flags = 0;
	sigaction(SIGTERM, &action, NULL);
	if (signal(SIGHUP, SIG_IGN) != SIG_IGN)
		sigaction(SIGHUP, &action, NULL);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
}

int cli_check_interrupted(struct netpath_error *err)
{
	int signal = __atomic_load_n(&interrupted, __ATOMIC_RELAXED);

	if (!signal)
		return 0;
	return np_fail(err, -EINTR, "interrupted by %s",
		       signal == SIGINT	 ? "SIGINT" :
		       signal == SIGTERM ? "SIGTERM" :
					   "SIGHUP");
}

void cli_await_signal(void)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	while (!cli_check_interrupted(NULL))
		sigsuspend(&before);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

int cli_failure(const struct netpath_error *err, bool json)
{
	struct netpath_error named;
	struct json object = {};

	/* The library does not know which signal it was. */
	if (err->code == -EINTR && cli_check_interrupted(&named))
		err = &named;
	cli_progress_clear();
	fprintf(stderr, "netpath: %s\n", err->message);
	if (json) {
		json_open(&object, NULL, '{');
		json_string(&object, "error", err->message);
		json_errno(&object, "errno", err->code);
		json_close(&object, '}');
	}
	return EXIT_FAILURE;
}

bool cli_parse_number(const char *text, u64 low, u64 high, u64 *number)
{
	return np_parse_count(text, number) && *number >= low && *number <= high;
}

const char *cli_format_size(u64 bytes, char text[CLI_SIZE_TEXT])
{
	static const char *const units[] = { "KiB", "MiB", "GiB", "TiB" };
	double scaled = (double)bytes / KiB;
	size_t unit = 0;

	for (; scaled >= KiB && unit + 1 < ARRAY_SIZE(units); unit++)
		scaled /= KiB;
	if (bytes < KiB)
		snprintf(text, CLI_SIZE_TEXT, "%llu B", bytes);
	else
		snprintf(text, CLI_SIZE_TEXT, "%.1f %s", scaled, units[unit]);
	return text;
}

static bool progress_is_due(void)
{
	if (np_now() - progress_shown_at < PROGRESS_INTERVAL || !isatty(STDERR_FILENO))
		return false;
	progress_shown_at = np_now();
	return true;
}

void cli_progress(u64 done, u64 total)
{
	char done_text[CLI_SIZE_TEXT], total_text[CLI_SIZE_TEXT];

	if (progress_is_due())
		fprintf(stderr, "\r\033[K%s%s%s", cli_format_size(done, done_text),
			total ? " of " : "", total ? cli_format_size(total, total_text) : "");
}

void cli_progress_files(struct cli_tally done, struct cli_tally total)
{
	char done_text[CLI_SIZE_TEXT], total_text[CLI_SIZE_TEXT];

	if (progress_is_due())
		fprintf(stderr, "\r\033[K%s of %s, %llu of %llu file%s",
			cli_format_size(done.bytes, done_text),
			cli_format_size(total.bytes, total_text), done.files, total.files,
			total.files == 1 ? "" : "s");
}

void cli_progress_clear(void)
{
	if (progress_shown_at)
		fputs("\r\033[K", stderr);
	progress_shown_at = 0;
}

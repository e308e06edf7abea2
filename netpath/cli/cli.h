/* SPDX-License-Identifier: MIT */
/* What the commands have in common. */
#ifndef NP_CLI_H
#define NP_CLI_H

#include <getopt.h>

#include "base/error.h"
#include "base/parse.h"

#define EXIT_USAGE 2

#define CLI_UNITS_HELP                                                             \
	"A SIZE is like 4096, 64K, 1.5G or 2TiB; every unit is a power of 1024.\n" \
	"SECONDS may have a unit, as in 500ms or 2min.\n"

struct command {
	const char *name;
	const char *summary;
	const char *help; /* usage lines and its own options */
	bool transfers; /* it takes the transfer options */
	int (*run)(int argc, char **argv); /* returns the exit status */
};

extern const struct command send_command, recv_command, bench_command, cat_command, doctor_command;
extern const struct command stat_command, top_command, agent_command, setup_command;
extern const struct command store_command, checkpoint_command, serve_command;

/* Both print, and return the exit status. */
int cli_help(const struct command *command);
int cli_usage_error(const struct command *command, const char *format, ...) NP_PRINTF(2, 3);

/* For what getopt_long(), with a leading ':' in its option string, rejected. */
int cli_bad_option(const struct command *command, int option, char **argv);

/* Print @err as the one message of a failure; with @json also as an object on stdout. */
int cli_failure(const struct netpath_error *err, bool json);

/* SIGINT, SIGTERM and SIGHUP only set a flag, so that the NIC gets restored. The library sees it. */
void cli_catch_signals(void);
int cli_check_interrupted(struct netpath_error *err);
void cli_await_signal(void);

/* Replace stdout and stderr, so that no write outlasts a signal. They then have no fileno(). */
void cli_open_streams(void);

bool cli_parse_number(const char *text, u64 low, u64 high, u64 *number);

#define CLI_SIZE_TEXT 24
const char *cli_format_size(u64 bytes, char text[CLI_SIZE_TEXT]);

/* A line on stderr that overwrites itself, on a terminal only. @total may be 0. */
void cli_progress(u64 done, u64 total);
void cli_progress_clear(void);

struct cli_tally {
	u64 bytes;
	u64 files;
};

/* The same line for a directory. */
void cli_progress_files(struct cli_tally done, struct cli_tally total);

#endif

/* SPDX-License-Identifier: MIT */
/* What the commands have in common. */
#ifndef NP_CLI_H
#define NP_CLI_H

#include <getopt.h>
#include <stdio.h>

#include "base/error.h"
#include "base/parse.h"
#include "cli/usage/usage.h"

#define EXIT_USAGE 2

/* The commands. Each gets its own name in argv[0], and returns the exit status. */
#define DECLARE_MAIN(name) int name##_main(int argc, char **argv);
COMMANDS(DECLARE_MAIN)

/* The table of the command that is running. */
extern const struct command_usage *cli_usage;

#define OPTIONS_PARSED (-1)

/* Takes one option of that table. Returns NULL, or what its value should be. */
typedef const char *option_fn(int option, const char *value, void *data);

/* Returns OPTIONS_PARSED, with optind at the operands, or else an exit status. */
int cli_parse_options(int argc, char **argv, option_fn *take, void *data);
/* The same for a verb that has a group of options to itself. */
int cli_parse_verb_options(const char *verb, int argc, char **argv, option_fn *take, void *data);

/* Print the message, and return EXIT_USAGE. */
int cli_usage_error(const char *format, ...) NP_PRINTF(1, 2);

void cli_print_help(const struct command_usage *usage);
void cli_list_commands(FILE *to);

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

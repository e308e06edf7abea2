// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/cli.h"

#define COMMAND(name) { &name##_usage, name##_main },

static const struct {
	const struct command_usage *usage;
	int (*run)(int argc, char **argv);
} commands[] = { COMMANDS(COMMAND) };

static bool asks_for_help(const char *word)
{
	return !strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help");
}

static int dispatch(int argc, char **argv)
{
	bool help_on_command = argc > 2 && asks_for_help(argv[1]);
	const char *word = argc > 1 ? argv[1 + help_on_command] : "";

	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (strcmp(word, commands[i].usage->name) != 0)
			continue;
		cli_usage = commands[i].usage;
		if (!help_on_command)
			return commands[i].run(argc - 1, argv + 1);
		cli_print_help(cli_usage);
		return EXIT_SUCCESS;
	}
	if (!strcmp(word, "--version")) {
		printf("netpath %s\n", netpath_version());
		return EXIT_SUCCESS;
	}
	if (asks_for_help(word)) {
		cli_list_commands(stdout);
		return EXIT_SUCCESS;
	}
	if (*word)
		fprintf(stderr, "netpath: unknown command '%s'\n", word);
	cli_list_commands(stderr);
	return EXIT_USAGE;
}

/* A file that took the number of a closed stream would get what we print. Writes still fail. */
static void hold_if_closed(int stream)
{
	int fd = fcntl(stream, F_GETFD) < 0 ? open("/dev/null", O_RDONLY) : stream;

	if (fd >= 0 && fd != stream) {
		dup2(fd, stream);
		close(fd);
	}
}

int main(int argc, char **argv)
{
	int status;

	hold_if_closed(STDOUT_FILENO);
	hold_if_closed(STDERR_FILENO);
	cli_open_streams();
	status = dispatch(argc, argv);
	if ((fflush(stdout) || ferror(stdout)) && !status) {
		perror("netpath: cannot write the result");
		return EXIT_FAILURE;
	}
	return status;
}

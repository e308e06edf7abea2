// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/options.h"

static const struct command *const commands[] = {
	&send_command,	&recv_command,	 &serve_command, &cat_command,
	&bench_command, &doctor_command, &setup_command, &agent_command,
	&stat_command,	&top_command,	 &store_command, &checkpoint_command,
};

static void list_commands(FILE *to)
{
	fputs("usage: netpath COMMAND [OPTION...]\n\n", to);
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		fprintf(to, "  %-12s%s\n", commands[i]->name, commands[i]->summary);
	fputs("\n'netpath COMMAND --help' describes one.\n", to);
}

int cli_help(const struct command *command)
{
	fputs(command->help, stdout);
	if (command->transfers)
		fputs(transfer_options_help, stdout);
	return EXIT_SUCCESS;
}

int cli_usage_error(const struct command *command, const char *format, ...)
{
	va_list args;

	fputs("netpath: ", stderr);
	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fprintf(stderr, "; see 'netpath %s --help'\n", command->name);
	return EXIT_USAGE;
}

int cli_bad_option(const struct command *command, int option, char **argv)
{
	if (option == ':')
		return cli_usage_error(command, "%s needs a value", argv[optind - 1]);
	if (optopt > 0 && optopt < 128)
		return cli_usage_error(command, "unknown option -%c", optopt);
	return cli_usage_error(command, "unknown option %s", argv[optind - 1]);
}

static int dispatch(int argc, char **argv)
{
	const char *word = argc > 1 ? argv[1] : "";

	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (!strcmp(word, commands[i]->name))
			return commands[i]->run(argc - 1, argv + 1);
	if (!strcmp(word, "--version")) {
		printf("netpath %s\n", netpath_version());
		return EXIT_SUCCESS;
	}
	if (!strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help")) {
		list_commands(stdout);
		return EXIT_SUCCESS;
	}
	if (*word)
		fprintf(stderr, "netpath: unknown command '%s'\n", word);
	list_commands(stderr);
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

// SPDX-License-Identifier: MIT
/* Parsing a command's options by its table. */
#include <stdarg.h>
#include <stdio.h>

#include "cli/cli.h"

#define MAX_OPTIONS 64

const struct command_usage *cli_usage;

/* What getopt_long() wants, and the entries that it was made from. */
struct parser {
	const struct usage_option *options[MAX_OPTIONS];
	struct option longs[MAX_OPTIONS + 2];
	char letters[2 * MAX_OPTIONS + sizeof(":h")];
	size_t nr_options;
	size_t nr_longs;
};

int cli_usage_error(const char *format, ...)
{
	va_list args;

	fputs("netpath: ", stderr);
	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fprintf(stderr, "; see 'netpath %s --help'\n", cli_usage->name);
	return EXIT_USAGE;
}

static void add_option(struct parser *parser, const struct usage_option *option)
{
	char *letter = strchr(parser->letters, '\0');

	if (parser->nr_options == MAX_OPTIONS)
		abort();
	parser->options[parser->nr_options++] = option;
	if (option->name[1] == '-') {
		parser->longs[parser->nr_longs++] =
			(struct option){ option->name + 2,
					 option->value ? required_argument : no_argument, NULL,
					 option->id };
	} else {
		letter[0] = option->name[1];
		letter[1] = option->value ? ':' : '\0';
	}
}

static const struct usage_option *find_option(const struct parser *parser, int id)
{
	for (size_t i = 0; i < parser->nr_options; i++)
		if (parser->options[i]->id == id)
			return parser->options[i];
	return NULL;
}

static int refuse_option(int id, const char *word)
{
	if (id == ':')
		return cli_usage_error("%s needs a value", word);
	if (optopt > 0 && optopt < 128)
		return cli_usage_error("unknown option -%c", optopt);
	return cli_usage_error("unknown option %s", word);
}

int cli_parse_verb_options(const char *verb, int argc, char **argv, option_fn *take, void *data)
{
	struct parser parser = {
		.longs = { { "help", no_argument, NULL, 'h' } },
		.letters = ":h",
		.nr_longs = 1,
	};
	const struct usage_option *option;
	int id;

	for (const struct usage_group *group = cli_usage->groups; group->title; group++)
		if (!strcmp(group->verb ?: "", verb))
			for (option = group->options; option->name; option++)
				add_option(&parser, option);

	while ((id = getopt_long(argc, argv, parser.letters, parser.longs, NULL)) != -1) {
		const char *expected;

		if (id == 'h') {
			cli_print_help(cli_usage);
			return EXIT_SUCCESS;
		}
		option = find_option(&parser, id);
		if (!option)
			return refuse_option(id, argv[optind - 1]);
		expected = take(id, optarg, data);
		if (expected)
			return cli_usage_error("%s takes %s, not '%s'", option->name, expected,
					       optarg);
	}
	return OPTIONS_PARSED;
}

int cli_parse_options(int argc, char **argv, option_fn *take, void *data)
{
	return cli_parse_verb_options("", argc, argv, take, data);
}

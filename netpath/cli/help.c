// SPDX-License-Identifier: MIT
/* --help, from the tables in usage/. */
#include <stdio.h>

#include "cli/cli.h"

#define WIDTH	      80
#define VERB_COLUMN   14
#define OPTION_COLUMN 23

/* Each is shown if an option of the command takes such a value. */
static const struct usage_text value_notes[] = {
	{ "ADDR", "ADDR is HOST:PORT or [IPv6]:PORT." },
	{ "SIZE", "A SIZE is like 4096, 64K, 1.5G or 2TiB; every unit is a power of 1024." },
	{ "SECONDS", "SECONDS may have a unit, as in 500ms or 2min." },
};

/* Print the rest of a line that has reached @column, and indent those that follow as far. */
static void print_wrapped(const char *text, int column)
{
	int at = column;

	while (*text) {
		int length = (int)strcspn(text, " ");

		if (at > column && at + 1 + length > WIDTH)
			at = printf("\n%*s", column, "") - 1;
		else if (at > column)
			at += printf(" ");
		for (; length--; text++, at++)
			putchar(*text == '`' ? '\'' : *text);
		text += *text == ' ';
	}
	putchar('\n');
}

static void print_entry(const char *name, const char *value, const char *text, int column)
{
	int at = printf("  %s%s%s", name, value ? " " : "", value ?: "");

	if (at + 2 > column) {
		putchar('\n');
		at = 0;
	}
	printf("%*s", column - at, "");
	print_wrapped(text, column);
}

static bool takes_value(const struct command_usage *usage, const char *value)
{
	for (const struct usage_group *group = usage->groups; group->title; group++)
		for (const struct usage_option *option = group->options; option->name; option++)
			if (option->value && !strcmp(option->value, value))
				return true;
	return false;
}

void cli_print_help(const struct command_usage *usage)
{
	const char *gap = "\n";

	for (size_t i = 0; usage->forms[i]; i++)
		print_wrapped(usage->forms[i],
			      printf("%-7snetpath %s ", i ? "" : "usage:", usage->name));
	putchar('\n');
	print_wrapped(usage->about, 0);
	if (usage->verbs)
		putchar('\n');
	for (const struct usage_text *verb = usage->verbs; verb && verb->name; verb++)
		print_entry(verb->name, NULL, verb->text, VERB_COLUMN);

	for (const struct usage_group *group = usage->groups; group->title; group++) {
		if (group->options->name)
			printf("\n%s:\n", group->title);
		for (const struct usage_option *option = group->options; option->name; option++)
			print_entry(option->name, option->value, option->help, OPTION_COLUMN);
	}
	for (size_t i = 0; i < ARRAY_SIZE(value_notes); i++) {
		if (takes_value(usage, value_notes[i].name)) {
			printf("%s%s\n", gap, value_notes[i].text);
			gap = "";
		}
	}
	if (usage->exit_status) {
		putchar('\n');
		print_wrapped(usage->exit_status, 0);
	}
}

void cli_list_commands(FILE *to)
{
	fputs("usage: netpath COMMAND [OPTION...]\n\n", to);
	for (const struct command_usage *const *usage = command_usages; *usage; usage++)
		fprintf(to, "  %-12s%s\n", (*usage)->name, (*usage)->summary);
	fputs("\n'netpath COMMAND --help' describes one.\n", to);
}

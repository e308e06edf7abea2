// SPDX-License-Identifier: MIT
/* A man page. */
#include <ctype.h>

#include "cli/usage/generate/generate.h"

/* In what is typed, some characters need a name so that they can be pasted from the page. */
static void put_char(char c, bool typed)
{
	if (c == '\\')
		fputs("\\e", stdout);
	else if (typed && c == '-')
		fputs("\\-", stdout);
	else if (typed && c == '\'')
		fputs("\\(aq", stdout);
	else
		putchar(c);
}

static void put_line(const char *text, bool typed)
{
	/* A dot or a quote at the start would make it a request. */
	fputs("\\&", stdout);
	for (; !ends_part(*text); text++) {
		if (*text == '`') {
			typed = !typed;
			fputs(typed ? "\\fB" : "\\fR", stdout);
		} else {
			put_char(*text, typed);
		}
	}
	putchar('\n');
}

static void put_text(const char *text)
{
	struct line line;

	for (bool in_example = false; next_line(&text, &line);) {
		if (line.kind == LINE_ENTRY) {
			puts(".TP");
			put_line(line.term, false);
		} else if (!in_example) {
			puts(line.kind == LINE_EXAMPLE ? ".IP \"\" 4\n.EX" : ".PP");
		}
		put_line(line.text, line.kind == LINE_EXAMPLE);
		in_example = line.kind == LINE_EXAMPLE && *text == ' ';
		if (line.kind == LINE_EXAMPLE && !in_example)
			puts(".EE");
	}
}

/* Placeholders in italics, and what is typed in bold. */
static void put_syntax(const char *text)
{
	char font = 'R', previous = ' ';

	for (; *text; previous = *text++) {
		char wanted = strchr("[]|.,/ ", *text) ? 'R' : 'B';

		if (isupper(*text) && previous != '-')
			wanted = 'I';
		if (wanted != font)
			printf("\\f%c", wanted);
		font = wanted;
		put_char(*text, true);
	}
	fputs("\\fR ", stdout);
}

static void put_heading(const char *title)
{
	fputs(".SH ", stdout);
	for (; *title; title++)
		putchar(toupper(*title));
	putchar('\n');
}

static void put_section(const char *title, const char *text)
{
	if (!text)
		return;
	put_heading(title);
	put_text(text);
}

static void put_group(const struct usage_group *group)
{
	if (group->options->name)
		put_heading(group->title);
	for (const struct usage_option *option = group->options; option->name; option++) {
		puts(".TP");
		put_syntax(option->name);
		if (option->value)
			put_syntax(option->value);
		putchar('\n');
		put_line(option->help, false);
		if (option->more)
			put_line(option->more, false);
	}
}

static void put_commands(void)
{
	put_heading("Commands");
	for (const struct command_usage *const *usage = command_usages; *usage; usage++) {
		printf(".TP\n.BR netpath\\-%s (1)\n", (*usage)->name);
		put_line((*usage)->summary, false);
	}
}

static void put_see_also(const struct command_usage *usage)
{
	const char *pages = usage->see_also ?: "";

	put_heading("See also");
	if (usage != &netpath_usage)
		puts(".BR netpath (1),");
	while (*pages) {
		fputs(".BR ", stdout);
		for (; *pages && *pages != ' '; pages++) {
			if (*pages == '(')
				putchar(' ');
			put_char(*pages, true);
		}
		puts(",");
		pages += *pages == ' ';
	}
	puts("and the manual in\n.I Documentation/\nof the source.");
}

static void put_head(const struct command_usage *usage)
{
	bool is_command = usage != &netpath_usage;

	printf(".\\\" SPDX-License-Identifier: MIT\n"
	       ".\\\" Generated from netpath/cli/usage/%s.c.\n.TH %s",
	       usage->name, is_command ? "NETPATH\\-" : "");
	for (const char *name = usage->name; *name; name++)
		putchar(toupper(*name));
	/* A hyphen that groff adds would look like part of an option. */
	printf(" 1 \"\" netpath\n.nr HY 0\n.nh\n.ad l\n.SH NAME\n%s%s \\- %s\n",
	       is_command ? "netpath\\-" : "", usage->name, usage->summary);

	put_heading("Synopsis");
	for (size_t i = 0; usage->forms[i]; i++) {
		printf("%s.B %s%s\n", i ? ".br\n" : "", is_command ? "netpath " : "", usage->name);
		put_syntax(usage->forms[i]);
		putchar('\n');
	}
}

void print_man(const struct command_usage *usage)
{
	const struct usage_text *item;

	put_head(usage);
	put_section("Description", usage->about);
	for (item = usage->verbs; item && item->name; item++) {
		printf(".TP\n.B %s\n", item->name);
		put_line(item->text, false);
	}
	for (item = usage->sections; item && item->name; item++) {
		printf(".SS %s\n", item->name);
		put_text(item->text);
	}
	if (usage == &netpath_usage)
		put_commands();
	for (const struct usage_group *group = usage->groups; group->title; group++)
		put_group(group);
	put_section("Exit status", usage->exit_status);
	put_section("Environment", usage->environment);
	put_section("Files", usage->files);
	put_see_also(usage);
}

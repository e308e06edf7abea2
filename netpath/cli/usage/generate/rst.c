// SPDX-License-Identifier: MIT
/* A command's part of Documentation/commands.rst. */
#include "cli/usage/generate/generate.h"

static void put_line(const char *indent, const char *text)
{
	bool typed = false;

	fputs(indent, stdout);
	for (; !ends_part(*text); text++) {
		if (*text == '`') {
			typed = !typed;
			putchar('`');
		} else if (!typed && strchr("\\*|_", *text)) {
			putchar('\\');
		}
		putchar(*text);
	}
	putchar('\n');
}

static void put_text(const char *text)
{
	struct line line;

	for (bool in_example = false; next_line(&text, &line);
	     in_example = line.kind == LINE_EXAMPLE) {
		if (line.kind == LINE_EXAMPLE) {
			printf("%s    %.*s\n", in_example ? "" : "\n::\n\n",
			       (int)strcspn(line.text, "\n"), line.text);
			continue;
		}
		putchar('\n');
		if (line.term)
			put_line("", line.term);
		put_line(line.term ? "    " : "", line.text);
	}
}

static void put_heading(const char *title)
{
	printf("\n%s\n", title);
	for (; *title; title++)
		putchar('-');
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
		printf("\n``%s%s%s``\n", option->name, option->value ? " " : "",
		       option->value ?: "");
		put_line("    ", option->help);
		if (option->more)
			put_line("    ", option->more);
	}
}

void print_rst(const struct command_usage *usage)
{
	bool is_command = usage != &netpath_usage;
	const struct usage_text *item;

	puts("::\n");
	for (size_t i = 0; usage->forms[i]; i++)
		printf("    %s%s %s\n", is_command ? "netpath " : "", usage->name, usage->forms[i]);
	put_text(usage->about);
	for (item = usage->verbs; item && item->name; item++) {
		printf("\n``%s``\n", item->name);
		put_line("    ", item->text);
	}
	for (size_t i = 0; !is_command && command_usages[i]; i++)
		printf("\n- `netpath %s`_: %s\n", command_usages[i]->name,
		       command_usages[i]->summary);
	for (const struct usage_group *group = usage->groups; is_command && group->title; group++)
		if (group->options == transfer_option_table)
			puts("\nIt takes the `transfer options`_.");

	for (item = usage->sections; item && item->name; item++)
		put_section(item->name, item->text);
	for (const struct usage_group *group = usage->groups; group->title; group++)
		if (!is_command || group->options != transfer_option_table)
			put_group(group);
	put_section("Exit status", usage->exit_status);
	put_section("Files", usage->files);
}

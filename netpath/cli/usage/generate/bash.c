// SPDX-License-Identifier: MIT
/* The table that netpath/packaging/completion.bash describes and reads. */
#include "cli/usage/generate/generate.h"

/* The entries of @verb, or with "" those of the command itself. */
static void put_options(const struct command_usage *usage, const char *verb)
{
	const struct usage_option *option;
	const struct usage_group *group;

	printf("\t['options %s %s']='", usage->name, verb);
	for (group = usage->groups; group->title; group++)
		if (!strcmp(group->verb ?: "", verb))
			for (option = group->options; option->name; option++)
				printf("%s ", option->name);
	puts("--help'");

	for (group = usage->groups; group->title; group++)
		if (!strcmp(group->verb ?: "", verb))
			for (option = group->options; option->name; option++)
				if (option->value)
					printf("\t['value %s %s %s']='%s'\n", usage->name, verb,
					       option->name, option->choices ?: "@none");
}

static void put_command(const struct command_usage *usage)
{
	if (usage->verbs) {
		printf("\t['verbs %s']='", usage->name);
		for (const struct usage_text *verb = usage->verbs; verb->name; verb++)
			printf("%s%s", verb->name, verb[1].name ? " " : "'\n");
	}
	printf("\t['operands %s']='%s'\n", usage->name, usage->operands ?: "@none");
	put_options(usage, "");
	for (const struct usage_group *group = usage->groups; group->title; group++)
		if (group->verb)
			put_options(usage, group->verb);
}

void print_bash(void)
{
	fputs("\n# Generated from netpath/cli/usage/.\n_netpath_table=(\n\t[commands]='", stdout);
	for (const struct command_usage *const *usage = command_usages; *usage; usage++)
		printf("%s ", (*usage)->name);
	puts("--help --version'");
	for (const struct command_usage *const *usage = command_usages; *usage; usage++)
		put_command(*usage);
	puts(")");
}

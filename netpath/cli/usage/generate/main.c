// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "cli/usage/generate/generate.h"

bool next_line(const char **text, struct line *line)
{
	const char *start = *text;
	size_t term = strcspn(start, "\t\n"), length = strcspn(start, "\n");

	if (*start == ' ')
		*line = (struct line){ LINE_EXAMPLE, NULL, start + 1 };
	else if (term < length)
		*line = (struct line){ LINE_ENTRY, start, start + term + 1 };
	else
		*line = (struct line){ LINE_PARAGRAPH, NULL, start };
	*text += length + (start[length] == '\n');
	return *start;
}

static const struct command_usage *find_usage(const char *name)
{
	for (const struct command_usage *const *usage = command_usages; *usage; usage++)
		if (!strcmp(name, (*usage)->name))
			return *usage;
	return strcmp(name, netpath_usage.name) ? NULL : &netpath_usage;
}

int main(int argc, char **argv)
{
	const struct command_usage *usage = argc == 3 ? find_usage(argv[2]) : NULL;

	if (usage && !strcmp(argv[1], "man")) {
		print_man(usage);
	} else if (usage && !strcmp(argv[1], "rst")) {
		print_rst(usage);
	} else if (argc == 2 && !strcmp(argv[1], "bash")) {
		print_bash();
	} else {
		fprintf(stderr,
			"usage: %s man NAME | rst NAME | bash\n"
			"NAME is netpath, or one of COMMANDS in usage.h.\n",
			argv[0]);
		return EXIT_FAILURE;
	}
	if (fflush(stdout) || ferror(stdout)) {
		perror(argv[0]);
		return EXIT_FAILURE;
	}
	return EXIT_SUCCESS;
}

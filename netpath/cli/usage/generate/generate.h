/* SPDX-License-Identifier: MIT */
/* The generator of the man pages, the completion and the manual's reference. All print to stdout. */
#ifndef NP_GENERATE_H
#define NP_GENERATE_H

#include <stdio.h>
#include <string.h>

#include "cli/usage/usage.h"

void print_man(const struct command_usage *usage);
void print_rst(const struct command_usage *usage);
void print_bash(void);

/* One line of a text; usage.h has the markup. */
struct line {
	enum {
		LINE_NONE,
		LINE_PARAGRAPH,
		LINE_ENTRY,
		LINE_EXAMPLE
	} kind;
	const char *term; /* of an entry; it ends at a tab */
	const char *text; /* it ends at a newline or NUL */
};

/* Take the first line off *@text. Returns false if none is left. */
bool next_line(const char **text, struct line *line);

static inline bool ends_part(char c)
{
	return !c || c == '\n' || c == '\t';
}

#endif

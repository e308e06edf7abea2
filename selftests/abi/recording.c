// SPDX-License-Identifier: MIT
#include <sodium.h>
#include <stdarg.h>
#include <stdio.h>

#include "abi/recording.h"

static struct line lines[128];
static size_t nr_lines;

void give_up(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	fputs("# ", stderr);
	vfprintf(stderr, format, args);
	fputc('\n', stderr);
	va_end(args);
	abort();
}

static void parse(struct line *line, const char *text)
{
	char sender[32];
	int hex = 0;

	require(sscanf(text, "%31s %31s %31s %n", line->scene, sender, line->channel, &hex) == 3 &&
			!sodium_hex2bin(line->bytes, sizeof(line->bytes), text + hex,
					strlen(text + hex), " \n", &line->length, NULL),
		"line %u of the recording is malformed", line->number);
	line->sender = strcmp(sender, "listener") == 0 ? LISTENER : CONNECTOR;
}

void recording_load(const char *path)
{
	FILE *file = fopen(path, "re");
	char text[3 * LINE_BYTES];

	require(file, "cannot open %s; run this from the top of the tree", path);
	for (u32 number = 1; fgets(text, sizeof(text), file); number++) {
		if (*text == '#' || *text == '\n')
			continue;
		require(nr_lines < ARRAY_SIZE(lines), "%s is too long", path);
		lines[nr_lines].number = number;
		parse(&lines[nr_lines++], text);
	}
	fclose(file);
}

struct line *recording_next(const char *scene, struct line *previous)
{
	for (struct line *line = previous ? previous + 1 : lines; line < lines + nr_lines; line++)
		if (strcmp(line->scene, scene) == 0)
			return line;
	require(previous, "the recording has no scene '%s'", scene);
	return NULL;
}

struct line *recording_find(const char *scene, enum role sender, const char *channel)
{
	struct line *line = NULL;

	while ((line = recording_next(scene, line)))
		if (line->sender == sender && strcmp(line->channel, channel) == 0)
			return line;
	give_up("scene '%s' has no %s", scene, channel);
}

void recording_substitute(const u8 *recorded, const u8 *live)
{
	u64 old;
	u8 *at;

	memcpy(&old, recorded, sizeof(old));
	if (memcmp(&old, live, sizeof(old)) == 0)
		return;
	for (struct line *line = lines; line < lines + nr_lines; line++)
		while ((at = memmem(line->bytes, line->length, &old, sizeof(old))))
			memcpy(at, live, sizeof(old));
}

void line_compare(const struct line *line, const u8 *live, size_t length, bool extensible)
{
	char expected[2 * LINE_BYTES + 1], got[2 * LINE_BYTES + 1];

	if ((extensible ? length >= line->length : length == line->length) &&
	    memcmp(live, line->bytes, line->length) == 0)
		return;
	sodium_bin2hex(expected, sizeof(expected), line->bytes, line->length);
	sodium_bin2hex(got, sizeof(got), live, min_u64(length, LINE_BYTES));
	give_up("line %u of the recording, in '%s', differs:\n# version 1 %s\n# today     %s",
		line->number, line->scene, expected, got);
}

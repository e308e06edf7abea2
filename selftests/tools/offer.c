// SPDX-License-Identifier: MIT
/*
 * offer ADDR DATA: send 'netpath recv' a directory that need not keep the rules. Each line of
 * standard input is an entry, "DEPTH MODE SIZE NAME", with an octal mode and '@' for NUL. A line
 * "=N" claims N entries, "<" cuts a byte off the listing, and "wait FILE" holds back the
 * end of the transfer until FILE, a pipe, is closed. It prints how far it got.
 */
#include <stdio.h>

#include "base/codec.h"
#include "cli/file_window.h"

static struct netpath_ctx *ctx;
static struct netpath_peer *peer;
static struct netpath_event *event;
static struct netpath_error err;

static u8 listing[32 * MiB], *end = listing;
static u64 entries;
static char *cue;

static void check(int64_t ret)
{
	if (ret >= 0)
		return;
	fprintf(stderr, "offer: %s\n", err.message);
	exit(2);
}

static void add_entry(char *line)
{
	np_put(&end, strtoull(line, &line, 10), 1);
	np_put(&end, strtoull(line, &line, 8), 2);
	np_put(&end, strtoull(line, &line, 10), 8);
	line += *line == ' ';
	np_put(&end, strlen(line), 2);
	for (; *line; line++)
		np_put(&end, *line == '@' ? 0 : *line, 1);
	entries++;
}

static void read_listing(void)
{
	char line[1024];

	while (end + 2 * sizeof(line) < listing + sizeof(listing) &&
	       fgets(line, sizeof(line), stdin)) {
		line[strcspn(line, "\n")] = '\0';
		if (line[0] == '=')
			entries = strtoull(line + 1, NULL, 10);
		else if (line[0] == '<')
			end--;
		else if (!strncmp(line, "wait ", 5))
			cue = strdup(line + 5);
		else
			add_entry(line);
	}
}

static void say(u64 tag, const void *body, size_t length)
{
	const struct netpath_transfer_opts opts = { .size = sizeof(opts), .tag = tag };

	check(netpath_send(peer, body, length, &opts, &err));
}

/* Exits with 1 and the receiver's reason if that gives up. */
static struct np_reader expect(u64 tag)
{
	do {
		netpath_event_free(event);
		if (netpath_event_wait(ctx, 60000, &event) ||
		    event->type == NETPATH_EVENT_PEER_LOST)
			check(np_fail(&err, -EPIPE, "no answer"));
	} while (event->type != NETPATH_EVENT_MESSAGE);
	if (event->tag == tag)
		return (struct np_reader){ event->message, event->message_length };
	fprintf(stderr, "%.*s\n", (int)event->message_length, (const char *)event->message);
	netpath_event_free(event);
	netpath_ctx_destroy(ctx);
	exit(1);
}

static void write_block(struct np_reader window, const char *data)
{
	const u64 notification[] = { 0, htole64(strlen(data)) };
	const struct netpath_transfer_opts opts = {
		.size = sizeof(opts),
		.notification = notification,
		.notification_length = sizeof(notification),
	};
	struct netpath_remote_key *key;
	struct netpath_region *region;

	np_get(&window, 8);
	check(netpath_remote_key_import(window.at, window.left, &key, &err));
	check(netpath_region_alloc(ctx, strlen(data) + 1, 0, &region, &err));
	check(netpath_region_put(region, 0, data, strlen(data), &err));
	check(netpath_write(peer, &(struct netpath_desc){ region, 0, key, 0, strlen(data) }, 1,
			    &opts, &err));
	netpath_remote_key_free(key);
}

static void wait_for_cue(void)
{
	FILE *pipe = fopen(cue, "r");

	if (!pipe)
		check(np_fail_errno(&err, "cannot open %s", cue));
	while (getc(pipe) != EOF)
		;
	fclose(pipe);
}

int main(int argc, char **argv)
{
	u64 body[2];

	if (argc != 3)
		check(np_fail(&err, -EINVAL, "usage: offer ADDR DATA <LISTING"));
	setlinebuf(stdout);
	read_listing();
	check(netpath_ctx_create(NULL, &ctx, &err));
	check(netpath_connect(ctx, argv[1], &peer, &err));

	body[0] = htole64(strlen(argv[2]));
	body[1] = htole64(entries);
	say(FILE_OFFER, body, sizeof(body));
	expect(FILE_WANT_LISTING);
	say(FILE_LISTING, listing, end - listing);
	write_block(expect(FILE_WINDOW), argv[2]);
	puts("accepted");
	expect(FILE_SLOT_FREE);
	puts("written");
	if (cue)
		wait_for_cue();

	body[0] = htole64(1);
	body[1] = htole64(strlen(argv[2]));
	say(FILE_END, body, sizeof(body));
	expect(FILE_SAVED);
	netpath_event_free(event);
	netpath_ctx_destroy(ctx);
	return 0;
}

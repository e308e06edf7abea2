// SPDX-License-Identifier: MIT
/*
 * Two ends that meet by an exported address, which the commands do not use.
 *
 *	exported serve TICKET ADDR	listens, writes the ticket, and prints each peer's coming
 *	exported read TICKET [ADDR...]	starts to connect to each ADDR, then reads by the ticket
 *
 * $INTERFACES and $ADVERTISE are the context's options.
 */
#include <err.h>
#include <stdio.h>

#include "base/error.h"

#define WORDS	   (256 * KiB)
#define TIMEOUT_MS 10000

struct ticket {
	u8 address[NETPATH_MAX_BLOB];
	u8 key[NETPATH_MAX_BLOB];
};

static struct netpath_error error;
static struct netpath_region *region;
static struct netpath_ctx *ctx;
static struct ticket ticket;
static u32 words[WORDS];

static void check(int64_t ret)
{
	if (ret < 0)
		errx(1, "%s", error.code ? error.message : strerror((int)-ret));
}

static void serve(const char *path, const char *address)
{
	char text[NETPATH_MAX_BLOB];
	struct netpath_event *event;
	struct netpath_key *key;
	FILE *file;

	for (u32 i = 0; i < WORDS; i++)
		words[i] = i;
	check(netpath_key_create(region, NETPATH_KEY_READ, NULL, &key, &error));
	check(netpath_key_export(key, ticket.key, sizeof(ticket.key)));
	check(netpath_listen(ctx, address, &error));
	check(netpath_address_export(ctx, ticket.address, sizeof(ticket.address)));
	file = fopen(path, "we");
	if (!file || fwrite(&ticket, sizeof(ticket), 1, file) != 1 || fclose(file))
		err(1, "cannot write %s", path);
	check(netpath_address_text(ctx, 0, text, sizeof(text)));
	fprintf(stderr, "listening on %s\n", text);
	while (!netpath_event_wait(ctx, -1, &event)) {
		if (event->type == NETPATH_EVENT_PEER_ACCEPTED)
			fprintf(stderr, "accepted\n");
		netpath_event_free(event);
	}
}

static void read_all(const char *path, char **others)
{
	struct netpath_peer_info info = { .size = sizeof(info) };
	struct netpath_remote_key *key;
	FILE *file = fopen(path, "re");
	struct netpath_peer *peer;
	bool complete = false;

	if (!file || fread(&ticket, sizeof(ticket), 1, file) != 1 || fclose(file))
		err(1, "cannot read %s", path);
	while (*others)
		check(netpath_connect(ctx, *others++, &peer, &error));
	check(netpath_remote_key_import(ticket.key, sizeof(ticket.key), &key, &error));
	check(netpath_connect_blob(ctx, ticket.address, sizeof(ticket.address), &peer, &error));
	netpath_read(peer, &(struct netpath_desc){ region, 0, key, 0, sizeof(words) }, 1, NULL,
		     NULL);
	while (!complete) {
		struct netpath_event *event;

		check(netpath_event_wait(ctx, -1, &event));
		if (event->status)
			errx(1, "%s", event->reason);
		complete = event->type == NETPATH_EVENT_COMPLETION;
		netpath_event_free(event);
	}
	for (u32 i = 0; i < WORDS; i++)
		if (words[i] != i)
			errx(1, "word %u is wrong", i);
	netpath_peer_get_info(peer, &info);
	puts(info.address);
	netpath_remote_key_free(key);
}

int main(int argc, char **argv)
{
	const struct netpath_ctx_opts opts = { .size = sizeof(opts),
					       .interfaces = getenv("INTERFACES"),
					       .advertise = getenv("ADVERTISE"),
					       .timeout_ms = TIMEOUT_MS };
	bool serves = argc == 4 && !strcmp(argv[1], "serve");

	if (!serves && (argc < 3 || strcmp(argv[1], "read") != 0))
		errx(2, "usage: exported serve TICKET ADDR | read TICKET [ADDR...]");
	check(netpath_ctx_create(&opts, &ctx, &error));
	check(netpath_region_register(ctx, words, sizeof(words), &region, &error));
	if (serves)
		serve(argv[2], argv[3]);
	else
		read_all(argv[2], argv + 3);
	netpath_ctx_destroy(ctx);
	return 0;
}

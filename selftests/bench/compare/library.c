// SPDX-License-Identifier: MIT
/* netpath from C, with its defaults. Like the other engines it describes each transfer anew. */
#include <stdlib.h>

#include "bench/client.h"
#include "loops.h"

#define MAX_REGIONS 64

struct library {
	struct pages pages;
	struct netpath_ctx *ctx;
	struct netpath_peer *peer;
	struct netpath_region *regions[MAX_REGIONS];
	struct netpath_remote_key *keys[MAX_REGIONS];
	const uint64_t *remote_ids;
	struct netpath_desc descs[];
};

struct library *library_open(const struct pages *pages)
{
	struct netpath_ctx_opts opts = { .size = sizeof(opts), .path = NETPATH_PATH_TCP };
	size_t count = pages->nr_regions * pages->nr_blocks;
	size_t length = pages->nr_blocks * pages->block;
	struct library *library = calloc(1, sizeof(*library) + count * sizeof(library->descs[0]));

	if (!library || pages->nr_regions > MAX_REGIONS)
		errx(1, "the workload is too large");
	library->pages = *pages;
	check(netpath_ctx_create(&opts, &library->ctx, &error));
	for (size_t i = 0; i < pages->nr_regions; i++)
		check(netpath_region_register(library->ctx, pages->memory + i * length, length,
					      &library->regions[i], &error));
	return library;
}

void library_offer(struct library *library, struct blob *blobs)
{
	uint32_t right = library->pages.reads ? NETPATH_KEY_READ : NETPATH_KEY_WRITE;
	struct netpath_key *key;

	check(netpath_listen(library->ctx, "127.0.0.1:0", &error));
	blobs->length = netpath_address_export(library->ctx, blobs->bytes, sizeof(blobs->bytes));
	for (size_t i = 0; i < library->pages.nr_regions; i++) {
		check(netpath_key_create(library->regions[i], right, NULL, &key, &error));
		blobs++;
		blobs->length = netpath_key_export(key, blobs->bytes, sizeof(blobs->bytes));
	}
}

void library_connect(struct library *library, const struct blob *blobs, const uint64_t *remote_ids)
{
	library->remote_ids = remote_ids;
	check(netpath_connect_blob(library->ctx, blobs->bytes, blobs->length, &library->peer,
				   &error));
	for (size_t i = 0; i < library->pages.nr_regions; i++)
		check(netpath_remote_key_import(blobs[i + 1].bytes, blobs[i + 1].length,
						&library->keys[i], &error));
}

void library_move(struct library *library)
{
	const struct pages *pages = &library->pages;
	size_t count = 0;

	for (size_t region = 0; region < pages->nr_regions; region++)
		for (size_t i = 0; i < pages->nr_blocks; i++)
			library->descs[count++] = (struct netpath_desc){
				.region = library->regions[region],
				.local_offset = pages->ids[i] * pages->block,
				.key = library->keys[region],
				.remote_offset = library->remote_ids[i] * pages->block,
				.length = pages->block,
			};
	check((pages->reads ? netpath_read : netpath_write)(library->peer, library->descs, count,
							    NULL, &error));
	await_completion(library->ctx);
}

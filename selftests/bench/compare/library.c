// SPDX-License-Identifier: MIT
/* netpath from C, with descriptors that are prepared once. */
#include <stdlib.h>

#include "bench/client.h"
#include "loops.h"

#define MAX_REGIONS 64
#define MAX_PEERS   8

struct library {
	struct pages pages;
	struct netpath_ctx *ctx;
	struct netpath_peer *peers[MAX_PEERS];
	size_t nr_peers;
	struct netpath_region *regions[MAX_REGIONS];
	struct netpath_desc descs[];
};

struct library *library_open(const struct pages *pages, uint32_t lanes)
{
	struct netpath_ctx_opts opts = {
		.size = sizeof(opts),
		.path = NETPATH_PATH_TCP,
		.lanes = lanes,
		.workers = lanes,
	};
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

void library_offer(struct library *library, const char *address, struct blob *blobs)
{
	uint32_t right = library->pages.reads ? NETPATH_KEY_READ : NETPATH_KEY_WRITE;
	struct netpath_key *key;

	check(netpath_listen(library->ctx, address, &error));
	blobs->length = netpath_address_export(library->ctx, blobs->bytes, sizeof(blobs->bytes));
	for (size_t i = 0; i < library->pages.nr_regions; i++) {
		check(netpath_key_create(library->regions[i], right, NULL, &key, &error));
		blobs++;
		blobs->length = netpath_key_export(key, blobs->bytes, sizeof(blobs->bytes));
	}
}

void library_connect(struct library *library, const struct blob *blobs, const uint64_t *remote_ids,
		     uint32_t nr_peers)
{
	const struct pages *pages = &library->pages;
	struct netpath_desc *desc = library->descs;
	struct netpath_remote_key *key;

	if (nr_peers > MAX_PEERS)
		errx(1, "there are too many peers");
	library->nr_peers = nr_peers;
	for (size_t i = 0; i < nr_peers; i++)
		check(netpath_connect_blob(library->ctx, blobs->bytes, blobs->length,
					   &library->peers[i], &error));
	for (size_t region = 0; region < pages->nr_regions; region++) {
		blobs++;
		check(netpath_remote_key_import(blobs->bytes, blobs->length, &key, &error));
		for (size_t i = 0; i < pages->nr_blocks; i++)
			*desc++ = (struct netpath_desc){
				.region = library->regions[region],
				.local_offset = pages->ids[i] * pages->block,
				.key = key,
				.remote_offset = remote_ids[i] * pages->block,
				.length = pages->block,
			};
	}
}

void library_move(struct library *library)
{
	typeof(netpath_read) *start = library->pages.reads ? netpath_read : netpath_write;
	size_t count = library->pages.nr_regions * library->pages.nr_blocks;
	size_t nr_peers = library->nr_peers;

	for (size_t i = 0; i < nr_peers; i++) {
		size_t first = count * i / nr_peers, end = count * (i + 1) / nr_peers;

		check(start(library->peers[i], library->descs + first, end - first, NULL, &error));
	}
	for (size_t i = 0; i < nr_peers; i++)
		await_completion(library->ctx);
}

// SPDX-License-Identifier: MIT
#include <limits.h>
#include <stdio.h>

#include "shelf.h"
#include "store/volume.h"

#define MARGIN 33

static const char *remember(char path[PATH_MAX], const char *name)
{
	if (!*path)
		snprintf(path, PATH_MAX, "%s", getenv("NETPATH_TEST_DEVICE") ?: scratch_path(name));
	return path;
}

const char *shelf_path(void)
{
	static char path[PATH_MAX];

	return remember(path, "store");
}

const char *shelf_catalog_file(void)
{
	static char path[PATH_MAX];

	return remember(path, "store/store.catalog");
}

const char *shelf_blocks_file(void)
{
	static char path[PATH_MAX];

	return remember(path, "store/store.blocks");
}

struct shelf shelf_open(struct end *end, const struct netpath_store_opts *opts)
{
	struct shelf shelf = { end };

	CHECK_OK(netpath_store_open(end->ctx, shelf_path(), opts, &shelf.store, &rig_error));
	return shelf;
}

struct shelf shelf_new(struct end *end, u64 capacity)
{
	return shelf_open(end, STORE_OPTS(.flags = NETPATH_STORE_FORMAT, .capacity = capacity));
}

void shelf_reopen(struct shelf *shelf, const struct netpath_store_opts *opts)
{
	netpath_store_close(shelf->store);
	*shelf = shelf_open(shelf->end, opts);
}

struct netpath_store_stats shelf_stats(const struct shelf *shelf)
{
	struct netpath_store_stats stats = { .size = sizeof(stats) };

	CHECK_OK(netpath_store_get_stats(shelf->store, &stats, &rig_error));
	return stats;
}

struct np_volume *shelf_volume(const struct shelf *shelf)
{
	return container_of(shelf->store, struct np_volume, store);
}

void shelf_rewrite(struct shelf *shelf)
{
	struct np_volume *volume = shelf_volume(shelf);

	CHECK_OK(np_volume_begin_write(volume, &rig_error));
	CHECK_OK(np_catalog_rewrite(&volume->catalog, &rig_error));
	np_volume_end_write(volume);
}

struct netpath_store_key key_of(u32 number)
{
	struct netpath_store_key key;

	netpath_store_name_key(&number, sizeof(number), &key);
	return key;
}

int shelf_put(struct shelf *shelf, u32 number, u64 length, u32 seed)
{
	struct area area = area_new(shelf->end, MARGIN + length, 0);
	struct netpath_store_span span = { area.region, MARGIN, length };
	struct netpath_store_block block = { key_of(number), &span, 1 };
	u8 *bytes = malloc(length + 1);

	CHECK(bytes);
	pattern_fill(bytes, seed, 0, length);
	CHECK_OK(netpath_region_put(area.region, MARGIN, bytes, length, &rig_error));
	free(bytes);
	CHECK_EQ(netpath_store_put(shelf->store, &block, 1, 0, &rig_error) - block.status, 0);
	area_free(&area);
	return block.status;
}

/* The spans follow the blocks, in one allocation. */
static struct netpath_store_block *blocks_in(const struct area *area, u32 first, u32 count,
					     u64 length)
{
	struct netpath_store_block *blocks =
		calloc(count, sizeof(*blocks) + sizeof(*blocks->spans));
	struct netpath_store_span *spans = (void *)(blocks + count);

	CHECK(blocks);
	for (u32 i = 0; i < count; i++) {
		spans[i] = (struct netpath_store_span){ area->region, i * length, length };
		blocks[i] = (struct netpath_store_block){ key_of(first + i), &spans[i], 1 };
	}
	return blocks;
}

void shelf_put_many(struct shelf *shelf, u32 first, u32 count, u64 length, const char *model)
{
	struct netpath_store_put_opts opts = { .size = sizeof(opts), .model = model };
	struct area area = area_new(shelf->end, count * length + 1, 0);
	struct netpath_store_block *blocks = blocks_in(&area, first, count, length);
	u8 *bytes = malloc(count * length + 1);

	CHECK(bytes);
	for (u32 i = 0; i < count; i++)
		pattern_fill(bytes + i * length, first + i + 1, 0, length);
	CHECK_OK(netpath_region_put(area.region, 0, bytes, count * length, &rig_error));
	CHECK_OK(netpath_store_put_with(shelf->store, blocks, count, &opts, &rig_error));
	free(bytes);
	free(blocks);
	area_free(&area);
}

u32 shelf_get_many(struct shelf *shelf, u32 first, u32 count, u64 length)
{
	struct area area = area_new(shelf->end, count * length + 1, 0);
	struct netpath_store_block *blocks = blocks_in(&area, first, count, length);
	int ret = netpath_store_get(shelf->store, blocks, count, &rig_error);
	u32 found = 0;

	CHECK_OK(ret == -ENOENT ? 0 : ret);
	for (u32 i = 0; i < count; i++) {
		CHECK(blocks[i].status || !length ||
		      area_holds(&area, i * length, length, first + i + 1, 0));
		found += !blocks[i].status;
	}
	free(blocks);
	area_free(&area);
	return found;
}

#define SOURCE_BUFFERS 4

struct source {
	struct np_store_io io;
	u64 length;
	struct list_head idle;
	struct np_store_buffer buffers[SOURCE_BUFFERS];
};

static struct np_store_buffer *source_take(struct np_store_io *io, struct np_piece_cursor *cursor,
					   bool wait)
{
	struct source *source = container_of(io, struct source, io);
	struct np_store_buffer *buffer = list_pop(&source->idle, struct np_store_buffer, node);
	const struct netpath_error gone = { -EREMOTEIO, "the client is gone" };

	if (!buffer)
		return NULL;
	np_store_buffer_fill(buffer, cursor);
	memset(buffer->bytes, 0xee, buffer->used);
	if (buffer->pieces->number * NP_PIECE + buffer->pieces->length > source->length)
		np_store_buffer_fail(buffer, cursor->batch, &gone);
	return buffer;
}

static void source_give(struct np_store_io *io, struct np_block_batch *batch,
			struct np_store_buffer *buffer)
{
	list_add_tail(&buffer->node, &container_of(io, struct source, io)->idle);
}

int shelf_put_cut_off(struct shelf *shelf, u32 number, u64 length, u64 sent)
{
	struct netpath_store_block block = { key_of(number), .length = length };
	struct np_block_batch batch = { NP_STORE_PUT, 0, &block, 1 };
	struct source source = { { source_take, source_give }, sent };
	u8 *memory = aligned_alloc(NP_SECTOR, SOURCE_BUFFERS * NP_PIECE);

	CHECK(memory);
	list_init(&source.idle);
	for (u32 i = 0; i < SOURCE_BUFFERS; i++) {
		source.buffers[i].bytes = memory + i * NP_PIECE;
		source.buffers[i].size = NP_PIECE;
		source_give(&source.io, &batch, &source.buffers[i]);
	}
	np_volume_run(shelf_volume(shelf), &(struct np_caller){}, &batch, &source.io);
	free(memory);
	return block.status;
}

int shelf_get(struct shelf *shelf, u32 number, u64 length, u32 seed)
{
	struct area area = area_new(shelf->end, MARGIN + length + MARGIN, 0);
	struct netpath_store_span span = { area.region, MARGIN, length };
	struct netpath_store_block block = { key_of(number), &span, 1 };
	int ret = netpath_store_get(shelf->store, &block, 1, &rig_error);

	CHECK_EQ(block.status, ret);
	CHECK(area_holds(&area, 0, MARGIN, 0, 0) &&
	      area_holds(&area, MARGIN + length, MARGIN, 0, 0));
	if (!ret && !area_holds(&area, MARGIN, length, seed, 0))
		ret = -EILSEQ;
	area_free(&area);
	return ret;
}

u32 shelf_round_trip(struct shelf *shelf, u32 first, u32 count, u64 span_length)
{
	struct netpath_store_span(*spans)[NR_LAYERS] = calloc(count, sizeof(*spans));
	struct netpath_store_block *blocks = calloc(count, sizeof(*blocks));
	struct area from[NR_LAYERS], to[NR_LAYERS];
	u32 right = 0;

	CHECK(spans && blocks);
	for (u32 layer = 0; layer < NR_LAYERS; layer++) {
		from[layer] = area_new(shelf->end, count * span_length, layer + 1);
		to[layer] = area_new(shelf->end, count * span_length, 0);
	}
	for (u32 i = 0; i < count; i++) {
		blocks[i] = (struct netpath_store_block){ key_of(first + i), spans[i], NR_LAYERS };
		for (u32 layer = 0; layer < NR_LAYERS; layer++)
			spans[i][layer] = (struct netpath_store_span){ from[layer].region,
								       i * span_length,
								       span_length };
	}
	CHECK_OK(netpath_store_put(shelf->store, blocks, count, 0, &rig_error));

	/* They come back in the opposite order. */
	for (u32 i = 0; i < count; i++)
		for (u32 layer = 0; layer < NR_LAYERS; layer++)
			spans[i][layer] = (struct netpath_store_span){
				to[layer].region, (count - 1 - i) * span_length, span_length
			};
	CHECK_OK(netpath_store_get(shelf->store, blocks, count, &rig_error));
	for (u32 layer = 0; layer < NR_LAYERS; layer++) {
		for (u32 i = 0; i < count; i++)
			right += area_holds(&to[layer], spans[i][layer].offset, span_length,
					    layer + 1, i * span_length);
		area_free(&from[layer]);
		area_free(&to[layer]);
	}
	free(blocks);
	free(spans);
	return right / NR_LAYERS;
}

int script_receive(struct np_rpc *rpc, struct np_rpc_message *request)
{
	int ret;

	while (!(ret = np_rpc_receive(rpc, WAIT_MS, request, &rig_error)) &&
	       request->type == NP_STORE_VIEW) {
		struct np_bytes *reply = np_reply_begin(rpc, 0, NULL);

		/* Nobody is behind; its id and instance; no stall; and it wants no confirmation. */
		np_bytes_put(reply, 0, 4);
		np_bytes_put(reply, 1, 8);
		np_bytes_put(reply, 1, 8);
		np_bytes_put(reply, 0, 8);
		np_bytes_put(reply, 0, 1);
		CHECK_OK(np_rpc_send(rpc, &rig_error));
	}
	return ret;
}

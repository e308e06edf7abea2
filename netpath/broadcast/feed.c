// SPDX-License-Identifier: MIT
#include "base/interrupt.h"
#include "broadcast/feed.h"
#include "disk/file.h"

/* Each relay lags its parent by a few chunks, so a short feed has small ones. */
#define WANTED_CHUNKS 1024
#define MIN_CHUNK     (256 * KiB)
#define MAX_CHUNK     (4 * MiB)

struct builder {
	struct np_feed *feed;
	size_t pick_capacity;
	size_t chunk_capacity;
};

static bool is_full(const struct np_feed *feed, const struct np_feed_chunk *chunk)
{
	return chunk->bytes == feed->chunk_bytes || chunk->count == NP_CHUNK_PICKS;
}

static bool append(struct builder *builder, struct netpath_pick pick)
{
	struct np_feed *feed = builder->feed;

	while (pick.length) {
		struct netpath_pick *picks = np_grow(feed->picks, &builder->pick_capacity,
						     feed->nr_picks + 1, sizeof(*picks));
		struct np_feed_chunk *chunks = np_grow(feed->chunks, &builder->chunk_capacity,
						       feed->nr_chunks + 1, sizeof(*chunks));
		struct np_feed_chunk *chunk;
		u64 size;

		feed->picks = picks ?: feed->picks;
		feed->chunks = chunks ?: feed->chunks;
		if (!picks || !chunks)
			return false;
		if (!feed->nr_chunks || is_full(feed, &chunks[feed->nr_chunks - 1]))
			chunks[feed->nr_chunks++] = (struct np_feed_chunk){ feed->nr_picks };
		chunk = &chunks[feed->nr_chunks - 1];
		size = min_u64(pick.length, feed->chunk_bytes - chunk->bytes);
		picks[feed->nr_picks] = pick;
		picks[feed->nr_picks++].length = size;
		chunk->count++;
		chunk->bytes += size;
		pick.source_offset += size;
		pick.offset += size;
		pick.length -= size;
	}
	return true;
}

static int cut(struct np_feed *feed, const struct netpath_pick *picks, size_t count, bool on_host,
	       struct netpath_error *err)
{
	struct builder builder = { feed };
	u64 bytes = 0;

	for (size_t i = 0; i < count; i++)
		bytes += picks[i].length;
	*feed = (struct np_feed){
		.chunk_bytes =
			min_u64(round_up_u64(bytes / WANTED_CHUNKS + 1, MIN_CHUNK), MAX_CHUNK),
		.on_host = on_host,
	};
	for (size_t i = 0; i < count; i++)
		if (!append(&builder, picks[i]))
			return np_fail_nomem(err);
	feed->id = np_checksum(feed->picks, feed->nr_picks * sizeof(*picks), on_host) | 1;
	return 0;
}

int np_feed_init(struct np_feed *feed, const struct netpath_pick *picks, size_t count,
		 struct netpath_region *const *regions, struct netpath_error *err)
{
	bool on_host = true;

	for (size_t i = 0; i < count && on_host; i++)
		on_host = !picks[i].length || netpath_region_is_host(regions[picks[i].region]);
	return cut(feed, picks, count, on_host, err);
}

static bool has_bit(const u8 *bits, u64 index)
{
	return bits[index / 8] >> index % 8 & 1;
}

/* Append to @kept the parts of @pick that have changed. Its region's bits start at @first. */
static void keep_changed(struct np_bytes *kept, const struct netpath_pick *pick, const u8 *changed,
			 u64 first)
{
	const u64 end = pick->source_offset + pick->length;

	for (u64 from = pick->source_offset, to; from < end; from = to) {
		u64 page = from / NETPATH_BROADCAST_PAGE;
		bool differs = has_bit(changed, first + page);
		struct netpath_pick part = *pick;

		do
			to = min_u64(++page * NETPATH_BROADCAST_PAGE, end);
		while (to < end && has_bit(changed, first + page) == differs);
		part.source_offset = from;
		part.offset += from - pick->source_offset;
		part.length = to - from;
		if (differs)
			np_bytes_append(kept, &part, sizeof(part));
	}
}

int np_feed_init_delta(struct np_feed *feed, const struct np_feed *whole,
		       const struct np_remote_keyring *sources, const u8 *changed,
		       struct netpath_error *err)
{
	u64 *first = calloc(sources->count + 1, sizeof(*first));
	struct np_bytes kept = {};
	int ret;

	if (!first)
		return np_fail_nomem(err);
	for (size_t i = 0; i < sources->count; i++)
		first[i + 1] = first[i] + np_pages_of(netpath_remote_key_length(sources->keys[i]));
	for (size_t i = 0; i < whole->nr_picks; i++)
		keep_changed(&kept, &whole->picks[i], changed, first[whole->picks[i].source]);
	ret = kept.bad ? np_fail_nomem(err) :
			 cut(feed, (void *)kept.data, kept.length / sizeof(*whole->picks),
			     whole->on_host, err);
	free(kept.data);
	free(first);
	return ret;
}

void np_feed_free(struct np_feed *feed)
{
	free(feed->picks);
	free(feed->chunks);
	*feed = (struct np_feed){};
}

/* On the host, the library's CRC would be slower than a NIC. */
int np_feed_checksum(const struct np_feed *feed, size_t index,
		     struct netpath_region *const *regions, u64 *checksum,
		     struct netpath_error *err)
{
	const struct np_feed_chunk *chunk = &feed->chunks[index];
	const struct netpath_pick *picks = feed->picks + chunk->first;
	struct netpath_span *spans;
	u32 crc = 0;
	int ret;

	if (feed->on_host) {
		*checksum = 0;
		for (const struct netpath_pick *pick = picks; pick < picks + chunk->count; pick++) {
			const u8 *bytes = netpath_region_host_address(regions[pick->region]);

			*checksum = np_checksum(bytes + pick->offset, pick->length, *checksum);
		}
		return 0;
	}
	spans = calloc(chunk->count, sizeof(*spans));
	if (!spans)
		return np_fail_nomem(err);
	for (u32 i = 0; i < chunk->count; i++)
		spans[i] = (struct netpath_span){ regions[picks[i].region], picks[i].offset,
						  picks[i].length };
	ret = netpath_checksum(netpath_region_ctx(spans->region), spans, chunk->count, &crc, err);
	*checksum = crc;
	free(spans);
	return ret;
}

int np_feed_is_held(const struct np_feed *feed, struct netpath_region *const *regions,
		    struct netpath_error *err)
{
	for (size_t i = 0; i < feed->nr_chunks; i++) {
		u64 checksum = 0;
		int ret = np_interrupted(err) ?: np_feed_checksum(feed, i, regions, &checksum, err);

		if (ret || checksum != feed->chunks[i].checksum)
			return ret;
	}
	return 1;
}

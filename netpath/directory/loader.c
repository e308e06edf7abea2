// SPDX-License-Identifier: MIT
/*
 * Picks are taken in the order of the files, and neighbours share a read. Reads fill a slot, which
 * is a bounce buffer. Once its last read has ended, one job of the device or one write to the
 * client empties it, while the disk works on the next slots.
 */
#include "base/interrupt.h"
#include "directory/loader.h"
#include "disk/queue.h"
#include "rpc/window.h"

#define DEPTH 256

/* A huge page is one segment to the disk, and eight of them stay in the CPU's cache. */
#define SLOT_BYTES   (2 * MiB)
#define SLOT_COPIES  2048
#define MIN_SLOTS    8
#define MIN_UNCOPIED (128 * KiB)

struct slot {
	struct list_head node; /* while it is idle */
	struct netpath_region *bounce;
	u32 used; /* bytes, also of reads that go past it, so that it bounds those too */
	u32 nr_reads; /* in flight */
	u32 nr_copies;
	struct netpath_pick copies[SLOT_COPIES]; /* their source is the bounce buffer */
};

struct read {
	struct np_disk_io io;
	struct np_open_file *file;
	struct slot *slot;
};

struct np_loader {
	struct netpath_ctx *ctx;
	struct np_listing *listing;
	struct np_rpc *client;
	struct np_window window;
	struct np_disk_queue queue;
	struct read reads[DEPTH];
	struct list_head idle_reads;
	struct list_head idle_slots;
	u32 nr_slots;
	u32 nr_writes; /* to the client */

	/* Of one run. */
	struct np_targets targets;
	struct slot *filling;
	struct netpath_error failure; /* the first */
	union {
		struct netpath_copy copies[SLOT_COPIES];
		struct netpath_desc descs[SLOT_COPIES];
	};
};

static void fail(struct np_loader *loader, const struct netpath_error *why)
{
	if (!loader->failure.code)
		loader->failure = *why;
}

static void write_ended(void *data, const struct netpath_event *event)
{
	struct slot *slot = (void *)(uintptr_t)event->user_data; /* NOLINT(*-int-to-ptr) */
	struct np_loader *loader = data;

	if (event->type != NETPATH_EVENT_COMPLETION)
		return;
	if (event->status && !loader->failure.code)
		np_error_set(&loader->failure, event->status, "%s", event->reason);
	np_window_deliver(&loader->window, slot->used, loader->client->round_trip, np_now());
	list_add_tail(&slot->node, &loader->idle_slots);
	loader->nr_writes--;
}

static bool write_to_client(struct np_loader *loader, struct slot *slot)
{
	const struct netpath_transfer_opts opts = { .size = sizeof(opts),
						    .user_data = (uintptr_t)slot };

	for (u32 i = 0; i < slot->nr_copies; i++) {
		const struct netpath_pick *copy = &slot->copies[i];

		loader->descs[i] = (struct netpath_desc){ slot->bounce, copy->source_offset,
							  loader->targets.keys->keys[copy->region],
							  copy->offset, copy->length };
	}
	return netpath_write(loader->client->peer, loader->descs, slot->nr_copies, &opts,
			     &loader->failure) > 0;
}

static void copy_to_regions(struct np_loader *loader, struct slot *slot)
{
	for (u32 i = 0; i < slot->nr_copies; i++) {
		const struct netpath_pick *copy = &slot->copies[i];

		loader->copies[i] = (struct netpath_copy){ loader->targets.regions[copy->region],
							   copy->offset, copy->source_offset,
							   copy->length };
	}
	/* The disk is not to wait for the copy. */
	np_disk_queue_submit(&loader->queue);
	netpath_bounce_copy(slot->bounce, loader->copies, slot->nr_copies, NETPATH_COPY_TO_REGIONS,
			    &loader->failure);
}

static void empty_if_read(struct np_loader *loader, struct slot *slot)
{
	if (slot->nr_reads || slot == loader->filling)
		return;
	if (!loader->failure.code && slot->nr_copies) {
		if (!loader->client) {
			copy_to_regions(loader, slot);
		} else if (write_to_client(loader, slot)) {
			loader->nr_writes++;
			return;
		}
	}
	list_add_tail(&slot->node, &loader->idle_slots);
}

static void stop_filling(struct np_loader *loader)
{
	struct slot *slot = loader->filling;

	loader->filling = NULL;
	if (slot)
		empty_if_read(loader, slot);
}

/* For a read or a write to end. One must be in flight. */
static void wait_for_any(struct np_loader *loader)
{
	struct netpath_error why;
	struct read *read;

	if (loader->nr_writes && np_rpc_wait(loader->client, 0))
		return;
	if (!loader->queue.in_flight) {
		np_rpc_await(loader->client);
		return;
	}
	read = container_of(np_disk_queue_wait(&loader->queue), struct read, io);
	if (read->io.result && np_file_fail(read->io.file, read->io.result, "read", &why))
		fail(loader, &why);
	list_add_tail(&read->io.node, &loader->idle_reads);
	read->file->nr_users--;
	read->slot->nr_reads--;
	empty_if_read(loader, read->slot);
}

static void add_slot(struct np_loader *loader)
{
	struct slot *slot = malloc(sizeof(*slot));

	if (!slot) {
		np_fail_nomem(&loader->failure);
	} else if (netpath_bounce_alloc(loader->ctx, SLOT_BYTES, &slot->bounce, &loader->failure)) {
		free(slot);
	} else {
		list_add_tail(&slot->node, &loader->idle_slots);
		loader->nr_slots++;
	}
}

/* Leaves loader->filling with room for a sector and a copy, unless the run has failed. */
static void find_room(struct np_loader *loader)
{
	u64 round_trip = loader->client ? loader->client->round_trip : 0;
	struct slot *slot = loader->filling;

	if (slot && slot->used < SLOT_BYTES && slot->nr_copies < SLOT_COPIES)
		return;
	stop_filling(loader);
	while (!loader->failure.code && list_empty(&loader->idle_slots)) {
		np_disk_queue_submit(&loader->queue);
		if (loader->nr_slots * SLOT_BYTES < np_window_bytes(&loader->window, round_trip))
			add_slot(loader);
		else
			wait_for_any(loader);
	}
	if (loader->failure.code || np_interrupted(&loader->failure))
		return;
	slot = list_pop(&loader->idle_slots, struct slot, node);
	slot->used = slot->nr_reads = slot->nr_copies = 0;
	loader->filling = slot;
}

static void advance(struct netpath_pick *pick, u64 bytes)
{
	pick->source_offset += bytes;
	pick->offset += bytes;
	pick->length -= bytes;
}

/* Where the disk itself can put the sectors of @pick, or NULL. */
static u8 *place_of(const struct np_loader *loader, const struct netpath_pick *pick)
{
	struct netpath_region *region;
	u8 *place;

	if (loader->client || pick->length < MIN_UNCOPIED)
		return NULL;
	region = loader->targets.regions[pick->region];
	if (!netpath_region_is_host(region))
		return NULL;
	place = (u8 *)netpath_region_host_address(region) + pick->offset;
	return ((uintptr_t)place - pick->source_offset) % NP_SECTOR ? NULL : place;
}

/* Lay out one read into the slot, for the picks from @pick on that touch its sectors. */
static void plan_copied(struct np_loader *loader, struct np_disk_io *io, struct netpath_pick *pick,
			const struct netpath_pick *end)
{
	const u64 file = pick->source, start = pick->source_offset / NP_SECTOR * NP_SECTOR;
	struct slot *slot = loader->filling;
	u64 limit = start + SLOT_BYTES - slot->used, reach = start;

	for (; pick < end && pick->source == file && slot->nr_copies < SLOT_COPIES; pick++) {
		struct netpath_pick copy = *pick;

		if (!pick->length)
			continue;
		if (copy.source_offset < start ||
		    copy.source_offset >= min_u64(limit, reach + NP_SECTOR))
			break;
		copy.length = min_u64(copy.length, limit - copy.source_offset);
		/* Only up to its first whole sector. */
		if (place_of(loader, pick))
			copy.length = np_whole_sectors(copy.source_offset) - copy.source_offset;
		if (!copy.length)
			break;
		reach = max_u64(reach, np_whole_sectors(copy.source_offset + copy.length));
		copy.source_offset += slot->used - start;
		slot->copies[slot->nr_copies++] = copy;
		advance(pick, copy.length);
	}
	io->buffer = (u8 *)netpath_region_host_address(slot->bounce) + slot->used;
	io->offset = start;
	io->length = reach - start;
}

/* Start a read for the first bytes of @pick, and take those off it and off any later picks. */
static void start_read(struct np_loader *loader, struct netpath_pick *pick,
		       const struct netpath_pick *end)
{
	u8 *place = place_of(loader, pick);
	struct np_open_file *file;
	struct netpath_error why;
	struct read *read;
	int ret;

	find_room(loader);
	if (loader->failure.code)
		return;
	ret = list_empty(&loader->idle_reads) ?
		      -EAGAIN :
		      np_listing_get_file(loader->listing, pick->source, &file, &why);
	if (ret == -EAGAIN && loader->queue.in_flight)
		wait_for_any(loader);
	else if (ret)
		fail(loader, &why);
	if (ret)
		return;

	read = list_pop(&loader->idle_reads, struct read, io.node);
	*read = (struct read){ { .file = &file->file }, file, loader->filling };
	if (place && !(pick->source_offset % NP_SECTOR)) {
		read->io.buffer = place;
		read->io.offset = pick->source_offset;
		read->io.length = min_u64(pick->length / NP_SECTOR * NP_SECTOR,
					  SLOT_BYTES - read->slot->used);
		advance(pick, read->io.length);
	} else {
		plan_copied(loader, &read->io, pick, end);
	}
	read->slot->used += read->io.length;
	read->slot->nr_reads++;
	np_disk_queue_start(&loader->queue, &read->io);
}

static int compare_picks(const void *left, const void *right)
{
	const struct netpath_pick *a = left, *b = right;

	if (a->source != b->source)
		return a->source < b->source ? -1 : 1;
	return (a->source_offset > b->source_offset) - (a->source_offset < b->source_offset);
}

int np_loader_run(struct np_loader *loader, struct np_targets targets, struct netpath_pick *picks,
		  size_t count, struct netpath_error *err)
{
	const struct netpath_pick *end = picks + count;
	struct netpath_error why;

	loader->targets = targets;
	loader->failure.code = 0;
	qsort(picks, count, sizeof(*picks), compare_picks);
	for (struct netpath_pick *pick = picks; pick < end; pick++)
		while (pick->length && !loader->failure.code)
			start_read(loader, pick, end);
	stop_filling(loader);
	while (loader->queue.in_flight || loader->nr_writes)
		wait_for_any(loader);
	if (np_listing_check_files(loader->listing, &why))
		fail(loader, &why);
	if (loader->failure.code && err)
		*err = loader->failure;
	return loader->failure.code;
}

struct np_loader *np_loader_new(struct netpath_ctx *ctx, struct np_listing *listing,
				struct np_rpc *client)
{
	struct np_loader *loader = calloc(1, sizeof(*loader));

	if (!loader)
		return NULL;
	loader->ctx = ctx;
	loader->listing = listing;
	loader->client = client;
	loader->window.floor = MIN_SLOTS * SLOT_BYTES;
	list_init(&loader->idle_slots);
	list_init(&loader->idle_reads);
	for (size_t i = 0; i < DEPTH; i++)
		list_add_tail(&loader->reads[i].io.node, &loader->idle_reads);
	np_disk_queue_init(&loader->queue, NULL, DEPTH, (struct iovec){}, false);
	if (client) {
		client->handle = write_ended;
		client->data = loader;
	}
	return loader;
}

void np_loader_free(struct np_loader *loader)
{
	struct slot *slot;

	if (!loader)
		return;
	if (loader->client)
		loader->client->handle = NULL;
	np_disk_queue_free(&loader->queue);
	while ((slot = list_pop(&loader->idle_slots, struct slot, node))) {
		netpath_bounce_free(slot->bounce, NULL);
		free(slot);
	}
	free(loader);
}

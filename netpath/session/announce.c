// SPDX-License-Identifier: MIT
/* Choosing which transfer goes next, and cutting it into chunks. */
#include "session/internal.h"

/* The last queue is for what needs no lane, and keeps notifications in order. */
#define CONTROL_QUEUE (NP_QUEUES - 1)

static u32 size_class_of(const struct np_transfer *transfer)
{
	u32 size_class = 0;

	for (u64 bound = NP_SMALL_TRANSFER;
	     transfer->length > bound && size_class < NP_SIZE_CLASSES - 1; bound *= 16)
		size_class++;
	return size_class;
}

static bool needs_tx_lane(const struct np_transfer *transfer)
{
	return transfer->kind == NP_WRITE && !transfer->fits_inline;
}

void np_announce_dequeue(struct np_session *session, struct np_transfer *transfer)
{
	list_del(&transfer->queued);
	if (needs_tx_lane(transfer))
		session->backlog -= transfer->uncut;
	transfer->uncut = 0;
}

void np_announce_enqueue(struct np_session *session, struct np_transfer *transfer)
{
	u32 queue = size_class_of(transfer);

	transfer->size_class = queue;
	transfer->uncut = transfer->length;
	if (needs_tx_lane(transfer))
		session->backlog += transfer->uncut;
	if (transfer->kind == NP_READ)
		queue += NP_SIZE_CLASSES;
	if (transfer->kind == NP_NOTIFY || transfer->fits_inline)
		queue = CONTROL_QUEUE;
	list_add_tail(&transfer->queued, transfer->kind == NP_SEND ?
						 &session->messages.unsent :
						 &session->initiator.queues[queue]);
	session->ops->wake(session);
}

static void put_range(u8 **at, u64 key, u64 offset, u32 length)
{
	np_put(at, key, 8);
	np_put(at, offset, 8);
	np_put(at, length, 4);
}

/* Describes the next chunk at @at. */
static struct np_chunk *cut_chunk(struct np_transfer *transfer, u8 **at)
{
	u32 capacity = min_u64(transfer->nr_ranges - transfer->next_range, NP_MAX_CHUNK_RANGES);
	struct np_chunk *chunk = np_chunk_new(&transfer->op, capacity);

	while (chunk && chunk->nr_segments < capacity && chunk->length < NP_MAX_CHUNK_BYTES) {
		const struct np_range *range = &transfer->ranges[transfer->next_range];
		u32 length = min_u64(range->length - transfer->within,
				     NP_MAX_CHUNK_BYTES - chunk->length);

		chunk->segments[chunk->nr_segments++] = (struct np_segment){
			.region = range->region,
			.offset = range->local_offset + transfer->within,
			.length = length,
		};
		put_range(at, range->key, range->remote_offset + transfer->within, length);
		chunk->length += length;
		transfer->within += length;
		if (transfer->within == range->length) {
			transfer->within = 0;
			transfer->next_range++;
		}
	}
	return chunk;
}

/* Sends the chunk on @lane or, if that is NULL, asks for it. */
static int put_chunk(struct np_session *session, struct np_transfer *transfer,
		     struct np_session_lane *lane, u8 **at)
{
	struct np_initiator *initiator = &session->initiator;
	struct np_chunk *chunk;
	u8 *start;

	start = np_message_begin(at, lane ? NP_MSG_WRITE : NP_MSG_READ,
				 transfer->checksummed ? NP_FLAG_CHECKSUM : 0, transfer->op.slot);
	np_put(at, lane ? lane->index : transfer->size_class, 1);
	np_put(at, transfer->op.next_number, 4);
	chunk = cut_chunk(transfer, at);
	if (!chunk) {
		*at = start;
		return -ENOMEM;
	}
	np_message_end(start, *at);

	transfer->uncut -= chunk->length;
	if (lane) {
		session->backlog -= chunk->length;
		chunk->must_send = true;
		np_session_lane_send(lane, chunk, transfer->size_class);
	} else {
		list_add_tail(&chunk->node, &transfer->asked);
		initiator->reads_weight += NP_CHUNK_WEIGHT(chunk->nr_segments);
		if (transfer->size_class)
			initiator->bulk_reads_weight += NP_CHUNK_WEIGHT(chunk->nr_segments);
		initiator->reads_bytes += chunk->length;
		np_credit_expect(session);
	}
	return 0;
}

static void put_inline(struct np_transfer *transfer, u8 **at)
{
	u8 *start = np_message_begin(at, NP_MSG_WRITE_INLINE, 0, transfer->op.slot);
	const struct np_range *end = transfer->ranges + transfer->nr_ranges;

	np_put(at, transfer->nr_ranges, 2);
	for (const struct np_range *range = transfer->ranges; range < end; range++)
		put_range(at, range->key, range->remote_offset, range->length);
	for (const struct np_range *range = transfer->ranges; range < end; range++)
		np_put_bytes(at, np_region_addr(range->region) + range->local_offset,
			     range->length);
	np_message_end(start, *at);
	transfer->op.result.bytes = transfer->length;
	transfer->op.result.bounced_bytes = transfer->length;
	transfer->next_range = transfer->nr_ranges;
}

/*
 * Asking costs only descriptors, and the target lets small replies pass large ones. So
 * reads run as far ahead as the window allows, but large ones leave room in it.
 */
static bool can_ask(const struct np_session *session, const struct np_transfer *transfer)
{
	const struct np_initiator *initiator = &session->initiator;
	u64 heaviest = NP_CHUNK_WEIGHT(NP_MAX_CHUNK_RANGES), window = np_read_window(session);

	return initiator->reads_weight + heaviest <= window &&
	       (!transfer->size_class || initiator->bulk_reads_weight + 4 * heaviest <= window);
}

static bool can_proceed(struct np_session *session, const struct np_transfer *transfer,
			struct np_session_lane **lane)
{
	const struct np_initiator *initiator = &session->initiator;

	*lane = NULL;
	if (!transfer->opened && !initiator->nr_free_slots)
		return false;
	if (transfer->kind == NP_NOTIFY || transfer->fits_inline)
		return true;
	if (transfer->kind == NP_READ)
		return can_ask(session, transfer);
	/* Even an empty write waits for the lanes, so that it settles the path. */
	*lane = np_session_lane_pick(session, transfer->size_class);
	return *lane;
}

static void take_turn(struct np_session *session, struct np_transfer *transfer,
		      struct np_session_lane *lane, u8 **at)
{
	struct np_initiator *initiator = &session->initiator;
	struct netpath_error err;

	if (!transfer->opened) {
		transfer->op.slot = initiator->free_slots[--initiator->nr_free_slots];
		initiator->slots[transfer->op.slot] = transfer;
		transfer->opened = true;
	}
	if (transfer->fits_inline) {
		put_inline(transfer, at);
		session->ops->inlined(session, NP_TX, transfer->length);
	} else if (transfer->nr_ranges && put_chunk(session, transfer, lane, at)) {
		np_fail_nomem(&err);
		np_session_fail(session, &err, true);
		return;
	}
	if (transfer->next_range == transfer->nr_ranges) {
		list_del(&transfer->queued);
		np_initiator_advance(session, &transfer->op);
	}
}

bool np_announce_put(struct np_session *session, u32 queue, u8 **at)
{
	struct np_transfer *transfer =
		list_first(&session->initiator.queues[queue], struct np_transfer, queued);
	struct np_session_lane *lane;

	if (!transfer || !can_proceed(session, transfer, &lane))
		return false;
	take_turn(session, transfer, lane, at);
	return true;
}

// SPDX-License-Identifier: MIT
/*
 * The life of a chunk, as the session sees it.
 *
 *   cut        it waits to be answered, or for a lane
 *   on a path  committed to a lane, and handed to that lane's path
 *   sent       its path is through with it, and so is its transfer. But a sender keeps
 *              it until the receiver says that it has landed
 *   stranded   on a lane that is closing, and with no path
 *   orphaned   that lane has closed. It counts as unfinished, and waits for another
 */
#include "session/internal.h"

void np_operation_init(struct np_operation *op)
{
	list_init(&op->urgent);
	list_init(&op->sent);
}

struct np_chunk *np_chunk_new(struct np_operation *op, u32 capacity)
{
	struct np_chunk *chunk = malloc(sizeof(*chunk) + capacity * sizeof(struct np_segment));

	if (!chunk)
		return NULL;
	/* Seeding with the chunk's number makes the sum notice chunks that swap places. */
	*chunk = (struct np_chunk){ .result = &op->result,
				    .checksummed = op->checksummed,
				    .number = op->next_number,
				    .crc = op->next_number };
	op->next_number++;
	list_init(&chunk->node);
	list_init(&chunk->in_lane);
	list_init(&chunk->in_operation);
	op->nr_chunks++;
	return chunk;
}

static bool is_sent(const struct np_chunk *chunk)
{
	return !list_empty(&chunk->in_operation);
}

/* A run of segments shares a reference. NULL unless segment @i begins one. */
static struct netpath_key *held_key(const struct np_chunk *chunk, u32 i)
{
	struct netpath_key *key = chunk->segments[i].key;

	return i && key == chunk->segments[i - 1].key ? NULL : key;
}

static void chunk_free(struct np_chunk *chunk)
{
	struct np_session_lane *lane = chunk->lane;

	/* From the end, so that no freed key is compared. */
	for (u32 i = chunk->nr_segments; i--;)
		if (held_key(chunk, i))
			np_key_put(chunk->segments[i].key);
	if (lane) {
		lane->weight_finished += NP_CHUNK_WEIGHT(chunk->nr_segments);
		lane->nr_setbacks = 0;
		if (lane->direction == NP_TX) {
			lane->session->nr_confirmed++;
			lane->session->nr_resending -= chunk->was_lost;
		}
	}
	list_del(&chunk->in_lane);
	list_del(&chunk->in_operation);
	free(chunk);
}

void np_operation_forget_sent(struct np_operation *op)
{
	struct np_chunk *chunk;

	while ((chunk = list_pop(&op->sent, struct np_chunk, in_operation)))
		chunk_free(chunk);
}

static void account(struct np_operation *op, const struct np_chunk *chunk)
{
	/* A copy that had begun may have run after the key's end. */
	for (u32 i = 0; i < chunk->nr_segments; i++)
		if (held_key(chunk, i))
			np_result_fail(&op->result, np_key_status(chunk->segments[i].key));
	op->result.bytes += chunk->moved;
	op->result.devmem_bytes += chunk->devmem_bytes;
	op->result.bounced_bytes += chunk->bounced_bytes;
	op->digest += chunk->crc;
	op->nr_chunks--;
}

static void advance(struct np_session *session, struct np_operation *op)
{
	if (op->remote)
		np_target_advance(session, op);
	else
		np_initiator_advance(session, op);
}

void np_chunk_finish(struct np_session *session, struct np_chunk *chunk)
{
	struct np_operation *op = np_operation_of(chunk);

	account(op, chunk);
	chunk_free(chunk);
	advance(session, op);
}

void np_chunk_returned(struct np_session_lane *lane, struct np_chunk *chunk)
{
	struct np_operation *op = np_operation_of(chunk);
	struct np_session *session = lane->session;

	chunk->on_path = false;
	if (chunk->abandoned && !session->over)
		return;
	if (chunk->abandoned)
		np_result_fail(chunk->result, session->error.code);
	else if (lane->direction == NP_RX)
		lane->landed = max_u64(lane->landed, chunk->end);
	if (session->over || chunk->end <= lane->landed) {
		np_chunk_finish(session, chunk);
		return;
	}
	account(op, chunk);
	list_add_tail(&chunk->in_operation, &op->sent);
	advance(session, op);
}

static void confirm(struct np_session *session, struct np_chunk *chunk)
{
	struct np_operation *op = np_operation_of(chunk);

	chunk_free(chunk);
	if (op->remote)
		np_target_confirmed(session, op);
}

void np_chunks_confirm(struct np_session_lane *lane)
{
	struct np_chunk *chunk, *next;

	list_for_each_entry_safe(chunk, next, &lane->chunks, in_lane) {
		if (chunk->end > lane->landed)
			break;
		if (is_sent(chunk))
			confirm(lane->session, chunk);
	}
}

/* The digest keeps its checksum, since END may have gone out with that. */
static void unsend(struct np_session *session, struct np_chunk *chunk)
{
	struct np_operation *op = np_operation_of(chunk);

	list_del(&chunk->in_operation);
	op->result.bytes -= chunk->moved;
	op->result.devmem_bytes -= chunk->devmem_bytes;
	op->result.bounced_bytes -= chunk->bounced_bytes;
	op->nr_chunks++;
	chunk->checksummed = false;
	chunk->crc = 0;
	if (op->remote)
		np_target_reopen(session, op);
}

void np_chunk_orphan(struct np_session_lane *lane, struct np_chunk *chunk)
{
	struct np_session *session = lane->session;
	u64 start = chunk->end - chunk->length;

	if (is_sent(chunk))
		unsend(session, chunk);
	if (lane->direction == NP_TX) {
		session->backlog += chunk->length;
		session->nr_resending += !chunk->was_lost;
	} else if (lane->landed > start + chunk->landed_before) {
		chunk->landed_before = lane->landed - start;
	}
	chunk->lane = NULL;
	chunk->was_lost = true;
	chunk->abandoned = false;
	chunk->moved = chunk->devmem_bytes = chunk->bounced_bytes = 0;
	list_move_tail(&chunk->in_lane, &lane->orphans);
	session->orphans_weight[lane->direction] += NP_CHUNK_WEIGHT(chunk->nr_segments);
}

struct np_chunk *np_chunk_adopt(struct np_session_lane *lost)
{
	struct np_chunk *chunk = list_pop(&lost->orphans, struct np_chunk, in_lane);

	if (!chunk)
		return NULL;
	lost->session->orphans_weight[lost->direction] -= NP_CHUNK_WEIGHT(chunk->nr_segments);
	if (lost->direction == NP_TX)
		lost->session->backlog -= chunk->length;
	return chunk;
}

static void collect(struct np_session_lane *lane, struct list_head *unfinished)
{
	struct np_chunk *chunk, *next;

	while ((chunk = np_chunk_adopt(lane)))
		list_add_tail(&chunk->in_lane, unfinished);
	list_for_each_entry_safe(chunk, next, &lane->chunks, in_lane) {
		if (is_sent(chunk))
			confirm(lane->session, chunk);
		else if (!chunk->on_path)
			list_move_tail(&chunk->in_lane, unfinished);
	}
}

void np_chunks_abort(struct np_session *session)
{
	struct list_head unfinished;
	struct np_chunk *chunk;

	/* Finishing one can end its transfer, and free the others of that. */
	list_init(&unfinished);
	for (int direction = NP_TX; direction <= NP_RX; direction++)
		for (u32 i = 0; i < session->nr_lanes; i++)
			collect(&session->lanes[direction][i], &unfinished);
	while ((chunk = list_pop(&unfinished, struct np_chunk, in_lane))) {
		np_result_fail(chunk->result, session->error.code);
		np_chunk_finish(session, chunk);
	}
}

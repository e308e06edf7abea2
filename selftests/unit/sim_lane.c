// SPDX-License-Identifier: MIT
/*
 * A simulated path. It is as wasteful as credit allows for: a packet ends at the
 * MSS, with its chunk, after eight segments and with the credit, and however
 * short it is, it takes whole pages from the moment that it is sent.
 */
#include <sodium.h>
#include <zlib.h>

#include "unit/sim.h"

#define PACKET_SEGMENTS 8
#define PLAIN_PACKET	(32 * KiB)
#define SOCKET_BUFFER	(256 * KiB)

/* Bytes on the wire, or a part of them that is being placed or is lent. */
struct packet {
	struct list_head node;
	u32 pages;
	u32 length;
	u32 taken;
	bool lent;
	u8 *to; /* NULL if it is discarded */
	u8 bytes[];
};

void sim_lane_init(struct sim_end *end, enum np_direction direction, u32 index)
{
	struct sim_lane *lane = &end->lanes[direction][index];

	lane->end = end;
	lane->far = &end->peer->lanes[!direction][index];
	lane->direction = direction;
	lane->index = index;
	np_stream_init(&lane->stream, direction == NP_TX);
	list_init(&lane->wire);
	list_init(&lane->placing);
	list_init(&lane->loans);
	list_init(&lane->summing);
}

static struct np_session_lane *state_of(const struct sim_lane *lane)
{
	return &lane->end->session.lanes[lane->direction][lane->index];
}

static bool is_running(const struct sim_lane *lane, enum np_direction direction)
{
	return lane->direction == direction && lane->attached && !lane->stops &&
	       !lane->end->session.over;
}

/* What is lent keeps the old share, so here the next generation waits for that. */
static bool renew(struct sim_lane *lane)
{
	struct sim_lane fresh = { .generation = state_of(lane)->generation,
				  .wanted = lane->wanted,
				  .frozen = lane->frozen };
	struct sim_end *end = lane->end;
	enum np_direction direction = lane->direction;
	u32 index = lane->index;

	if (lane->generation == fresh.generation || !list_empty(&lane->loans) ||
	    state_of(lane)->closing || end->session.over)
		return false;
	sim_check(lane->stopped, "a lane was closed while its path ran");
	*lane = fresh;
	sim_lane_init(end, direction, index);
	return true;
}

static void dial(struct sim_lane *lane)
{
	struct sim_lane *far = lane->far;

	if (!lane->wanted || lane->connected || lane->stops || lane->stopped)
		return;
	sim_check(state_of(far)->generation >= lane->generation || lane->end->link->forged,
		  "a lane was dialled before the listener was ready for it");
	if (far->generation == lane->generation && !far->stopped)
		lane->connected = far->connected = true;
}

void sim_lane_break(struct sim_lane *lane)
{
	const struct netpath_error err = { -ECONNRESET, "a data connection failed" };

	if ((lane->connected || lane->wanted) && lane->generation == state_of(lane)->generation)
		np_session_lane_lose(state_of(lane), &err);
}

void sim_lane_silence(struct sim_lane *lane)
{
	if (lane->connected && lane->far->generation == lane->generation)
		lane->dead = lane->far->dead = true;
}

static bool check_silence(struct sim_lane *lane)
{
	const struct np_stream *stream = &lane->stream;
	bool is_blocked = stream->sends ? lane->dead && stream->retired < stream->cursor.bytes :
					  list_empty(&lane->wire);

	if (!is_running(lane, lane->direction) || !is_blocked || !np_stream_is_overdue(stream))
		return false;
	sim_check(lane->dead || lane->end->link->forged, "a lane that works was taken for dead");
	sim_lane_break(lane);
	return true;
}

static bool attach(struct sim_lane *lane)
{
	struct sim_end *end = lane->end;

	dial(lane);
	if (!lane->connected || lane->attached || lane->stops || !end->session.nr_lanes ||
	    end->session.over)
		return false;
	/* A lane that the pool has no room for does without it, as on the auto path. */
	if (lane->direction == NP_RX && end->node->budget.pages)
		np_share_join(&lane->stream.share, &end->node->budget, end->link->mss);
	lane->attached = true;
	np_session_attach(&end->session, lane->direction, lane->index, &lane->stream);
	return true;
}

/* The path and the session may be on different workers, so each learns late of the other. */
static bool pull_and_publish(struct sim_lane *lane)
{
	if (!lane->kicked || !is_running(lane, lane->direction))
		return false;
	lane->kicked = false;
	lane->may_send = true;
	np_stream_pull(&lane->stream);
	lane->published |= np_stream_publish(&lane->stream);
	return lane->published;
}

static bool update_session(struct sim_lane *lane)
{
	struct list_head finished;

	if (!lane->published)
		return false;
	lane->published = false;
	list_init(&finished);
	llist_splice_tail(&lane->stream.report.finished, &finished);
	np_session_update(&lane->end->session, lane->direction, lane->index, &finished);
	return true;
}

static struct packet *add_packet(struct list_head *list, const u8 *bytes, u32 length)
{
	struct packet *packet = malloc(sizeof(*packet) + length);

	sim_check(packet, "out of memory");
	*packet = (struct packet){ .length = length };
	memcpy(packet->bytes, bytes, length);
	list_add_tail(&packet->node, list);
	return packet;
}

static void transmit(struct sim_lane *lane, const u8 *bytes, u32 length)
{
	struct sim_lane *far = lane->far;
	struct sim_node *node = far->end->node;
	struct packet *packet;

	if (far->stopped || lane->dead || far->generation != lane->generation)
		return;
	packet = add_packet(&far->wire, bytes, length);
	far->wire_bytes += length;
	if (!far->stream.share.budget || lane->end->link->forged)
		return;
	packet->pages = DIV_ROUND_UP(length, SIM_PAGE_SIZE);
	node->pages_out += packet->pages;
	sim_check(lane->credit_used <= far->stream.limit, "a sender used %llu of %llu granted",
		  lane->credit_used, far->stream.limit);
	sim_check(node->pages_out <= node->budget.pages, "a pool of %u pages ran dry",
		  node->budget.pages);
}

static u32 fill_packet(struct sim_lane *lane, u8 *bytes, u32 capacity)
{
	const struct np_stream *stream = &lane->stream;
	struct np_cursor ahead = stream->cursor;
	struct np_piece piece;
	u32 length = 0;

	for (int i = 0; i < PACKET_SEGMENTS && ahead.chunk == stream->cursor.chunk; i++) {
		u32 charge = ahead.within ? 0 : stream->mss / 8 + (ahead.segment ? 0 : stream->mss);

		if (!np_cursor_next(stream, &ahead, capacity - length, &piece))
			break;
		if (piece.type == NP_PIECE_MEMORY)
			memcpy(bytes + length, piece.buffer->addr + piece.offset, piece.length);
		else
			memset(bytes + length, 0, piece.length);
		length += piece.length;
		lane->credit_used += charge + piece.length;
	}
	return length;
}

static bool send_packet(struct sim_lane *lane)
{
	struct np_stream *stream = &lane->stream;
	u8 bytes[PLAIN_PACKET];
	u32 length;

	if (!is_running(lane, NP_TX) || !lane->may_send ||
	    (!stream->mss && lane->far->wire_bytes >= SOCKET_BUFFER))
		return false;
	length = fill_packet(lane, bytes, min_u64(stream->mss ?: sizeof(bytes), sizeof(bytes)));
	lane->may_send = length;
	if (!length)
		return false;
	if (lane->end->link->noisy && stream->cursor.chunk->checksummed && sim_one_in(16))
		bytes[sim_below(length)] ^= 1;
	transmit(lane, bytes, length);
	np_stream_advance(stream, length, stream->mss, !stream->mss);
	lane->kicked = true;
	return true;
}

static void retire(struct sim_lane *lane, u64 position)
{
	struct np_chunk *chunk;

	lane->stream.retired = position;
	lane->kicked = true;
	while ((chunk = np_stream_pop_retired(&lane->stream))) {
		if (chunk->checksummed && !chunk->result->status)
			list_add_tail(&chunk->node, &lane->summing);
		else
			np_stream_finish(&lane->stream, chunk);
	}
}

static bool release_source(struct sim_lane *lane)
{
	if (!is_running(lane, NP_TX) || lane->stream.retired == lane->stream.cursor.bytes ||
	    (lane->dead && lane->stream.mss))
		return false;
	retire(lane, lane->stream.cursor.bytes);
	return true;
}

static bool receive(struct sim_lane *lane)
{
	struct packet *packet = list_first(&lane->wire, struct packet, node), *part;
	struct np_stream *stream = &lane->stream;
	struct np_piece piece;

	if (!packet || !is_running(lane, NP_RX) ||
	    !np_cursor_next(stream, &stream->cursor, packet->length - packet->taken, &piece))
		return false;
	part = add_packet(&lane->placing, packet->bytes + packet->taken, piece.length);
	part->lent = piece.type == NP_PIECE_LENT;
	if (part->lent)
		part->to = sim_consumer_of(piece.key) + piece.offset;
	else if (piece.type == NP_PIECE_MEMORY)
		part->to = (u8 *)piece.buffer->addr + piece.offset;
	np_chunk_count(piece.chunk, piece.length, stream->mss, !stream->mss);

	lane->wire_bytes -= piece.length;
	packet->taken += piece.length;
	if (packet->taken == packet->length) {
		part->pages = packet->pages;
		stream->share.held += part->pages;
		list_del(&packet->node);
		free(packet);
	}
	lane->kicked = true;
	return true;
}

static void give_back(struct sim_lane *lane, struct packet *part)
{
	lane->stream.share.held -= part->pages;
	lane->end->node->pages_out -= part->pages;
	free(part);
	if (!lane->stopped)
		lane->kicked = true;
	else if (list_empty(&lane->loans))
		np_share_leave(&lane->stream.share);
}

static bool place(struct sim_lane *lane)
{
	struct packet *part = list_pop(&lane->placing, struct packet, node);
	u64 position;

	if (!part)
		return false;
	position = lane->stream.retired + part->length;
	sim_check(!part->lent || lane->end->link->forged || sodium_is_zero(part->to, part->length),
		  "a fragment was lent twice");
	if (part->to)
		memcpy(part->to, part->bytes, part->length);
	if (part->lent)
		list_add_tail(&part->node, &lane->loans);
	else
		give_back(lane, part);
	retire(lane, position);
	return true;
}

static bool return_loan(struct sim_lane *lane)
{
	struct packet *part = lane->end->hoards ? NULL :
						  list_pop(&lane->loans, struct packet, node);

	if (!part)
		return false;
	give_back(lane, part);
	return true;
}

static bool checksum(struct sim_lane *lane)
{
	struct np_chunk *chunk = list_pop(&lane->summing, struct np_chunk, node);

	if (!chunk)
		return false;
	for (u32 i = 0; i < chunk->nr_segments; i++) {
		const struct np_segment *segment = &chunk->segments[i];

		if (segment->key)
			np_result_fail(chunk->result, np_key_status(segment->key));
		if (chunk->result->status)
			break;
		chunk->crc = crc32(chunk->crc,
				   (u8 *)np_region_addr(segment->region) + segment->offset,
				   segment->length);
	}
	np_stream_finish(&lane->stream, chunk);
	lane->kicked = true;
	return true;
}

void sim_lane_barrier(struct sim_lane *lane)
{
	while (place(lane) || checksum(lane))
		;
}

static bool stop(struct sim_lane *lane)
{
	struct np_session *session = &lane->end->session;
	struct packet *packet;

	if (!(session->over || lane->stops) || lane->stopped)
		return false;
	if (lane->stream.sends)
		retire(lane, lane->stream.cursor.bytes);
	sim_lane_barrier(lane);
	while ((packet = list_pop(&lane->wire, struct packet, node))) {
		lane->end->node->pages_out -= packet->pages;
		free(packet);
	}
	lane->stopped = true;
	np_stream_abandon(&lane->stream);
	lane->published = true;
	update_session(lane);
	np_session_detach(session, lane->direction, lane->index);
	if (list_empty(&lane->loans))
		np_share_leave(&lane->stream.share);
	return true;
}

bool sim_lane_step(struct sim_lane *lane, u32 step)
{
	static bool (*const steps[SIM_LANE_STEPS])(struct sim_lane *) = {
		attach, pull_and_publish, send_packet, release_source, receive,
		place,	return_loan,	  checksum,    update_session, stop,
		renew,	check_silence,
	};

	return (!lane->frozen || lane->stops || lane->end->session.over) && steps[step](lane);
}

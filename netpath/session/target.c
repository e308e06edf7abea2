// SPDX-License-Identifier: MIT
/* A transfer at the end whose memory it names. Nothing that the peer says is trusted. */
#include "session/internal.h"

struct np_request {
	struct np_operation op;
	enum np_direction moved;
	struct list_head replies; /* chunks that were asked for, and are on no lane yet */
	struct list_head queued; /* while it has any */
	bool ended;
	bool stop_sent;
	bool settled; /* only DONE is left to send */
	bool answered; /* that has gone out, and it stays only for its unconfirmed chunks */
	u64 expected_digest;
	bool notifies;
	size_t notification_length;
	void *notification;
};

static void free_request(struct np_session *session, struct np_request *request)
{
	list_del(&request->op.urgent);
	session->target.slots[request->op.slot] = NULL;
	session->target.nr_requests -= !request->answered;
	np_operation_forget_sent(&request->op);
	free(request->notification);
	free(request);
}

static const char *open_request(struct np_session *session, const struct np_message *message,
				struct np_request **found)
{
	struct np_request *request = session->target.slots[message->slot];
	bool checksummed = message->flags & NP_FLAG_CHECKSUM;

	/* An initiator uses a slot again only once all has landed. */
	if (request && request->answered) {
		free_request(session, request);
		request = NULL;
	}
	if (!request) {
		request = calloc(1, sizeof(*request));
		if (!request)
			return NP_NO_MEMORY;
		request->op = (struct np_operation){ .remote = true,
						     .checksummed = checksummed,
						     .slot = message->slot };
		request->moved = NP_RX;
		np_operation_init(&request->op);
		list_init(&request->replies);
		list_init(&request->queued);
		session->target.slots[message->slot] = request;
		session->target.nr_requests++;
	}
	*found = request;
	if (request->ended)
		return "its transfer has ended";
	return request->op.checksummed == checksummed ? NULL : "its flags changed midway";
}

static void settle(struct np_session *session, struct np_request *request)
{
	struct np_operation *op = &request->op;

	request->settled = true;
	if (op->checksummed && op->digest != request->expected_digest)
		np_result_fail(&op->result, -EBADMSG);
	if (request->notifies && !op->result.status)
		op->result.status = session->ops->notify(session, request->notification,
							 request->notification_length, &op->result,
							 request->moved);
	request->notifies = false;
}

void np_target_advance(struct np_session *session, struct np_operation *op)
{
	struct np_request *request = container_of(op, struct np_request, op);

	if (request->settled)
		return;
	if (session->over) {
		if (!op->nr_chunks)
			free_request(session, request);
		return;
	}
	/* Skipping takes no lane, so it goes ahead of every reply. */
	if (op->result.status && !list_empty(&request->queued)) {
		list_del(&request->queued);
		list_add_tail(&request->queued, session->target.replies[0].next);
		session->ops->wake(session);
	}
	if (request->ended && !op->nr_chunks)
		settle(session, request);
	if (request->settled || (op->result.status && !request->ended && !request->stop_sent))
		np_operation_urge(session, op);
}

bool np_target_put_urgent(struct np_session *session, struct np_operation *op, u8 **at)
{
	struct np_request *request = container_of(op, struct np_request, op);
	u8 *start;

	if (!request->settled) {
		np_message_put_empty(at, NP_MSG_STOP, op->slot);
		request->stop_sent = true;
		return true;
	}
	start = np_message_begin(at, NP_MSG_DONE, 0, op->slot);
	np_put(at, np_status_to_wire(op->result.status), 2);
	np_message_end(start, *at);
	request->answered = true;
	session->target.nr_requests--;
	np_target_confirmed(session, op);
	return true;
}

void np_target_confirmed(struct np_session *session, struct np_operation *op)
{
	struct np_request *request = container_of(op, struct np_request, op);

	if (request->answered && list_empty(&op->sent))
		free_request(session, request);
}

void np_target_reopen(struct np_session *session, struct np_operation *op)
{
	struct np_request *request = container_of(op, struct np_request, op);

	if (!request->settled)
		return;
	list_del(&op->urgent);
	session->target.nr_requests += request->answered;
	request->settled = false;
	request->answered = false;
}

/* A refused range keeps its length, since its bytes still have to be discarded. */
static void claim_segment(struct np_session *session, struct np_operation *op,
			  struct np_key_claim *claim, struct np_segment *segment)
{
	*segment = (struct np_segment){ .offset = claim->offset, .length = claim->length };
	if (op->result.status)
		return;
	np_result_fail(&op->result, np_keys_claim(session->keys, claim, &segment->key));
	claim->held = segment->key;
	if (!segment->key)
		return;
	segment->region = segment->key->region;
	if (!segment->region && op->checksummed)
		np_result_fail(&op->result, -EOPNOTSUPP);
}

/* Makes a chunk of the next @count ranges of @body. */
static const char *read_chunk(struct np_session *session, struct np_request *request,
			      struct np_reader *body, size_t count, u32 right,
			      struct np_chunk **made)
{
	struct np_key_claim claim = { .peer = session->id, .right = right };
	struct np_chunk *chunk;

	if (!count || count > NP_MAX_CHUNK_RANGES)
		return "a chunk has 1 to 256 ranges";
	chunk = np_chunk_new(&request->op, count);
	if (!chunk)
		return NP_NO_MEMORY;
	while (chunk->nr_segments < count) {
		claim.id = np_get(body, 8);
		claim.offset = np_get(body, 8);
		claim.length = np_get(body, 4);
		if (!claim.length || claim.length > NP_MAX_CHUNK_BYTES - chunk->length) {
			np_chunk_finish(session, chunk);
			return "a chunk has no empty range and at most 1 MiB";
		}
		claim_segment(session, &request->op, &claim,
			      &chunk->segments[chunk->nr_segments++]);
		chunk->length += claim.length;
	}
	*made = chunk;
	return NULL;
}

static size_t ranges_left(const struct np_reader *body)
{
	return body->left % NP_RANGE_BYTES ? 0 : body->left / NP_RANGE_BYTES;
}

static const char *open_for_chunk(struct np_session *session, const struct np_message *message,
				  u32 number, struct np_request **request)
{
	const char *fault = open_request(session, message, request);

	return fault || number == (*request)->op.next_number ? fault : "its chunk is out of turn";
}

const char *np_on_write(struct np_session *session, struct np_message *message)
{
	u32 index = np_get(&message->body, 1);
	u32 number = np_get(&message->body, 4);
	size_t count = ranges_left(&message->body);
	struct np_session_lane *lane;
	struct np_request *request;
	struct np_chunk *chunk;
	const char *fault;

	fault = np_session_lane_admit(session, index, count, &lane);
	if (!fault)
		fault = open_for_chunk(session, message, number, &request);
	if (!fault)
		fault = read_chunk(session, request, &message->body, count, NETPATH_KEY_WRITE,
				   &chunk);
	if (fault)
		return fault;
	np_session_lane_commit(lane, chunk);
	np_target_advance(session, &request->op);
	return NULL;
}

static void land_inline(struct np_chunk *chunk, const u8 *bytes)
{
	const struct np_segment *end = chunk->segments + chunk->nr_segments;

	for (const struct np_segment *segment = chunk->segments; segment < end; segment++) {
		if (!segment->region || !segment->region->direct) {
			np_result_fail(chunk->result, -EOPNOTSUPP);
			return;
		}
	}
	if (chunk->result->status)
		return;
	for (const struct np_segment *segment = chunk->segments; segment < end; segment++) {
		memcpy(np_region_addr(segment->region) + segment->offset, bytes, segment->length);
		bytes += segment->length;
	}
	np_chunk_count(chunk, chunk->length, false, true);
}

const char *np_on_write_inline(struct np_session *session, struct np_message *message)
{
	struct np_reader *body = &message->body;
	size_t count = np_get(body, 2);
	struct np_request *request;
	struct np_chunk *chunk;
	const char *fault;

	fault = open_request(session, message, &request);
	if (!fault)
		fault = read_chunk(session, request, body, count, NETPATH_KEY_WRITE, &chunk);
	if (fault)
		return fault;
	if (body->bad || body->left != chunk->length || chunk->length > NP_MAX_INLINE ||
	    chunk->checksummed)
		fault = "inline data matches its ranges, has at most 16 KiB and no checksum";
	if (!fault) {
		land_inline(chunk, body->at);
		session->ops->inlined(session, NP_RX, chunk->length);
	}
	np_chunk_finish(session, chunk);
	return fault;
}

const char *np_on_read(struct np_session *session, struct np_message *message)
{
	u32 size_class = np_get(&message->body, 1);
	u32 number = np_get(&message->body, 4);
	size_t count = ranges_left(&message->body);
	struct np_target *target = &session->target;
	struct np_request *request;
	struct np_chunk *chunk;
	const char *fault;

	if (size_class >= NP_SIZE_CLASSES)
		return "its size class is unknown";
	if (target->replies_weight + NP_CHUNK_WEIGHT(count) > np_read_window(session))
		return "it exceeds the window for reads";
	fault = open_for_chunk(session, message, number, &request);
	if (!fault)
		fault = read_chunk(session, request, &message->body, count, NETPATH_KEY_READ,
				   &chunk);
	if (fault)
		return fault;
	request->moved = NP_TX;
	list_add_tail(&chunk->node, &request->replies);
	if (list_empty(&request->queued))
		list_add_tail(&request->queued, &target->replies[size_class]);
	target->replies_weight += NP_CHUNK_WEIGHT(count);
	session->backlog += chunk->length;
	np_target_advance(session, &request->op);
	session->ops->wake(session);
	return NULL;
}

static struct np_chunk *take_reply(struct np_session *session, struct np_request *request)
{
	struct np_chunk *chunk = list_entry_after(&request->replies, chunk, node);

	list_del(&chunk->node);
	if (list_empty(&request->replies))
		list_del(&request->queued);
	session->target.replies_weight -= NP_CHUNK_WEIGHT(chunk->nr_segments);
	session->backlog -= chunk->length;
	return chunk;
}

bool np_target_put_reply(struct np_session *session, u32 size_class, u8 **at)
{
	struct np_request *request =
		list_first(&session->target.replies[size_class], struct np_request, queued);
	struct np_session_lane *lane = NULL;
	struct np_chunk *chunk;
	u8 *start;

	if (!request)
		return false;
	if (!request->op.result.status) {
		lane = np_session_lane_pick(session, size_class);
		if (!lane)
			return false;
	}
	chunk = take_reply(session, request);
	start = np_message_begin(at, lane ? NP_MSG_READ_DATA : NP_MSG_READ_SKIP, 0,
				 request->op.slot);
	if (lane)
		np_put(at, lane->index, 1);
	np_put(at, chunk->number, 4);
	np_message_end(start, *at);
	if (lane)
		np_session_lane_send(lane, chunk, size_class);
	else
		np_chunk_finish(session, chunk);
	return true;
}

const char *np_on_end(struct np_session *session, struct np_message *message)
{
	struct np_reader *body = &message->body;
	struct np_request *request;
	const char *fault = open_request(session, message, &request);

	if (fault)
		return fault;
	if (request->op.checksummed)
		request->expected_digest = np_get(body, 8);
	request->notifies = message->flags & NP_FLAG_NOTIFICATION;
	if (body->bad || body->left > (request->notifies ? NETPATH_MAX_NOTIFICATION : 0))
		return "a notification has at most 4096 bytes";
	if (body->left) {
		request->notification = malloc(body->left);
		if (!request->notification)
			return NP_NO_MEMORY;
		request->notification_length = body->left;
		np_get_into(body, request->notification, body->left);
	}
	request->ended = true;
	np_target_advance(session, &request->op);
	return NULL;
}

const char *np_on_cancel(struct np_session *session, struct np_message *message)
{
	struct np_request *request = session->target.slots[message->slot];

	/* It can cross our DONE on the wire. */
	if (!request || request->settled)
		return NULL;
	np_result_fail(&request->op.result, -ECANCELED);
	request->ended = true;
	np_target_advance(session, &request->op);
	session->ops->wake(session);
	return NULL;
}

void np_target_abort(struct np_session *session)
{
	struct np_target *target = &session->target;
	struct np_request *request;

	for (u32 i = 0; i < NP_SIZE_CLASSES; i++)
		while ((request = list_first(&target->replies[i], struct np_request, queued)))
			np_chunk_finish(session, take_reply(session, request));
	for (u32 slot = 0; target->nr_requests && slot < NP_MAX_TRANSFERS; slot++) {
		request = target->slots[slot];
		if (!request || request->settled)
			continue;
		np_result_fail(&request->op.result, session->error.code);
		np_target_advance(session, &request->op);
	}
}

void np_target_free(struct np_session *session)
{
	for (u32 slot = 0; session->target.nr_requests && slot < NP_MAX_TRANSFERS; slot++)
		if (session->target.slots[slot])
			free_request(session, session->target.slots[slot]);
}

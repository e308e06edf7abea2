// SPDX-License-Identifier: MIT
/*
 * The life of a transfer at the end that submitted it. It completes once the
 * target has answered and none of its chunks is left with a path.
 */
#include "session/internal.h"

void np_initiator_init(struct np_initiator *initiator)
{
	list_init(&initiator->transfers);
	for (u32 i = 0; i < NP_QUEUES; i++)
		list_init(&initiator->queues[i]);
	for (u32 slot = NP_MAX_TRANSFERS; slot--;)
		initiator->free_slots[initiator->nr_free_slots++] = slot;
}

void np_session_submit(struct np_session *session, struct np_transfer *transfer)
{
	transfer->op.checksummed = transfer->checksummed;
	np_operation_init(&transfer->op);
	list_init(&transfer->asked);
	list_add_tail(&transfer->node, &session->initiator.transfers);
	np_announce_enqueue(session, transfer);
}

static const char *outcome(const struct np_session *session, const struct np_transfer *transfer,
			   int *status)
{
	int local = transfer->op.result.status;

	*status = transfer->remote_status;
	if (!transfer->answered) {
		*status = session->error.code;
		return session->error.message;
	}
	/* A write that landed has succeeded, whatever happened here since. */
	if (!local || (!*status && transfer->kind != NP_READ) || (*status && *status != -ECANCELED))
		return np_status_text(*status);
	*status = local;
	if (local == -ECANCELED)
		return np_status_text(local);
	return session->over ? session->error.message : np_strerror(local);
}

static void complete(struct np_session *session, struct np_transfer *transfer)
{
	struct np_initiator *initiator = &session->initiator;
	const char *reason;
	int status;

	list_del(&transfer->node);
	np_announce_dequeue(session, transfer);
	list_del(&transfer->op.urgent);
	np_operation_forget_sent(&transfer->op);
	if (transfer->opened) {
		initiator->slots[transfer->op.slot] = NULL;
		initiator->free_slots[initiator->nr_free_slots++] = transfer->op.slot;
		session->ops->wake(session);
	}
	reason = outcome(session, transfer, &status);
	session->ops->complete(session, transfer, status, reason);
}

/* The target needs our checksum; and a read's source is not free until it has landed. */
static bool ends_after_chunks(const struct np_transfer *transfer)
{
	return transfer->checksummed || (transfer->kind == NP_READ && transfer->notification);
}

static bool wants_cancel(const struct np_transfer *transfer)
{
	return (transfer->op.result.status || transfer->stopped) && !transfer->cancel_sent;
}

static bool wants_end(const struct np_transfer *transfer)
{
	return !transfer->ended && list_empty(&transfer->queued) &&
	       !(transfer->op.nr_chunks && ends_after_chunks(transfer));
}

void np_initiator_advance(struct np_session *session, struct np_operation *op)
{
	struct np_transfer *transfer = container_of(op, struct np_transfer, op);

	if (transfer->answered || session->over) {
		if (!op->nr_chunks)
			complete(session, transfer);
	} else if (wants_cancel(transfer)) {
		np_announce_dequeue(session, transfer);
		np_operation_urge(session, op);
	} else if (wants_end(transfer)) {
		np_operation_urge(session, op);
	}
}

static void put_end(struct np_transfer *transfer, u8 **at)
{
	u8 flags = (transfer->checksummed ? NP_FLAG_CHECKSUM : 0) |
		   (transfer->notification ? NP_FLAG_NOTIFICATION : 0);
	u8 *start = np_message_begin(at, NP_MSG_END, flags, transfer->op.slot);

	if (transfer->checksummed)
		np_put(at, transfer->op.digest, 8);
	if (transfer->notification)
		np_put_bytes(at, transfer->notification, transfer->notification_length);
	np_message_end(start, *at);
}

bool np_initiator_put_urgent(struct np_session *session, struct np_operation *op, u8 **at)
{
	struct np_transfer *transfer = container_of(op, struct np_transfer, op);

	if (transfer->answered || session->over)
		return false;
	/* The target does not know a transfer that has said nothing, so CANCEL would be lost. */
	if (wants_cancel(transfer) && (transfer->ended || transfer->nr_ranges)) {
		np_message_put_empty(at, NP_MSG_CANCEL, op->slot);
		transfer->cancel_sent = true;
	} else {
		put_end(transfer, at);
	}
	transfer->ended = true;
	return true;
}

void np_session_cancel(struct np_session *session, struct np_transfer *transfer)
{
	bool has_landed = transfer->kind == NP_READ && transfer->ended && !transfer->op.nr_chunks;

	/* A message that has begun goes whole, so that none is missing between two others. */
	if (session->over || has_landed || (transfer->kind == NP_SEND && transfer->ended))
		return;
	np_result_fail(&transfer->op.result, -ECANCELED);
	if (!transfer->opened) {
		transfer->answered = true;
		transfer->remote_status = -ECANCELED;
	}
	np_initiator_advance(session, &transfer->op);
}

static void take_asked(struct np_initiator *initiator, struct np_chunk *chunk)
{
	if (container_of(np_operation_of(chunk), struct np_transfer, op)->size_class)
		initiator->bulk_reads_weight -= NP_CHUNK_WEIGHT(chunk->nr_segments);
	list_del(&chunk->node);
	initiator->reads_weight -= NP_CHUNK_WEIGHT(chunk->nr_segments);
	initiator->reads_bytes -= chunk->length;
}

/* The chunks of one read are answered in order. */
static struct np_chunk *find_asked(struct np_session *session, struct np_message *message)
{
	struct np_transfer *transfer = session->initiator.slots[message->slot];
	u32 number = np_get(&message->body, 4);
	struct np_chunk *chunk;

	if (!transfer || message->body.bad)
		return NULL;
	chunk = list_first(&transfer->asked, struct np_chunk, node);
	return chunk && chunk->number == number ? chunk : NULL;
}

const char *np_on_read_data(struct np_session *session, struct np_message *message)
{
	u32 index = np_get(&message->body, 1);
	struct np_chunk *chunk = find_asked(session, message);
	struct np_session_lane *lane;
	const char *fault;

	if (!chunk)
		return "that chunk was not being read";
	fault = np_session_lane_admit(session, index, chunk->nr_segments, &lane);
	if (fault)
		return fault;
	take_asked(&session->initiator, chunk);
	np_session_lane_commit(lane, chunk);
	session->ops->wake(session);
	return NULL;
}

const char *np_on_read_skip(struct np_session *session, struct np_message *message)
{
	struct np_chunk *chunk = find_asked(session, message);

	if (!chunk)
		return "that chunk was not being read";
	take_asked(&session->initiator, chunk);
	np_credit_expect(session);
	/* The target's answer will say why, and replaces this. */
	np_result_fail(chunk->result, -EREMOTEIO);
	np_chunk_finish(session, chunk);
	session->ops->wake(session);
	return NULL;
}

const char *np_on_stop(struct np_session *session, struct np_message *message)
{
	struct np_transfer *transfer = session->initiator.slots[message->slot];

	if (!transfer || transfer->answered)
		return "it names no open transfer";
	transfer->stopped = true;
	np_initiator_advance(session, &transfer->op);
	return NULL;
}

const char *np_on_done(struct np_session *session, struct np_message *message)
{
	struct np_transfer *transfer = session->initiator.slots[message->slot];
	int status = np_status_from_wire(np_get(&message->body, 2));

	if (message->body.bad || !transfer || !transfer->ended || transfer->answered)
		return "it names no transfer that has ended";
	if (!status && transfer->next_range != transfer->nr_ranges)
		return "it reports success for a transfer that was cut short";
	transfer->answered = true;
	transfer->remote_status = status;
	np_initiator_advance(session, &transfer->op);
	return NULL;
}

void np_initiator_abort(struct np_session *session)
{
	struct np_initiator *initiator = &session->initiator;
	struct np_transfer *transfer, *next;
	struct list_head asked;
	struct np_chunk *chunk;

	/* Finishing its last chunk completes a transfer, so they are collected first. */
	list_init(&asked);
	list_for_each_entry(transfer, &initiator->transfers, node) {
		while ((chunk = list_first(&transfer->asked, struct np_chunk, node))) {
			take_asked(initiator, chunk);
			list_add_tail(&chunk->node, &asked);
		}
	}
	while ((chunk = list_pop(&asked, struct np_chunk, node))) {
		np_result_fail(chunk->result, session->error.code);
		np_chunk_finish(session, chunk);
	}
	list_for_each_entry_safe(transfer, next, &initiator->transfers, node)
		np_initiator_advance(session, &transfer->op);
}

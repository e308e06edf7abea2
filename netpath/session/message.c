// SPDX-License-Identifier: MIT
/*
 * The application's messages: in order, in parts that take turns with announcements, and
 * only as fast as they are taken. One acknowledgement covers all that have arrived.
 */
#include "session/internal.h"

#define PART_BYTES (16 * KiB)

bool np_messages_are_blocked(const struct np_messages *messages)
{
	const struct np_transfer *next = list_first(&messages->unsent, struct np_transfer, queued);

	return next && !next->within &&
	       messages->cost_sent - messages->cost_taken_there >= NP_MESSAGE_WINDOW;
}

bool np_messages_put(struct np_session *session, u8 **at)
{
	struct np_messages *messages = &session->messages;
	struct np_transfer *transfer = list_first(&messages->unsent, struct np_transfer, queued);
	size_t part;
	u8 *start;

	if (!transfer || np_messages_are_blocked(messages))
		return false;
	start = np_message_begin(at, transfer->within ? NP_MSG_MESSAGE_MORE : NP_MSG_MESSAGE, 0, 0);
	if (!transfer->within) {
		np_put(at, transfer->tag, 8);
		np_put(at, transfer->notification_length, 4);
		messages->cost_sent += NP_MESSAGE_COST(transfer->notification_length);
		transfer->ended = true;
	}
	part = min_u64(transfer->notification_length - transfer->within, PART_BYTES);
	np_put_bytes(at, (const u8 *)transfer->notification + transfer->within, part);
	np_message_end(start, *at);
	transfer->within += part;
	if (transfer->within == transfer->notification_length)
		list_move_tail(&transfer->queued, &messages->unacknowledged);
	return true;
}

const char *np_on_message_ack(struct np_session *session, struct np_message *message)
{
	struct np_messages *messages = &session->messages;
	u64 nr_delivered = np_get(&message->body, 8);
	u64 cost_taken = np_get(&message->body, 8);

	if (message->body.bad || nr_delivered < messages->nr_acknowledged ||
	    cost_taken < messages->cost_taken_there || cost_taken > messages->cost_sent)
		return "it takes something back, or reports what was never sent";
	messages->cost_taken_there = cost_taken;
	for (; messages->nr_acknowledged < nr_delivered; messages->nr_acknowledged++) {
		struct np_transfer *transfer =
			list_first(&messages->unacknowledged, struct np_transfer, queued);

		if (!transfer)
			return "it reports what was never sent";
		transfer->answered = true;
		np_initiator_advance(session, &transfer->op);
	}
	if (!list_empty(&messages->unsent))
		session->ops->wake(session);
	return NULL;
}

const char *np_on_message(struct np_session *session, struct np_message *message)
{
	struct np_messages *messages = &session->messages;
	u64 tag = np_get(&message->body, 8);
	u64 length = np_get(&message->body, 4);

	if (message->body.bad || messages->partial || length > NETPATH_MAX_MESSAGE)
		return "a message has at most 1 GiB, and ends before the next begins";
	if (messages->cost_received - messages->cost_reported >= NP_MESSAGE_WINDOW)
		return "it exceeds the window for messages";
	messages->partial = malloc(session->ops->message_headroom + length + 1);
	if (!messages->partial)
		return NP_NO_MEMORY;
	messages->tag = tag;
	messages->length = length;
	messages->received = 0;
	messages->cost_received += NP_MESSAGE_COST(length);
	return np_on_message_more(session, message);
}

const char *np_on_message_more(struct np_session *session, struct np_message *message)
{
	struct np_messages *messages = &session->messages;
	u8 *allocation = messages->partial;
	size_t part = message->body.left;

	if (!allocation || part > messages->length - messages->received)
		return "it runs past the end of its message";
	np_get_into(&message->body,
		    allocation + session->ops->message_headroom + messages->received, part);
	messages->received += part;
	if (messages->received < messages->length)
		return NULL;
	messages->partial = NULL;
	messages->nr_delivered++;
	messages->ack_due = true;
	session->ops->message(session, allocation, messages->length, messages->tag);
	session->ops->wake(session);
	return NULL;
}

bool np_messages_put_ack(struct np_session *session, u8 **at)
{
	struct np_messages *messages = &session->messages;
	u8 *start;

	if (!messages->ack_due)
		return false;
	messages->ack_due = false;
	messages->cost_reported = messages->cost_taken;
	start = np_message_begin(at, NP_MSG_MESSAGE_ACK, 0, 0);
	np_put(at, messages->nr_delivered, 8);
	np_put(at, messages->cost_reported, 8);
	np_message_end(start, *at);
	return true;
}

void np_session_message_taken(struct np_session *session, size_t length)
{
	struct np_messages *messages = &session->messages;

	messages->cost_taken += NP_MESSAGE_COST(length);
	/* While the sender has plenty of room, the next acknowledgement will do. */
	if (session->over ||
	    messages->cost_received - messages->cost_reported < NP_MESSAGE_WINDOW / 2)
		return;
	messages->ack_due = true;
	session->ops->wake(session);
}

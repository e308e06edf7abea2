// SPDX-License-Identifier: MIT
/* A session's life, and its input and output. */
#include "session/internal.h"

void np_session_init(struct np_session *session, const struct np_session_ops *ops,
		     struct np_keys *keys, u64 id, u32 timeout_ms, bool connector)
{
	memset(session, 0, sizeof(*session));
	session->ops = ops;
	session->keys = keys;
	session->id = id;
	session->timeout_ms = timeout_ms;
	session->connector = connector;
	list_init(&session->urgent);
	for (u32 i = 0; i < NP_SIZE_CLASSES; i++)
		list_init(&session->target.replies[i]);
	list_init(&session->messages.unsent);
	list_init(&session->messages.unacknowledged);
	np_initiator_init(&session->initiator);
	for (u32 queue = 0; queue < NP_TURNS; queue++)
		session->turns[queue] = queue;
	for (int direction = NP_TX; direction <= NP_RX; direction++) {
		for (int index = 0; index < NETPATH_MAX_LANES; index++) {
			struct np_session_lane *lane = &session->lanes[direction][index];

			lane->session = session;
			lane->direction = direction;
			lane->index = index;
			list_init(&lane->orphans);
			np_session_lane_reset(lane);
		}
	}
}

void np_session_start(struct np_session *session, u32 nr_lanes)
{
	session->nr_lanes = nr_lanes;
	session->activity++;
	session->ops->wake(session);
}

void np_session_fail(struct np_session *session, const struct netpath_error *err, bool tell)
{
	if (session->over)
		return;
	session->over = true;
	session->error = *err;
	session->bye_due = tell && session->nr_lanes;
	np_chunks_abort(session);
	np_initiator_abort(session);
	np_target_abort(session);
	session->ops->failed(session);
}

static void end_orderly(struct np_session *session, int status, const char *reason, bool tell)
{
	struct netpath_error err;

	if (session->over)
		return;
	np_error_set(&err, status, "%s", reason);
	session->orderly = true;
	np_session_fail(session, &err, tell);
}

void np_session_close(struct np_session *session)
{
	/* Not -ECANCELED, which promises that nothing more lands. */
	end_orderly(session, -ESHUTDOWN, "the connection was closed at this end", true);
}

void np_session_free(struct np_session *session)
{
	free(session->messages.partial);
	session->messages.partial = NULL;
	np_target_free(session);
	for (int direction = NP_TX; direction <= NP_RX; direction++) {
		for (u32 i = 0; i < session->nr_lanes; i++) {
			free(session->lanes[direction][i].loss);
			session->lanes[direction][i].loss = NULL;
		}
	}
}

static const char *on_bye(struct np_session *session, struct np_message *message)
{
	struct netpath_error err;

	np_get_error(&message->body, &err);
	if (message->body.bad)
		return "it is malformed";
	if (!err.code) {
		end_orderly(session, -ECONNRESET, "the peer closed the connection", false);
		return NULL;
	}
	np_error_set(&err, err.code == -ETIMEDOUT ? err.code : -ECONNABORTED,
		     "the peer gave up: %s", err.message);
	np_session_fail(session, &err, false);
	return NULL;
}

static void put_bye(struct np_session *session, u8 **at)
{
	const struct netpath_error none = {};
	u8 *start = np_message_begin(at, NP_MSG_BYE, 0, 0);

	np_put_error(at, session->orderly ? &none : &session->error);
	np_message_end(start, *at);
	session->bye_due = false;
}

/* These go on while nothing gets through, so they must not put the deadline off. */
static bool is_upkeep(u8 type)
{
	return type == NP_MSG_CREDIT || type == NP_MSG_STALLED || type == NP_MSG_LANE_ABORT ||
	       type == NP_MSG_LANE_CLOSED;
}

static const char *dispatch(struct np_session *session, struct np_message *message)
{
	static np_handler *const handlers[] = {
		[NP_MSG_BYE] = on_bye,
		[NP_MSG_WANT_LANES] = np_on_want_lanes,
		[NP_MSG_LANE_READY] = np_on_lane_ready,
		[NP_MSG_CREDIT] = np_on_credit,
		[NP_MSG_WRITE] = np_on_write,
		[NP_MSG_WRITE_INLINE] = np_on_write_inline,
		[NP_MSG_READ] = np_on_read,
		[NP_MSG_READ_DATA] = np_on_read_data,
		[NP_MSG_READ_SKIP] = np_on_read_skip,
		[NP_MSG_END] = np_on_end,
		[NP_MSG_CANCEL] = np_on_cancel,
		[NP_MSG_STOP] = np_on_stop,
		[NP_MSG_DONE] = np_on_done,
		[NP_MSG_PROBE] = np_on_probe,
		[NP_MSG_PROBED] = np_on_probed,
		[NP_MSG_MESSAGE] = np_on_message,
		[NP_MSG_MESSAGE_MORE] = np_on_message_more,
		[NP_MSG_MESSAGE_ACK] = np_on_message_ack,
		[NP_MSG_BACKLOG] = np_on_backlog,
		[NP_MSG_RELEASE] = np_on_release,
		[NP_MSG_STALLED] = np_on_stalled,
		[NP_MSG_LANE_ABORT] = np_on_lane_abort,
		[NP_MSG_LANE_CLOSED] = np_on_lane_closed,
		[NP_MSG_RESEND] = np_on_resend,
	};

	if (message->type >= NP_MSG_OPTIONAL)
		return NULL;
	if (message->type >= ARRAY_SIZE(handlers) || !handlers[message->type])
		return "its type is unknown";
	if (message->flags & ~(NP_FLAG_CHECKSUM | NP_FLAG_NOTIFICATION))
		return "it has unknown flags";
	if (message->slot >= NP_MAX_TRANSFERS)
		return "its slot is past the limit of 1024";
	session->activity += !is_upkeep(message->type);
	return handlers[message->type](session, message);
}

size_t np_session_input(struct np_session *session, const u8 *bytes, size_t length)
{
	struct np_message message;
	struct netpath_error err;
	size_t used = 0;

	while (!session->over) {
		long size = np_message_parse(&message, bytes + used, length - used);
		const char *fault;

		if (!size)
			return used;
		fault = size < 0 ? "it is longer than 24 KiB" : dispatch(session, &message);
		if (fault) {
			np_error_set(&err, -EPROTO, "a control message of type %u was refused: %s",
				     message.type, fault);
			np_session_fail(session, &err, true);
		}
		used += size;
	}
	return length;
}

static bool put_urgent(struct np_session *session, u8 **at)
{
	struct np_operation *op;

	while ((op = list_pop(&session->urgent, struct np_operation, urgent)))
		if (op->remote ? np_target_put_urgent(session, op, at) :
				 np_initiator_put_urgent(session, op, at))
			return true;
	return np_messages_put_ack(session, at);
}

static bool put_turn(struct np_session *session, u32 turn, u8 **at)
{
	if (turn == NP_MESSAGES)
		return np_messages_put(session, at);
	return turn >= NP_REPLIES ? np_target_put_reply(session, turn - NP_REPLIES, at) :
				    np_announce_put(session, turn, at);
}

/* A queue that must wait keeps its place; else the others would decide who gets a lane. */
static bool put_announcement(struct np_session *session, u8 **at)
{
	u8 *turns = session->turns;

	if (list_empty(&session->initiator.transfers) && !session->target.replies_weight)
		return false;
	for (u32 i = 0; i < NP_TURNS; i++) {
		u8 queue = turns[i];

		if (put_turn(session, queue, at)) {
			memmove(turns + i, turns + i + 1, NP_TURNS - 1 - i);
			turns[NP_TURNS - 1] = queue;
			return true;
		}
	}
	return false;
}

static bool put_next(struct np_session *session, u8 **at)
{
	/* What has finished is still reported, so that closing does not undo it. */
	if (session->over) {
		if (session->bye_due && !put_urgent(session, at))
			put_bye(session, at);
		return session->bye_due;
	}
	/* Looking for an announcement can be what first needs lanes. */
	return np_lanes_put(session, at) || put_urgent(session, at) ||
	       np_failover_put_resend(session, at) || put_announcement(session, at) ||
	       np_lanes_put(session, at) || np_credit_put_backlog(session, at);
}

size_t np_session_output(struct np_session *session, u8 *bytes, size_t capacity)
{
	u8 *at = bytes;

	while (session->nr_lanes && capacity - (at - bytes) >= NP_MAX_MESSAGE &&
	       put_next(session, &at))
		;
	return at - bytes;
}

void np_operation_urge(struct np_session *session, struct np_operation *op)
{
	if (list_empty(&op->urgent))
		list_add_tail(&op->urgent, &session->urgent);
	session->ops->wake(session);
}

// SPDX-License-Identifier: MIT
#include "base/interrupt.h"
#include "cli/rpc.h"

#define POLL_MS		    100 /* how soon a signal is noticed */
#define PING_AFTER	    (500 * NSEC_PER_MSEC)
#define FAREWELL	    (3 * NSEC_PER_SEC)
#define HURRIED_FAREWELL_MS 300

static int64_t send_tagged(struct netpath_peer *peer, u64 tag, const void *body, size_t length,
			   struct netpath_error *err)
{
	const struct netpath_transfer_opts opts = { .size = sizeof(opts), .tag = tag };

	return netpath_send(peer, body, length, &opts, err);
}

static int64_t send_error(struct netpath_peer *peer, const char *reason)
{
	return send_tagged(peer, TAG_ERROR, reason, strlen(reason), NULL);
}

static int blame_peer(struct cli_rpc *rpc, int code, const char *reason, struct netpath_error *err)
{
	struct netpath_peer_info info = { .size = sizeof(info) };

	netpath_peer_get_info(rpc->peer, &info);
	return np_fail(err, code, "%s: %s", info.address, reason);
}

int cli_rpc_track(struct cli_rpc *rpc, int64_t id, struct netpath_error *err)
{
	rpc->unfinished += id > 0;
	/* The events of a lost peer are still to come, and may hold a better reason. */
	return id > 0 || id == -ENOTCONN ? 0 : blame_peer(rpc, (int)id, err->message, err);
}

int cli_rpc_send(struct cli_rpc *rpc, u64 tag, const void *body, size_t length,
		 struct netpath_error *err)
{
	rpc->last_sent = send_tagged(rpc->peer, tag, body, length, err);
	return cli_rpc_track(rpc, rpc->last_sent, err);
}

int cli_rpc_unexpected(struct cli_rpc *rpc, struct netpath_error *err)
{
	return blame_peer(
		rpc, -EPROTO,
		"the peer does not follow this command's protocol; run matching commands at both ends",
		err);
}

/* Replace rpc->event with the next one, or with NULL if none comes in time. */
static const struct netpath_event *next_event(struct cli_rpc *rpc, int timeout_ms)
{
	netpath_event_free(rpc->event);
	if (netpath_event_wait(rpc->ctx, (int)min_u64(timeout_ms, POLL_MS), &rpc->event))
		rpc->event = NULL;
	else if (rpc->event->id == rpc->last_sent)
		rpc->last_sent = 0;
	return rpc->event;
}

static void turn_away(const struct netpath_event *event)
{
	if (event->type == NETPATH_EVENT_MESSAGE)
		send_error(event->peer, "it is busy, or runs another command");
	else if (event->type == NETPATH_EVENT_PEER_LOST)
		netpath_peer_close(event->peer);
}

static int take_message(struct cli_rpc *rpc, const struct netpath_event *event,
			struct cli_message *message, struct netpath_error *err)
{
	char text[NETPATH_MAX_TEXT];

	if (event->tag < TAG_ERROR)
		return cli_rpc_unexpected(rpc, err);
	if (event->tag != TAG_ERROR) {
		*message = (struct cli_message){ event->tag,
						 { event->message, event->message_length } };
		return 0;
	}
	rpc->failed_remotely = true;
	np_copy_printable(text, sizeof(text), event->message, event->message_length);
	np_error_set(err, -EREMOTEIO, "the peer gave up: %s", text);
	return blame_peer(rpc, -EREMOTEIO, err->message, err);
}

static int take_event(struct cli_rpc *rpc, const struct netpath_event *event,
		      struct cli_message *message, struct netpath_error *err)
{
	rpc->last_heard = np_now();
	switch (event->type) {
	case NETPATH_EVENT_MESSAGE:
		return take_message(rpc, event, message, err);
	case NETPATH_EVENT_NOTIFICATION:
		message->tag = TAG_NOTIFICATION;
		message->body =
			(struct np_reader){ event->notification, event->notification_length };
		return 0;
	case NETPATH_EVENT_COMPLETION:
		rpc->unfinished--;
		if (event->user_data) {
			rpc->completed++;
			rpc->user_data = event->user_data;
		}
		return event->status ? blame_peer(rpc, event->status, event->reason, err) : 0;
	case NETPATH_EVENT_PEER_LOST:
		return blame_peer(rpc, event->status ?: -ECONNRESET, event->reason, err);
	default:
		return 0;
	}
}

int cli_rpc_poll(struct cli_rpc *rpc, int timeout_ms, struct cli_message *message,
		 struct netpath_error *err)
{
	const struct netpath_event *event;
	int ret = cli_check_interrupted(err);

	message->tag = TAG_NONE;
	/* An empty read opens no lane, and nothing piles up at a peer that waits for a pipe. */
	if (!ret && !rpc->unfinished && np_now() - rpc->last_heard > PING_AFTER)
		ret = cli_rpc_track(rpc, netpath_read(rpc->peer, NULL, 0, NULL, err), err);
	event = ret ? NULL : next_event(rpc, timeout_ms);
	if (!event)
		return ret;
	if (event->peer == rpc->peer)
		return take_event(rpc, event, message, err);
	turn_away(event);
	return 0;
}

int cli_rpc_expect(struct cli_rpc *rpc, u64 tag, struct np_reader *body, struct netpath_error *err)
{
	struct cli_message message;

	do {
		int ret = cli_rpc_poll(rpc, -1, &message, err);

		if (ret)
			return ret;
	} while (message.tag == TAG_NONE);
	if (body)
		*body = message.body;
	return message.tag == tag ? 0 : cli_rpc_unexpected(rpc, err);
}

int cli_rpc_accept(struct cli_rpc *rpc, u64 tag, struct np_reader *body, struct netpath_error *err)
{
	for (;;) {
		int ret = cli_check_interrupted(err);
		const struct netpath_event *event;

		if (ret)
			return ret;
		event = next_event(rpc, POLL_MS);
		if (event && event->type == NETPATH_EVENT_MESSAGE && event->tag == tag)
			break;
		if (event)
			turn_away(event);
	}
	rpc->peer = rpc->event->peer;
	rpc->last_heard = np_now();
	*body = (struct np_reader){ rpc->event->message, rpc->event->message_length };
	return 0;
}

void cli_rpc_close(struct cli_rpc *rpc, const struct netpath_error *failure)
{
	u64 deadline = failure ? np_now() + FAREWELL : UINT64_MAX;

	if (failure && rpc->peer)
		rpc->last_sent = rpc->failed_remotely ? 0 : send_error(rpc->peer, failure->message);
	/* Messages arrive in order, so the completion of the last covers all before it. */
	while (rpc->last_sent > 0 && np_now() < deadline &&
	       !np_interrupted_for(HURRIED_FAREWELL_MS, NULL))
		next_event(rpc, POLL_MS);
	netpath_event_free(rpc->event);
	netpath_ctx_destroy(rpc->ctx);
}

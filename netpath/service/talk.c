// SPDX-License-Identifier: MIT
/* The life of a talk, and its stream of messages. */
#include "core/peer.h"
#include "service/talk.h"

#define LENGTH_BYTES 4

static struct np_talk *new_talk(struct netpath_ctx *ctx, struct netpath_error *err)
{
	struct np_talk *talk = calloc(1, sizeof(*talk));

	if (!talk) {
		np_fail_nomem(err);
		return NULL;
	}
	if (netpath_queue_create(ctx, &talk->queue, err)) {
		free(talk);
		return NULL;
	}
	talk->ctx = ctx;
	list_init(&talk->node);
	list_init(&talk->completions);
	return talk;
}

struct np_talk *np_talk_dial(struct netpath_ctx *ctx, const char *address,
			     struct netpath_error *err)
{
	struct np_talk *talk = new_talk(ctx, err);

	if (!talk || !netpath_queue_connect(talk->queue, address, &talk->peer, err))
		return talk;
	netpath_queue_destroy(talk->queue, NULL);
	free(talk);
	return NULL;
}

struct np_talk *np_talk_adopt(struct netpath_peer *peer)
{
	struct np_talk *talk = new_talk(peer->ctx, NULL);

	if (talk) {
		talk->peer = peer;
		netpath_peer_set_queue(peer, talk->queue);
	}
	return talk;
}

int np_talk_fail(struct np_talk *talk, int code, const char *why)
{
	if (!talk->failure.code)
		np_error_set(&talk->failure, code, "%s", why);
	netpath_peer_disconnect(talk->peer);
	return talk->failure.code;
}

static int report(const struct np_talk *talk, struct netpath_error *err)
{
	if (err && talk->failure.code)
		*err = talk->failure;
	return talk->failure.code;
}

static void hear(struct np_talk *talk, const struct netpath_event *event)
{
	struct np_bytes *inbox = &talk->inbox;

	if (talk->consumed) {
		inbox->length -= talk->consumed;
		memmove(inbox->data, inbox->data + talk->consumed, inbox->length);
		talk->consumed = 0;
	}
	if (inbox->length > 2 * NP_MAX_SERVICE_MESSAGE)
		np_talk_fail(talk, -EPROTO, "the peer does not wait for its answers");
	else
		np_bytes_append(inbox, event->notification, event->notification_length);
	if (inbox->bad)
		np_talk_fail(talk, -ENOMEM, "out of memory");
}

/* False if none came in time. */
static bool take_event(struct np_talk *talk, int timeout_ms)
{
	struct netpath_event *event;

	if (talk->lost || !netpath_queue_poll(talk->queue, &event, 1, timeout_ms))
		return false;
	if (event->type == NETPATH_EVENT_COMPLETION && event->user_data) {
		list_add_tail(&container_of(event, struct np_event, public)->node,
			      &talk->completions);
		return true;
	}
	if (event->type == NETPATH_EVENT_NOTIFICATION) {
		hear(talk, event);
	} else if (event->type == NETPATH_EVENT_PEER_LOST) {
		talk->lost = true;
		np_talk_fail(talk, event->status ?: -ECONNRESET, event->reason);
	} else if (event->status) {
		/* The stream has a hole now. */
		np_talk_fail(talk, event->status, event->reason);
	}
	netpath_event_free(event);
	return true;
}

int np_talk_poll(struct np_talk *talk, struct netpath_error *err)
{
	while (take_event(talk, 0))
		;
	return report(talk, err);
}

struct netpath_event *np_talk_completion(struct np_talk *talk, bool wait)
{
	while (list_empty(&talk->completions))
		if (!take_event(talk, wait ? -1 : 0))
			return NULL;
	return &container_of(list_shift(&talk->completions), struct np_event, node)->public;
}

void np_talk_close(struct np_talk *talk)
{
	struct netpath_event *completion;

	if (!talk)
		return;
	netpath_peer_disconnect(talk->peer);
	while ((completion = np_talk_completion(talk, true)))
		netpath_event_free(completion);
	netpath_peer_close(talk->peer);
	netpath_queue_destroy(talk->queue, NULL);
	free(talk->inbox.data);
	free(talk->outbox.data);
	free(talk);
}

struct np_bytes *np_talk_begin(struct np_talk *talk, u8 type)
{
	np_bytes_clear(&talk->outbox);
	np_bytes_put(&talk->outbox, 0, LENGTH_BYTES);
	np_bytes_put(&talk->outbox, type, 1);
	return &talk->outbox;
}

static int notify(struct np_talk *talk, const void *bytes, size_t length, struct netpath_error *err)
{
	struct netpath_transfer_opts opts = { .size = sizeof(opts),
					      .notification = bytes,
					      .notification_length = length };
	int64_t id = netpath_notify(talk->peer, &opts, err);

	return id < 0 ? (int)id : 0;
}

void np_talk_ping(struct np_talk *talk)
{
	notify(talk, "", 0, NULL);
}

int np_talk_send(struct np_talk *talk, struct netpath_error *err)
{
	const struct np_bytes *outbox = &talk->outbox;
	struct netpath_error why;
	u8 *at = outbox->data;
	int ret = outbox->bad ? np_fail_nomem(&why) : 0;

	if (!ret)
		np_put(&at, outbox->length - LENGTH_BYTES, LENGTH_BYTES);
	for (size_t sent = 0; sent < outbox->length && !ret; sent += NETPATH_MAX_NOTIFICATION)
		ret = notify(talk, outbox->data + sent,
			     min_u64(outbox->length - sent, NETPATH_MAX_NOTIFICATION), &why);
	/* A lost peer's last event knows more. */
	while (ret == -ENOTCONN && take_event(talk, -1))
		;
	if (ret)
		np_talk_fail(talk, ret, why.message);
	return report(talk, err);
}

static bool take_message(struct np_talk *talk, struct np_reader *message)
{
	struct np_reader unread = { .left = talk->inbox.length - talk->consumed };
	u64 length;

	if (unread.left < LENGTH_BYTES)
		return false;
	unread.at = talk->inbox.data + talk->consumed;
	length = np_get(&unread, LENGTH_BYTES);
	if (length > NP_MAX_SERVICE_MESSAGE) {
		np_talk_fail(talk, -EPROTO,
			     "the peer is neither a store nor a standby; check the address");
		return false;
	}
	if (length > unread.left)
		return false;
	*message = (struct np_reader){ unread.at, length };
	talk->consumed += LENGTH_BYTES + length;
	return true;
}

int np_talk_receive(struct np_talk *talk, int timeout_ms, struct np_reader *message,
		    struct netpath_error *err)
{
	while (!take_message(talk, message)) {
		if (talk->failure.code)
			return report(talk, err);
		if (!take_event(talk, timeout_ms))
			return -EAGAIN;
	}
	return 0;
}

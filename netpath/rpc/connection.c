// SPDX-License-Identifier: MIT
/* The life of a connection, and its stream of messages. */
#include "core/peer.h"
#include "rpc/connection.h"

#define LENGTH_BYTES 4

static struct np_rpc *new_connection(struct netpath_ctx *ctx, struct netpath_error *err)
{
	struct np_rpc *rpc = calloc(1, sizeof(*rpc));

	if (!rpc) {
		np_fail_nomem(err);
		return NULL;
	}
	if (netpath_queue_create(ctx, &rpc->queue, err)) {
		free(rpc);
		return NULL;
	}
	rpc->ctx = ctx;
	list_init(&rpc->node);
	list_init(&rpc->completions);
	return rpc;
}

struct np_rpc *np_rpc_connect(struct netpath_ctx *ctx, const char *address,
			      struct netpath_error *err)
{
	struct np_rpc *rpc = new_connection(ctx, err);

	if (!rpc || !netpath_queue_connect(rpc->queue, address, &rpc->peer, err))
		return rpc;
	netpath_queue_destroy(rpc->queue, NULL);
	free(rpc);
	return NULL;
}

struct np_rpc *np_rpc_adopt(struct netpath_peer *peer)
{
	struct np_rpc *rpc = new_connection(peer->ctx, NULL);

	if (rpc) {
		rpc->peer = peer;
		netpath_peer_set_queue(peer, rpc->queue);
	}
	return rpc;
}

int np_rpc_fail(struct np_rpc *rpc, int code, const char *why)
{
	if (!rpc->failure.code)
		np_error_set(&rpc->failure, code, "%s", why);
	netpath_peer_disconnect(rpc->peer);
	return rpc->failure.code;
}

static int report(const struct np_rpc *rpc, struct netpath_error *err)
{
	if (err && rpc->failure.code)
		*err = rpc->failure;
	return rpc->failure.code;
}

static void hear(struct np_rpc *rpc, const struct netpath_event *event)
{
	struct np_bytes *inbox = &rpc->inbox;

	if (rpc->consumed) {
		inbox->length -= rpc->consumed;
		memmove(inbox->data, inbox->data + rpc->consumed, inbox->length);
		rpc->consumed = 0;
	}
	if (inbox->length > 2 * NP_RPC_MAX_MESSAGE)
		np_rpc_fail(rpc, -EPROTO, "the peer does not wait for its answers");
	else
		np_bytes_append(inbox, event->notification, event->notification_length);
	if (inbox->bad)
		np_rpc_fail(rpc, -ENOMEM, "out of memory");
}

/* False if none came in time. */
static bool take_event(struct np_rpc *rpc, int timeout_ms)
{
	struct netpath_event *event;

	if (rpc->lost || !netpath_queue_poll(rpc->queue, &event, 1, timeout_ms))
		return false;
	if (event->type == NETPATH_EVENT_COMPLETION && event->user_data) {
		list_add_tail(&container_of(event, struct np_event, public)->node,
			      &rpc->completions);
		return true;
	}
	if (event->type == NETPATH_EVENT_NOTIFICATION) {
		hear(rpc, event);
	} else if (event->type == NETPATH_EVENT_PEER_LOST) {
		rpc->lost = true;
		np_rpc_fail(rpc, event->status ?: -ECONNRESET, event->reason);
	} else if (event->status) {
		/* The stream has a hole now. */
		np_rpc_fail(rpc, event->status, event->reason);
	}
	netpath_event_free(event);
	return true;
}

int np_rpc_poll(struct np_rpc *rpc, struct netpath_error *err)
{
	while (take_event(rpc, 0))
		;
	return report(rpc, err);
}

struct netpath_event *np_rpc_completion(struct np_rpc *rpc, bool wait)
{
	while (list_empty(&rpc->completions))
		if (!take_event(rpc, wait ? -1 : 0))
			return NULL;
	return &container_of(list_shift(&rpc->completions), struct np_event, node)->public;
}

void np_rpc_close(struct np_rpc *rpc)
{
	struct netpath_event *completion;

	if (!rpc)
		return;
	netpath_peer_disconnect(rpc->peer);
	while ((completion = np_rpc_completion(rpc, true)))
		netpath_event_free(completion);
	netpath_peer_close(rpc->peer);
	netpath_queue_destroy(rpc->queue, NULL);
	free(rpc->inbox.data);
	free(rpc->outbox.data);
	free(rpc);
}

struct np_bytes *np_rpc_begin(struct np_rpc *rpc, u8 type)
{
	np_bytes_clear(&rpc->outbox);
	np_bytes_put(&rpc->outbox, 0, LENGTH_BYTES);
	np_bytes_put(&rpc->outbox, type, 1);
	return &rpc->outbox;
}

static int notify(struct np_rpc *rpc, const void *bytes, size_t length, struct netpath_error *err)
{
	struct netpath_transfer_opts opts = { .size = sizeof(opts),
					      .notification = bytes,
					      .notification_length = length };
	int64_t id = netpath_notify(rpc->peer, &opts, err);

	return id < 0 ? (int)id : 0;
}

void np_rpc_ping(struct np_rpc *rpc)
{
	notify(rpc, "", 0, NULL);
}

int np_rpc_send(struct np_rpc *rpc, struct netpath_error *err)
{
	const struct np_bytes *outbox = &rpc->outbox;
	struct netpath_error why;
	u8 *at = outbox->data;
	int ret = outbox->bad ? np_fail_nomem(&why) : 0;

	if (!ret)
		np_put(&at, outbox->length - LENGTH_BYTES, LENGTH_BYTES);
	for (size_t sent = 0; sent < outbox->length && !ret; sent += NETPATH_MAX_NOTIFICATION)
		ret = notify(rpc, outbox->data + sent,
			     min_u64(outbox->length - sent, NETPATH_MAX_NOTIFICATION), &why);
	/* A lost peer's last event knows more. */
	while (ret == -ENOTCONN && take_event(rpc, -1))
		;
	if (ret)
		np_rpc_fail(rpc, ret, why.message);
	return report(rpc, err);
}

static bool take_message(struct np_rpc *rpc, struct np_reader *message)
{
	struct np_reader unread = { .left = rpc->inbox.length - rpc->consumed };
	u64 length;

	if (unread.left < LENGTH_BYTES)
		return false;
	unread.at = rpc->inbox.data + rpc->consumed;
	length = np_get(&unread, LENGTH_BYTES);
	if (length > NP_RPC_MAX_MESSAGE) {
		np_rpc_fail(rpc, -EPROTO,
			    "the peer is neither a store nor a standby; check the address");
		return false;
	}
	if (length > unread.left)
		return false;
	*message = (struct np_reader){ unread.at, length };
	rpc->consumed += LENGTH_BYTES + length;
	return true;
}

int np_rpc_receive(struct np_rpc *rpc, int timeout_ms, struct np_reader *message,
		   struct netpath_error *err)
{
	while (!take_message(rpc, message)) {
		if (rpc->failure.code)
			return report(rpc, err);
		if (!take_event(rpc, timeout_ms))
			return -EAGAIN;
	}
	return 0;
}

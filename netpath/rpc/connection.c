// SPDX-License-Identifier: MIT
#include "base/interrupt.h"
#include "rpc/connection.h"

#define EVENT_BATCH 32
/* After an interrupt, so that a quick request does not cost its connection. */
#define GRACE_MS 100
/* The user_data of a ping, which no pointer has. */
#define PING UINT64_MAX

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
	rpc->max_message = NP_RPC_MAX_MESSAGE;
	return rpc;
}

struct np_rpc *np_rpc_connect(struct netpath_ctx *ctx, const char *address,
			      struct netpath_error *err)
{
	struct np_rpc *rpc = np_interrupted(err) ? NULL : new_connection(ctx, err);

	if (!rpc || !netpath_queue_connect(rpc->queue, address, &rpc->peer, err))
		return rpc;
	netpath_queue_destroy(rpc->queue, NULL);
	free(rpc);
	return NULL;
}

struct np_rpc *np_rpc_adopt(struct netpath_ctx *ctx, struct netpath_peer *peer)
{
	struct np_rpc *rpc = new_connection(ctx, NULL);

	if (rpc) {
		rpc->peer = peer;
		netpath_peer_set_queue(peer, rpc->queue);
	}
	return rpc;
}

static struct netpath_event *shift_message(struct np_rpc *rpc)
{
	struct netpath_event *message = rpc->waiting[rpc->first_waiting];

	rpc->first_waiting = (rpc->first_waiting + 1) % NP_RPC_MAX_WAITING;
	rpc->nr_waiting--;
	return message;
}

void np_rpc_shutdown(struct np_rpc *rpc)
{
	netpath_peer_disconnect(rpc->peer);
	while (!rpc->lost)
		np_rpc_wait(rpc, -1);
}

void np_rpc_close(struct np_rpc *rpc)
{
	if (!rpc)
		return;
	np_rpc_shutdown(rpc);
	netpath_event_free(rpc->received);
	while (rpc->nr_waiting)
		netpath_event_free(shift_message(rpc));
	netpath_peer_close(rpc->peer);
	netpath_queue_destroy(rpc->queue, NULL);
	free(rpc->outbox.data);
	free(rpc);
}

int np_rpc_fail(struct np_rpc *rpc, int code, const char *why)
{
	if (!rpc->failure.code)
		np_error_set(&rpc->failure, code, "%s", why);
	netpath_peer_disconnect(rpc->peer);
	return rpc->failure.code;
}

int np_rpc_fail_to_start(struct np_rpc *rpc, const struct netpath_error *why)
{
	/* A lost peer's last event knows more. */
	if (why->code == -ENOTCONN)
		np_rpc_shutdown(rpc);
	return np_rpc_fail(rpc, why->code, why->message);
}

static int report(const struct np_rpc *rpc, struct netpath_error *err)
{
	if (err && rpc->failure.code)
		*err = rpc->failure;
	return rpc->failure.code;
}

static bool keep_message(struct np_rpc *rpc, struct netpath_event *message)
{
	if (message->message_length > rpc->max_message)
		np_rpc_fail(rpc, -EPROTO,
			    "the peer runs none of netpath's services; check the address");
	else if (rpc->nr_waiting == NP_RPC_MAX_WAITING)
		np_rpc_fail(rpc, -EPROTO, "the peer does not wait for its answers");
	if (rpc->failure.code)
		return false;
	rpc->waiting[(rpc->first_waiting + rpc->nr_waiting++) % NP_RPC_MAX_WAITING] = message;
	return true;
}

static void take_in(struct np_rpc *rpc, struct netpath_event *event)
{
	switch (event->type) {
	case NETPATH_EVENT_MESSAGE:
		if (keep_message(rpc, event))
			return;
		break;
	case NETPATH_EVENT_NOTIFICATION:
		if (event->notification_length && rpc->handle)
			rpc->handle(rpc->data, event);
		break;
	case NETPATH_EVENT_COMPLETION:
		/* A ping has done its work even if a busy peer had no room for it. */
		if (event->user_data == PING)
			break;
		if (event->user_data && rpc->handle)
			rpc->handle(rpc->data, event);
		else if (event->status)
			np_rpc_fail(rpc, event->status, event->reason);
		else
			rpc->round_trip = min_u64(rpc->round_trip ?: UINT64_MAX, event->elapsed_ns);
		break;
	case NETPATH_EVENT_PEER_LOST:
		rpc->lost = true;
		rpc->orderly = !event->status;
		np_rpc_fail(rpc, event->status ?: -ECONNRESET, event->reason);
		break;
	default:
		break;
	}
	netpath_event_free(event);
}

/* An interrupt fails the connection, whose last events then end every wait. */
static int poll_events(struct np_rpc *rpc, struct netpath_event **events, int timeout_ms)
{
	struct netpath_error why;

	if (!np_interrupt_flag())
		return netpath_queue_poll(rpc->queue, events, EVENT_BATCH, timeout_ms);
	for (;;) {
		int slice = (int)min_u64((u32)timeout_ms, NP_INTERRUPT_SLICE_MS), count;

		if (!rpc->interrupted && np_interrupted_for(GRACE_MS, &why)) {
			rpc->interrupted = true;
			np_rpc_fail(rpc, why.code, why.message);
		}
		count = netpath_queue_poll(rpc->queue, events, EVENT_BATCH, slice);
		if (count || slice == timeout_ms)
			return count;
		timeout_ms -= timeout_ms < 0 ? 0 : slice;
	}
}

bool np_rpc_wait(struct np_rpc *rpc, int timeout_ms)
{
	struct netpath_event *events[EVENT_BATCH];
	int count = rpc->lost ? 0 : poll_events(rpc, events, timeout_ms);

	for (int i = 0; i < count; i++)
		take_in(rpc, events[i]);
	return count;
}

int np_rpc_poll(struct np_rpc *rpc, struct netpath_error *err)
{
	while (np_rpc_wait(rpc, 0))
		;
	return report(rpc, err);
}

struct np_bytes *np_rpc_begin(struct np_rpc *rpc, u64 type)
{
	rpc->type = type;
	np_bytes_clear(&rpc->outbox);
	return &rpc->outbox;
}

int np_rpc_send(struct np_rpc *rpc, struct netpath_error *err)
{
	const struct netpath_transfer_opts opts = { .size = sizeof(opts), .tag = rpc->type };
	struct netpath_error why;

	if (rpc->outbox.bad)
		np_rpc_fail(rpc, -ENOMEM, "out of memory");
	else if (netpath_send(rpc->peer, rpc->outbox.data, rpc->outbox.length, &opts, &why) < 0)
		np_rpc_fail_to_start(rpc, &why);
	return report(rpc, err);
}

void np_rpc_ping(struct np_rpc *rpc)
{
	const struct netpath_transfer_opts opts = { .size = sizeof(opts),
						    .user_data = PING,
						    .notification = "" };

	netpath_notify(rpc->peer, &opts, NULL);
}

void np_rpc_release(struct np_rpc *rpc)
{
	netpath_event_free(rpc->received);
	rpc->received = NULL;
}

int np_rpc_receive(struct np_rpc *rpc, int timeout_ms, struct np_rpc_message *message,
		   struct netpath_error *err)
{
	np_rpc_release(rpc);
	while (!rpc->nr_waiting) {
		if (rpc->failure.code)
			return report(rpc, err);
		if (!np_rpc_wait(rpc, timeout_ms))
			return -EAGAIN;
	}
	rpc->received = shift_message(rpc);
	*message = (struct np_rpc_message){
		rpc->received->tag, { rpc->received->message, rpc->received->message_length }
	};
	return 0;
}

// SPDX-License-Identifier: MIT
/* The life of a peer. */
#include <linux/tcp.h>
#include <stdio.h>

#include "base/interrupt.h"
#include "base/socket.h"
#include "core/pending.h"
#include "core/submission.h"

static void peer_wake(struct np_session *session)
{
	struct netpath_peer *peer = np_peer_of(session);

	if (!peer->lost && !peer->driven)
		np_work_queue(&peer->step);
}

static void peer_kick(struct np_session *session, struct np_stream *stream)
{
	np_lane_wake(container_of(stream, struct np_lane, stream));
}

static void peer_open_lanes(struct np_session *session, enum np_direction direction)
{
	np_dial_lanes(np_peer_of(session), direction);
}

static u64 peer_now(struct np_session *session)
{
	return np_now();
}

static void peer_inlined(struct np_session *session, enum np_direction direction, u64 bytes)
{
	if (direction == NP_RX)
		np_peer_note_request(np_peer_of(session));
	np_worker_count(np_peer_of(session)->worker, direction == NP_TX, bytes, false, true);
}

static void peer_failed(struct np_session *session)
{
	np_peer_stop_lanes(np_peer_of(session));
	np_hold_cancel_all(np_peer_of(session));
	np_work_queue(&np_peer_of(session)->step);
}

static const struct np_session_ops session_ops = {
	.wake = peer_wake,
	.kick = peer_kick,
	.open_lanes = peer_open_lanes,
	.close_lane = np_peer_close_lane,
	.lane_closed = np_peer_lane_closed,
	.now = peer_now,
	.complete = np_transfer_completed,
	.notify = np_transfer_notified,
	.message = np_message_received,
	.message_headroom = sizeof(struct np_event),
	.inlined = peer_inlined,
	.failed = peer_failed,
};

void np_peer_keep_ticking(struct netpath_peer *peer)
{
	if (np_timer_pending(&peer->tick) || np_connect_is_waiting(peer) ||
	    !(np_session_needs_ticks(&peer->session) || np_resume_needs_ticks(peer)))
		return;
	peer->last_tick = np_now();
	np_timer_start(&peer->tick, peer->step.loop, NP_LANE_TICK_MS);
}

static void peer_tick(struct np_timer *timer)
{
	struct netpath_peer *peer = container_of(timer, struct netpath_peer, tick);
	u64 elapsed_ms = (np_now() - peer->last_tick + NSEC_PER_MSEC / 2) / NSEC_PER_MSEC;

	/* Time for which this process did not run is not the peer's fault. */
	elapsed_ms = min_u64(elapsed_ms, 3ULL * NP_LANE_TICK_MS);
	np_resume_tick(peer, elapsed_ms);
	np_session_tick(&peer->session, elapsed_ms);
	np_peer_tick_lanes(peer);
}

void np_peer_count_resumption(struct netpath_peer *peer)
{
	np_log(&peer->ctx->transport.log, NETPATH_LOG_WARNING,
	       "the control connection with %s was lost, and has been resumed", peer->name.host);
	np_transport_count_failover(&peer->ctx->transport,
				    (struct np_failover_stats){ .resumptions = 1 });
}

static void report_lost(struct netpath_peer *peer)
{
	const struct np_session *session = &peer->session;
	struct np_event *event = peer->lost_event;
	struct netpath_ctx *ctx = peer->ctx;

	peer->lost = true;
	np_work_cancel(&peer->step);
	np_timer_cancel(&peer->tick);
	np_timer_cancel(&peer->resume.timer);
	np_session_free(&peer->session);

	peer->lost_event = NULL;
	event->public.status = session->orderly ? 0 : session->error.code;
	event->public.reason = session->error.message;
	peer->worker->stats.peers -= peer->connected;

	np_ctx_lock(ctx);
	peer->worker->nr_peers--;
	/* From here on the application may free it. */
	np_event_post(event, NETPATH_EVENT_PEER_LOST, peer);
	ctx->nr_live_peers--;
	pthread_cond_broadcast(&ctx->peer_lost);
	np_ctx_unlock(ctx);
}

static void peer_step(struct np_work *work)
{
	struct netpath_peer *peer = container_of(work, struct netpath_peer, step);
	struct np_session *session = &peer->session;

	if (peer->overflowed) {
		struct netpath_error err;

		np_error_set(&err, -ENOBUFS,
			     "too many notifications were unread; take them sooner, or send fewer");
		np_session_fail(session, &err, true);
	}
	np_peer_poll_for_request(peer);
	np_control_pump(&peer->control);
	np_connect_step(peer);
	np_resume_step(peer);
	np_peer_keep_ticking(peer);
	if (!session->over)
		return;
	np_pending_drop_all(&peer->pending);
	if (!peer->control.open && peer->control.next_fd < 0 && !peer->connecting &&
	    !peer->nr_lanes && list_empty(&peer->held))
		report_lost(peer);
}

/* Under the transport's lock. */
static struct np_worker *least_busy(struct np_transport *transport)
{
	struct np_worker *best = transport->workers;

	for (u32 i = 1; i < transport->nr_workers; i++)
		if (transport->workers[i].nr_peers < best->nr_peers)
			best = &transport->workers[i];
	return best;
}

static void free_parts(struct netpath_peer *peer)
{
	np_control_free(&peer->control);
	free(peer->connected_event);
	free(peer->lost_event);
	explicit_bzero(&peer->credentials, sizeof(peer->credentials));
	free(peer);
}

struct netpath_peer *np_peer_new(struct netpath_ctx *ctx, struct netpath_queue *queue,
				 bool connector)
{
	struct netpath_peer *peer = calloc(1, sizeof(*peer));

	if (!peer)
		return NULL;
	peer->connected_event = calloc(1, sizeof(struct np_event));
	peer->lost_event = calloc(1, sizeof(struct np_event));
	if (np_control_init(&peer->control, &peer->session, &peer->step) ||
	    !peer->connected_event || !peer->lost_event) {
		free_parts(peer);
		return NULL;
	}
	peer->ctx = ctx;
	peer->queue = queue;
	queue->users++;
	peer->references = 2; /* its last event's, and the application's */
	list_init(&peer->pending);
	list_init(&peer->held);
	np_timer_init(&peer->tick, peer_tick);
	np_resume_init(peer);
	for (int direction = NP_TX; direction <= NP_RX; direction++) {
		for (u32 i = 0; i < NETPATH_MAX_LANES; i++) {
			peer->slots[direction][i] =
				(struct np_lane_slot){ peer, direction, i,
						       &peer->session.lanes[direction][i] };
			np_dial_init(&peer->slots[direction][i]);
		}
	}

	np_ctx_lock(ctx);
	np_session_init(&peer->session, &session_ops, &ctx->keys, ++ctx->next_peer_id,
			ctx->timeout_ms, connector);
	peer->worker = least_busy(&ctx->transport);
	peer->worker->nr_peers++;
	np_work_init(&peer->step, &peer->worker->loop, peer_step);
	list_add_tail(&peer->node, &ctx->peers);
	ctx->nr_accepted_peers += !connector;
	ctx->nr_live_peers++;
	np_ctx_unlock(ctx);
	return peer;
}

void np_peer_free(struct netpath_peer *peer)
{
	struct netpath_ctx *ctx = peer->ctx;

	np_ctx_lock(ctx);
	ctx->nr_accepted_peers -= !peer->session.connector;
	list_del(&peer->node);
	np_ctx_unlock(ctx);
	free_parts(peer);
}

void np_peer_put(struct netpath_peer *peer)
{
	if (!--peer->references)
		np_peer_free(peer);
}

void np_peer_established(struct netpath_peer *peer, int fd, const struct np_handshake *handshake)
{
	struct netpath_ctx *ctx = peer->ctx;
	struct np_event *event = peer->connected_event;

	peer->theirs = handshake->theirs;
	peer->credentials = handshake->credentials;
	np_address_remote(fd, &peer->address);
	if (!peer->session.connector)
		np_address_name(&peer->address, &peer->name);
	peer->connected = true;
	peer->worker->stats.peers++;
	peer->connected_event = NULL;
	np_event_post(event,
		      peer->session.connector ? NETPATH_EVENT_PEER_CONNECTED :
						NETPATH_EVENT_PEER_ACCEPTED,
		      peer);

	np_records_start(&peer->control.records, &peer->credentials);
	np_session_start(&peer->session, max_u64(ctx->hello.lanes, peer->theirs.lanes));
	np_resume_take(peer, fd, 0);
}

void netpath_peer_disconnect(struct netpath_peer *peer)
{
	np_peer_lock(peer);
	np_session_close(&peer->session);
	/* An interrupted caller does not linger for a silent peer. */
	if (peer->control.open && np_interrupted(NULL))
		np_timer_start(&peer->control.linger, &peer->worker->loop, NP_INTERRUPT_SLICE_MS);
	np_peer_unlock(peer);
}

void netpath_peer_close(struct netpath_peer *peer)
{
	if (!peer)
		return;
	netpath_peer_disconnect(peer);
	np_peer_put(peer);
}

static void describe_route(struct netpath_peer *peer, enum np_direction direction,
			   enum netpath_path *path, char *reason)
{
	*path = np_peer_path(peer, direction);
	snprintf(
		reason, NETPATH_MAX_TEXT, "%s",
		*path ? peer->paths[direction].reason :
			"no lane was needed; small writes to host memory use the control connection");
}

int netpath_peer_get_info(struct netpath_peer *peer, struct netpath_peer_info *result)
{
	struct netpath_peer_info info = {};

	np_peer_lock(peer);
	describe_route(peer, NP_TX, &info.tx_path, info.tx_reason);
	describe_route(peer, NP_RX, &info.rx_path, info.rx_reason);
	info.lanes = peer->session.nr_lanes;
	info.rx_page_size = peer->rx_page_size;
	memcpy(info.name, peer->theirs.name, sizeof(info.name));
	np_host_port_format(&peer->name, info.address, sizeof(info.address));
	np_peer_unlock(peer);
	return np_sized_write(result, &info, sizeof(info));
}

static void add_tcp_info(int fd, struct netpath_peer_stats *stats)
{
	struct tcp_info info;

	np_socket_tcp_info(fd, &info);
	stats->arrivals += info.tcpi_data_segs_in;
	stats->round_trip_us =
		max_u64(stats->round_trip_us, info.tcpi_rtt + 4ULL * info.tcpi_rttvar);
}

/* Payload reaches the session only in batches, but the session alone counts what RDMA brings. */
int netpath_peer_get_stats(struct netpath_peer *peer, struct netpath_peer_stats *result)
{
	struct netpath_peer_stats stats = {};

	np_peer_lock(peer);
	stats.arrivals = peer->session.activity;
	stats.round_trip_us = peer->session.round_trip_ms * 1000;
	np_resume_describe(peer, &stats);
	if (peer->control.open)
		add_tcp_info(peer->control.watch.fd, &stats);
	for (u32 i = 0; i < NETPATH_MAX_LANES; i++)
		if (peer->slots[NP_RX][i].lane)
			add_tcp_info(peer->slots[NP_RX][i].lane->fd, &stats);
	np_peer_unlock(peer);
	return np_sized_write(result, &stats, sizeof(stats));
}

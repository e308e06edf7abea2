// SPDX-License-Identifier: MIT
/*
 * Replacing a control connection that is broken or silent, or giving up on the peer.
 *
 * The connecting end tries its routes in turn. It keeps a silent connection meanwhile, so a
 * false alarm costs only a handshake. Each try has a higher generation than the last, and both
 * ends keep the highest that has passed.
 *
 * The peer is lost at the deadline. But a process that dies closes all its connections. So one
 * that has hung up, and has no lane left, is lost once every route has refused, or after
 * HANG_UP_MS, in which one that lives would have been back. A firewall that resets connections
 * also refuses new ones, so after a reset a closed port counts only from then on.
 */
#include <unistd.h>

#include "base/fork.h"
#include "base/socket.h"
#include "core/peer.h"
#include "core/pending.h"

#define HANG_UP_MS 1000
/* Silence that is worth a try, with other routes and without. */
#define SWITCH_MS  250
#define REDIAL_MS  1000
#define FROZEN_MS  2000
#define STAGGER_MS 20
#define ROUND_MS   200
/* Ample for noticing that silence and trying each route. */
#define FAILOVER_MS	     1000
#define FAILOVER_ROUND_TRIPS 12
/* An end with other routes goes on watching for this long, in case the peer has an answer. */
#define WATCH_MS 2000
/* From then on TCP does, for which this is about the least. */
#define KEEPALIVE_MS 3000

/* Those of the lanes, and the first connection's if that is another. */
static u32 nr_routes(const struct netpath_peer *peer)
{
	u32 count = np_peer_nr_routes(peer);

	for (u32 i = 0; i < count; i++) {
		union np_address endpoint = np_peer_endpoint(peer, i);

		if (np_address_same_ip(&endpoint, &peer->address))
			return count;
	}
	return count + 1;
}

static bool has_other_routes(const struct netpath_peer *peer)
{
	return peer->resume.nr_routes > 1;
}

void np_resume_take(struct netpath_peer *peer, int fd, u32 generation)
{
	u32 within_ms = peer->ctx->timeout_ms / 2;

	if (!generation && peer->session.connector)
		peer->resume.nr_routes = nr_routes(peer);
	if (generation)
		np_peer_count_resumption(peer);
	peer->resume.generation = generation;
	peer->resume.refusals = 0;
	peer->resume.broken_ms = 0;
	peer->resume.next_route = 0;
	np_timer_cancel(&peer->resume.timer);
	/* The other half of the timeout is for resuming. */
	np_socket_keep_alive(fd,
			     has_other_routes(peer) ? min_u64(within_ms, KEEPALIVE_MS) : within_ms);
	np_socket_reset_on_close(fd, false);
	np_control_take(&peer->control, fd);
}

static bool is_watched(const struct netpath_peer *peer)
{
	return peer->connected && !peer->session.over && peer->control.next_fd < 0;
}

static bool is_in_trouble(const struct netpath_peer *peer)
{
	u32 silence_ms = has_other_routes(peer) ? SWITCH_MS : REDIAL_MS;
	u32 allowance_ms = np_session_allowance_ms(&peer->session);
	const struct np_control *control = &peer->control;

	if (!is_watched(peer))
		return false;
	/* A proxy that hangs looks like a paused peer, so that is left alone for longer. */
	return control->broken || control->silent_ms >= silence_ms + allowance_ms ||
	       control->unanswered_ms >=
		       max_u64(peer->ctx->timeout_ms / 3, FROZEN_MS) + allowance_ms;
}

static bool is_refusal(const struct netpath_peer *peer, int code)
{
	if (code != -ECONNREFUSED)
		return code == -ESTALE || code == -EKEYREJECTED;
	return peer->control.broken &&
	       (!peer->control.was_reset || peer->resume.broken_ms >= HANG_UP_MS);
}

static void attempt_done(struct np_pending_conn *conn, int fd)
{
	struct netpath_peer *peer = conn->owner;
	struct np_resume *resume = &peer->resume;
	u32 generation = conn->handshake.lane.generation,
	    route = 1U << generation % resume->nr_routes;
	int code = conn->handshake.error.code;

	resume->attempts &= ~route;
	np_work_queue(&peer->step);
	if (fd >= 0 && generation > resume->generation && !peer->session.over)
		np_resume_take(peer, fd, generation);
	else if (fd >= 0)
		np_close(fd);
	else if (is_refusal(peer, code))
		resume->refusals |= route;
	if (fd < 0 && code == -ESTALE && peer->control.broken)
		np_error_set(
			&peer->control.loss, peer->control.loss.code,
			"the peer went away without saying why, and another process answers in its place; it has restarted, or a load balancer has chosen another replica");
}

static void try_next_route(struct np_timer *timer)
{
	struct netpath_peer *peer = container_of(timer, struct netpath_peer, resume.timer);
	struct np_resume *resume = &peer->resume;
	u32 index = resume->next_route, count = resume->nr_routes;
	struct np_route route = { peer->address };
	struct np_lane_name name = { .index = NP_CONTROL_INDEX };

	if (!is_in_trouble(peer))
		return;
	if (index < np_peer_nr_routes(peer))
		route = np_peer_route(peer, index);
	/* A generation tells its route. */
	name.generation = ++resume->nr_tries * count + index;
	if (!(resume->attempts & 1U << index) && !np_dial(peer, &route, name, attempt_done, peer))
		resume->attempts |= 1U << index;
	resume->next_route = (index + 1) % count;
	np_timer_start(timer, peer->step.loop,
		       (resume->next_route ? STAGGER_MS : ROUND_MS) +
			       3 * peer->session.round_trip_ms);
}

void np_resume_init(struct netpath_peer *peer)
{
	np_timer_init(&peer->resume.timer, try_next_route);
}

static bool has_died(const struct netpath_peer *peer)
{
	const struct np_control *control = &peer->control;
	u32 refusals = peer->resume.refusals;

	if (!control->broken || np_peer_has_live_lane(peer))
		return false;
	return (refusals && refusals + 1 == 1U << peer->resume.nr_routes) ||
	       (control->hung_up &&
		control->silent_ms >= HANG_UP_MS + np_session_allowance_ms(&peer->session));
}

void np_resume_step(struct netpath_peer *peer)
{
	struct np_control *control = &peer->control;
	u32 timeout_ms = peer->ctx->timeout_ms;

	if (!is_watched(peer))
		return;
	if (has_died(peer) || control->silent_ms >= timeout_ms) {
		if (!control->broken)
			np_error_set(
				&control->loss, -ETIMEDOUT,
				"the other host has not answered for %g s; check that it is running and reachable, or raise the timeout",
				timeout_ms / 1000.0);
		np_session_fail(&peer->session, &control->loss, true);
	} else if (peer->session.connector && !np_timer_pending(&peer->resume.timer)) {
		try_next_route(&peer->resume.timer);
	}
}

void np_resume_describe(const struct netpath_peer *peer, struct netpath_peer_stats *stats)
{
	const struct np_control *control = &peer->control;

	if (peer->ctx->hello.nr_interfaces > 1 || peer->theirs.nr_interfaces > 1)
		stats->failover_ms =
			FAILOVER_MS + FAILOVER_ROUND_TRIPS * peer->session.round_trip_ms;
	if (control->hung_up && !np_peer_has_live_lane(peer))
		stats->hang_up = control->was_reset ? NETPATH_HANG_UP_RESET : NETPATH_HANG_UP_CLOSE;
}

bool np_resume_needs_ticks(const struct netpath_peer *peer)
{
	const struct np_resume *resume = &peer->resume;

	return !peer->session.over &&
	       (np_control_needs_ticks(&peer->control) ||
		(has_other_routes(peer) &&
		 (resume->watch_ms || resume->mark != peer->session.activity)));
}

void np_resume_tick(struct netpath_peer *peer, u32 elapsed_ms)
{
	const struct np_session *session = &peer->session;
	struct np_resume *resume = &peer->resume;

	resume->broken_ms += peer->control.broken ? elapsed_ms : 0;
	resume->watch_ms -= min_u64(resume->watch_ms, elapsed_ms);
	if (has_other_routes(peer) &&
	    (resume->mark != session->activity || np_session_is_busy(session)))
		resume->watch_ms = WATCH_MS;
	resume->mark = session->activity;
	np_control_tick(&peer->control, elapsed_ms,
			resume->watch_ms ||
				(session->connector && session->stalled_ms >= REDIAL_MS / 2));
}

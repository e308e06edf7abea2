// SPDX-License-Identifier: MIT
/* The life of a lane. */
#include <unistd.h>

#include "base/numa.h"
#include "base/socket.h"
#include "path/lane.h"
#include "path/lane_stats.h"
#include "path/path.h"
#include "path/place.h"

static void choose_path(struct np_call *call)
{
	struct np_lane *lane = container_of(call, struct np_lane, service_call);

	lane->path = np_path_attach(lane);
}

static void run_detach(struct np_call *call)
{
	struct np_lane *lane = container_of(call, struct np_lane, service_call);

	/* Closing comes first, so that the pool has its pages back before it has the share. */
	close(lane->fd);
	if (lane->path && lane->path->detach)
		lane->path->detach(lane);
}

static void free_lane(struct np_call *call)
{
	struct np_lane *lane = container_of(call, struct np_lane, service_call);
	struct np_transport *transport = lane->transport;

	np_shared_stats_give_back(&transport->shared_stats, lane->stats);
	np_share_leave(&lane->stream.share);
	np_worker_remove_lane(lane->worker);
	free(lane);
	if (!--transport->nr_lanes)
		pthread_cond_broadcast(&transport->lanes_gone);
}

static void begin_running(struct np_lane *lane)
{
	struct netpath_error err;
	int ret;

	ret = np_watch_add(&lane->watch, lane->fd, &lane->pump);
	lane->state = NP_LANE_RUNNING;
	if (ret) {
		lane->watch.work = NULL;
		np_error_set(&err, ret, "cannot watch a lane: %s", np_strerror(ret));
		np_lane_fail(lane, &err);
	} else if (!lane->path) {
		/* A lane that the peer has already reset says nothing about the path. */
		lane->faulted = true;
		lane->ops->failed(lane, &lane->why, lane->why.code == -ENOTCONN);
	} else if (!lane->stop_status && !lane->path->connects) {
		np_lane_ready(lane);
	}
}

/* A lane that only sends, or expects nothing, would not notice otherwise. */
static void check_hangup(struct np_lane *lane)
{
	struct netpath_error err;

	if (!(lane->watch.events & (EPOLLRDHUP | EPOLLHUP)))
		return;
	np_error_set(&err, -ECONNRESET, "a data connection was closed");
	lane->ops->failed(lane, &err, true);
}

static void finish_stopping(struct np_lane *lane)
{
	lane->hold_placed = false;
	np_place_complete(lane);
	if (lane->busy || (lane->path && lane->path->drained && !lane->path->drained(lane)))
		return;

	np_socket_abort(lane->fd);
	if (lane->watch.work)
		np_watch_remove(&lane->watch);
	np_lane_put_bounces(lane);
	list_del(&lane->waiter.node);
	np_stream_abandon(&lane->stream, lane->stop_status);
	/* No more can arrive, so only what is lent still counts against the pool. */
	if (lane->stream.share.budget)
		np_share_charge(&lane->stream.share, 0);
	lane->state = NP_LANE_STOPPED;
	lane->ops->stopped(lane);
}

static void pump(struct np_work *work)
{
	struct np_lane *lane = container_of(work, struct np_lane, pump);

	if (lane->state == NP_LANE_ATTACHING)
		begin_running(lane);
	if (np_lane_is_live(lane)) {
		check_hangup(lane);
		lane->path->pump(lane);
		np_lane_stats_refresh(lane);
	}
	if (lane->state == NP_LANE_RUNNING && lane->stop_status)
		lane->state = NP_LANE_STOPPING;
	if (lane->state == NP_LANE_STOPPING)
		finish_stopping(lane);
	if (lane->state == NP_LANE_STOPPED && !lane->nr_loans) {
		lane->state = NP_LANE_DETACHING;
		np_work_cancel(&lane->pump);
		lane->service_call = (struct np_call){ .run = run_detach, .done = free_lane };
		np_call_queue(&lane->transport->service, &lane->service_call);
	}
}

void np_lane_find_worker(struct np_lane *lane)
{
	if (lane->worker)
		np_worker_confine(lane->worker, lane->node);
	else
		lane->worker = np_transport_assign(lane->transport, lane->node);
}

static void path_chosen(struct np_call *call)
{
	struct np_lane *lane = container_of(call, struct np_lane, service_call);

	np_lane_find_worker(lane);
	np_work_init(&lane->pump, &lane->worker->loop, pump);
	np_work_queue(&lane->pump);
}

struct np_lane *np_lane_start(struct np_transport *transport, struct np_worker *worker, int fd,
			      bool sends, u64 peer_features, const struct np_lane_ops *ops,
			      void *owner)
{
	struct np_lane *lane = calloc(1, sizeof(*lane));

	if (!lane) {
		close(fd);
		return NULL;
	}
	lane->transport = transport;
	lane->ops = ops;
	lane->owner = owner;
	lane->sends = sends;
	lane->peer_probes = peer_features & NP_FEATURE_PROBES;
	lane->fd = fd;
	lane->io_limit = NP_LANE_IO_BYTES;
	lane->node = NP_NO_NODE;
	lane->bounce_pool = &transport->bounce_pool;
	lane->waiter.work = &lane->pump;
	list_init(&lane->waiter.node);
	list_init(&lane->placing);
	np_stream_init(&lane->stream);
	lane->stats = np_shared_stats_take(&transport->shared_stats, &lane->unlisted);
	transport->nr_lanes++;
	lane->worker = worker;
	if (worker)
		np_worker_add_lane(worker);

	lane->service_call = (struct np_call){ .run = choose_path, .done = path_chosen };
	np_call_queue(&transport->service, &lane->service_call);
	return lane;
}

void np_lane_stop(struct np_lane *lane, int status)
{
	lane->stop_status = lane->stop_status ?: status;
	np_lane_kick(lane);
}

void np_lane_kick(struct np_lane *lane)
{
	/* There is no pump until the path is chosen. */
	if (lane->pump.loop)
		np_work_queue(&lane->pump);
}

void np_lane_tick(struct np_lane *lane, u32 stalled_ms)
{
	/* A slow sender may take longer than the deadline to fill a batch. */
	if (lane->low_water && np_lane_is_live(lane)) {
		lane->watch.events |= EPOLLIN;
		np_lane_kick(lane);
	}
	if (lane->state == NP_LANE_RUNNING && !lane->stop_status && lane->path->tick)
		lane->path->tick(lane, stalled_ms);
}

void np_lane_ready(struct np_lane *lane)
{
	lane->effective = lane->effective ?: lane->path->path;
	lane->ops->ready(lane);
}

void np_lane_fail(struct np_lane *lane, const struct netpath_error *err)
{
	lane->faulted = true;
	lane->ops->failed(lane, err, false);
}

void np_lane_fall_back(struct np_lane *lane, const struct netpath_error *why)
{
	lane->effective = NETPATH_PATH_TCP;
	lane->why = *why;
	if (np_path_is_strict(lane->transport, lane->sends))
		np_lane_fail(lane, why);
	else
		np_log(&lane->transport->log, NETPATH_LOG_WARNING, "%s", why->message);
}

static void nic_ref_overdue(struct np_timer *timer)
{
	struct np_nic_ref *nic_ref = container_of(timer, struct np_nic_ref, overdue);
	struct netpath_error err;

	np_error_set(
		&err, -ETIMEDOUT,
		"a key was %s while the other end had stalled in a transfer under it, so the connection was closed; connect again",
		nic_ref->key->revoked ? "revoked" : "about to expire");
	np_lane_fail(nic_ref->owner, &err);
}

void np_lane_get_nic_ref(struct np_lane *lane, struct np_nic_ref *nic_ref,
			 const struct netpath_key *key)
{
	if (!key)
		return;
	*nic_ref = (struct np_nic_ref){ .key = key, .loop = &lane->worker->loop, .owner = lane };
	np_nic_ref_get(&lane->transport->barrier, nic_ref, nic_ref_overdue);
}

void np_lane_idle(struct np_lane *lane)
{
	lane->busy--;
	np_lane_kick(lane);
}

void np_lanes_wait(struct np_transport *transport)
{
	while (transport->nr_lanes)
		pthread_cond_wait(&transport->lanes_gone, &transport->lock);
}

// SPDX-License-Identifier: MIT
/*
 * The devmem path's receiver: a lane steered to a pool, and the care of its rule.
 *
 *   STEERED    as it should be. If the lane stalls, and its queue fails to allocate
 *              meanwhile, the pool is dry: a strict lane starves, and any other rests
 *   STARVED    it keeps its rule, and is STEERED again when TCP gets a packet through
 *   RESTING    without a rule, until a second has passed and the lane is moving
 *   RULE_LOST  someone else deleted it; a strict lane fails
 *   UNFIT      without a rule for good, since the pool failed its proof; a strict lane fails
 *   MOVED      its bond has turned to another port, so the lane ends, to be opened there
 *
 * Until a probe has read back from its pool, a new lane asks for probes and gets no payload.
 */
#include <netinet/tcp.h>

#include "base/socket.h"
#include "nic/port.h"
#include "path/devmem/devmem.h"
#include "path/devmem/pool_choice.h"
#include "path/path.h"
#include "path/place.h"

/* Ordinary bytes are normal on some NICs, so the rule is not read for each. */
#define RULE_CHECK_INTERVAL (50 * NSEC_PER_MSEC)

/* How long a lane stalls before we suspect its pool, and then stays off it. */
#define DRY_STALL_MS 500
#define DRY_REST     NSEC_PER_SEC

/* How long a new lane waits for others to end their transfers, go idle and give credit back. */
#define JOIN_WAIT (3 * NP_IDLE_MS * NSEC_PER_MSEC)

#define OVERRUN_CHECK_MS 500

/* A new rule can take a moment, so probes that miss the pool are repeated for half a second. */
#define MAX_MISSES 9

#define NOT_COUNTED UINT64_MAX

enum steering {
	STEERED,
	STARVED,
	RESTING,
	RULE_LOST,
	UNFIT,
	MOVED,
};

struct receiver {
	struct np_lane *lane;
	struct np_pool *pool;
	struct np_nic_flow flow;
	struct np_timer overrun_check;
	struct np_timer next_probe;
	u32 misses;
	enum steering steering;
	u64 next_check;
	bool stalled; /* there has been no progress since the last check of the pool */
	struct netpath_error dryness;

	/* While @servicing, these belong to the lane's service. */
	bool servicing;
	struct np_call call;
	enum steering outcome;
	struct netpath_error loss; /* why the outcome is RULE_LOST, UNFIT or MOVED */
	u64 alloc_failures; /* at the last check of this stall, or NOT_COUNTED */
};

/* Fails with -EAGAIN if the lane's floor is only in use for now. */
static int try_pools(struct receiver *receiver, struct np_rx_nic *nic, u32 mss)
{
	struct np_lane *lane = receiver->lane;
	int ret = 0;

	np_lane_find_worker(lane);
	pthread_mutex_lock(&lane->transport->lock);
	receiver->pool = np_pool_choose(lane, nic, mss);
	lane->stream.report.proving = !receiver->pool->proven;
	if (!lane->stream.share.budget)
		ret = np_budget_has_floor(&receiver->pool->budget, mss) ? -EAGAIN : -ENOBUFS;
	pthread_mutex_unlock(&lane->transport->lock);
	return ret;
}

static int join_pool(struct receiver *receiver, struct np_rx_nic *nic, struct netpath_error *err)
{
	int mss = np_socket_get(receiver->lane->fd, IPPROTO_TCP, TCP_MAXSEG);
	const struct np_lane *lane = receiver->lane;
	int ret = try_pools(receiver, nic, mss > 64 ? mss : 64);
	u64 now = np_now();

	if (!ret)
		return 0;
	if (lane->stops)
		return np_fail(err, -ENOTCONN, "a data connection was closed");
	/* Lanes can come faster than those before them use up their credit. */
	if (ret == -EAGAIN && (lane->waiting_since ?: now) >= receiver->pool->no_waiting_until) {
		if (now < (lane->waiting_since ?: now) + JOIN_WAIT)
			return NP_ATTACH_LATER;
		receiver->pool->no_waiting_until = now + 5 * JOIN_WAIT;
	}
	return np_fail(
		err, -ENOBUFS,
		"the receive pool of %s has no room for another lane; use a larger pool or smaller pages",
		nic->link.name);
}

/* Only this thread adds lanes to it, so a NIC that has none stays so while it is revived. */
static int get_nic(struct np_transport *transport, const struct np_link *link,
		   struct np_rx_nic **nic, struct netpath_error *err)
{
	int ret = np_pools_get(&transport->pools, link, nic, err);
	bool has_lanes = false;

	if (ret)
		return ret;
	pthread_mutex_lock(&transport->lock);
	for (u32 i = 0; i < (*nic)->nr_pools; i++)
		has_lanes |= (*nic)->pools[i].budget.floors != 0;
	pthread_mutex_unlock(&transport->lock);
	return has_lanes ? 0 : np_rx_nic_revive(&transport->pools, *nic, err);
}

/* The excess never arrives, so the lane would otherwise only seem to stall. */
static bool cut_off_overrun(struct receiver *receiver)
{
	struct np_lane *lane = receiver->lane;
	struct netpath_error err;

	if (!np_bpf_flow_overran(&receiver->flow.bpf))
		return false;
	if (!lane->faulted) {
		np_error_set(
			&err, -EPROTO,
			"the peer sent more than its credit allows, and the kernel dropped it");
		np_lane_fail(lane, &err);
	}
	return true;
}

static void check_overrun(struct np_timer *timer)
{
	cut_off_overrun(container_of(timer, struct receiver, overrun_check));
}

static void answer_probe(struct np_lane *lane)
{
	lane->stream.probe.state = NP_PROBE_IDLE;
	np_lane_wake_session(lane);
}

static void ask_again(struct np_timer *timer)
{
	answer_probe(container_of(timer, struct receiver, next_probe)->lane);
}

static int devmem_rx_attach(struct np_lane *lane, const struct np_link *link,
			    struct netpath_error *err)
{
	struct np_transport *transport = lane->transport;
	struct receiver *receiver;
	struct np_rx_nic *nic;
	int ret;

	receiver = calloc(1, sizeof(*receiver));
	if (!receiver)
		return np_fail_nomem(err);
	receiver->lane = lane;
	np_timer_init(&receiver->overrun_check, check_overrun);
	np_timer_init(&receiver->next_probe, ask_again);
	ret = get_nic(transport, link, &nic, err) ?: join_pool(receiver, nic, err);
	if (ret)
		goto err_free;
	ret = np_pool_add_flow(receiver->pool, &receiver->flow, lane->fd, err);
	if (ret)
		goto err_leave_pool;
	ret = np_pool_steer(receiver->pool, &receiver->flow, err);
	if (ret)
		goto err_forget;

	if (receiver->flow.bpf.grant)
		lane->stream.granted_bytes = &receiver->flow.bpf.grant->granted;
	np_socket_set(lane->fd, IPPROTO_TCP, TCP_INQ, 1);
	lane->path_data = receiver;
	lane->stats->queue = receiver->pool->queue;
	np_error_set(err, 0, "%s queue %u receives straight into a dma-buf", link->name,
		     receiver->pool->queue);
	return 0;

err_forget:
	np_pool_remove_flow(receiver->pool, &receiver->flow);
err_leave_pool:
	pthread_mutex_lock(&transport->lock);
	np_share_leave(&lane->stream.share);
	pthread_mutex_unlock(&transport->lock);
err_free:
	lane->stream.report.proving = false;
	free(receiver);
	return ret;
}

static void devmem_rx_detach(struct np_lane *lane)
{
	struct receiver *receiver = lane->path_data;

	if (receiver->steering != RESTING && receiver->steering != UNFIT)
		np_pool_unsteer(&lane->transport->pools, receiver->pool, &receiver->flow);
	np_pool_remove_flow(receiver->pool, &receiver->flow);
	free(receiver);
}

static bool has_moved(struct receiver *receiver)
{
	const struct np_lane *lane = receiver->lane;
	struct np_link link, port;

	if (lane->link.kind == NP_LINK_PORT || np_link_by_index(&link, lane->link.ifindex, NULL) ||
	    np_link_port(&link, &port, NULL) || port.ifindex == lane->nic.ifindex)
		return false;
	np_error_set(&receiver->loss, -ENETRESET, "%s has failed over from %s to %s", link.name,
		     lane->nic.name, port.name);
	return true;
}

static void run_rule_check(struct np_call *call)
{
	struct receiver *receiver = container_of(call, struct receiver, call);

	if (has_moved(receiver))
		receiver->outcome = MOVED;
	else if (np_pool_check(receiver->pool, &receiver->flow, &receiver->loss))
		receiver->outcome = RULE_LOST;
}

static void run_dry_check(struct np_call *call)
{
	struct receiver *receiver = container_of(call, struct receiver, call);
	struct np_lane *lane = receiver->lane;
	u64 before = receiver->alloc_failures;

	/* mlx5 refills a ring only when it polls, and an empty one raises no interrupt. */
	np_socket_poll_nic(lane->fd);
	/* A link that is down has no statistics, and a new ring may count from 0. */
	if (np_pool_alloc_failures(receiver->pool, &receiver->alloc_failures))
		receiver->alloc_failures = NOT_COUNTED;
	else if (receiver->alloc_failures > before)
		receiver->outcome = np_path_is_strict(lane->transport, false) ? STARVED : RESTING;
	/* The lane's own data may be what holds the pool, waiting for a retransmission. */
	if (receiver->outcome == RESTING)
		np_pool_unsteer(&lane->transport->pools, receiver->pool, &receiver->flow);
}

static void run_resteer(struct np_call *call)
{
	struct receiver *receiver = container_of(call, struct receiver, call);

	if (!np_pool_steer(receiver->pool, &receiver->flow, NULL))
		receiver->outcome = STEERED;
}

static void report_dry_pool(struct receiver *receiver)
{
	const char *name = receiver->pool->nic->link.name;
	struct np_lane *lane = receiver->lane;
	u32 queue = receiver->pool->queue;

	np_log(&lane->transport->log, NETPATH_LOG_WARNING,
	       "the pool of %s queue %u ran dry; a lane %s until it recovers", name, queue,
	       receiver->steering == RESTING ? "goes through host memory" : "waits");
	if (receiver->steering == RESTING) {
		lane->worker->stats.unsteers++;
		np_stat_add(&lane->stats->unsteers, 1);
	}
	if (!receiver->dryness.code)
		np_error_set(
			&receiver->dryness, -ENOBUFS,
			"the pool of %s queue %u ran dry and did not recover; use a larger pool or a smaller ring, keep other flows off that queue, or use the auto path",
			name, queue);
	lane->stream.report.stall_cause = &receiver->dryness;
}

static void service_done(struct np_call *call)
{
	struct receiver *receiver = container_of(call, struct receiver, call);
	bool changed = receiver->outcome != receiver->steering;
	struct np_lane *lane = receiver->lane;

	receiver->servicing = false;
	receiver->steering = receiver->outcome;
	receiver->next_check =
		np_now() + (receiver->steering == RESTING ? DRY_REST : RULE_CHECK_INTERVAL);
	if (receiver->steering == MOVED)
		np_lane_lose(lane, &receiver->loss);
	else if (changed && (receiver->steering == RULE_LOST || receiver->steering == UNFIT))
		np_lane_fall_back(lane, &receiver->loss);
	else if (changed && receiver->steering != STEERED)
		report_dry_pool(receiver);
	np_lane_idle(lane);
}

static void start_service(struct receiver *receiver, void (*run)(struct np_call *))
{
	receiver->servicing = true;
	receiver->outcome = receiver->steering;
	receiver->call = (struct np_call){ .run = run, .done = service_done };
	receiver->lane->busy++;
	np_call_post(receiver->lane->service, &receiver->call, &receiver->lane->worker->loop);
}

static bool has_rule(const struct receiver *receiver)
{
	return receiver->steering == STEERED || receiver->steering == STARVED;
}

static void run_leave(struct np_call *call)
{
	struct receiver *receiver = container_of(call, struct receiver, call);

	if (receiver->outcome != RESTING && has_moved(receiver)) {
		receiver->outcome = MOVED;
		return;
	}
	if (receiver->outcome != RESTING)
		np_pool_unsteer(&receiver->lane->transport->pools, receiver->pool, &receiver->flow);
	receiver->outcome = UNFIT;
}

/* A failure is not kept with the pool, or one peer could spoil it for all. */
static void judge_probe(struct receiver *receiver)
{
	const struct np_link *link = &receiver->pool->nic->link;
	struct np_lane *lane = receiver->lane;
	const struct np_probe *probe = &lane->stream.probe;

	if (probe->intact && probe->devmem_bytes >= NP_PROOF_BYTES)
		receiver->pool->proven = true;
	if (lane->fell_back || (probe->intact && receiver->pool->proven)) {
		lane->stream.report.proving = false;
		answer_probe(lane);
	} else if (!probe->intact && probe->devmem_bytes) {
		np_devmem_dma_is_lost(link, false, &receiver->loss);
		start_service(receiver, run_leave);
	} else if (receiver->misses < MAX_MISSES) {
		np_timer_start(&receiver->next_probe, &lane->worker->loop, 1 << receiver->misses++);
	} else {
		np_error_set(
			&receiver->loss, -ENOLINK,
			"no payload reaches the pool of %s queue %u; check that the NIC splits headers and obeys its steering rules, and that this host does no NAT on the way, or use the tcp path",
			link->name, receiver->pool->queue);
		start_service(receiver, run_leave);
	}
}

static void devmem_rx_tick(struct np_lane *lane, u32 stalled_ms)
{
	struct receiver *receiver = lane->path_data;
	const struct np_stream *stream = &lane->stream;
	bool awaits_data = stream->cursor.chunk &&
			   stream->limit > stream->cursor.credit + 2ULL * stream->mss;

	if (!stalled_ms)
		receiver->stalled = false;
	if (cut_off_overrun(receiver) || receiver->servicing)
		return;
	if (!receiver->stalled) {
		receiver->alloc_failures = NOT_COUNTED;
		lane->stream.report.stall_cause = NULL;
		if (receiver->steering == STARVED)
			receiver->steering = STEERED;
	}
	if (np_now() < receiver->next_check)
		return;
	if (receiver->steering == RESTING && !stalled_ms) {
		start_service(receiver, run_resteer);
	} else if (has_rule(receiver) && awaits_data && stalled_ms >= DRY_STALL_MS) {
		receiver->stalled = true;
		start_service(receiver, run_dry_check);
	}
}

/* Payload outside the pool means a failed split, a rule that is gone, or another port. */
static void saw_host_bytes(struct receiver *receiver)
{
	struct np_lane *lane = receiver->lane;

	if (!has_rule(receiver) || receiver->servicing || np_now() < receiver->next_check)
		return;
	/* A strict transfer must not complete while the answer is on its way. */
	lane->hold_placed = np_path_is_strict(lane->transport, false);
	start_service(receiver, run_rule_check);
}

static void fail_diverted(struct receiver *receiver, const char *where)
{
	struct netpath_error err;

	np_error_set(&err, -ENOLINK,
		     "payload arrived in %s; delete the ntuple rule of %s that diverts it", where,
		     receiver->pool->nic->link.name);
	np_lane_fail(receiver->lane, &err);
}

/* All that is done for each fragment is here. Returns whether any lay outside the pool. */
static bool add_fragments(struct receiver *receiver, struct msghdr *msg, u64 received)
{
	struct np_lane *lane = receiver->lane;
	const struct np_pool *pool = receiver->pool;
	struct np_tokens tokens = lane->bounce->tokens;
	u64 page_mask = pool->budget.page_size - 1, last_page = 0;
	u32 binding_id = pool->binding_id;
	bool host_bytes = false, foreign = false;
	struct np_fragment fragment;
	struct np_fragments walk;
	struct np_placer placer;

	np_fragments_start(&walk, msg, received);
	np_placer_start(&placer, lane, pool->region, received);
	while (np_fragments_next(&walk, &fragment)) {
		if (!fragment.in_dmabuf) {
			host_bytes = true;
			np_placer_add_slowly(&placer, NULL, fragment.offset, fragment.length);
			continue;
		}
		tokens.nr_ranges = np_tokens_add(tokens.ranges, tokens.nr_ranges, fragment.token);
		tokens.count++;
		tokens.pages += (fragment.offset | page_mask) != last_page;
		last_page = fragment.offset | page_mask;
		if (fragment.dmabuf_id == binding_id)
			np_placer_add(&placer, pool->region, fragment.offset, fragment.length);
		else
			foreign = true;
	}
	np_placer_end(&placer);
	lane->bounce->tokens = tokens;

	if (foreign)
		fail_diverted(receiver, "a dma-buf that is not its lane's");
	else if (tokens.count && !pool->proven && !lane->stream.report.proving)
		fail_diverted(receiver, "a pool that its lane has left");
	/* What is listed may be the wrong bytes, or in the wrong place. */
	if (lane->faulted)
		lane->bounce->job.count = 0;
	return host_bytes;
}

static void devmem_rx_received(struct np_io *io)
{
	struct np_lane *lane = container_of(io, struct np_lane, io);
	/* A read also ends short where the kind of bytes changes, or control space does. */
	bool exhausted = io->result > 0 && np_bytes_unread(&io->msg) < max_u64(lane->low_water, 1);

	if (add_fragments(lane->path_data, &io->msg, np_lane_io_done(lane, exhausted)))
		saw_host_bytes(lane->path_data);
	np_place_submit(lane);
}

static void devmem_rx_pump(struct np_lane *lane)
{
	struct receiver *receiver = lane->path_data;
	u64 length;

	if (cut_off_overrun(receiver))
		return;
	/* An idle lane gets no ticks, and what woke it may be the start of a flood. */
	if (!lane->stream.cursor.chunk && receiver->flow.bpf.grant)
		np_timer_start(&receiver->overrun_check, &lane->worker->loop, OVERRUN_CHECK_MS);
	if (lane->hold_placed && !receiver->servicing) {
		lane->hold_placed = false;
		np_place_complete(lane);
	}
	if (lane->stream.probe.state == NP_PROBE_OVER && !receiver->servicing &&
	    !np_timer_pending(&receiver->next_probe))
		judge_probe(receiver);
	if (!lane->io_busy)
		np_lane_batch_wakeups(lane, lane->bounce_pool->size);
	length = np_lane_can_io(lane) ? np_place_prepare(lane) : 0;
	if (!length)
		return;
	np_lane_submit(lane, np_lane_use_bounce(lane, 0, length), devmem_rx_received);
	lane->io.flags |= NP_MSG_SOCK_DEVMEM;
	lane->io.msg.msg_control = lane->bounce->control;
	lane->io.msg.msg_controllen = sizeof(lane->bounce->control);
}

static bool devmem_rx_drained(struct np_lane *lane)
{
	struct receiver *receiver = lane->path_data;

	np_timer_cancel(&receiver->overrun_check);
	np_timer_cancel(&receiver->next_probe);
	return true;
}

const struct np_path_ops np_devmem_receiver = {
	.path = NETPATH_PATH_DEVMEM,
	.find_nic = np_devmem_find_nic,
	.attach = devmem_rx_attach,
	.detach = devmem_rx_detach,
	.pump = devmem_rx_pump,
	.drained = devmem_rx_drained,
	.tick = devmem_rx_tick,
};

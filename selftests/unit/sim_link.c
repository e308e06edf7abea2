// SPDX-License-Identifier: MIT
/* A session's simulated owner. Like the real one, it pulls only when it was woken. */
#include "unit/sim_job.h"

static struct sim_end *end_of(struct np_session *session)
{
	return container_of(session, struct sim_end, session);
}

static void wake(struct np_session *session)
{
	end_of(session)->woken = true;
}

static void kick(struct np_session *session, struct np_stream *stream)
{
	container_of(stream, struct sim_lane, stream)->kicked = true;
}

static void open_lanes(struct np_session *session, enum np_direction direction)
{
	sim_check(session->connector, "the listening end opened lanes");
	for (u32 i = 0; i < session->nr_lanes; i++) {
		struct sim_lane *lane = &end_of(session)->lanes[direction][i];

		sim_check(!lane->wanted, "a lane was opened twice");
		lane->wanted = true;
	}
}

static void close_lane(struct np_session_lane *lane)
{
	struct sim_lane *path = &end_of(lane->session)->lanes[lane->direction][lane->index];

	if (path->generation == lane->generation && !path->stopped)
		path->stops = true;
	else
		np_session_detach(lane->session, lane->direction, lane->index);
}

static void lane_closed(struct np_session_lane *lane, bool was_ready, u64 lost_bytes)
{
	end_of(lane->session)->nr_failovers += was_ready;
}

static u64 now(struct np_session *session)
{
	return end_of(session)->link->now;
}

static void complete(struct np_session *session, struct np_transfer *transfer, int status,
		     const char *reason)
{
	sim_check(reason && *reason, "a completion has no reason");
	sim_job_completed(container_of(transfer, struct sim_job, transfer), status);
}

static int notify(struct np_session *session, const void *bytes, size_t length,
		  const struct np_result *result, enum np_direction moved)
{
	sim_check(length <= NETPATH_MAX_NOTIFICATION, "a notification has %zu bytes", length);
	if (!end_of(session)->link->forged)
		sim_job_notified(end_of(session)->peer, bytes, length, result->bytes);
	return 0;
}

static void message(struct np_session *session, void *allocation, size_t length, u64 tag)
{
	free(allocation);
	np_session_message_taken(session, length);
}

static void inlined(struct np_session *session, enum np_direction direction, u64 bytes)
{
	sim_check(bytes <= NP_MAX_INLINE, "%llu bytes went inline", bytes);
}

static const struct np_session_ops session_ops = {
	.wake = wake,
	.kick = kick,
	.open_lanes = open_lanes,
	.close_lane = close_lane,
	.lane_closed = lane_closed,
	.now = now,
	.complete = complete,
	.notify = notify,
	.message = message,
	.inlined = inlined,
	.failed = wake,
};

void sim_node_init(struct sim_node *node, u32 pages)
{
	*node = (struct sim_node){ .budget = { .page_size = SIM_PAGE_SIZE, .pages = pages } };
}

void sim_node_free(struct sim_node *node)
{
	const struct np_budget *budget = &node->budget;
	struct np_usage usage = budget->usage;

	sim_check(!node->pages_out && !budget->floors && !usage.excess && !usage.charged,
		  "a pool did not get all its pages back");
	np_keys_free(&node->keys);
}

struct sim_link *sim_link_new(struct sim_node *connector, struct sim_node *listener, u32 nr_lanes,
			      u32 mss)
{
	struct sim_link *link = sim_alloc(sizeof(*link));
	static u64 last_id;

	link->nr_lanes = nr_lanes;
	link->mss = mss;
	link->now = 1;
	for (int side = 0; side < 2; side++) {
		struct sim_end *end = &link->ends[side];

		end->link = link;
		end->node = side ? listener : connector;
		end->peer = &link->ends[!side];
		list_init(&end->jobs);
		np_session_init(&end->session, &session_ops, &end->node->keys, ++last_id,
				SIM_TIMEOUT_MS, !side);
		for (u32 i = 0; i < nr_lanes; i++) {
			sim_lane_init(end, NP_TX, i);
			sim_lane_init(end, NP_RX, i);
		}
	}
	return link;
}

void sim_link_start(struct sim_link *link)
{
	for (int side = 0; side < 2; side++)
		if (!link->ends[side].session.nr_lanes && !link->ends[side].session.over)
			np_session_start(&link->ends[side].session, link->nr_lanes);
}

void sim_link_make_resumable(struct sim_link *link)
{
	link->resumable = true;
	for (struct sim_end *end = link->ends; end < link->ends + 2; end++) {
		sim_check(!np_records_init(&end->records, &end->session), "out of memory");
		np_records_start(&end->records, &(struct np_credentials){});
	}
}

void sim_link_resume(struct sim_link *link)
{
	for (struct sim_end *end = link->ends; end < link->ends + 2; end++) {
		end->pipe_length = 0;
		end->woken = true;
		np_records_rewind(&end->records);
	}
}

static size_t pull_record(struct sim_end *end, u8 *bytes, size_t capacity)
{
	struct iovec output = np_records_output(&end->records);
	size_t length = min_u64(output.iov_len, sim_size(capacity));

	if (length) {
		memcpy(bytes, output.iov_base, length);
		np_records_sent(&end->records, length);
	}
	return length;
}

static size_t deliver_records(struct sim_end *to, const u8 *bytes, size_t length)
{
	struct iovec space = np_records_space(&to->records);

	length = min_u64(length, space.iov_len);
	sim_check(length, "a whole record was left unread");
	memcpy(space.iov_base, bytes, length);
	np_records_received(&to->records, length);
	to->woken = true;
	return length;
}

bool sim_pull(struct sim_end *end, size_t capacity)
{
	size_t length;

	if (!end->woken || end->hung_up)
		return false;
	end->pipe = np_grow(end->pipe, &end->pipe_capacity, end->pipe_length + capacity, 1);
	sim_check(end->pipe, "out of memory");
	end->woken = false;
	if (end->link->resumable)
		length = pull_record(end, end->pipe + end->pipe_length, capacity);
	else
		length = np_session_output(&end->session, end->pipe + end->pipe_length, capacity);
	sim_check(length <= capacity, "the output overran its buffer");
	end->pipe_length += length;
	end->woken |= length;
	end->hung_up = !length && end->session.over;
	return length || end->hung_up;
}

static void lose(struct sim_end *end)
{
	const struct netpath_error err = { -ECONNRESET, "the connection broke" };

	np_session_fail(&end->session, &err, false);
}

bool sim_deliver(struct sim_end *end, size_t max)
{
	struct np_session *far = &end->peer->session;
	size_t used;

	if (end->pipe_delivered == end->pipe_length) {
		if (!end->hung_up || far->over)
			return false;
		lose(end->peer);
		return true;
	}
	end->pipe_delivered += min_u64(max, end->pipe_length - end->pipe_delivered);
	if (end->link->resumable)
		end->pipe_delivered = used =
			deliver_records(end->peer, end->pipe, end->pipe_delivered);
	else
		used = np_session_input(far, end->pipe, end->pipe_delivered);
	end->pipe_delivered -= used;
	end->pipe_length -= used;
	if (used)
		memmove(end->pipe, end->pipe + used, end->pipe_length);
	sim_check(end->pipe_delivered < NP_MAX_MESSAGE, "a whole message was left unread");
	return true;
}

void sim_kill(struct sim_end *end)
{
	lose(end);
	end->pipe_length -= sim_below(end->pipe_length - end->pipe_delivered + 1);
	end->hung_up = true;
}

void sim_forge(struct sim_end *end, u8 type, u8 flags, u16 slot, const u8 *body, const u8 *body_end)
{
	size_t size = NP_HEADER_BYTES + (body_end - body);
	u8 *bytes = sim_alloc(size), *at = bytes;

	np_message_begin(&at, type, flags, slot);
	np_put_bytes(&at, body, size - NP_HEADER_BYTES);
	np_message_end(bytes, at);
	end->link->forged = true;
	sim_check(np_session_input(&end->session, bytes, size) == size,
		  "a message was left unread");
	free(bytes);
}

bool sim_end_step_lanes(struct sim_end *end)
{
	bool moved = false;

	for (int direction = NP_TX; direction <= NP_RX; direction++)
		for (u32 i = 0; i < end->link->nr_lanes; i++)
			for (u32 step = 0; step < SIM_LANE_STEPS; step++)
				moved |= sim_lane_step(&end->lanes[direction][i], step);
	return moved;
}

bool sim_link_step(struct sim_link *link)
{
	bool moved = false;

	for (int side = 0; side < 2; side++) {
		moved |= sim_pull(&link->ends[side], 64 * KiB);
		moved |= sim_deliver(&link->ends[side], SIZE_MAX);
		moved |= sim_end_step_lanes(&link->ends[side]);
	}
	return moved;
}

bool sim_link_settle(struct sim_link *link)
{
	bool moved = false;

	while (sim_link_step(link))
		moved = true;
	return moved;
}

void sim_link_tick(struct sim_link *link, u32 elapsed_ms)
{
	link->now += elapsed_ms * NSEC_PER_MSEC;
	for (int side = 0; side < 2; side++)
		if (np_session_needs_ticks(&link->ends[side].session))
			np_session_tick(&link->ends[side].session, elapsed_ms);
}

void sim_link_free(struct sim_link *link)
{
	struct sim_job *job;

	for (int side = 0; side < 2; side++) {
		link->ends[side].hoards = false;
		np_session_close(&link->ends[side].session);
	}
	sim_link_settle(link);
	for (struct sim_end *end = link->ends; end < link->ends + 2; end++) {
		np_session_free(&end->session);
		sim_check(!end->session.backlog && !end->session.initiator.reads_bytes,
			  "bytes are left in the counts");
		sim_check(!end->session.target.nr_requests, "a request is left");
		sim_check(end->session.initiator.nr_free_slots == NP_MAX_TRANSFERS,
			  "a slot is left");
		while ((job = list_pop(&end->jobs, struct sim_job, node)))
			sim_job_free(job);
		free(end->pipe);
		if (link->resumable)
			np_records_free(&end->records);
	}
	free(link);
}

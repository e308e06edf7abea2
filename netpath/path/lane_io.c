// SPDX-License-Identifier: MIT
/* The socket I/O and the bouncing that all paths have in common. */
#include "base/socket.h"
#include "path/lane.h"

#define MIN_IO_LIMIT (256 * KiB)

bool np_lane_can_io(const struct np_lane *lane)
{
	return !lane->io_busy && lane->stream.cursor.chunk &&
	       np_watch_ready(&lane->watch, lane->sends);
}

void np_lane_batch_wakeups(struct np_lane *lane, u32 batch)
{
	bool small_is_due = lane->stream.small_end > lane->stream.cursor.bytes;
	u64 assured = np_stream_assured(&lane->stream);
	u32 low_water = lane->low_water;

	/*
	 * A small transfer does not wait for the bulk behind it. With less than half a batch to
	 * spare the sender would sit idle; but placing will free credit, and call again.
	 */
	if (small_is_due || (assured < batch && !lane->nr_placing))
		low_water = 0;
	else if (assured >= batch + batch / 2)
		low_water = batch;
	/* Lowering it gives an edge if that much has come already. */
	if (low_water != lane->low_water &&
	    !np_socket_set(lane->fd, SOL_SOCKET, SO_RCVLOWAT, (int)low_water))
		lane->low_water = low_water;
}

size_t np_lane_fill_iov(struct np_lane *lane, np_piece_base_fn *base_of, void *data)
{
	struct np_cursor ahead = lane->stream.cursor;
	struct iovec *last = NULL;
	struct np_piece piece;
	size_t count = 0;
	char *base;

	lane->io_length = 0;
	while (count < NP_LANE_IOVECS &&
	       np_cursor_next(&lane->stream, &ahead, lane->io_limit - lane->io_length, &piece)) {
		u64 length = piece.length;

		if (!base_of(&piece, data, &base))
			break;
		if (last && (uintptr_t)last->iov_base + last->iov_len == (uintptr_t)base) {
			last->iov_len += piece.length;
		} else {
			last = &lane->iov[count++];
			*last = (struct iovec){ base, piece.length };
		}
		lane->io_length += piece.length;
		if (piece.length < length)
			break;
	}
	return count;
}

size_t np_lane_use_bounce(struct np_lane *lane, u64 offset, u64 length)
{
	lane->iov[0] = (struct iovec){ lane->bounce->buffer.addr + offset, length };
	lane->io_length = length;
	return 1;
}

void np_lane_submit(struct np_lane *lane, size_t nr_iovecs, void (*done)(struct np_io *))
{
	lane->io = (struct np_io){
		.msg = { .msg_iov = lane->iov, .msg_iovlen = nr_iovecs },
		.send = lane->sends,
		.done = done,
	};
	lane->io_busy = true;
	lane->busy++;
	np_copy_ref_get(&lane->worker->barrier, &lane->ref);
	np_watch_submit(&lane->watch, &lane->io);
}

void np_lane_broke(struct np_lane *lane, int result)
{
	struct netpath_error err;

	if (result == -EFAULT)
		np_error_set(
			&err, result,
			"a socket cannot use the memory of a region; register only memory that stays mapped");
	else
		np_error_set(&err, result ?: -ECONNRESET, "a data connection failed: %s",
			     result ? np_strerror(result) : "it was closed");
	(result == -EFAULT ? np_lane_fail : np_lane_lose)(lane, &err);
}

static void adapt_io_limit(struct np_lane *lane)
{
	u64 taken = np_lane_io_was_short(lane) ? (u64)lane->io.result : lane->io_limit;

	lane->io_limit = min_u64(max_u64(2 * taken, MIN_IO_LIMIT), NP_LANE_IO_BYTES);
}

u64 np_lane_io_done(struct np_lane *lane, bool exhausted)
{
	int result = lane->io.result;

	np_copy_ref_put(&lane->worker->barrier, &lane->ref);
	np_watch_io_done(&lane->watch, &lane->io, exhausted);
	lane->io_busy = false;
	np_lane_idle(lane);
	if (result > 0)
		adapt_io_limit(lane);
	if (result > 0 || result == -EAGAIN)
		return result > 0 ? result : 0;

	np_lane_broke(lane, result);
	return 0;
}

bool np_lane_get_bounce(struct np_lane *lane)
{
	struct netpath_error err;
	int ret = np_bounce_get(lane->bounce_pool, &lane->waiter, &lane->bounce, &err);

	if (!ret)
		lane->bounce->lane = lane;
	else if (ret != -EAGAIN)
		np_lane_fail(lane, &err);
	return !ret;
}

void np_lane_put_bounce(struct np_lane *lane)
{
	if (lane->bounce)
		np_bounce_put(lane->bounce_pool, lane->bounce);
	lane->bounce = list_pop(&lane->ahead, struct np_bounce, node);
	lane->bounce_sent = 0;
	if (lane->bounce && !lane->bounce->ready)
		lane->io_busy = true;
}

void np_lane_shed_bounces(struct np_lane *lane)
{
	while (lane->bounce && np_bounce_pool_is_low(lane->bounce_pool)) {
		struct np_bounce *last;

		if (list_empty(&lane->ahead)) {
			np_lane_put_bounce(lane);
			return;
		}
		last = container_of(lane->ahead.prev, struct np_bounce, node);
		if (!last->ready)
			return;
		np_bounce_put(lane->bounce_pool, last);
	}
}

void np_lane_copy_failed(struct np_lane *lane, int result)
{
	struct netpath_error err;

	np_error_set(&err, result, "cannot copy from a region: %s",
		     result == -EOPNOTSUPP ? "its dma-buf refuses mmap(); use the devmem path" :
					     np_device_strerror(&lane->transport->device, result));
	np_lane_fail(lane, &err);
}

static void bounce_filled(struct np_work *work)
{
	struct np_bounce *bounce = container_of(work, struct np_bounce, job.done);
	struct np_lane *lane = bounce->lane;

	np_copy_ref_put(&lane->worker->barrier, &bounce->ref);
	bounce->ready = true;
	if (bounce == lane->bounce)
		lane->io_busy = false;
	np_lane_idle(lane);
	if (bounce->job.result)
		np_lane_copy_failed(lane, bounce->job.result);
}

static void fill(struct np_bounce *bounce, struct np_cursor ahead, u64 max,
		 np_piece_filter_fn *wanted, void *data)
{
	struct np_lane *lane = bounce->lane;
	struct np_piece piece;

	max = min_u64(max, bounce->buffer.size);
	bounce->end = ahead;
	while (np_cursor_next(&lane->stream, &ahead, max - bounce->length, &piece) &&
	       wanted(&piece, data)) {
		struct np_copy copy = { piece.buffer, &bounce->buffer, piece.offset, bounce->length,
					piece.length };

		if (np_job_add(&bounce->job, &copy))
			break;
		bounce->length += piece.length;
		bounce->end = ahead;
	}
	lane->busy++;
	np_copy_ref_get(&lane->worker->barrier, &bounce->ref);
	np_job_submit(&bounce->job, bounce->job.device->ops->copy, &lane->worker->loop,
		      bounce_filled);
}

void np_lane_fill_bounce(struct np_lane *lane, u64 max, np_piece_filter_fn *wanted, void *data)
{
	lane->io_busy = true;
	fill(lane->bounce, lane->stream.cursor, max, wanted, data);
}

void np_lane_fill_ahead(struct np_lane *lane, np_piece_filter_fn *wanted, void *data)
{
	u32 room = np_device_depth(&lane->transport->device) - 1;
	struct np_bounce *last = lane->bounce, *bounce;
	struct np_cursor peek;
	struct np_piece piece;

	list_for_each_entry(bounce, &lane->ahead, node) {
		last = bounce;
		room--;
	}
	for (; room && np_bounce_pool_can_spare(lane->bounce_pool); room--) {
		np_cursor_resume(&lane->stream, &last->end);
		peek = last->end;
		if (!np_cursor_next(&lane->stream, &peek, 1, &piece) || !wanted(&piece, data) ||
		    np_bounce_get(lane->bounce_pool, &lane->waiter, &bounce, NULL))
			return;
		bounce->lane = lane;
		list_add_tail(&bounce->node, &lane->ahead);
		fill(bounce, last->end, NP_UNLIMITED, wanted, data);
		last = bounce;
	}
}

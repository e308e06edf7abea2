// SPDX-License-Identifier: MIT
/* The socket I/O and the staging that all paths have in common. */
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
	u64 assured = np_stream_assured(&lane->stream);
	u32 low_water = lane->low_water;

	/* With less to spare the sender would sit idle. Placing will free credit, and call again. */
	if (assured >= batch + batch / 2)
		low_water = batch;
	else if (assured < batch && !lane->nr_placing)
		low_water = 0;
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

size_t np_lane_use_stage(struct np_lane *lane, u64 offset, u64 length)
{
	lane->iov[0] = (struct iovec){ lane->stage->buffer.addr + offset, length };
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
	np_access_begin(&lane->transport->fence, &lane->access);
	np_watch_submit(&lane->watch, &lane->io);
}

void np_lane_broke(struct np_lane *lane, int result)
{
	struct netpath_error err;

	lane->faulted = true;
	if (result == -EFAULT)
		np_error_set(
			&err, result,
			"a socket cannot use the memory of a region; register only memory that stays mapped");
	else
		np_error_set(&err, result ?: -ECONNRESET, "a data connection failed: %s",
			     result ? np_strerror(result) : "it was closed");
	lane->ops->failed(lane, &err, result != -EFAULT);
}

static void adapt_io_limit(struct np_lane *lane)
{
	u64 taken = np_lane_io_was_short(lane) ? (u64)lane->io.result : lane->io_limit;

	lane->io_limit = min_u64(max_u64(2 * taken, MIN_IO_LIMIT), NP_LANE_IO_BYTES);
}

u64 np_lane_io_done(struct np_lane *lane, bool exhausted)
{
	int result = lane->io.result;

	np_access_end(&lane->transport->fence, &lane->access);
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

bool np_lane_get_stage(struct np_lane *lane)
{
	struct netpath_error err;
	int ret = np_stage_get(lane->stages, &lane->waiter, &lane->stage, &err);

	if (!ret)
		lane->stage->lane = lane;
	else if (ret != -EAGAIN)
		np_lane_fail(lane, &err);
	return !ret;
}

void np_lane_put_stage(struct np_lane *lane)
{
	if (lane->stage)
		np_stage_put(lane->stages, lane->stage);
	lane->stage = lane->next_stage;
	lane->next_stage = NULL;
	lane->stage_sent = 0;
	if (lane->stage && !lane->stage->ready)
		lane->io_busy = true;
}

void np_lane_put_stages(struct np_lane *lane)
{
	if (lane->next_stage && !lane->next_stage->ready)
		return;
	while (lane->stage)
		np_lane_put_stage(lane);
}

void np_lane_copy_failed(struct np_lane *lane, int result)
{
	struct netpath_error err;

	np_error_set(&err, result, "cannot copy from a region: %s",
		     result == -EOPNOTSUPP ? "its dma-buf refuses mmap(); use the devmem path" :
					     np_strerror(result));
	np_lane_fail(lane, &err);
}

static void stage_filled(struct np_work *work)
{
	struct np_stage *stage = container_of(work, struct np_stage, job.done);
	struct np_lane *lane = stage->lane;

	np_access_end(&lane->transport->fence, &stage->access);
	stage->ready = true;
	if (stage == lane->stage)
		lane->io_busy = false;
	np_lane_idle(lane);
	if (stage->job.result)
		np_lane_copy_failed(lane, stage->job.result);
}

static void fill(struct np_stage *stage, struct np_cursor ahead, u64 max,
		 np_piece_filter_fn *wanted, void *data)
{
	struct np_lane *lane = stage->lane;
	struct np_piece piece;

	max = min_u64(max, stage->buffer.size);
	while (np_cursor_next(&lane->stream, &ahead, max - stage->length, &piece) &&
	       wanted(&piece, data)) {
		struct np_copy copy = { piece.buffer, &stage->buffer, piece.offset, stage->length,
					piece.length };

		if (np_job_add(&stage->job, &copy))
			break;
		stage->length += piece.length;
	}
	lane->busy++;
	np_access_begin(&lane->transport->fence, &stage->access);
	np_job_submit(&stage->job, stage->job.device->ops->copy, &lane->worker->loop, stage_filled);
}

void np_lane_fill_stage(struct np_lane *lane, u64 max, np_piece_filter_fn *wanted, void *data)
{
	lane->io_busy = true;
	fill(lane->stage, lane->stream.cursor, max, wanted, data);
}

void np_lane_fill_next_stage(struct np_lane *lane, np_piece_filter_fn *wanted, void *data)
{
	struct np_cursor ahead = lane->stream.cursor, peek;
	struct np_piece piece;

	if (lane->next_stage || np_stages_are_scarce(lane->stages))
		return;
	np_cursor_skip(&lane->stream, &ahead, lane->stage->length - lane->stage_sent);
	peek = ahead;
	if (!np_cursor_next(&lane->stream, &peek, 1, &piece) || !wanted(&piece, data) ||
	    np_stage_get(lane->stages, &lane->waiter, &lane->next_stage, NULL))
		return;
	lane->next_stage->lane = lane;
	fill(lane->next_stage, ahead, NP_UNLIMITED, wanted, data);
}

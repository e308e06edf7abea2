// SPDX-License-Identifier: MIT
#include "path/rdma/oob.h"

static void compact(struct np_oob *oob)
{
	oob->end -= oob->start;
	memmove(oob->bytes, oob->bytes + oob->start, oob->end);
	oob->start = 0;
}

static void io_done(struct np_io *io)
{
	struct np_oob *oob = container_of(io, struct np_oob, io);
	struct np_lane *lane = oob->lane;

	oob->busy = false;
	np_watch_io_done(&lane->watch, io, (size_t)io->result < oob->iov.iov_len);
	np_lane_idle(lane);
	if (io->result > 0)
		*(io->send ? &oob->start : &oob->end) += io->result;
	else if (io->result != -EAGAIN)
		np_lane_broke(lane, io->result);
	compact(oob);
}

void np_oob_pump(struct np_oob *oob)
{
	struct np_lane *lane = oob->lane;
	bool send = !lane->sends;

	if (oob->busy || !np_watch_ready(&lane->watch, send))
		return;
	compact(oob);
	if (send)
		oob->iov = (struct iovec){ oob->bytes, oob->end };
	else
		oob->iov = (struct iovec){ oob->bytes + oob->end, sizeof(oob->bytes) - oob->end };
	if (!oob->iov.iov_len)
		return;
	oob->io = (struct np_io){
		.msg = { .msg_iov = &oob->iov, .msg_iovlen = 1 },
		.send = send,
		.done = io_done,
	};
	oob->busy = true;
	lane->busy++;
	np_watch_submit(&lane->watch, &oob->io);
}

bool np_oob_put(struct np_oob *oob, const void *message, size_t length)
{
	if (length > sizeof(oob->bytes) - oob->end)
		return false;
	memcpy(oob->bytes + oob->end, message, length);
	oob->end += length;
	return true;
}

bool np_oob_take(struct np_oob *oob, void *message, size_t length)
{
	if (length > oob->end - oob->start)
		return false;
	memcpy(message, oob->bytes + oob->start, length);
	oob->start += length;
	return true;
}

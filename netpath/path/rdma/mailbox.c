// SPDX-License-Identifier: MIT
#include "path/rdma/mailbox.h"

static void compact(struct np_mailbox *mailbox)
{
	mailbox->end -= mailbox->start;
	memmove(mailbox->bytes, mailbox->bytes + mailbox->start, mailbox->end);
	mailbox->start = 0;
}

static void io_done(struct np_io *io)
{
	struct np_mailbox *mailbox = container_of(io, struct np_mailbox, io);
	struct np_lane *lane = mailbox->lane;

	mailbox->busy = false;
	np_watch_io_done(&lane->watch, io, (size_t)io->result < mailbox->iov.iov_len);
	np_lane_idle(lane);
	if (io->result > 0)
		*(io->send ? &mailbox->start : &mailbox->end) += io->result;
	else if (io->result != -EAGAIN)
		np_lane_broke(lane, io->result);
	compact(mailbox);
}

void np_mailbox_pump(struct np_mailbox *mailbox)
{
	struct np_lane *lane = mailbox->lane;
	bool send = !lane->sends;

	if (mailbox->busy || !np_watch_ready(&lane->watch, send))
		return;
	compact(mailbox);
	if (send)
		mailbox->iov = (struct iovec){ mailbox->bytes, mailbox->end };
	else
		mailbox->iov = (struct iovec){ mailbox->bytes + mailbox->end,
					       sizeof(mailbox->bytes) - mailbox->end };
	if (!mailbox->iov.iov_len)
		return;
	mailbox->io = (struct np_io){
		.msg = { .msg_iov = &mailbox->iov, .msg_iovlen = 1 },
		.send = send,
		.done = io_done,
	};
	mailbox->busy = true;
	lane->busy++;
	np_watch_submit(&lane->watch, &mailbox->io);
}

bool np_mailbox_put(struct np_mailbox *mailbox, const void *message, size_t length)
{
	if (length > sizeof(mailbox->bytes) - mailbox->end)
		return false;
	memcpy(mailbox->bytes + mailbox->end, message, length);
	mailbox->end += length;
	return true;
}

bool np_mailbox_take(struct np_mailbox *mailbox, void *message, size_t length)
{
	if (length > mailbox->end - mailbox->start)
		return false;
	memcpy(message, mailbox->bytes + mailbox->start, length);
	mailbox->start += length;
	return true;
}

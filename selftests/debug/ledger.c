// SPDX-License-Identifier: MIT
#include <poll.h>

#include "check.h"
#include "ledger.h"

int ledger_open(struct ledger *ledger, int device, const struct dmaplane_channel_create *wanted)
{
	memset(ledger, 0, sizeof(*ledger));
	return np_ring_open(&ledger->ring, device, wanted);
}

static struct dmaplane_sqe *slot_of(struct ledger *ledger, u64 user_data)
{
	return &ledger->commands[user_data % LEDGER_SLOTS];
}

bool ledger_submit(struct ledger *ledger, const struct dmaplane_sqe *entries, u32 count)
{
	struct dmaplane_sqe *slot;

	if (ledger->outstanding == LEDGER_SLOTS || np_ring_room(&ledger->ring) < count)
		return false;
	do
		slot = slot_of(ledger, ++ledger->serial);
	while (slot->user_data);
	*slot = entries[0];
	slot->user_data = ledger->serial;
	ledger->outstanding++;

	for (u32 i = 0; i < count; i++) {
		struct dmaplane_sqe sqe = entries[i];
		bool last = i == count - 1;

		sqe.flags = (sqe.flags & ~DMAPLANE_SQE_MORE) | (last ? 0 : DMAPLANE_SQE_MORE);
		sqe.user_data = last ? ledger->serial : 0;
		np_ring_add(&ledger->ring, &sqe);
	}
	np_ring_submit(&ledger->ring);
	return true;
}

bool ledger_reap(struct ledger *ledger, struct completion *done, int ms)
{
	struct pollfd readable = { .fd = ledger->ring.fd, .events = POLLIN };
	struct dmaplane_sqe *slot;

	if (!np_ring_reap(&ledger->ring, &done->cqe, 1)) {
		if (!ms || poll(&readable, 1, ms) < 1)
			return false;
		CHECK_EQ(np_ring_reap(&ledger->ring, &done->cqe, 1), 1);
	}
	slot = slot_of(ledger, done->cqe.user_data);
	if (!done->cqe.user_data || slot->user_data != done->cqe.user_data)
		FAIL("completion %llu, with result %d, is for no unfinished command",
		     done->cqe.user_data, done->cqe.result);
	done->command = *slot;
	slot->user_data = 0;
	ledger->outstanding--;
	return true;
}

struct completion ledger_await(struct ledger *ledger)
{
	struct completion done;

	if (ledger_reap(ledger, &done, PATIENCE_NS / NSEC_PER_MSEC))
		return done;
	for (struct dmaplane_sqe *slot = ledger->commands; slot < ledger->commands + LEDGER_SLOTS;
	     slot++)
		if (slot->user_data)
			FAIL("%u commands do not complete; one has opcode %u", ledger->outstanding,
			     slot->opcode);
	FAIL("there is no command to wait for");
}

struct dmaplane_cqe ledger_run(struct ledger *ledger, struct dmaplane_sqe sqe)
{
	CHECK(!ledger->outstanding && ledger_submit(ledger, &sqe, 1));
	return ledger_await(ledger).cqe;
}

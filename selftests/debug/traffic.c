// SPDX-License-Identifier: MIT
#include "traffic.h"

#define MESSAGE (8 * KIB)
#define BLOCK	(32 * KIB)

void traffic_start(struct end *end, u32 rkey)
{
	const struct dmaplane_sqe mix[] = {
		end_command(end, DMAPLANE_OP_RDMA_RECV, MESSAGE, 0),
		end_command(end, DMAPLANE_OP_RDMA_RECV, MESSAGE, 0),
		end_command(end, DMAPLANE_OP_RDMA_WRITE, BLOCK, rkey),
		end_command(end, DMAPLANE_OP_RDMA_READ, BLOCK, rkey),
		end_command(end, DMAPLANE_OP_RDMA_SEND, MESSAGE, 0),
		end_command(end, DMAPLANE_OP_RDMA_WRITE_IMM, MESSAGE, rkey),
	};

	/* More than the credits, so that some are on the wire and some wait their turn. */
	for (size_t i = 0; i < 3 * ARRAY_SIZE(mix); i++)
		CHECK(ledger_submit(&end->channel, &mix[i % ARRAY_SIZE(mix)], 1));
}

u32 traffic_renew(struct end *end)
{
	struct completion done;
	u32 renewed = 0;

	for (u32 left = end->channel.outstanding; left; left--) {
		if (!ledger_reap(&end->channel, &done, renewed ? 0 : 2))
			break;
		if (done.cqe.result)
			continue;
		CHECK(ledger_submit(&end->channel, &done.command, 1));
		renewed++;
	}
	return renewed;
}

void traffic_between(struct end *connector, struct end *listener)
{
	u32 near, far, near_done = 0, far_done = 0;
	u64 deadline = np_now() + PATIENCE_NS;

	ends_connect(connector, listener);
	near = end_open_window(connector);
	far = end_open_window(listener);
	traffic_start(connector, far);
	traffic_start(listener, near);
	while (!near_done || !far_done) {
		CHECK(np_now() < deadline);
		near_done += traffic_renew(connector);
		far_done += traffic_renew(listener);
	}
}

void traffic_drain(struct end *end)
{
	while (end->channel.outstanding)
		ledger_await(&end->channel);
	/* A second completion of anything would come before this one. */
	CHECK_OK(ledger_run(&end->channel, (struct dmaplane_sqe){ 0 }).result);
}

void traffic_stop(struct end *end)
{
	const struct dmaplane_sqe marker = { DMAPLANE_OP_NOP };
	struct completion done;

	/* Once the marker has completed, all before it are with the endpoint. */
	CHECK(ledger_submit(&end->channel, &marker, 1));
	do
		done = ledger_await(&end->channel);
	while (done.command.opcode != marker.opcode);

	end_hang_up(end);
	while (end->channel.outstanding)
		CHECK(ledger_reap(&end->channel, &done, 0));
	traffic_drain(end);
}

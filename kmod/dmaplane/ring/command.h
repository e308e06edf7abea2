/* SPDX-License-Identifier: GPL-2.0 */
#ifndef DMAPLANE_COMMAND_H
#define DMAPLANE_COMMAND_H

#include <dmaplane_rdma.h>

#include "buffer/handle.h"
#include "ring/channel.h"

/**
 * struct dmaplane_runner - a command, while its entries arrive
 * @channel: where it came from
 * @nr_entries: entries so far, saturating; zero between commands
 * @command: what its completion needs
 * @cqe: its outcome so far
 * @running: the copy engine's run is open
 * @src: the buffer last read
 * @dst: the buffer last written
 * @entries: those of an RDMA command, which is handed over whole
 */
struct dmaplane_runner {
	struct dmaplane_channel *channel;
	u32 nr_entries;
	struct dmaplane_command command;
	struct dmaplane_cqe cqe;
	bool running;
	struct dmaplane_handle_cache src;
	struct dmaplane_handle_cache dst;
	struct dmaplane_sqe entries[DMAPLANE_RDMA_MAX_RANGES];
};

u64 dmaplane_runner_feed(struct dmaplane_runner *runner,
			 const struct dmaplane_sqe *sqe);
void dmaplane_runner_pause(struct dmaplane_runner *runner);

#endif

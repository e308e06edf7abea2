/* SPDX-License-Identifier: MIT */
/* Driving a channel from a test. Calls that can fail return a negative errno. */
#ifndef DMAPLANE_SELFTESTS_CHANNEL_UTIL_H
#define DMAPLANE_SELFTESTS_CHANNEL_UTIL_H

#include "memory/dmaplane/ring.h"
#include "util.h"

#define SQE(op, ...) (&(struct dmaplane_sqe){ .opcode = DMAPLANE_OP_##op, __VA_ARGS__ })
#define SRC(buf, at) .src_handle = (buf).handle, .src_offset = (at)
#define DST(buf, at) .dst_handle = (buf).handle, .dst_offset = (at)
#define MORE	     .flags = DMAPLANE_SQE_MORE

int channel_open(struct np_ring *ring, int device, uint32_t sq_entries, uint32_t cq_entries);

/* Submit one entry, waiting for room. */
int channel_submit(struct np_ring *ring, const struct dmaplane_sqe *sqe);
/* The next completion; its result is -ETIME if there was none in @milliseconds. */
struct dmaplane_cqe channel_next_within(struct np_ring *ring, int milliseconds);
struct dmaplane_cqe channel_next(struct np_ring *ring);
/* Both in turn. */
struct dmaplane_cqe channel_run(struct np_ring *ring, const struct dmaplane_sqe *sqe);

double seconds_now(void);

#endif

/* SPDX-License-Identifier: MIT */
/* The user's side of a dmaplane channel. One thread may submit while another reaps. */
#ifndef NP_RING_H
#define NP_RING_H

#include <dmaplane_channel.h>

#include "base/util.h"

struct np_ring {
	int fd;
	struct dmaplane_channel_create layout;
	struct dmaplane_rings *positions;
	struct dmaplane_sqe *sqes;
	struct dmaplane_cqe *cqes;
	u32 prepared; /* the tail, once it is submitted */
};

/* @device is a descriptor of /dev/dmaplane. */
int np_ring_open(struct np_ring *ring, int device, const struct dmaplane_channel_create *wanted);
void np_ring_close(struct np_ring *ring);

/* How many more entries np_ring_add() takes now. */
u32 np_ring_room(const struct np_ring *ring);
/* False if the ring is full. The kernel sees nothing before np_ring_submit(). */
bool np_ring_add(struct np_ring *ring, const struct dmaplane_sqe *sqe);
void np_ring_submit(struct np_ring *ring);

/* Take up to @max completions without waiting. Returns how many. */
u32 np_ring_reap(struct np_ring *ring, struct dmaplane_cqe *cqes, u32 max);

#endif

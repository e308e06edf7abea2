/* SPDX-License-Identifier: MIT */
/*
 * Short messages on the socket of a lane whose payload travels by other means.
 * They go against the payload: the lane's receiver puts, and its sender takes.
 */
#ifndef NP_OOB_H
#define NP_OOB_H

#include "path/lane.h"

struct np_oob {
	struct np_lane *lane;
	struct np_io io;
	struct iovec iov;
	bool busy; /* with @io, so the bytes must not move */
	size_t start;
	size_t end;
	u8 bytes[512];
};

/* Start the I/O that the socket allows. */
void np_oob_pump(struct np_oob *oob);

/* Both return false, and do nothing, if they cannot move the whole message now. */
bool np_oob_put(struct np_oob *oob, const void *message, size_t length);
bool np_oob_take(struct np_oob *oob, void *message, size_t length);

#endif

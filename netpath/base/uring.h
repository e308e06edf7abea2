/* SPDX-License-Identifier: MIT */
/* An io_uring that is known to work, and that no forked child inherits. */
#ifndef NP_URING_H
#define NP_URING_H

#include <liburing.h>

int np_uring_open(struct io_uring *ring, unsigned int entries, struct io_uring_params *params);
void np_uring_close(struct io_uring *ring);

#endif

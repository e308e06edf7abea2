/* SPDX-License-Identifier: MIT */
/*
 * What a forked child must not inherit. Linux has no close-on-fork, so the library lists its
 * descriptors, and a handler closes them in the child before fork() returns in the parent.
 * Mappings are marked for the kernel to leave out.
 *
 * Make every descriptor with np_fd_own(), close it with np_close(), and map with np_mmap().
 * selftests/lint/descriptors checks that.
 */
#ifndef NP_FORK_H
#define NP_FORK_H

#include <stdio.h>
#include <sys/types.h>

#include "base/util.h"

/*
 * Between these no thread forks, so a descriptor is listed for exactly as long as it is open.
 * They nest, and keep errno. What lies between must not log, nor wait for a peer.
 */
void np_fork_block(void);
void np_fork_unblock(void);

/* While forks are blocked, for a descriptor that another library opens and closes. */
void np_fd_add(int fd);
void np_fd_remove(int fd);

/* Evaluates to @call, which returns a new descriptor or a negative number. */
#define np_fd_own(call)               \
	({                            \
		int owned_;           \
		np_fork_block();      \
		owned_ = (int)(call); \
		np_fd_add(owned_);    \
		np_fork_unblock();    \
		owned_;               \
	})

/* For a call that only briefly has descriptors, or a lock that the child could need. */
#define np_without_fork(call)               \
	({                                  \
		np_fork_block();            \
		__auto_type result_ = call; \
		np_fork_unblock();          \
		result_;                    \
	})

void np_close(int fd);

/* For reading. */
FILE *np_fopen(const char *path);
void np_fclose(FILE *file);

/* For reading and writing: shared, or private and anonymous if @fd is -1. NULL sets errno. */
void *np_mmap(size_t size, int fd, off_t offset);

/* Differs between a process and its forked child. */
unsigned int np_fork_generation(void);

#endif

/* SPDX-License-Identifier: MIT */
/* Files for a case, and what goes wrong with them. */
#ifndef SCRATCH_H
#define SCRATCH_H

#include "rig.h"

/* A name in a directory that lasts as long as the case. */
const char *scratch_path(const char *name);

u64 file_size(const char *path);
void file_flip_bit(const char *path, u64 offset);
void file_append_junk(const char *path, u64 length);
/* Where the start of pattern @seed lies. */
u64 file_find_pattern(const char *path, u32 seed);

/* Make this process's files end at @bytes, as a full disk does; UINT64_MAX lifts that. */
void limit_file_size(u64 bytes);

/* Zeroed memory that a child shares. */
void *shared_memory(size_t size);
/*
 * Run @work, which never returns, in a child. Once it has set *@started, kill it
 * within @within_us. The caller must have no threads.
 */
void kill_at_random(void (*work)(void), const _Atomic bool *started, u32 within_us);

/* Carry out one netpath_write() or netpath_read(), past the peer's own queue. */
int transfer_status(struct netpath_peer *peer, typeof(netpath_write) *start,
		    const struct netpath_desc *desc);

#endif

/* SPDX-License-Identifier: MIT */
/* Copies and checksums by the CPU, for memory that it can map. */
#ifndef NP_CPU_H
#define NP_CPU_H

#include "memory/memory.h"

/* These fail with -EOPNOTSUPP on a buffer that has no mapping. */
int np_cpu_copy(const struct np_copy *copies, size_t count);
int np_cpu_checksum(const struct np_copy *ranges, size_t count, u32 *crc);

/* The same as operations of a device. */
void np_cpu_copy_job(struct np_job *job);
void np_cpu_checksum_job(struct np_job *job);

/* Map anonymous host memory into @buffer. */
int np_cpu_alloc(struct np_buffer *buffer, struct netpath_error *err);

#endif

/* SPDX-License-Identifier: GPL-2.0 */
#ifndef DMAPLANE_ENGINE_H
#define DMAPLANE_ENGINE_H

#include <linux/types.h>

struct dmaplane_buffer;

void dmaplane_engine_begin(void);
void dmaplane_engine_end(void);

int dmaplane_engine_copy(struct dmaplane_buffer *dst, u64 dst_offset,
			 struct dmaplane_buffer *src, u64 src_offset,
			 u64 length);
int dmaplane_engine_fill(struct dmaplane_buffer *dst, u64 offset, u64 length,
			 u8 byte);
int dmaplane_engine_checksum(struct dmaplane_buffer *src, u64 offset,
			     u64 length, u32 *crc);
int dmaplane_engine_zero(struct dmaplane_buffer *buf);

#endif

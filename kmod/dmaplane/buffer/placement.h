/* SPDX-License-Identifier: GPL-2.0 */
#ifndef DMAPLANE_PLACEMENT_H
#define DMAPLANE_PLACEMENT_H

#include "buffer/buffer.h"

#define DMAPLANE_BUF_NODE_FLAGS \
	(DMAPLANE_BUF_NODE_STRICT | DMAPLANE_BUF_NODE_PREFERRED)

int dmaplane_placement_request(struct dmaplane_buffer *buf, u32 node);
int dmaplane_placement_verify(struct dmaplane_buffer *buf);

#endif

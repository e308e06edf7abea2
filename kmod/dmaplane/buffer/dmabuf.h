/* SPDX-License-Identifier: GPL-2.0 */
#ifndef DMAPLANE_DMABUF_H
#define DMAPLANE_DMABUF_H

struct dma_buf;
struct dmaplane_buffer;

struct dma_buf *dmaplane_dmabuf_create(struct dmaplane_buffer *buf);
struct dmaplane_buffer *dmaplane_dmabuf_owner(struct dma_buf *dmabuf);

#endif

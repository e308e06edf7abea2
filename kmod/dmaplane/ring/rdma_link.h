/* SPDX-License-Identifier: GPL-2.0 */
#ifndef DMAPLANE_RDMA_LINK_H
#define DMAPLANE_RDMA_LINK_H

#include <dmaplane_rdma.h>

struct dmaplane_channel;
struct dmaplane_command;
struct dmaplane_rdma;
struct module;

/**
 * struct dmaplane_rdma_ops - the RDMA engine, as a channel sees it
 * @owner: pinned by every channel that has used it
 * @create: make a channel's set of endpoints, or return NULL
 * @destroy: close them all. The worker has stopped.
 * @open: DMAPLANE_IOC_RDMA_OPEN, in the caller's context
 * @close: DMAPLANE_IOC_RDMA_CLOSE
 * @query: describe the first endpoint from query->endpoint to @last
 * @submit: on the worker: take over a command, whose entries use no field that
 *	their opcode does not. If it fails, the caller posts the completion.
 * @progress: on the worker, after it was woken or has submitted
 */
struct dmaplane_rdma_ops {
	struct module *owner;
	struct dmaplane_rdma *(*create)(struct dmaplane_channel *channel);
	void (*destroy)(struct dmaplane_rdma *rdma);
	int (*open)(struct dmaplane_rdma *rdma, struct dmaplane_rdma_open *args);
	int (*close)(struct dmaplane_rdma *rdma, u32 endpoint);
	int (*query)(struct dmaplane_rdma *rdma,
		     struct dmaplane_rdma_query *query, u32 last);
	int (*submit)(struct dmaplane_rdma *rdma,
		      const struct dmaplane_command *command,
		      const struct dmaplane_sqe *entries, u32 count);
	void (*progress)(struct dmaplane_rdma *rdma);
};

/* NULL takes the engine away again. */
void dmaplane_rdma_set_engine(const struct dmaplane_rdma_ops *ops);

long dmaplane_rdma_ioctl(struct dmaplane_channel *channel, unsigned int cmd,
			 void __user *uargs);
int dmaplane_rdma_query(struct dmaplane_channel *channel,
			struct dmaplane_rdma_query *query, u32 last);
int dmaplane_rdma_submit(struct dmaplane_channel *channel,
			 const struct dmaplane_command *command,
			 const struct dmaplane_sqe *entries, u32 count);
void dmaplane_rdma_progress(struct dmaplane_channel *channel);
void dmaplane_rdma_unlink(struct dmaplane_channel *channel);

#endif

// SPDX-License-Identifier: GPL-2.0
/*
 * The way from a channel to the RDMA engine. That is a module of its own,
 * loaded on first use, so that this one needs no RDMA stack.
 */
#include <linux/kmod.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#include "ring/channel.h"
#include "ring/rdma_link.h"

/*
 * Guards dmaplane_rdma_engine, and the setting of any channel->rdma. A channel
 * that has one pins the engine, and may then read the pointer without the lock.
 */
static DEFINE_MUTEX(dmaplane_rdma_lock);
static const struct dmaplane_rdma_ops *dmaplane_rdma_engine;

void dmaplane_rdma_set_engine(const struct dmaplane_rdma_ops *ops)
{
	guard(mutex)(&dmaplane_rdma_lock);

	dmaplane_rdma_engine = ops;
}
EXPORT_SYMBOL_NS_GPL(dmaplane_rdma_set_engine, "DMAPLANE");

static struct dmaplane_rdma *dmaplane_rdma_of(struct dmaplane_channel *channel)
{
	/* Pairs with dmaplane_rdma_link(). */
	return smp_load_acquire(&channel->rdma);
}

static int dmaplane_rdma_link(struct dmaplane_channel *channel)
{
	struct dmaplane_rdma *rdma;

	guard(mutex)(&dmaplane_rdma_lock);

	if (channel->rdma)
		return 0;
	if (!dmaplane_rdma_engine || !try_module_get(dmaplane_rdma_engine->owner))
		return -EPROTONOSUPPORT;

	rdma = dmaplane_rdma_engine->create(channel);
	if (!rdma) {
		module_put(dmaplane_rdma_engine->owner);
		return -ENOMEM;
	}
	/* Publishes it to the worker and to other ioctls. */
	smp_store_release(&channel->rdma, rdma);
	return 0;
}

void dmaplane_rdma_unlink(struct dmaplane_channel *channel)
{
	if (!channel->rdma)
		return;
	dmaplane_rdma_engine->destroy(channel->rdma);
	module_put(dmaplane_rdma_engine->owner);
}

static int dmaplane_rdma_ioctl_open(struct dmaplane_channel *channel,
				    struct dmaplane_rdma_open __user *uargs)
{
	struct dmaplane_rdma_open args;
	int err;

	if (copy_from_user(&args, uargs, sizeof(args)))
		return -EFAULT;
	if (!mem_is_zero(args.reserved, sizeof(args.reserved)))
		return -EINVAL;

	err = dmaplane_rdma_link(channel);
	if (err == -EPROTONOSUPPORT) {
		request_module("dmaplane_rdma");
		err = dmaplane_rdma_link(channel);
	}
	if (!err)
		err = dmaplane_rdma_engine->open(channel->rdma, &args);
	if (err)
		return err;

	if (copy_to_user(uargs, &args, sizeof(args))) {
		dmaplane_rdma_engine->close(channel->rdma, args.endpoint);
		return -EFAULT;
	}
	return 0;
}

static int dmaplane_rdma_ioctl_close(struct dmaplane_channel *channel,
				     struct dmaplane_rdma_close __user *uargs)
{
	struct dmaplane_rdma *rdma = dmaplane_rdma_of(channel);
	struct dmaplane_rdma_close args;

	if (copy_from_user(&args, uargs, sizeof(args)))
		return -EFAULT;
	if (args.reserved)
		return -EINVAL;

	return rdma ? dmaplane_rdma_engine->close(rdma, args.endpoint) : -ENOENT;
}

/* Describes the first endpoint from query->endpoint to @last. May sleep. */
int dmaplane_rdma_query(struct dmaplane_channel *channel,
			struct dmaplane_rdma_query *query, u32 last)
{
	struct dmaplane_rdma *rdma = dmaplane_rdma_of(channel);

	return rdma ? dmaplane_rdma_engine->query(rdma, query, last) : -ENOENT;
}

static int dmaplane_rdma_ioctl_query(struct dmaplane_channel *channel,
				     struct dmaplane_rdma_query __user *uargs)
{
	struct dmaplane_rdma_query args;
	int err;

	if (copy_from_user(&args, uargs, sizeof(args)))
		return -EFAULT;
	if (!mem_is_zero(args.reserved, sizeof(args.reserved)))
		return -EINVAL;

	err = dmaplane_rdma_query(channel, &args, args.endpoint);
	if (err)
		return err;

	return copy_to_user(uargs, &args, sizeof(args)) ? -EFAULT : 0;
}

long dmaplane_rdma_ioctl(struct dmaplane_channel *channel, unsigned int cmd,
			 void __user *uargs)
{
	switch (cmd) {
	case DMAPLANE_IOC_RDMA_OPEN:
		return dmaplane_rdma_ioctl_open(channel, uargs);
	case DMAPLANE_IOC_RDMA_CLOSE:
		return dmaplane_rdma_ioctl_close(channel, uargs);
	case DMAPLANE_IOC_RDMA_QUERY:
		return dmaplane_rdma_ioctl_query(channel, uargs);
	default:
		return -ENOTTY;
	}
}

int dmaplane_rdma_submit(struct dmaplane_channel *channel,
			 const struct dmaplane_command *command,
			 const struct dmaplane_sqe *entries, u32 count)
{
	struct dmaplane_rdma *rdma = dmaplane_rdma_of(channel);

	if (!rdma)
		return -ENOENT;
	return dmaplane_rdma_engine->submit(rdma, command, entries, count);
}

void dmaplane_rdma_progress(struct dmaplane_channel *channel)
{
	struct dmaplane_rdma *rdma = dmaplane_rdma_of(channel);

	if (rdma)
		dmaplane_rdma_engine->progress(rdma);
}

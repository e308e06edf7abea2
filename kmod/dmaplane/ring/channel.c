// SPDX-License-Identifier: GPL-2.0
/*
 * The life of a channel, its descriptor, and its completion ring.
 */
#include <linux/anon_inodes.h>
#include <linux/file.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/poll.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "account.h"
#include "ring/channel.h"
#include "ring/rdma_link.h"
#include "ring/worker.h"
#include "totals.h"
#include "trace.h"

/*
 * The channels that are not yet freed. Take a reference before dropping the
 * array's lock.
 */
static DEFINE_XARRAY_ALLOC1(dmaplane_channels);
static u32 dmaplane_channels_next;

/* Returns the first channel from @id on, with a reference, or NULL. */
struct dmaplane_channel *dmaplane_channel_next(unsigned long *id)
{
	struct dmaplane_channel *channel;

	xa_lock(&dmaplane_channels);
	channel = xa_find(&dmaplane_channels, id, U32_MAX, XA_PRESENT);
	while (channel && !kref_get_unless_zero(&channel->ref))
		channel = xa_find_after(&dmaplane_channels, id, U32_MAX,
					XA_PRESENT);
	xa_unlock(&dmaplane_channels);
	return channel;
}

static void dmaplane_channel_unused(struct kref *ref)
{
	complete(&container_of(ref, struct dmaplane_channel, ref)->unused);
}

void dmaplane_channel_put(struct dmaplane_channel *channel)
{
	kref_put(&channel->ref, dmaplane_channel_unused);
}

/* Waits for observers, so that a channel has always stopped once it is closed. */
static void dmaplane_channel_destroy(struct dmaplane_channel *channel)
{
	if (channel->id)
		xa_erase(&dmaplane_channels, channel->id);
	dmaplane_channel_put(channel);
	wait_for_completion(&channel->unused);

	/* The worker stops first, since it uses the endpoints. They wake it. */
	dmaplane_worker_stop(channel->worker);
	dmaplane_rdma_unlink(channel);
	dmaplane_worker_free(channel->worker);
	dmaplane_totals_leave(channel);

	vfree(channel->rings);
	dmaplane_account_release_object(channel->account, DMAPLANE_CHANNELS,
					channel->map_size);
	fput(channel->device);
	put_pid(channel->pid);
	kfree(channel);
}

static void dmaplane_op_stats_add(struct dmaplane_op_stats *stats,
				  const struct dmaplane_cqe *cqe, u64 ns)
{
	unsigned int bucket = fls64(div_u64(ns, NSEC_PER_USEC));

	stats->commands++;
	stats->errors += !!cqe->result;
	stats->bytes += cqe->length;
	stats->total_ns += ns;
	stats->latency[min(bucket, DMAPLANE_LATENCY_BUCKETS - 1)]++;
}

/*
 * Cannot overflow the ring, since the worker reserved this entry when it took
 * the command. Follow a batch with dmaplane_channel_notify().
 */
void dmaplane_channel_complete(struct dmaplane_channel *channel,
			       const struct dmaplane_command *command,
			       struct dmaplane_cqe cqe)
{
	u64 ns = ktime_to_ns(ktime_sub(ktime_get(), command->taken));

	cqe.user_data = command->user_data;
	trace_dmaplane_complete(channel->id, command->opcode, &cqe, ns);

	guard(spinlock)(&channel->lock);

	dmaplane_op_stats_add(&channel->stats.ops[command->opcode], &cqe, ns);
	channel->cqes[channel->cq_tail & (channel->cq_entries - 1)] = cqe;
	WRITE_ONCE(channel->cq_tail, channel->cq_tail + 1);
	/* Publishes the entry. Pairs with user space's load of the tail. */
	smp_store_release(&channel->rings->cq_tail, channel->cq_tail);
}
EXPORT_SYMBOL_NS_GPL(dmaplane_channel_complete, "DMAPLANE");

void dmaplane_channel_notify(struct dmaplane_channel *channel)
{
	__poll_t events = EPOLLOUT | EPOLLWRNORM;

	/* Its barrier pairs with that in poll_wait(). */
	if (!wq_has_sleeper(&channel->waiters))
		return;
	if (READ_ONCE(channel->rings->cq_head) != READ_ONCE(channel->cq_tail))
		events |= EPOLLIN | EPOLLRDNORM;
	wake_up_interruptible_poll(&channel->waiters, events);
}
EXPORT_SYMBOL_NS_GPL(dmaplane_channel_notify, "DMAPLANE");

/* Work has started to wait. @endpoint is zero if all of the channel's has. */
void dmaplane_channel_stall(struct dmaplane_channel *channel, u32 endpoint,
			    enum dmaplane_stall cause)
{
	trace_dmaplane_stall(channel->id, endpoint, cause);

	guard(spinlock)(&channel->lock);

	channel->stats.stalls[cause]++;
}
EXPORT_SYMBOL_NS_GPL(dmaplane_channel_stall, "DMAPLANE");

static __poll_t dmaplane_channel_poll(struct file *file, poll_table *wait)
{
	struct dmaplane_channel *channel = file->private_data;
	struct dmaplane_rings *rings = channel->rings;
	__poll_t events = 0;

	poll_wait(file, &channel->waiters, wait);

	if (READ_ONCE(rings->cq_head) != READ_ONCE(rings->cq_tail))
		events |= EPOLLIN | EPOLLRDNORM;
	if (READ_ONCE(rings->sq_tail) - READ_ONCE(rings->sq_head) <
	    channel->sq_entries)
		events |= EPOLLOUT | EPOLLWRNORM;
	return events;
}

static long dmaplane_channel_ioctl(struct file *file, unsigned int cmd,
				   unsigned long arg)
{
	struct dmaplane_channel *channel = file->private_data;

	if (cmd != DMAPLANE_IOC_CHANNEL_WAKE)
		return dmaplane_rdma_ioctl(channel, cmd, (void __user *)arg);
	if (arg)
		return -EINVAL;
	dmaplane_worker_wake(channel->worker);
	return 0;
}

/* The mapping holds the file, so the rings stay charged while it lasts. */
static int dmaplane_channel_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct dmaplane_channel *channel = file->private_data;
	unsigned long pages = channel->map_size >> PAGE_SHIFT;
	int err = 0;
	void *from;

	if (!(vma->vm_flags & VM_MAYSHARE) || vma->vm_pgoff > pages ||
	    vma_pages(vma) > pages - vma->vm_pgoff)
		return -EINVAL;

	vm_flags_set(vma, VM_DONTEXPAND | VM_DONTDUMP);
	from = (void *)channel->rings + (vma->vm_pgoff << PAGE_SHIFT);
	for (size_t at = 0; !err && at < vma->vm_end - vma->vm_start; at += PAGE_SIZE)
		err = vm_insert_page(vma, vma->vm_start + at,
				     vmalloc_to_page(from + at));
	return err;
}

static int dmaplane_channel_release(struct inode *inode, struct file *file)
{
	dmaplane_channel_destroy(file->private_data);
	return 0;
}

static const struct file_operations dmaplane_channel_fops = {
	.owner		= THIS_MODULE,
	.release	= dmaplane_channel_release,
	.poll		= dmaplane_channel_poll,
	.unlocked_ioctl	= dmaplane_channel_ioctl,
	.compat_ioctl	= compat_ptr_ioctl,
	.mmap		= dmaplane_channel_mmap,
};

static bool dmaplane_ring_size_valid(u32 entries)
{
	return is_power_of_2(entries) && entries <= DMAPLANE_RING_MAX_ENTRIES;
}

static int dmaplane_channel_lay_out(struct dmaplane_channel_create *args)
{
	if (args->flags || !mem_is_zero(args->reserved, sizeof(args->reserved)))
		return -EINVAL;
	if (!dmaplane_ring_size_valid(args->sq_entries) ||
	    !dmaplane_ring_size_valid(args->cq_entries) ||
	    args->poll_us > DMAPLANE_POLL_MAX_US)
		return -EINVAL;

	args->sq_offset = sizeof(struct dmaplane_rings);
	args->cq_offset = args->sq_offset +
			  args->sq_entries * sizeof(struct dmaplane_sqe);
	args->map_size = PAGE_ALIGN(args->cq_offset +
				    args->cq_entries * sizeof(struct dmaplane_cqe));
	return 0;
}

static struct dmaplane_channel *
dmaplane_channel_alloc(struct file *device, struct dmaplane_account *account,
		       struct dmaplane_handles *handles,
		       const struct dmaplane_channel_create *args)
{
	struct dmaplane_channel *channel;
	int err;

	err = dmaplane_account_claim_object(account, DMAPLANE_CHANNELS,
					    args->map_size);
	if (err)
		return ERR_PTR(err);

	channel = kzalloc_obj(*channel, GFP_KERNEL_ACCOUNT);
	if (!channel) {
		dmaplane_account_release_object(account, DMAPLANE_CHANNELS,
						args->map_size);
		return ERR_PTR(-ENOMEM);
	}
	kref_init(&channel->ref);
	init_completion(&channel->unused);
	channel->pid = get_task_pid(current, PIDTYPE_TGID);
	channel->device = get_file(device);
	channel->account = account;
	channel->handles = handles;
	channel->sq_entries = args->sq_entries;
	channel->cq_entries = args->cq_entries;
	channel->poll_us = args->poll_us;
	channel->map_size = args->map_size;
	init_waitqueue_head(&channel->waiters);
	spin_lock_init(&channel->lock);
	dmaplane_totals_join(channel);
	return channel;
}

/* On failure, dmaplane_channel_destroy() undoes as much as was done. */
static int dmaplane_channel_start(struct dmaplane_channel *channel,
				  const struct dmaplane_channel_create *args)
{
	void *map;
	int err;

	/* Not vmalloc_user(), which charges no cgroup and warns when it fails. */
	map = __vmalloc(channel->map_size,
			GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN);
	if (!map)
		return -ENOMEM;
	channel->rings = map;
	channel->sqes = map + args->sq_offset;
	channel->cqes = map + args->cq_offset;

	err = xa_alloc_cyclic(&dmaplane_channels, &channel->id, NULL,
			      xa_limit_31b, &dmaplane_channels_next, GFP_KERNEL);
	if (err < 0) {
		channel->id = 0;
		return err;
	}

	err = dmaplane_worker_start(channel);
	if (err)
		return err;

	/* Reserved above, so this cannot fail. */
	xa_store(&dmaplane_channels, channel->id, channel, GFP_KERNEL);
	return 0;
}

long dmaplane_channel_ioctl_create(struct file *device,
				   struct dmaplane_account *account,
				   struct dmaplane_handles *handles,
				   struct dmaplane_channel_create __user *uargs)
{
	struct dmaplane_channel_create args;
	struct dmaplane_channel *channel;
	int ret;

	if (copy_from_user(&args, uargs, sizeof(args)))
		return -EFAULT;
	ret = dmaplane_channel_lay_out(&args);
	if (ret)
		return ret;

	channel = dmaplane_channel_alloc(device, account, handles, &args);
	if (IS_ERR(channel))
		return PTR_ERR(channel);

	ret = dmaplane_channel_start(channel, &args);
	if (ret)
		goto err_destroy;

	args.id = channel->id;
	if (copy_to_user(uargs, &args, sizeof(args))) {
		ret = -EFAULT;
		goto err_destroy;
	}

	/* On success the descriptor takes over our reference. */
	ret = anon_inode_getfd("[dmaplane-channel]", &dmaplane_channel_fops,
			       channel, O_RDWR | O_CLOEXEC);
	if (ret < 0)
		goto err_destroy;
	return ret;

err_destroy:
	dmaplane_channel_destroy(channel);
	return ret;
}

// SPDX-License-Identifier: GPL-2.0
/*
 * /dev/dmaplane: descriptors, and the ioctls' traffic with user space.
 */
#include <linux/cred.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "account.h"
#include "buffer/buffer.h"
#include "buffer/copy.h"
#include "buffer/handle.h"
#include "buffer/import.h"
#include "buffer/memory.h"
#include "buffer/pin.h"
#include "buffer/provider.h"
#include "device.h"
#include "ring/channel.h"
#include "totals.h"

#define DMAPLANE_FEATURES \
	(DMAPLANE_FEAT_HOST | DMAPLANE_FEAT_BAR | DMAPLANE_FEAT_COPY | \
	 DMAPLANE_FEAT_CHANNEL | DMAPLANE_FEAT_COHERENT | DMAPLANE_FEAT_IMPORT | \
	 DMAPLANE_FEAT_PIN)

/*
 * An mmap offset is a handle above an offset in its buffer. Bit 62 is left
 * for objects that are not buffers.
 */
#define DMAPLANE_PGOFF_BITS	(DMAPLANE_BUFFER_SHIFT - PAGE_SHIFT)

static_assert(BITS_PER_LONG == 64, "mmap offsets need a 64-bit kernel");

/* An open descriptor. It charges its opener, whoever uses it later. */
struct dmaplane_file {
	struct dmaplane_account *account;
	struct dmaplane_handles handles;
};

static long dmaplane_ioctl_info(struct dmaplane_file *df,
				struct dmaplane_info __user *uinfo)
{
	struct dmaplane_info info;

	if (copy_from_user(&info, uinfo, sizeof(info)))
		return -EFAULT;
	if (!mem_is_zero(info.reserved, sizeof(info.reserved)))
		return -EINVAL;

	info.version = DMAPLANE_ABI_VERSION;
	info.max_copy_entries = DMAPLANE_COPY_MAX_ENTRIES;
	info.features = DMAPLANE_FEATURES;
	info.max_buffer_size = DMAPLANE_BUFFER_MAX_SIZE;
	info.user_limit = dmaplane_account_limit();
	info.user_bytes = dmaplane_account_bytes(df->account);

	return copy_to_user(uinfo, &info, sizeof(info)) ? -EFAULT : 0;
}

static long dmaplane_ioctl_provider(struct dmaplane_file *df,
				    struct dmaplane_provider_info __user *uinfo)
{
	struct dmaplane_provider_info info;
	int err;

	if (copy_from_user(&info, uinfo, sizeof(info)))
		return -EFAULT;
	if (!mem_is_zero(info.reserved, sizeof(info.reserved)))
		return -EINVAL;

	err = dmaplane_provider_next(df->account, &info);
	if (err)
		return err;

	return copy_to_user(uinfo, &info, sizeof(info)) ? -EFAULT : 0;
}

/* @buf is a new buffer or an error pointer. On failure it is dropped. */
static int dmaplane_reserve_for(struct dmaplane_file *df,
				struct dmaplane_buffer *buf, u32 *handle)
{
	int err;

	if (IS_ERR(buf))
		return PTR_ERR(buf);

	err = dmaplane_handle_reserve(&df->handles, handle);
	if (err)
		dmaplane_buffer_put(buf);
	return err;
}

/* Hands @args back, and gives the reference to @buf to the reserved @handle. */
static int dmaplane_reply(struct dmaplane_file *df, struct dmaplane_buffer *buf,
			  u32 handle, void __user *uargs, const void *args,
			  size_t size)
{
	if (copy_to_user(uargs, args, size)) {
		dmaplane_handle_unreserve(&df->handles, handle);
		dmaplane_buffer_put(buf);
		return -EFAULT;
	}

	/* Last, since another thread may then destroy the buffer at once. */
	dmaplane_handle_install(&df->handles, handle, buf);
	return 0;
}

static long dmaplane_ioctl_create(struct dmaplane_file *df,
				  struct dmaplane_buf_create __user *uargs)
{
	struct dmaplane_buf_create args;
	struct dmaplane_buffer *buf;
	int err;

	if (copy_from_user(&args, uargs, sizeof(args)))
		return -EFAULT;

	buf = dmaplane_buffer_create(df->account, &args);
	err = dmaplane_reserve_for(df, buf, &args.handle);
	if (err)
		return err;

	args.size = buf->size;
	args.placed_node = buf->node;
	args.mmap_offset = (u64)args.handle << DMAPLANE_BUFFER_SHIFT;
	args.min_chunk = buf->min_chunk;
	args.node_bytes = buf->node_bytes;
	return dmaplane_reply(df, buf, args.handle, uargs, &args, sizeof(args));
}

static long dmaplane_ioctl_import(struct dmaplane_file *df,
				  struct dmaplane_buf_import __user *uargs)
{
	struct dmaplane_buf_import args;
	struct dmaplane_buffer *buf;
	int err;

	if (copy_from_user(&args, uargs, sizeof(args)))
		return -EFAULT;

	buf = dmaplane_import(df->account, &args);
	err = dmaplane_reserve_for(df, buf, &args.handle);
	if (err)
		return err;

	args.size = buf->size;
	return dmaplane_reply(df, buf, args.handle, uargs, &args, sizeof(args));
}

static long dmaplane_ioctl_pin(struct dmaplane_file *df,
			       struct dmaplane_buf_pin __user *uargs)
{
	struct dmaplane_buf_pin args;
	struct dmaplane_buffer *buf;
	int err;

	if (copy_from_user(&args, uargs, sizeof(args)))
		return -EFAULT;

	buf = dmaplane_pin(df->account, &args);
	err = dmaplane_reserve_for(df, buf, &args.handle);
	if (err)
		return err;

	return dmaplane_reply(df, buf, args.handle, uargs, &args, sizeof(args));
}

static long dmaplane_ioctl_destroy(struct dmaplane_file *df,
				   struct dmaplane_buf_destroy __user *uargs)
{
	struct dmaplane_buf_destroy args;

	if (copy_from_user(&args, uargs, sizeof(args)))
		return -EFAULT;
	if (args.reserved)
		return -EINVAL;

	return dmaplane_handle_close(&df->handles, args.handle);
}

static long dmaplane_ioctl_export(struct dmaplane_file *df,
				  struct dmaplane_buf_export __user *uargs)
{
	struct dmaplane_buf_export args;
	struct dmaplane_buffer *buf;
	int fd;

	if (copy_from_user(&args, uargs, sizeof(args)))
		return -EFAULT;
	if (args.flags || args.reserved)
		return -EINVAL;

	buf = dmaplane_handle_get(&df->handles, args.handle);
	if (!buf)
		return -ENOENT;

	/* On success the new descriptor takes over our reference. */
	fd = buf->ops->map_dma ? dma_buf_fd(buf->dmabuf, O_CLOEXEC) : -EOPNOTSUPP;
	if (fd < 0)
		dmaplane_buffer_put(buf);
	return fd;
}

static long dmaplane_ioctl_copy(struct dmaplane_file *df,
				struct dmaplane_copy __user *uargs)
{
	struct dmaplane_copy args;
	u32 done = 0;
	int err;

	if (copy_from_user(&args, uargs, sizeof(args)))
		return -EFAULT;

	if (args.flags || !mem_is_zero(args.reserved, sizeof(args.reserved)))
		err = -EINVAL;
	else if (args.count > DMAPLANE_COPY_MAX_ENTRIES)
		err = -E2BIG;
	else
		err = dmaplane_copy_list(&df->handles,
					 u64_to_user_ptr(args.entries),
					 args.count, &done);

	return put_user(done, &uargs->done) ?: err;
}

static long dmaplane_ioctl(struct file *file, unsigned int cmd,
			   unsigned long arg)
{
	struct dmaplane_file *df = file->private_data;
	void __user *uargs = (void __user *)arg;

	switch (cmd) {
	case DMAPLANE_IOC_INFO:
		return dmaplane_ioctl_info(df, uargs);
	case DMAPLANE_IOC_PROVIDER_NEXT:
		return dmaplane_ioctl_provider(df, uargs);
	case DMAPLANE_IOC_BUF_CREATE:
		return dmaplane_ioctl_create(df, uargs);
	case DMAPLANE_IOC_BUF_DESTROY:
		return dmaplane_ioctl_destroy(df, uargs);
	case DMAPLANE_IOC_BUF_EXPORT:
		return dmaplane_ioctl_export(df, uargs);
	case DMAPLANE_IOC_BUF_IMPORT:
		return dmaplane_ioctl_import(df, uargs);
	case DMAPLANE_IOC_BUF_PIN:
		return dmaplane_ioctl_pin(df, uargs);
	case DMAPLANE_IOC_COPY:
		return dmaplane_ioctl_copy(df, uargs);
	case DMAPLANE_IOC_CHANNEL_CREATE:
		return dmaplane_channel_ioctl_create(file, df->account,
						     &df->handles, uargs);
	default:
		return -ENOTTY;
	}
}

/* Hands @vma over to the dma-buf, so that a buffer has one kind of mapping. */
static int dmaplane_mmap(struct file *file, struct vm_area_struct *vma)
{
	pgoff_t pgoff = vma->vm_pgoff & (BIT(DMAPLANE_PGOFF_BITS) - 1);
	unsigned long handle = vma->vm_pgoff >> DMAPLANE_PGOFF_BITS;
	struct dmaplane_file *df = file->private_data;
	struct dmaplane_buffer *buf;
	int err;

	buf = dmaplane_handle_get(&df->handles, handle);
	if (!buf)
		return -EINVAL;

	err = dma_buf_mmap(buf->dmabuf, vma, pgoff);
	dmaplane_buffer_put(buf);
	return err;
}

static int dmaplane_open(struct inode *inode, struct file *file)
{
	struct dmaplane_account *account;
	struct dmaplane_file *df;
	int err;

	/* Any descriptor can make and write buffers, so it takes both rights. */
	if ((file->f_flags & O_ACCMODE) != O_RDWR)
		return -EACCES;

	err = dmaplane_totals_add_user(file->f_cred->uid);
	if (err)
		return err;

	df = kzalloc_obj(*df, GFP_KERNEL_ACCOUNT);
	if (!df)
		return -ENOMEM;

	account = dmaplane_account_get(file->f_cred->uid);
	if (IS_ERR(account)) {
		kfree(df);
		return PTR_ERR(account);
	}
	df->account = account;
	dmaplane_handles_init(&df->handles);

	file->private_data = df;
	return nonseekable_open(inode, file);
}

static int dmaplane_release(struct inode *inode, struct file *file)
{
	struct dmaplane_file *df = file->private_data;

	dmaplane_handles_destroy(&df->handles);
	dmaplane_account_put(df->account);
	kfree(df);
	return 0;
}

static const struct file_operations dmaplane_fops = {
	.owner		= THIS_MODULE,
	.open		= dmaplane_open,
	.release	= dmaplane_release,
	.unlocked_ioctl	= dmaplane_ioctl,
	.compat_ioctl	= compat_ptr_ioctl,
	.mmap		= dmaplane_mmap,
};

static struct miscdevice dmaplane_device = {
	.minor	= MISC_DYNAMIC_MINOR,
	.name	= KBUILD_MODNAME,
	.fops	= &dmaplane_fops,
	.mode	= 0600,
};

int dmaplane_device_register(void)
{
	return misc_register(&dmaplane_device);
}

void dmaplane_device_unregister(void)
{
	misc_deregister(&dmaplane_device);
}

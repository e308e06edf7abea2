// SPDX-License-Identifier: GPL-2.0
/*
 * A dma-buf importer for the selftests. It attaches as a NIC does, and tells
 * user space what only a driver can see. Its device has no IOMMU, so a DMA
 * address is a physical one.
 */
#include <linux/dma-buf.h>
#include <linux/io.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "exporter.h"
#include "importer.h"

/* An open descriptor. Both fields are set, or neither. */
struct importer {
	struct dma_buf_attachment *attach;
	struct sg_table *sgt;
};

/* Serialises the ioctls, and guards the device's DMA parameters. */
static DEFINE_MUTEX(importer_lock);
static struct device_dma_parameters importer_dma_parms;
static struct miscdevice importer_device;

static void importer_describe(struct sg_table *sgt,
			      struct dmaplane_test_map *args)
{
	struct scatterlist *sg;
	unsigned int i;

	args->total = 0;
	args->longest = 0;
	args->address_bits = 0;
	args->length_bits = 0;
	for_each_sgtable_dma_sg(sgt, sg, i) {
		args->total += sg_dma_len(sg);
		args->longest = max(args->longest, sg_dma_len(sg));
		args->address_bits |= sg_dma_address(sg);
		if (i + 1 < sgt->nents)
			args->length_bits |= sg_dma_len(sg);
	}
}

static int importer_map(struct importer *importer,
			struct dmaplane_test_map *args)
{
	struct device *dev = importer_device.this_device;
	struct dma_buf_attachment *attach;
	struct dma_buf *dmabuf;
	struct sg_table *sgt;
	int err;

	lockdep_assert_held(&importer_lock);

	if (importer->attach)
		return -EBUSY;

	dev->dma_parms = &importer_dma_parms;
	dma_set_max_seg_size(dev, args->max_segment);
	err = dma_coerce_mask_and_coherent(dev, DMA_BIT_MASK(64));
	if (err)
		return err;

	dmabuf = dma_buf_get(args->fd);
	if (IS_ERR(dmabuf))
		return PTR_ERR(dmabuf);

	attach = dma_buf_attach(dmabuf, dev);
	if (IS_ERR(attach)) {
		err = PTR_ERR(attach);
		goto err_put;
	}

	sgt = dma_buf_map_attachment_unlocked(attach, DMA_BIDIRECTIONAL);
	if (IS_ERR(sgt)) {
		err = PTR_ERR(sgt);
		goto err_detach;
	}

	importer->attach = attach;
	importer->sgt = sgt;
	importer_describe(sgt, args);
	return 0;

err_detach:
	dma_buf_detach(dmabuf, attach);
err_put:
	dma_buf_put(dmabuf);
	return err;
}

static int importer_read(phys_addr_t phys, u64 *value)
{
	bool ram = page_is_ram(PHYS_PFN(phys));
	u64 *word;

	word = memremap(phys, sizeof(*word), ram ? MEMREMAP_WB : MEMREMAP_WC);
	if (!word)
		return -ENOMEM;
	*value = *word;
	memunmap(word);
	return 0;
}

static int importer_peek_dma(struct importer *importer,
			     struct dmaplane_test_peek *args)
{
	u32 offset = round_down(args->offset, sizeof(u64));
	struct scatterlist *sg;
	unsigned int i;

	if (!importer->sgt)
		return -EINVAL;

	for_each_sgtable_dma_sg(importer->sgt, sg, i) {
		if (offset < sg_dma_len(sg))
			return importer_read(sg_dma_address(sg) + offset,
					     &args->value);
		offset -= sg_dma_len(sg);
	}
	return -ERANGE;
}

static int importer_peek_vmap(struct dmaplane_test_peek *args)
{
	u32 offset = round_down(args->offset, sizeof(u64));
	struct dma_buf *dmabuf = dma_buf_get(args->fd);
	struct iosys_map map;
	int err = -ERANGE;

	if (IS_ERR(dmabuf))
		return PTR_ERR(dmabuf);

	if (offset < dmabuf->size)
		err = dma_buf_vmap_unlocked(dmabuf, &map);
	if (!err) {
		args->value = iosys_map_rd(&map, offset, u64);
		dma_buf_vunmap_unlocked(dmabuf, &map);
	}
	dma_buf_put(dmabuf);
	return err;
}

static int importer_cache_mode(pgprot_t prot)
{
	u64 combining = pgprot_val(pgprot_writecombine(__pgprot(0)));
	u64 uncached = pgprot_val(pgprot_noncached(__pgprot(0)));
	u64 mode = pgprot_val(prot) & (combining | uncached);

	if (mode == uncached)
		return DMAPLANE_TEST_UNCACHED;
	if (mode == combining)
		return DMAPLANE_TEST_WRITE_COMBINING;
	return DMAPLANE_TEST_CACHED;
}

static int importer_pte(struct dmaplane_test_pte *args)
{
	struct follow_pfnmap_args walk = { .address = args->address };
	int err = -EFAULT;

	mmap_read_lock(current->mm);
	walk.vma = vma_lookup(current->mm, walk.address);
	if (walk.vma && !follow_pfnmap_start(&walk)) {
		args->cache = importer_cache_mode(walk.pgprot);
		follow_pfnmap_end(&walk);
		err = 0;
	}
	mmap_read_unlock(current->mm);
	return err;
}

static long importer_ioctl(struct file *file, unsigned int cmd,
			   unsigned long arg)
{
	struct importer *importer = file->private_data;
	void __user *uargs = (void __user *)arg;
	union {
		struct dmaplane_test_map map;
		struct dmaplane_test_peek peek;
		struct dmaplane_test_pte pte;
		struct dmaplane_test_export export;
		struct dmaplane_test_state state;
	} args;
	int err;

	if (_IOC_SIZE(cmd) > sizeof(args))
		return -ENOTTY;
	if (copy_from_user(&args, uargs, _IOC_SIZE(cmd)))
		return -EFAULT;

	mutex_lock(&importer_lock);
	if (cmd == DMAPLANE_TEST_MAP)
		err = importer_map(importer, &args.map);
	else if (cmd == DMAPLANE_TEST_PEEK_DMA)
		err = importer_peek_dma(importer, &args.peek);
	else if (cmd == DMAPLANE_TEST_PEEK_VMAP)
		err = importer_peek_vmap(&args.peek);
	else if (cmd == DMAPLANE_TEST_PTE)
		err = importer_pte(&args.pte);
	else if (cmd == DMAPLANE_TEST_EXPORT)
		err = exporter_create(&args.export);
	else if (cmd == DMAPLANE_TEST_STATE || cmd == DMAPLANE_TEST_REVOKE)
		err = exporter_inspect(&args.state, cmd == DMAPLANE_TEST_REVOKE);
	else
		err = -ENOTTY;
	mutex_unlock(&importer_lock);
	if (err)
		return err;

	return copy_to_user(uargs, &args, _IOC_SIZE(cmd)) ? -EFAULT : 0;
}

static int importer_open(struct inode *inode, struct file *file)
{
	file->private_data = kzalloc_obj(struct importer);
	return file->private_data ? 0 : -ENOMEM;
}

static int importer_release(struct inode *inode, struct file *file)
{
	struct importer *importer = file->private_data;

	if (importer->attach) {
		struct dma_buf *dmabuf = importer->attach->dmabuf;

		dma_buf_unmap_attachment_unlocked(importer->attach,
						  importer->sgt,
						  DMA_BIDIRECTIONAL);
		dma_buf_detach(dmabuf, importer->attach);
		dma_buf_put(dmabuf);
	}
	kfree(importer);
	return 0;
}

static const struct file_operations importer_fops = {
	.owner		= THIS_MODULE,
	.open		= importer_open,
	.release	= importer_release,
	.unlocked_ioctl	= importer_ioctl,
};

static struct miscdevice importer_device = {
	.minor	= MISC_DYNAMIC_MINOR,
	.name	= KBUILD_MODNAME,
	.fops	= &importer_fops,
	.mode	= 0600,
};
module_misc_device(importer_device);

MODULE_DESCRIPTION("dma-buf importer and exporter for the dmaplane selftests");
MODULE_IMPORT_NS("DMA_BUF");
MODULE_LICENSE("GPL");

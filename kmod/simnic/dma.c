// SPDX-License-Identifier: GPL-2.0
/* The DMA engine's view of memory: bus addresses in, CPU pointers out. */

#include <linux/dma-direct.h>
#include <linux/dma-map-ops.h>
#include <linux/io.h>
#include <linux/mm.h>
#include <linux/pci.h>
#include <linux/rculist.h>
#include <linux/unaligned.h>
#include <linux/vmalloc.h>

#include "simnic.h"

/* A whole BAR, mapped when a packet first needs it and kept until unload. */
struct simnic_bar {
	struct list_head node;
	phys_addr_t start;
	size_t size;
	void *base;
};

/* The lock orders additions. Readers use RCU's list accessors, but no grace
 * period is needed, since entries go only after the last port has.
 */
static DEFINE_MUTEX(simnic_bars_lock);
static LIST_HEAD(simnic_bars);

/* The CPU can follow only direct mappings. Bounce buffers qualify: they are
 * RAM, and both directions map and sync as a real driver would.
 */
int simnic_dma_init(struct device *dev)
{
	if (device_iommu_mapped(dev) || get_dma_ops(dev) || !dev_is_dma_coherent(dev))
		return dev_err_probe(dev, -EOPNOTSUPP, "needs direct, coherent DMA\n");

	dma_set_max_seg_size(dev, UINT_MAX);
	return dma_set_mask_and_coherent(dev, DMA_BIT_MASK(64));
}

static bool simnic_is_ram(phys_addr_t phys)
{
	unsigned long pfn = PHYS_PFN(phys);

	/* Holes can have a struct page too, but then a reserved one. Only those
	 * are worth a walk of the resource tree.
	 */
	return pfn_valid(pfn) && (!PageReserved(pfn_to_page(pfn)) || page_is_ram(pfn));
}

static void *simnic_bar_lookup(phys_addr_t phys, size_t len)
{
	struct simnic_bar *bar;

	list_for_each_entry_lockless(bar, &simnic_bars, node) {
		phys_addr_t offset = phys - bar->start;

		if (offset < bar->size && len <= bar->size - offset)
			return bar->base + offset;
	}
	return NULL;
}

/**
 * simnic_dma_resolve() - find the memory behind a DMA address
 * @dev: the device that the address was mapped for
 * @addr: first byte
 * @len: number of bytes, not 0
 *
 * Return: a pointer, or NULL if the range is neither RAM nor in a BAR that
 * simnic_dma_map_bar() has mapped.
 */
void *simnic_dma_resolve(struct device *dev, dma_addr_t addr, size_t len)
{
	phys_addr_t phys = dma_to_phys(dev, addr);

	if (simnic_is_ram(phys) && simnic_is_ram(phys + len - 1))
		return phys_to_virt(phys);
	return simnic_bar_lookup(phys, len);
}

/* Only prefetchable BARs are memory; the others hold registers. */
static bool simnic_bar_find(phys_addr_t phys, struct simnic_bar *bar)
{
	const unsigned long wanted = IORESOURCE_MEM | IORESOURCE_PREFETCH;
	struct pci_dev *pdev = NULL;
	int i;

	for_each_pci_dev(pdev) {
		for (i = 0; i < PCI_STD_NUM_BARS; i++) {
			const struct resource *res = pci_resource_n(pdev, i);

			if ((res->flags & wanted) != wanted || !res->parent ||
			    phys < res->start || phys > res->end)
				continue;

			bar->start = res->start;
			bar->size = resource_size(res);
			pci_dev_put(pdev);
			return true;
		}
	}
	return false;
}

#ifdef CONFIG_X86
/* A card's DMA has no say in how the CPU maps memory, but memremap() would: PAT
 * forces its cache mode on every other mapping of the BAR. vmap_pfn() avoids
 * that, but few kernels have it. So get entries that no TLB can hold yet from
 * vmap(), and point them at the BAR.
 */
static void *simnic_bar_map(phys_addr_t start, size_t size)
{
	pgprot_t prot = pgprot_decrypted(pgprot_writecombine(PAGE_KERNEL));
	unsigned long i, count = PFN_UP(size);
	struct page **pages;
	unsigned int level;
	void *base;

	pages = kvmalloc_objs(*pages, count);
	if (!pages)
		return NULL;
	memset_p((void **)pages, ZERO_PAGE(0), count);
	base = vmap(pages, count, VM_MAP, PAGE_NONE);
	kvfree(pages);
	if (!base)
		return NULL;

	for (i = 0; i < count; i++)
		set_pte(lookup_address((unsigned long)base + PFN_PHYS(i), &level),
			pfn_pte(PHYS_PFN(start) + i, prot));
	return base + offset_in_page(start);
}

static void simnic_bar_unmap(void *base)
{
	vunmap(PTR_ALIGN_DOWN(base, PAGE_SIZE));
}
#else
static void *simnic_bar_map(phys_addr_t start, size_t size)
{
	return memremap(start, size, MEMREMAP_WC);
}

static void simnic_bar_unmap(void *base)
{
	memunmap(base);
}
#endif

static int simnic_bar_add(phys_addr_t phys)
{
	struct simnic_bar *bar;
	int err;

	bar = kzalloc_obj(*bar);
	if (!bar)
		return -ENOMEM;

	if (!simnic_bar_find(phys, bar)) {
		err = -ENXIO;
		goto err_free;
	}

	bar->base = simnic_bar_map(bar->start, bar->size);
	if (!bar->base) {
		err = -ENOMEM;
		goto err_free;
	}

	list_add_tail_rcu(&bar->node, &simnic_bars);
	return 0;

err_free:
	kfree(bar);
	return err;
}

/**
 * simnic_dma_map_bar() - make the BAR that holds an address reachable
 * @dev: the device that the address was mapped for
 * @addr: the address
 *
 * No callback tells a driver about a transmit binding, so BARs are mapped on
 * first use. Sleeps.
 *
 * Return: 0 if @addr now lies in a mapped BAR, or a negative errno.
 */
int simnic_dma_map_bar(struct device *dev, dma_addr_t addr)
{
	phys_addr_t phys = dma_to_phys(dev, addr);
	int err = 0;

	mutex_lock(&simnic_bars_lock);
	if (!simnic_bar_lookup(phys, 1))
		err = simnic_bar_add(phys);
	mutex_unlock(&simnic_bars_lock);
	return err;
}

void simnic_dma_unmap_bars(void)
{
	struct simnic_bar *bar, *next;

	list_for_each_entry_safe(bar, next, &simnic_bars, node) {
		list_del(&bar->node);
		simnic_bar_unmap(bar->base);
		kfree(bar);
	}
}

/* memcpy() becomes "rep movsb", which an emulated CPU runs a byte at a time. */
void simnic_dma_copy(void *to, const void *from, size_t len)
{
	const u64 *src = from;
	u64 *dst = to;

	for (; len >= 8 * sizeof(u64); len -= 8 * sizeof(u64), src += 8, dst += 8) {
		put_unaligned_le64(get_unaligned_le64(src + 0), dst + 0);
		put_unaligned_le64(get_unaligned_le64(src + 1), dst + 1);
		put_unaligned_le64(get_unaligned_le64(src + 2), dst + 2);
		put_unaligned_le64(get_unaligned_le64(src + 3), dst + 3);
		put_unaligned_le64(get_unaligned_le64(src + 4), dst + 4);
		put_unaligned_le64(get_unaligned_le64(src + 5), dst + 5);
		put_unaligned_le64(get_unaligned_le64(src + 6), dst + 6);
		put_unaligned_le64(get_unaligned_le64(src + 7), dst + 7);
		/* Keep the compiler from turning the loop back into a call. */
		barrier();
	}
	memcpy(dst, src, len);
}

// SPDX-License-Identifier: GPL-2.0
/*
 * User mappings of a buffer. They are filled on fault, so that revocation can
 * empty them, and hold bare frames, so that nobody can pin a page and keep it
 * after the buffer has been uncharged.
 */
#include <linux/mm.h>

#include "buffer/iomap.h"
#include "buffer/memory.h"
#include "buffer/mmap.h"

/* Pages mapped by one fault. Buffers are streamed through, not sampled. */
#define DMAPLANE_FAULT_PAGES	64

static vm_fault_t dmaplane_map_page(struct dmaplane_buffer *buf,
				    struct vm_area_struct *vma, pgoff_t index)
{
	unsigned long offset = (index - vma->vm_pgoff) << PAGE_SHIFT;

	return vmf_insert_pfn(vma, vma->vm_start + offset,
			      buf->ops->pfn(buf, index));
}

static void dmaplane_map_around(struct dmaplane_buffer *buf,
				struct vm_area_struct *vma, pgoff_t index)
{
	pgoff_t start = round_down(index, DMAPLANE_FAULT_PAGES);
	pgoff_t end = min(start + DMAPLANE_FAULT_PAGES,
			  vma->vm_pgoff + vma_pages(vma));

	for (index = max(start, vma->vm_pgoff); index < end; index++)
		if (dmaplane_map_page(buf, vma, index) & VM_FAULT_ERROR)
			break;
}

static vm_fault_t dmaplane_fault(struct vm_fault *vmf)
{
	struct dmaplane_buffer *buf = vmf->vma->vm_private_data;
	int cookie = dmaplane_buffer_access_begin();
	vm_fault_t ret = VM_FAULT_SIGBUS;

	if (dmaplane_buffer_usable(buf))
		ret = dmaplane_map_page(buf, vmf->vma, vmf->pgoff);
	if (ret == VM_FAULT_NOPAGE)
		dmaplane_map_around(buf, vmf->vma, vmf->pgoff);

	dmaplane_buffer_access_end(cookie);
	return ret;
}

static const struct vm_operations_struct dmaplane_vm_ops = {
	.fault = dmaplane_fault,
};

/*
 * Every route ends here by way of the dma-buf, which has checked the range and
 * is the file of @vma. That reference keeps @buf alive.
 */
int dmaplane_buffer_mmap(struct dmaplane_buffer *buf,
			 struct vm_area_struct *vma)
{
	if (buf->flags & DMAPLANE_BUF_NO_CPU_MAP)
		return -EPERM;
	if (!(vma->vm_flags & VM_MAYSHARE))
		return -EINVAL;
	/* A courtesy. It is the fault handler that enforces revocation. */
	if (READ_ONCE(buf->revoked))
		return -ENODEV;

	vm_flags_set(vma, VM_PFNMAP | VM_DONTEXPAND | VM_DONTDUMP);
	if (buf->ops->mmap)
		return buf->ops->mmap(buf, vma);

	if (buf->io) {
		bool uncached = buf->flags & DMAPLANE_BUF_UNCACHED;

		vm_flags_set(vma, VM_IO);
		vma->vm_page_prot = dmaplane_io_prot(vma->vm_page_prot, uncached);
	}
	vma->vm_ops = &dmaplane_vm_ops;
	vma->vm_private_data = buf;
	return 0;
}

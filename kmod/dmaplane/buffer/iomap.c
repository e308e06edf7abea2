// SPDX-License-Identifier: GPL-2.0
/*
 * The cache mode of CPU mappings of device memory.
 *
 * On x86 the first mapping of a range decides its mode, and PAT silently gives
 * that to all later ones, those of user space included. So each buffer has a
 * kernel mapping of just its own range, and checks what mode that got.
 */
#include <linux/err.h>
#include <linux/io.h>

#include "buffer/iomap.h"

pgprot_t dmaplane_io_prot(pgprot_t prot, bool uncached)
{
	prot = uncached ? pgprot_noncached(prot) : pgprot_writecombine(prot);
	return pgprot_decrypted(prot);
}

static bool dmaplane_io_has_mode(void *vaddr, bool uncached)
{
#ifdef CONFIG_X86
	/* These bits tell the modes apart, and do so for huge pages too. */
	const pteval_t mode = _PAGE_PCD | _PAGE_PWT;
	pgprot_t wanted = dmaplane_io_prot(PAGE_KERNEL, uncached);
	unsigned int level;
	pte_t *pte = lookup_address((unsigned long)vaddr, &level);

	return (pte_flags(ptep_get(pte)) & mode) == (pgprot_val(wanted) & mode);
#else
	return true;
#endif
}

/* Returns a mapping that ordinary loads and stores may use, or an ERR_PTR(). */
void *dmaplane_io_map(phys_addr_t phys, size_t size, bool uncached)
{
	void *vaddr;

	if (uncached && !DMAPLANE_HAVE_UNCACHED)
		return ERR_PTR(-EOPNOTSUPP);

	vaddr = (void __force *)(uncached ? ioremap(phys, size) :
					    ioremap_wc(phys, size));
	if (!vaddr)
		return ERR_PTR(-ENOMEM);

	if (!dmaplane_io_has_mode(vaddr, uncached)) {
		dmaplane_io_unmap(vaddr);
		return ERR_PTR(-EBUSY);
	}
	return vaddr;
}

void dmaplane_io_unmap(void *vaddr)
{
	iounmap((void __iomem __force *)vaddr);
}

/* SPDX-License-Identifier: GPL-2.0 */
#ifndef DMAPLANE_IOMAP_H
#define DMAPLANE_IOMAP_H

#include <linux/pgtable.h>

/* The engine loads unaligned words, which elsewhere fault in device memory. */
#define DMAPLANE_HAVE_UNCACHED	IS_ENABLED(CONFIG_X86)

pgprot_t dmaplane_io_prot(pgprot_t prot, bool uncached);
void *dmaplane_io_map(phys_addr_t phys, size_t size, bool uncached);
void dmaplane_io_unmap(void *vaddr);

#endif

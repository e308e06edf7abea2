/* SPDX-License-Identifier: GPL-2.0 */
#ifndef DMAPLANE_MMAP_H
#define DMAPLANE_MMAP_H

struct dmaplane_buffer;
struct vm_area_struct;

int dmaplane_buffer_mmap(struct dmaplane_buffer *buf,
			 struct vm_area_struct *vma);

#endif

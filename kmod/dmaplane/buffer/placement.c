// SPDX-License-Identifier: GPL-2.0
/*
 * The NUMA node that a buffer should lie on, and the one that it does.
 */
#include <linux/mm.h>
#include <linux/nospec.h>

#include "buffer/memory.h"
#include "buffer/placement.h"

/* @node comes from user space, and counts only if the buffer's flags say so. */
int dmaplane_placement_request(struct dmaplane_buffer *buf, u32 node)
{
	if (!(buf->flags & DMAPLANE_BUF_NODE_FLAGS))
		return 0;
	if (node >= nr_node_ids)
		return -ENODEV;

	buf->wanted_node = array_index_nospec(node, nr_node_ids);
	return node_state(buf->wanted_node, N_MEMORY) ? 0 : -ENODEV;
}

/*
 * Asks each frame where it lies, since an allocator may ignore the request
 * without a word, as CMA does.
 */
int dmaplane_placement_verify(struct dmaplane_buffer *buf)
{
	if (buf->io)
		return 0;

	for (pgoff_t index = 0; index < buf->size >> PAGE_SHIFT; index++) {
		int node = pfn_to_nid(buf->ops->pfn(buf, index));

		if (!index)
			buf->node = node;
		else if (buf->node != node)
			buf->node = NUMA_NO_NODE;
		if (node == buf->wanted_node)
			buf->node_bytes += PAGE_SIZE;
		if (!(index % PTRS_PER_PTE))
			cond_resched();
	}

	if (buf->flags & DMAPLANE_BUF_NODE_STRICT && buf->node_bytes < buf->size)
		return -ENOMEM;
	return 0;
}

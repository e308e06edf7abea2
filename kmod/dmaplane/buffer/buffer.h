/* SPDX-License-Identifier: GPL-2.0 */
#ifndef DMAPLANE_BUFFER_H
#define DMAPLANE_BUFFER_H

#include <linux/dma-buf.h>
#include <linux/srcu.h>

#include <dmaplane.h>

#define DMAPLANE_BUFFER_SHIFT		40
#define DMAPLANE_BUFFER_MAX_SIZE	BIT_ULL(DMAPLANE_BUFFER_SHIFT)

struct dmaplane_account;
struct dmaplane_memory_ops;

/**
 * struct dmaplane_buffer - a range of host or device memory
 * @id: its key in the registry
 * @pid: the process that made it, for observers
 * @inode: its dma-buf's, with a reference
 * @vaddr: the kernel's mapping; see dmaplane_buffer_access_begin()
 * @size: bytes; whole pages, unless it is imported
 * @revoked: the memory has been taken away; never cleared
 * @io: it lies in a device, so it is never cached and needs no cache maintenance
 * @read_only: the engine must not write to it
 * @origin: the buffer whose @revoked counts: itself, or else the buffer of ours
 *	that it is an import of, with a reference
 * @flags: DMAPLANE_BUF_*
 * @node: NUMA node that holds all of it, or NUMA_NO_NODE
 * @wanted_node: NUMA node that was asked for, or NUMA_NO_NODE
 * @node_bytes: how much of it lies on @wanted_node
 * @min_chunk: as in struct dmaplane_buf_create
 * @ops: the kind of memory
 * @backing: private to @ops
 * @account: charged with @size
 * @dmabuf: the buffer's one dma-buf
 * @dma_mappings: importers' live mappings; under @dmabuf's reservation lock
 *
 * A buffer has no reference count but that of its dma-buf's file. The handle,
 * user mappings, exported descriptors, importers and running copies each hold
 * that file, and the dma-buf's release frees the buffer. All fields but
 * @revoked and @dma_mappings are constant once the buffer is created.
 */
struct dmaplane_buffer {
	u32 id;
	struct pid *pid;
	struct inode *inode;
	void *vaddr;
	size_t size;
	bool revoked;
	bool io;
	bool read_only;
	struct dmaplane_buffer *origin;
	u32 flags;
	int node;
	int wanted_node;
	size_t node_bytes;
	size_t min_chunk;
	const struct dmaplane_memory_ops *ops;
	void *backing;
	struct dmaplane_account *account;
	struct dma_buf *dmabuf;
	struct list_head dma_mappings;
};

struct dmaplane_buffer *
dmaplane_buffer_create(struct dmaplane_account *account,
		       const struct dmaplane_buf_create *args);
void dmaplane_buffer_free(struct dmaplane_buffer *buf);

struct dmaplane_buffer *
dmaplane_buffer_prepare(struct dmaplane_account *account,
			const struct dmaplane_memory_ops *ops, size_t size,
			u32 flags);
struct dmaplane_buffer *dmaplane_buffer_publish(struct dmaplane_buffer *buf);
void dmaplane_buffer_discard(struct dmaplane_buffer *buf);

static inline void dmaplane_buffer_get(struct dmaplane_buffer *buf)
{
	get_dma_buf(buf->dmabuf);
}

static inline void dmaplane_buffer_put(struct dmaplane_buffer *buf)
{
	dma_buf_put(buf->dmabuf);
}

static inline bool dmaplane_buffer_covers(const struct dmaplane_buffer *buf,
					  u64 offset, u64 length)
{
	return offset <= buf->size && length <= buf->size - offset;
}

/* Outside an access, a no can be out of date at once. */
static inline bool dmaplane_buffer_revoked(const struct dmaplane_buffer *buf)
{
	return READ_ONCE(buf->origin->revoked);
}

extern struct srcu_struct dmaplane_access_srcu;

/*
 * A reference keeps a buffer, but not its memory, which goes when its provider
 * does, or when its exporter says so. Touch the memory only between these two
 * calls, and only once dmaplane_buffer_usable() has said yes there. Revocation
 * waits for the section, perhaps under a reservation lock. So it may sleep, but
 * must never wait for user space or take such a lock.
 */
static inline int dmaplane_buffer_access_begin(void)
{
	return srcu_read_lock(&dmaplane_access_srcu);
}

static inline void dmaplane_buffer_access_end(int cookie)
{
	srcu_read_unlock(&dmaplane_access_srcu, cookie);
}

static inline bool dmaplane_buffer_usable(const struct dmaplane_buffer *buf)
{
	lockdep_assert(srcu_read_lock_held(&dmaplane_access_srcu));

	return !dmaplane_buffer_revoked(buf);
}

/* Revocation is these three steps, so that many buffers can share one wait. */
void dmaplane_buffer_revoke(struct dmaplane_buffer *buf);
void dmaplane_buffer_wait_for_access(void);
void dmaplane_buffer_unmap_user(struct dmaplane_buffer *buf);

#endif

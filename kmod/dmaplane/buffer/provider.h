/* SPDX-License-Identifier: GPL-2.0 */
#ifndef DMAPLANE_PROVIDER_H
#define DMAPLANE_PROVIDER_H

#include <linux/list.h>
#include <linux/types.h>

struct dmaplane_account;
struct dmaplane_buffer;
struct dmaplane_provider;
struct dmaplane_provider_info;

/**
 * struct dmaplane_extent - the part of a BAR that one buffer occupies
 * @provider: its owner, on which it holds a reference
 * @buf: the buffer to revoke when the provider is unbound
 * @link: in the provider's list
 * @phys: CPU physical address
 * @vaddr: the kernel's mapping of it, while the provider is bound
 * @node: NUMA node of the device
 */
struct dmaplane_extent {
	struct dmaplane_provider *provider;
	struct dmaplane_buffer *buf;
	struct list_head link;
	phys_addr_t phys;
	void *vaddr;
	int node;
};

struct dmaplane_extent *dmaplane_extent_alloc(u32 index,
					      struct dmaplane_buffer *buf,
					      size_t align);
void dmaplane_extent_free(struct dmaplane_extent *extent);

int dmaplane_provider_pin(struct dmaplane_provider *provider);
void dmaplane_provider_unpin(struct dmaplane_provider *provider);

int dmaplane_provider_next(struct dmaplane_account *account,
			   struct dmaplane_provider_info *info);

int dmaplane_provider_register(void);
void dmaplane_provider_unregister(void);

#endif

// SPDX-License-Identifier: MIT
#include "path/devmem/devmem.h"

static int check_memory(const struct np_transport *transport, bool sends, struct netpath_error *err)
{
	if (!sends && transport->pools.nr_supplied)
		return 0;
	return np_device_check_exports(&transport->device, err);
}

int np_devmem_start(struct np_transport *transport, struct netpath_error *err)
{
	return check_memory(transport, true, err);
}

int np_devmem_check(const struct np_transport *transport, const struct np_link *link, bool sends,
		    struct netpath_error *err)
{
	if (!sends && transport->send_only)
		return np_fail(err, -EOPNOTSUPP, "this end was set up only for sending");
	return np_transport_check_link(transport, link, err) ?: check_memory(transport, sends, err);
}

int np_devmem_prepare(struct np_transport *transport, const struct np_link *link,
		      struct netpath_error *err)
{
	return np_devmem_check(transport, link, false, err) ?:
		       np_pools_prepare(&transport->pools, link, err);
}

int np_devmem_dma_is_lost(const struct np_link *link, bool sends, struct netpath_error *err)
{
	return np_fail(
		err, -EIO,
		"what %s %s, most likely because the IOMMU drops or misdirects DMA between the two devices; look for DMAR or IO_PAGE_FAULT in dmesg, boot with iommu.passthrough=1, turn off ACS on the bridges between them, or use the tcp path",
		link->name,
		sends ? "reads from a dma-buf is not what the memory holds" :
			"writes to a dma-buf does not read back");
}

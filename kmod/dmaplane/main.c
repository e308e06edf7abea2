// SPDX-License-Identifier: GPL-2.0
/*
 * dmaplane: buffers in host or device memory, shared as dma-bufs.
 */
#include <linux/module.h>

#include "buffer/provider.h"
#include "device.h"
#include "netlink/netlink_gen.h"
#include "platform.h"
#include "totals.h"

static int __init dmaplane_init(void)
{
	int err;

	err = dmaplane_platform_register();
	if (err)
		return err;

	err = dmaplane_provider_register();
	if (err)
		goto err_platform;

	err = genl_register_family(&dmaplane_nl_family);
	if (err)
		goto err_provider;

	err = dmaplane_device_register();
	if (err)
		goto err_family;
	return 0;

err_family:
	genl_unregister_family(&dmaplane_nl_family);
err_provider:
	dmaplane_provider_unregister();
err_platform:
	dmaplane_platform_unregister();
	return err;
}
module_init(dmaplane_init);

/* Descriptors and dma-bufs pin the module, so no buffer is left by now. */
static void __exit dmaplane_exit(void)
{
	dmaplane_device_unregister();
	genl_unregister_family(&dmaplane_nl_family);
	dmaplane_totals_free_all();
	dmaplane_provider_unregister();
	dmaplane_platform_unregister();
}
module_exit(dmaplane_exit);

MODULE_DESCRIPTION("Host and PCI BAR buffers, shared as dma-bufs");
MODULE_IMPORT_NS("DMA_BUF");
MODULE_LICENSE("GPL");

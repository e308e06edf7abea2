// SPDX-License-Identifier: GPL-2.0
/*
 * The module's own device, for the calls of the DMA and dma-buf APIs that need
 * one. No firmware describes it, so it is never behind an IOMMU.
 */
#include <linux/dma-mapping.h>
#include <linux/platform_device.h>

#include "platform.h"

static struct platform_device *dmaplane_platform;

/* It lives as long as the module, and so outlives every buffer. */
struct device *dmaplane_platform_device(void)
{
	return &dmaplane_platform->dev;
}

int dmaplane_platform_register(void)
{
	const struct platform_device_info info = {
		.name		= KBUILD_MODNAME,
		.id		= PLATFORM_DEVID_NONE,
		.dma_mask	= DMA_BIT_MASK(64),
	};

	dmaplane_platform = platform_device_register_full(&info);
	return PTR_ERR_OR_ZERO(dmaplane_platform);
}

void dmaplane_platform_unregister(void)
{
	platform_device_unregister(dmaplane_platform);
}

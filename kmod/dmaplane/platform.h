/* SPDX-License-Identifier: GPL-2.0 */
#ifndef DMAPLANE_PLATFORM_H
#define DMAPLANE_PLATFORM_H

struct device;

struct device *dmaplane_platform_device(void);

int dmaplane_platform_register(void);
void dmaplane_platform_unregister(void);

#endif

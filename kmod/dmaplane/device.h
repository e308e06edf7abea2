/* SPDX-License-Identifier: GPL-2.0 */
#ifndef DMAPLANE_DEVICE_H
#define DMAPLANE_DEVICE_H

int dmaplane_device_register(void);
void dmaplane_device_unregister(void);

#endif

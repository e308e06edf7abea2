/* SPDX-License-Identifier: GPL-2.0 */
#ifndef DMAPLANE_REGISTRY_H
#define DMAPLANE_REGISTRY_H

struct dmaplane_buffer;

int dmaplane_registry_add(struct dmaplane_buffer *buf);
void dmaplane_registry_remove(struct dmaplane_buffer *buf);
int dmaplane_registry_visit(unsigned long *id,
			    int (*visit)(struct dmaplane_buffer *buf, void *arg),
			    void *arg);

#endif

/* SPDX-License-Identifier: GPL-2.0 */
#ifndef DMAPLANE_WORKER_H
#define DMAPLANE_WORKER_H

struct dmaplane_channel;
struct dmaplane_worker;

int dmaplane_worker_start(struct dmaplane_channel *channel);
void dmaplane_worker_wake(struct dmaplane_worker *worker);

/* Both take NULL. Between them the worker may still be woken, to no effect. */
void dmaplane_worker_stop(struct dmaplane_worker *worker);
void dmaplane_worker_free(struct dmaplane_worker *worker);

#endif

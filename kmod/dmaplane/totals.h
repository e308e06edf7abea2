/* SPDX-License-Identifier: GPL-2.0 */
#ifndef DMAPLANE_TOTALS_H
#define DMAPLANE_TOTALS_H

#include <linux/uidgid.h>

struct dmaplane_channel;
struct dmaplane_channel_stats;
struct dmaplane_totals;

int dmaplane_totals_add_user(kuid_t uid);
void dmaplane_totals_free_all(void);

void dmaplane_totals_join(struct dmaplane_channel *channel);
void dmaplane_totals_leave(struct dmaplane_channel *channel);

struct dmaplane_totals *dmaplane_totals_next(unsigned long *uid);
void dmaplane_totals_read(struct dmaplane_totals *totals,
			  struct dmaplane_channel_stats *sum);

#endif

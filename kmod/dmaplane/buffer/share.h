/* SPDX-License-Identifier: GPL-2.0 */
#ifndef DMAPLANE_SHARE_H
#define DMAPLANE_SHARE_H

#include <linux/types.h>

struct dmaplane_account;

/* @shares is one provider's list. The caller's lock guards it. */
int dmaplane_share_charge(struct list_head *shares, u64 capacity,
			  struct dmaplane_account *account, u64 bytes);
void dmaplane_share_uncharge(struct list_head *shares,
			     struct dmaplane_account *account, u64 bytes);

u64 dmaplane_share_bytes(struct list_head *shares,
			 struct dmaplane_account *account);
u64 dmaplane_share_limit(u64 capacity);

#endif

/* SPDX-License-Identifier: GPL-2.0 */
#ifndef DMAPLANE_ACCOUNT_H
#define DMAPLANE_ACCOUNT_H

#include <linux/uidgid.h>

struct dmaplane_account;

/* What is scarce beyond the memory that it takes. */
enum dmaplane_object {
	DMAPLANE_BUFFERS,
	DMAPLANE_CHANNELS,
	DMAPLANE_ENDPOINTS,
	DMAPLANE_NR_OBJECTS,
};

struct dmaplane_usage {
	u64 bytes;
	u32 objects[DMAPLANE_NR_OBJECTS];
};

struct dmaplane_account *dmaplane_account_get(kuid_t uid);
void dmaplane_account_put(struct dmaplane_account *account);

int dmaplane_account_charge(struct dmaplane_account *account, u64 bytes);
void dmaplane_account_uncharge(struct dmaplane_account *account, u64 bytes);

int dmaplane_account_claim_object(struct dmaplane_account *account,
				  enum dmaplane_object kind, u64 bytes);
void dmaplane_account_release_object(struct dmaplane_account *account,
				     enum dmaplane_object kind, u64 bytes);

kuid_t dmaplane_account_uid(const struct dmaplane_account *account);
struct dmaplane_usage dmaplane_account_usage(kuid_t uid);
u64 dmaplane_account_bytes(struct dmaplane_account *account);
u64 dmaplane_account_limit(void);

#endif

// SPDX-License-Identifier: GPL-2.0
/*
 * The part of one provider's BAR that one user may hold. The limit on a user's
 * bytes is no help here: it follows the size of RAM, and a BAR may be tiny.
 */
#include <linux/capability.h>
#include <linux/mm.h>
#include <linux/moduleparam.h>
#include <linux/slab.h>
#include <linux/user_namespace.h>

#include "buffer/share.h"

static unsigned int user_bar_percent = 50;
module_param(user_bar_percent, uint, 0644);
MODULE_PARM_DESC(user_bar_percent,
		 "Percent of each BAR for each user without CAP_SYS_RESOURCE");

/**
 * struct dmaplane_share - what one user holds of one BAR
 * @link: in the provider's list
 * @account: the user; kept alive by the buffers that make up @bytes
 * @bytes: never zero, since an empty share is freed
 */
struct dmaplane_share {
	struct list_head link;
	struct dmaplane_account *account;
	u64 bytes;
};

static struct dmaplane_share *
dmaplane_share_find(struct list_head *shares, struct dmaplane_account *account)
{
	struct dmaplane_share *share;

	list_for_each_entry(share, shares, link)
		if (share->account == account)
			return share;
	return NULL;
}

u64 dmaplane_share_bytes(struct list_head *shares,
			 struct dmaplane_account *account)
{
	struct dmaplane_share *share = dmaplane_share_find(shares, account);

	return share ? share->bytes : 0;
}

/* The limit for the calling task. Root in a user namespace is not exempt. */
u64 dmaplane_share_limit(u64 capacity)
{
	unsigned int percent = min(READ_ONCE(user_bar_percent), 100U);

	if (ns_capable_noaudit(&init_user_ns, CAP_SYS_RESOURCE))
		return capacity;
	return PAGE_ALIGN_DOWN(capacity * percent / 100);
}

int dmaplane_share_charge(struct list_head *shares, u64 capacity,
			  struct dmaplane_account *account, u64 bytes)
{
	struct dmaplane_share *share = dmaplane_share_find(shares, account);
	u64 limit = dmaplane_share_limit(capacity);

	/* Someone who may take it all runs out of room, not out of quota. */
	if (limit < capacity && bytes + (share ? share->bytes : 0) > limit)
		return -EDQUOT;

	if (!share) {
		share = kzalloc_obj(*share, GFP_KERNEL_ACCOUNT);
		if (!share)
			return -ENOMEM;
		share->account = account;
		list_add(&share->link, shares);
	}
	share->bytes += bytes;
	return 0;
}

void dmaplane_share_uncharge(struct list_head *shares,
			     struct dmaplane_account *account, u64 bytes)
{
	struct dmaplane_share *share = dmaplane_share_find(shares, account);

	share->bytes -= bytes;
	if (!share->bytes) {
		list_del(&share->link);
		kfree(share);
	}
}

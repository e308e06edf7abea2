// SPDX-License-Identifier: GPL-2.0
/*
 * The limits on what one user holds.
 */
#include <linux/kref.h>
#include <linux/mm.h>
#include <linux/moduleparam.h>
#include <linux/sizes.h>
#include <linux/slab.h>
#include <linux/xarray.h>

#include "account.h"

static unsigned int user_limit_mb;
module_param(user_limit_mb, uint, 0644);
MODULE_PARM_DESC(user_limit_mb, "MiB of buffers for each user (0: half of RAM)");

static unsigned int user_objects[DMAPLANE_NR_OBJECTS] = {
	[DMAPLANE_BUFFERS] = 65536,
	[DMAPLANE_CHANNELS] = 1024,
	[DMAPLANE_ENDPOINTS] = 8192,
};

module_param_named(user_buffers, user_objects[DMAPLANE_BUFFERS], uint, 0644);
MODULE_PARM_DESC(user_buffers, "Buffers and imports for each user (65536)");
module_param_named(user_channels, user_objects[DMAPLANE_CHANNELS], uint, 0644);
MODULE_PARM_DESC(user_channels, "Channels for each user (1024)");
module_param_named(user_endpoints, user_objects[DMAPLANE_ENDPOINTS], uint, 0644);
MODULE_PARM_DESC(user_endpoints, "RDMA endpoints for each user (8192)");

/**
 * struct dmaplane_account - what one user holds
 * @ref: one for each open descriptor and each charge, so that closing the
 *	device does not forget the buffers that outlive it
 * @uid: the user, and the key in dmaplane_accounts
 * @bytes: sum of the charges
 * @objects: how many of each kind
 */
struct dmaplane_account {
	struct kref ref;
	kuid_t uid;
	atomic64_t bytes;
	atomic_t objects[DMAPLANE_NR_OBJECTS];
};

/* Guards dmaplane_accounts, and the last put against a lookup. */
static DEFINE_MUTEX(dmaplane_accounts_lock);
static DEFINE_XARRAY(dmaplane_accounts);

static struct dmaplane_account *dmaplane_account_create(kuid_t uid)
{
	struct dmaplane_account *account;
	int err;

	lockdep_assert_held(&dmaplane_accounts_lock);

	account = kzalloc_obj(*account, GFP_KERNEL_ACCOUNT);
	if (!account)
		return ERR_PTR(-ENOMEM);
	kref_init(&account->ref);
	account->uid = uid;

	err = xa_insert(&dmaplane_accounts, __kuid_val(uid), account,
			GFP_KERNEL);
	if (err) {
		kfree(account);
		return ERR_PTR(err);
	}
	return account;
}

struct dmaplane_account *dmaplane_account_get(kuid_t uid)
{
	struct dmaplane_account *account;

	guard(mutex)(&dmaplane_accounts_lock);

	account = xa_load(&dmaplane_accounts, __kuid_val(uid));
	if (!account)
		return dmaplane_account_create(uid);
	kref_get(&account->ref);
	return account;
}

static void dmaplane_account_release(struct kref *ref)
	__releases(&dmaplane_accounts_lock)
{
	struct dmaplane_account *account =
		container_of(ref, struct dmaplane_account, ref);

	xa_erase(&dmaplane_accounts, __kuid_val(account->uid));
	mutex_unlock(&dmaplane_accounts_lock);

	WARN_ON_ONCE(atomic64_read(&account->bytes));
	kfree(account);
}

void dmaplane_account_put(struct dmaplane_account *account)
{
	kref_put_mutex(&account->ref, dmaplane_account_release,
		       &dmaplane_accounts_lock);
}

u64 dmaplane_account_limit(void)
{
	u64 limit = (u64)READ_ONCE(user_limit_mb) * SZ_1M;

	return limit ?: (u64)(totalram_pages() / 2) << PAGE_SHIFT;
}

kuid_t dmaplane_account_uid(const struct dmaplane_account *account)
{
	return account->uid;
}

/* A user without an account holds nothing. */
struct dmaplane_usage dmaplane_account_usage(kuid_t uid)
{
	struct dmaplane_usage usage = {};
	struct dmaplane_account *account;
	unsigned int kind;

	guard(mutex)(&dmaplane_accounts_lock);

	account = xa_load(&dmaplane_accounts, __kuid_val(uid));
	if (!account)
		return usage;

	usage.bytes = atomic64_read(&account->bytes);
	for (kind = 0; kind < DMAPLANE_NR_OBJECTS; kind++)
		usage.objects[kind] = atomic_read(&account->objects[kind]);
	return usage;
}

u64 dmaplane_account_bytes(struct dmaplane_account *account)
{
	return atomic64_read(&account->bytes);
}

/* The charge keeps @account alive until dmaplane_account_uncharge(). */
int dmaplane_account_charge(struct dmaplane_account *account, u64 bytes)
{
	s64 held = atomic64_read(&account->bytes);
	u64 limit = dmaplane_account_limit();

	do {
		if (bytes > limit || held > limit - bytes)
			return -EDQUOT;
	} while (!atomic64_try_cmpxchg(&account->bytes, &held, held + bytes));

	kref_get(&account->ref);
	return 0;
}
EXPORT_SYMBOL_NS_GPL(dmaplane_account_charge, "DMAPLANE");

void dmaplane_account_uncharge(struct dmaplane_account *account, u64 bytes)
{
	atomic64_sub(bytes, &account->bytes);
	dmaplane_account_put(account);
}
EXPORT_SYMBOL_NS_GPL(dmaplane_account_uncharge, "DMAPLANE");

/* A charge of @bytes that also counts as one object. */
int dmaplane_account_claim_object(struct dmaplane_account *account,
				  enum dmaplane_object kind, u64 bytes)
{
	int err = -EDQUOT;

	if (atomic_inc_return(&account->objects[kind]) <=
	    READ_ONCE(user_objects[kind]))
		err = dmaplane_account_charge(account, bytes);
	if (err)
		atomic_dec(&account->objects[kind]);
	return err;
}
EXPORT_SYMBOL_NS_GPL(dmaplane_account_claim_object, "DMAPLANE");

void dmaplane_account_release_object(struct dmaplane_account *account,
				     enum dmaplane_object kind, u64 bytes)
{
	atomic_dec(&account->objects[kind]);
	dmaplane_account_uncharge(account, bytes);
}
EXPORT_SYMBOL_NS_GPL(dmaplane_account_release_object, "DMAPLANE");

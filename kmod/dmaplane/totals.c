// SPDX-License-Identifier: GPL-2.0
/*
 * What all channels of a user have done. The sum is made when it is read, so
 * that busy channels share no cache line.
 */
#include <linux/slab.h>
#include <linux/xarray.h>

#include "account.h"
#include "ring/channel.h"
#include "totals.h"

/**
 * struct dmaplane_totals - one user's counters; unlike an account, they stay
 * @lock: guards the rest, so that a closing channel counts exactly once. Nests
 *	outside the channels' locks.
 * @channels: those that can still count
 * @closed: the sum of all others
 */
struct dmaplane_totals {
	struct mutex lock; /* channels, closed */
	struct list_head channels;
	struct dmaplane_channel_stats closed;
};

/* By uid. Entries go only with the module, so they need no references. */
static DEFINE_XARRAY(dmaplane_users);

int dmaplane_totals_add_user(kuid_t uid)
{
	struct dmaplane_totals *totals;
	int err;

	if (xa_load(&dmaplane_users, __kuid_val(uid)))
		return 0;

	totals = kzalloc_obj(*totals, GFP_KERNEL_ACCOUNT);
	if (!totals)
		return -ENOMEM;
	mutex_init(&totals->lock);
	INIT_LIST_HEAD(&totals->channels);

	err = xa_insert(&dmaplane_users, __kuid_val(uid), totals, GFP_KERNEL);
	if (err)
		kfree(totals);
	/* Another open may have been faster. */
	return err == -EBUSY ? 0 : err;
}

void dmaplane_totals_free_all(void)
{
	struct dmaplane_totals *totals;
	unsigned long uid;

	xa_for_each(&dmaplane_users, uid, totals)
		kfree(totals);
	xa_destroy(&dmaplane_users);
}

static void dmaplane_op_stats_sum(struct dmaplane_op_stats *sum,
				  const struct dmaplane_op_stats *op)
{
	unsigned int i;

	sum->commands += op->commands;
	sum->errors += op->errors;
	sum->bytes += op->bytes;
	sum->total_ns += op->total_ns;
	for (i = 0; i < DMAPLANE_LATENCY_BUCKETS; i++)
		sum->latency[i] += op->latency[i];
}

static void dmaplane_stats_sum(struct dmaplane_channel_stats *sum,
			       struct dmaplane_channel *channel)
{
	unsigned int i;

	guard(spinlock)(&channel->lock);

	for (i = 0; i < DMAPLANE_NR_STALLS; i++)
		sum->stalls[i] += channel->stats.stalls[i];
	for (i = 0; i < DMAPLANE_NR_OPS; i++)
		dmaplane_op_stats_sum(&sum->ops[i], &channel->stats.ops[i]);
}

/* Never NULL, since opening the device added the user. */
static struct dmaplane_totals *dmaplane_totals_of(struct dmaplane_channel *channel)
{
	kuid_t uid = dmaplane_account_uid(channel->account);

	return xa_load(&dmaplane_users, __kuid_val(uid));
}

void dmaplane_totals_join(struct dmaplane_channel *channel)
{
	struct dmaplane_totals *totals = dmaplane_totals_of(channel);

	guard(mutex)(&totals->lock);

	list_add(&channel->totals_link, &totals->channels);
}

/* For a channel whose last completion has been posted. */
void dmaplane_totals_leave(struct dmaplane_channel *channel)
{
	struct dmaplane_totals *totals = dmaplane_totals_of(channel);

	guard(mutex)(&totals->lock);

	dmaplane_stats_sum(&totals->closed, channel);
	list_del(&channel->totals_link);
}

/* Those of the first user from *@uid on, whom it leaves there; or NULL. */
struct dmaplane_totals *dmaplane_totals_next(unsigned long *uid)
{
	return xa_find(&dmaplane_users, uid, U32_MAX, XA_PRESENT);
}

void dmaplane_totals_read(struct dmaplane_totals *totals,
			  struct dmaplane_channel_stats *sum)
{
	struct dmaplane_channel *channel;

	guard(mutex)(&totals->lock);

	*sum = totals->closed;
	list_for_each_entry(channel, &totals->channels, totals_link)
		dmaplane_stats_sum(sum, channel);
}

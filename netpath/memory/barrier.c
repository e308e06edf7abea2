// SPDX-License-Identifier: MIT
#include "base/interrupt.h"
#include "base/thread.h"
#include "memory/barrier.h"
#include "memory/key.h"

/* For closing a connection, and for the NIC to finish what it has begun. */
#define CLOSING_MS 500

void np_barrier_init(struct np_barrier *barrier)
{
	list_init(&barrier->copy_refs);
	list_init(&barrier->nic_refs);
	barrier->epoch = 0;
	np_cond_init(&barrier->ended);
}

void np_copy_ref_get(struct np_barrier *barrier, struct np_copy_ref *ref)
{
	ref->epoch = barrier->epoch++;
	list_add_tail(&ref->node, &barrier->copy_refs);
}

void np_copy_ref_put(struct np_barrier *barrier, struct np_copy_ref *ref)
{
	list_del(&ref->node);
	pthread_cond_broadcast(&barrier->ended);
}

static u32 ms_until(u64 time)
{
	return min_u64((time - min_u64(time, np_now())) / NSEC_PER_MSEC, UINT32_MAX);
}

bool np_key_allows_nic_ref(const struct netpath_key *key)
{
	return !key || !key->expires || ms_until(key->expires) > NP_NIC_REF_GRACE_MS + CLOSING_MS;
}

void np_nic_ref_get(struct np_barrier *barrier, struct np_nic_ref *nic_ref,
		    void (*overdue)(struct np_timer *))
{
	np_timer_init(&nic_ref->overdue, overdue);
	list_add_tail(&nic_ref->node, &barrier->nic_refs);
	if (nic_ref->key->expires) {
		u32 left = ms_until(nic_ref->key->expires);

		np_timer_start(&nic_ref->overdue, nic_ref->loop,
			       left - min_u64(left / 2, CLOSING_MS));
	}
}

void np_nic_ref_put(struct np_barrier *barrier, struct np_nic_ref *nic_ref)
{
	if (!nic_ref->key)
		return;
	nic_ref->key = NULL;
	np_timer_cancel(&nic_ref->overdue);
	list_del(&nic_ref->node);
	pthread_cond_broadcast(&barrier->ended);
}

static bool has_copy_before(const struct np_barrier *barrier, u64 epoch)
{
	const struct np_copy_ref *oldest =
		list_first(&barrier->copy_refs, struct np_copy_ref, node);

	return oldest && oldest->epoch < epoch;
}

static bool has_nic_ref(const struct np_barrier *barrier, const struct netpath_key *key)
{
	const struct np_nic_ref *nic_ref;

	list_for_each_entry(nic_ref, &barrier->nic_refs, node)
		if (nic_ref->key == key)
			return true;
	return false;
}

u64 np_barrier_begin(struct np_barrier *barrier, const struct netpath_key *key)
{
	u32 grace_ms = np_interrupted(NULL) ? NP_INTERRUPT_SLICE_MS : NP_NIC_REF_GRACE_MS;
	struct np_nic_ref *nic_ref;

	list_for_each_entry(nic_ref, &barrier->nic_refs, node)
		if (nic_ref->key == key && np_key_allows_nic_ref(key))
			np_timer_start(&nic_ref->overdue, nic_ref->loop, grace_ms);
	return barrier->epoch;
}

void np_barrier_wait(struct np_barrier *barrier, const struct netpath_key *key, u64 epoch,
		     pthread_mutex_t *lock)
{
	while (has_copy_before(barrier, epoch) || has_nic_ref(barrier, key))
		pthread_cond_wait(&barrier->ended, lock);
}

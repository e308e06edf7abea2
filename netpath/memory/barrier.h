/* SPDX-License-Identifier: MIT */
/*
 * The revocation barrier. A worker checks a key under its lock, and touches the memory with
 * that dropped. So it first takes a reference, of one of two kinds, for revocation to wait for.
 *
 * A copy never waits for a peer, so revocation waits for all that began before its epoch.
 *
 * A NIC's reference lasts as long as a peer takes. So only the revocation of its own key
 * waits for it, and after NP_NIC_REF_GRACE_MS has its owner end it by force. Nobody
 * waits for a key to expire, so under such a key that is done ahead of the time.
 *
 * Each worker has a barrier, and everything here is called under that worker's lock.
 */
#ifndef NP_BARRIER_H
#define NP_BARRIER_H

#include "base/loop.h"

#define NP_NIC_REF_GRACE_MS 1000

struct np_copy_ref {
	struct list_head node;
	u64 epoch;
};

/* Its owner fills in the first three. A zeroed one has ended. */
struct np_nic_ref {
	const struct netpath_key *key;
	struct np_loop *loop; /* runs @overdue */
	void *owner;
	struct list_head node;
	struct np_timer overdue;
};

struct np_barrier {
	struct list_head copy_refs; /* oldest first */
	struct list_head nic_refs;
	u64 epoch;
	pthread_cond_t ended;
};

void np_barrier_init(struct np_barrier *barrier);

/* @key has been revoked. Start its grace, and return the epoch to wait for. */
u64 np_barrier_begin(struct np_barrier *barrier, const struct netpath_key *key);
void np_barrier_wait(struct np_barrier *barrier, const struct netpath_key *key, u64 epoch,
		     pthread_mutex_t *lock);

void np_copy_ref_get(struct np_barrier *barrier, struct np_copy_ref *ref);
void np_copy_ref_put(struct np_barrier *barrier, struct np_copy_ref *ref);

/* Whether such a reference would have its grace before @key, which may be NULL, expires. */
bool np_key_allows_nic_ref(const struct netpath_key *key);
void np_nic_ref_get(struct np_barrier *barrier, struct np_nic_ref *nic_ref,
		    void (*overdue)(struct np_timer *));
/* Does nothing if it has ended. */
void np_nic_ref_put(struct np_barrier *barrier, struct np_nic_ref *nic_ref);

#endif

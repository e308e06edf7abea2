// SPDX-License-Identifier: MIT
#include "path/devmem/pool_choice.h"

#define ANY_WORKER UINT64_MAX

_Static_assert(NP_MAX_WORKERS <= 64, "a pool has one bit for each worker");

static struct np_pool *least_shared(struct np_rx_nic *nic)
{
	struct np_pool *best = nic->pools;

	for (struct np_pool *pool = best + 1; pool < nic->pools + nic->nr_pools; pool++)
		if (__builtin_popcountll(pool->workers) < __builtin_popcountll(best->workers))
			best = pool;
	return best;
}

/*
 * The free pools are divided among the workers on the NIC's node that have none.
 * A fixed mapping would not do: where lanes alternate between two NICs, so do
 * the workers, and each NIC would use only every other queue.
 */
static void adopt_pools(const struct np_lane *lane, struct np_rx_nic *nic, u64 worker)
{
	const struct np_transport *transport = lane->transport;
	u32 nr_free = 0, nr_waiting = 1, share;
	u64 served = 0;

	for (u32 i = 0; i < nic->nr_pools; i++) {
		served |= nic->pools[i].workers;
		nr_free += !nic->pools[i].workers;
	}
	if (served & worker)
		return;
	for (u32 i = 0; i < transport->nr_workers; i++)
		nr_waiting += !((served | worker) >> i & 1) &&
			      !np_worker_is_far(&transport->workers[i], lane->node);
	for (share = DIV_ROUND_UP(nr_free, nr_waiting) ?: 1; share; share--)
		least_shared(nic)->workers |= worker;
}

/* Supplied pools can differ in size, so the one with the fewest lanes may be full. */
static u64 fullness(const struct np_pool *pool, u32 mss)
{
	return (u64)!np_budget_has_floor(&pool->budget, mss) << 32 | pool->budget.floors;
}

static struct np_pool *emptiest(struct np_rx_nic *nic, u64 worker, u32 mss)
{
	struct np_pool *best = NULL;

	for (struct np_pool *pool = nic->pools; pool < nic->pools + nic->nr_pools; pool++)
		if ((worker == ANY_WORKER || pool->workers & worker) &&
		    (!best || fullness(pool, mss) < fullness(best, mss)))
			best = pool;
	return best;
}

struct np_pool *np_pool_choose(struct np_lane *lane, struct np_rx_nic *nic, u32 mss)
{
	u64 worker = 1ULL << (lane->worker - lane->transport->workers);
	struct np_pool *pool;

	adopt_pools(lane, nic, worker);
	pool = emptiest(nic, worker, mss);
	if (np_share_join(&lane->stream.share, &pool->budget, mss))
		return pool;
	/* Another worker's queue costs some locality, and no queue at all a copy. */
	pool = emptiest(nic, ANY_WORKER, mss);
	np_share_join(&lane->stream.share, &pool->budget, mss);
	return pool;
}

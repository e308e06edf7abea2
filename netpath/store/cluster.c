// SPDX-License-Identifier: MIT
/*
 * The stores that other processes serve, as one. A key belongs to the member that ranks highest
 * for it, among those that answer.
 *
 * A call is made in rounds. In each, all members get the view and their share of the work, at
 * the same time. If one of them is lost, or turns out to have missed something, the round counts
 * for nothing, and the next repeats it with what is known now.
 */
#include "base/interrupt.h"
#include "base/thread.h"
#include "disk/file.h"
#include "store/members.h"

/* Beyond one for each member that is lost. */
#define SPARE_ROUNDS 8

struct cluster {
	struct netpath_store store;
	struct np_members *members;
};

struct round;

/* One member's part of a round. */
struct share {
	struct round *round;
	u32 index;
	void (*step)(struct share *share);
	pthread_t thread;
	bool threaded;
	struct np_client *client; /* NULL if it could not be reached */
	int64_t result;
	struct netpath_error error;
};

/* What a kind of call does. The struct is the start of the call's own. */
struct job {
	/* Optional, before the shares. */
	int (*start)(struct job *job, const struct np_view *view);
	/* In a thread for each member. Returns a count, or an error. */
	int64_t (*work)(struct job *job, struct share *share);
	bool removes; /* or replaces blocks */
	int64_t total; /* of the counts of all rounds */
};

struct round {
	struct job *job;
	np_flag_t interrupt;
	struct np_membership membership;
	struct share *shares;
};

static struct np_members *members_of(struct netpath_store *store)
{
	return container_of(store, struct cluster, store)->members;
}

/* All clients must agree on this, also those of other releases. */
static u32 owner_of(const struct np_view *view, const struct netpath_store_key *key)
{
	u64 best = 0;
	u32 owner = 0;

	for (u32 i = 0; i < view->nr_members && view->nr_members > 1; i++) {
		u64 score = np_checksum(key, sizeof(*key), view->members[i]);

		if (score > best) {
			best = score;
			owner = i;
		}
	}
	return owner;
}

static struct np_store_endpoint *endpoint_of(const struct share *share)
{
	return share->round->membership.endpoints[share->index];
}

static u64 id_of(const struct share *share)
{
	return share->round->membership.view.members[share->index];
}

static bool is_lost(const struct share *share)
{
	return !share->client || share->client->loss.code;
}

static void connect_share(struct share *share)
{
	share->result = np_store_endpoint_connect(endpoint_of(share), id_of(share), &share->client,
						  &share->error);
}

static void work_on_share(struct share *share)
{
	struct round *round = share->round;

	np_client_send_view(share->client, &round->membership.view,
			    round->membership.flags[share->index]);
	share->result = round->job->work(round->job, share);
	if (np_client_await_view(share->client)) {
		share->error = share->client->loss;
		np_store_endpoint_fail(endpoint_of(share), &share->error);
	}
}

static void *share_thread(void *data)
{
	struct share *share = data;

	netpath_interrupt_on(share->round->interrupt);
	share->step(share);
	return NULL;
}

/* Take the steps that are set, at the same time. */
static void take_steps(struct round *round)
{
	struct share *shares = round->shares, *end = shares + round->membership.view.nr_members;
	bool any = false;

	for (struct share *share = shares; share < end; share++) {
		share->threaded = share->step && any &&
				  !np_thread_start(&share->thread, share_thread, share, NULL);
		any |= !!share->step;
	}
	for (struct share *share = shares; share < end; share++) {
		if (share->threaded)
			pthread_join(share->thread, NULL);
		else if (share->step)
			share->step(share);
	}
}

/* No member starts on a view that is already known to be wrong. */
static void run_shares(struct round *round)
{
	u32 count = round->membership.view.nr_members;
	struct share *shares = round->shares;

	for (u32 i = 0; i < count; i++) {
		shares[i] = (struct share){ round, i };
		shares[i].client =
			np_store_endpoint_reuse(endpoint_of(&shares[i]), id_of(&shares[i]));
		shares[i].step = shares[i].client ? NULL : connect_share;
	}
	take_steps(round);
	for (u32 i = 0; i < count; i++) {
		if (!shares[i].client)
			return;
		shares[i].step = work_on_share;
	}
	take_steps(round);
}

/* A member that cannot take its part in this is of no use, like one that is lost. */
static void carry_notes(struct share *from, struct share *to, struct np_note_page *page)
{
	struct netpath_error why;

	page->id = id_of(to);
	while (!np_client_get_notes(from->client, page, &why)) {
		if (np_client_send_notes(to->client, NP_STORE_CATCH_UP, page, &why)) {
			np_store_endpoint_fail(endpoint_of(to), &why);
			return;
		}
		if (np_client_send_notes(from->client, NP_STORE_CAUGHT_UP, page, &why))
			break;
		if (page->count < ARRAY_SIZE(page->notes))
			return;
	}
	np_store_endpoint_fail(endpoint_of(from), &why);
}

/* Returns whether any member was behind. */
static bool catch_up(struct round *round)
{
	const struct np_view *view = &round->membership.view;
	struct np_note_page page;
	bool any = false;

	for (struct share *from = round->shares; from < round->shares + view->nr_members; from++) {
		const struct np_view_answer *answer = &from->client->answer;

		for (u32 i = 0; i < answer->nr_behind; i++) {
			for (u32 to = 0; to < view->nr_members; to++)
				if (view->members[to] == answer->behind[i])
					carry_notes(from, &round->shares[to], &page);
			any = true;
		}
	}
	return any;
}

static void confirm_view(struct round *round)
{
	for (u32 i = 0; i < round->membership.view.nr_members; i++) {
		struct np_client *client = round->shares[i].client;

		if (!client->answer.wants_confirmation)
			continue;
		np_client_send_view(client, &round->membership.view, NP_VIEW_CONFIRMED);
		if (np_client_await_view(client))
			np_store_endpoint_fail(endpoint_of(&round->shares[i]), &client->loss);
	}
}

/* Sets @failure either way. Returns whether to repeat the round. */
static bool judge(struct round *round, struct netpath_error *failure)
{
	u32 count = round->membership.view.nr_members;
	const struct share *lost = NULL;

	failure->code = 0;
	for (const struct share *share = round->shares; share < round->shares + count; share++) {
		if (is_lost(share))
			lost = share;
		else if (share->result < 0)
			np_note_failure(failure, &share->error);
		else
			round->job->total += share->result;
	}
	if (lost) {
		*failure = lost->error;
		/* A lone server that fails in the middle of a call fails the call. */
		return count > 1 || !lost->client;
	}
	if (catch_up(round))
		return np_fail(
			failure, -EBUSY,
			"the store's servers keep missing each other's changes; give all clients the same addresses");
	confirm_view(round);
	return false;
}

static bool run_round(struct round *round, struct netpath_error *failure)
{
	const struct np_view *view = &round->membership.view;
	struct job *job = round->job;
	bool again;

	round->shares = calloc(view->nr_members, sizeof(*round->shares));
	if (!round->shares || (job->start && job->start(job, view))) {
		free(round->shares);
		np_fail_nomem(failure);
		return false;
	}
	run_shares(round);
	again = judge(round, failure);
	for (u32 i = 0; i < view->nr_members; i++)
		if (round->shares[i].client)
			np_store_endpoint_release(round->membership.endpoints[i],
						  round->shares[i].client);
	free(round->shares);
	return again;
}

static int run_job(struct netpath_store *store, struct job *job, struct netpath_error *err)
{
	struct round round = { job, np_interrupt_flag() };
	struct np_members *members = members_of(store);
	struct netpath_error failure = {};
	u32 nr_rounds = SPARE_ROUNDS;
	bool again = true;

	for (u32 i = 0; again && i < nr_rounds; i++) {
		if (np_interrupted(&failure) ||
		    np_members_get(members, job->removes, &round.membership, &failure))
			break;
		nr_rounds = max_u64(nr_rounds, SPARE_ROUNDS + round.membership.view.nr_members);
		again = run_round(&round, &failure);
		np_members_put(members, &round.membership);
	}
	if (err && failure.code)
		*err = failure;
	return failure.code;
}

/* Blocks: put, get and verify. */

struct block_job {
	struct job job;
	struct np_block_batch *all;
	u64 *lengths; /* as they came */
	u8 *owners;
	pthread_mutex_t lock; /* guards all->failure */
};

static int start_blocks(struct job *job, const struct np_view *view)
{
	struct block_job *blocks = container_of(job, struct block_job, job);

	for (size_t i = 0; i < blocks->all->count; i++)
		blocks->owners[i] = owner_of(view, &blocks->all->blocks[i].key);
	blocks->all->failure.code = 0;
	return 0;
}

/* An earlier view may have put a block on any member. */
static int delete_copies(struct block_job *job, struct share *share)
{
	size_t count = job->all->count;
	struct netpath_store_key *keys = malloc(count * (sizeof(*keys) + sizeof(bool)));
	struct np_key_batch batch = { NP_STORE_DELETE, 0, keys };
	int ret;

	if (!keys)
		return np_fail_nomem(&share->error);
	batch.found = memset(keys + count, 0, count);
	for (size_t i = 0; i < count; i++)
		if (job->owners[i] != share->index)
			keys[batch.count++] = job->all->blocks[i].key;
	ret = np_client_run_keys(share->client, &batch, &share->error);
	free(keys);
	return ret;
}

/* Blocks that fail are results. An error of the share is one of all blocks. */
static int64_t work_on_blocks(struct job *job, struct share *share)
{
	struct block_job *blocks = container_of(job, struct block_job, job);
	struct np_block_batch *all = blocks->all;
	struct np_store_call call = { { all->op, all->flags, .model = all->model } };
	struct np_block_batch *own = &call.all;
	size_t count = 0;

	if (job->removes && delete_copies(blocks, share))
		return share->error.code;
	for (size_t i = 0; i < all->count; i++)
		count += blocks->owners[i] == share->index;
	if (!count)
		return 0;
	own->blocks = calloc(count, sizeof(*own->blocks) + sizeof(bool));
	if (!own->blocks)
		return np_fail_nomem(&share->error);
	own->written = (bool *)(own->blocks + count);
	for (size_t i = 0; i < all->count; i++) {
		if (blocks->owners[i] != share->index)
			continue;
		own->blocks[own->count] = all->blocks[i];
		own->blocks[own->count].status = 0;
		own->blocks[own->count++].length = blocks->lengths[i];
	}
	np_client_run(share->client, &call);
	for (size_t i = all->count; i--;) {
		if (blocks->owners[i] != share->index)
			continue;
		/* Other shares may be reading its key. */
		all->blocks[i].status = own->blocks[--count].status;
		all->blocks[i].length = own->blocks[count].length;
		if (all->written && own->written[count])
			all->written[i] = true;
	}
	pthread_mutex_lock(&blocks->lock);
	np_note_failure(&all->failure, &own->failure);
	pthread_mutex_unlock(&blocks->lock);
	free(own->blocks);
	return 0;
}

static void cluster_run(struct netpath_store *store, struct np_store_call *call)
{
	struct np_block_batch *all = &call->all;
	bool replaces = all->op == NP_STORE_PUT && !(all->flags & NETPATH_STORE_PUT_IF_ABSENT);
	struct block_job job = { { start_blocks, work_on_blocks, replaces },
				 all,
				 .lock = PTHREAD_MUTEX_INITIALIZER };
	struct netpath_error why;
	int ret;

	if (!all->count)
		return;
	job.lengths = malloc(all->count * (sizeof(*job.lengths) + sizeof(*job.owners)));
	if (job.lengths) {
		job.owners = (u8 *)(job.lengths + all->count);
		for (size_t i = 0; i < all->count; i++)
			job.lengths[i] = all->blocks[i].length;
	}
	ret = job.lengths ? run_job(store, &job.job, &why) : np_fail_nomem(&why);
	free(job.lengths);
	if (!ret)
		return;
	all->failure = why;
	for (size_t i = 0; i < all->count; i++)
		all->blocks[i].status = ret;
}

/* Keys: lookups and deletes. */

struct key_job {
	struct job job;
	const struct np_key_batch *all;
	u8 *owners;
	pthread_mutex_t lock; /* guards all->found */
};

static int start_keys(struct job *job, const struct np_view *view)
{
	struct key_job *keys = container_of(job, struct key_job, job);

	if (keys->all->op == NP_STORE_DELETE)
		return 0;
	for (size_t i = 0; i < keys->all->count; i++)
		keys->owners[i] = owner_of(view, &keys->all->keys[i]);
	memset(keys->all->found, 0, keys->all->count);
	return 0;
}

static bool concerns(const struct key_job *job, size_t i, const struct share *share)
{
	return job->all->op == NP_STORE_DELETE || job->owners[i] == share->index;
}

static int64_t work_on_keys(struct job *job, struct share *share)
{
	struct key_job *call = container_of(job, struct key_job, job);
	const struct np_key_batch *all = call->all;
	struct netpath_store_key *keys = malloc(all->count * (sizeof(*keys) + sizeof(bool)));
	struct np_key_batch own = { all->op, all->flags, keys };
	int ret;

	if (!keys)
		return np_fail_nomem(&share->error);
	own.found = memset(keys + all->count, 0, all->count);
	for (size_t i = 0; i < all->count; i++)
		if (concerns(call, i, share))
			keys[own.count++] = all->keys[i];
	ret = np_client_run_keys(share->client, &own, &share->error);
	pthread_mutex_lock(&call->lock);
	for (size_t i = all->count; i--;)
		if (concerns(call, i, share))
			all->found[i] |= own.found[--own.count];
	pthread_mutex_unlock(&call->lock);
	free(keys);
	return ret;
}

static int cluster_run_keys(struct netpath_store *store, const struct np_key_batch *all,
			    struct netpath_error *err)
{
	struct key_job job = { { start_keys, work_on_keys, all->op == NP_STORE_DELETE },
			       all,
			       malloc(all->count),
			       PTHREAD_MUTEX_INITIALIZER };
	int ret = job.owners ? run_job(store, &job.job, err) : np_fail_nomem(err);

	free(job.owners);
	return ret;
}

struct drop_job {
	struct job job;
	const char *model;
};

static int64_t work_on_drop(struct job *job, struct share *share)
{
	return np_client_drop(share->client, container_of(job, struct drop_job, job)->model,
			      &share->error);
}

static int64_t cluster_drop(struct netpath_store *store, const char *model,
			    struct netpath_error *err)
{
	struct drop_job job = { { NULL, work_on_drop, true }, model };

	return run_job(store, &job.job, err) ?: job.job.total;
}

/* Lists and stats: each member fills a page of its own, and these are merged. */

struct page_job {
	struct job job;
	const void *after;
	size_t capacity;
	size_t item_size;
	struct np_view view;
	u8 *pages;
	size_t counts[NETPATH_STORE_MAX_SERVERS];
};

static int start_pages(struct job *job, const struct np_view *view)
{
	struct page_job *pages = container_of(job, struct page_job, job);

	pages->view = *view;
	free(pages->pages);
	pages->pages = calloc(view->nr_members * pages->capacity, pages->item_size);
	return pages->pages ? 0 : -ENOMEM;
}

static void *page_of(const struct page_job *job, u32 member)
{
	return job->pages + member * job->capacity * job->item_size;
}

static int64_t work_on_list(struct job *job, struct share *share)
{
	struct page_job *list = container_of(job, struct page_job, job);
	int64_t ret = np_client_list(share->client, list->after, page_of(list, share->index),
				     list->capacity, &share->error);

	list->counts[share->index] = ret < 0 ? 0 : ret;
	return ret;
}

static int compare_keys(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct netpath_store_key));
}

/*
 * Gather in the first page what a get would find. Returns whether a member has more, and then
 * @end is as far as all pages reach.
 */
static bool merge_blocks(struct page_job *job, size_t *count, struct netpath_store_key *end)
{
	struct netpath_store_block *merged = page_of(job, 0);
	bool more = false;

	for (u32 member = 0; member < job->view.nr_members; member++) {
		const struct netpath_store_block *page = page_of(job, member);
		size_t last = job->capacity - 1;

		if (job->counts[member] <= last || (more && compare_keys(&page[last], end) >= 0))
			continue;
		*end = page[last].key;
		more = true;
	}
	*count = 0;
	for (u32 member = 0; member < job->view.nr_members; member++) {
		const struct netpath_store_block *page = page_of(job, member);

		for (size_t i = 0; i < job->counts[member]; i++)
			if (owner_of(&job->view, &page[i].key) == member &&
			    (!more || compare_keys(&page[i], end) <= 0))
				merged[(*count)++] = page[i];
	}
	qsort(merged, *count, sizeof(*merged), compare_keys);
	return more;
}

static int64_t cluster_list(struct netpath_store *store, const struct netpath_store_key *after,
			    struct netpath_store_block *blocks, size_t capacity,
			    struct netpath_error *err)
{
	struct page_job job = { { start_pages, work_on_list }, after, capacity, sizeof(*blocks) };
	struct netpath_store_key end;
	size_t count = 0;
	int ret;

	while (!(ret = run_job(store, &job.job, err)) && merge_blocks(&job, &count, &end) && !count)
		job.after = &end;
	count = min_u64(count, capacity);
	if (!ret)
		memcpy(blocks, job.pages, count * sizeof(*blocks));
	free(job.pages);
	return ret ?: (int64_t)count;
}

static int64_t work_on_models(struct job *job, struct share *share)
{
	struct page_job *list = container_of(job, struct page_job, job);

	return np_client_models(share->client, list->after, page_of(list, share->index),
				list->capacity, &share->error);
}

/* Each of the first @capacity names is also among the first of every member that has it. */
static int64_t cluster_models(struct netpath_store *store, const char *after,
			      struct netpath_store_model *models, size_t capacity,
			      struct netpath_error *err)
{
	struct page_job job = { { start_pages, work_on_models }, after, capacity, sizeof(*models) };
	int ret = run_job(store, &job.job, err);
	size_t total = ret ? 0 : job.view.nr_members * capacity, count = 0;
	struct netpath_store_model *all = (void *)job.pages;

	if (total)
		qsort(all, total, sizeof(*all), np_model_compare);
	for (size_t i = 0; i < total; i++) {
		if (count && !np_model_compare(&all[i], &models[count - 1])) {
			models[count - 1].blocks += all[i].blocks;
			models[count - 1].bytes += all[i].bytes;
		} else if (*all[i].name && count < capacity) {
			models[count++] = all[i];
		}
	}
	free(all);
	return ret ?: (int64_t)count;
}

static int64_t work_on_stats(struct job *job, struct share *share)
{
	return np_client_stats(share->client,
			       page_of(container_of(job, struct page_job, job), share->index),
			       &share->error);
}

static int cluster_stats(struct netpath_store *store, struct netpath_store_stats *stats,
			 struct netpath_error *err)
{
	struct page_job job = { { start_pages, work_on_stats }, NULL, 1, sizeof(*stats) };
	int ret = run_job(store, &job.job, err);

	for (u32 member = 0; !ret && member < job.view.nr_members; member++)
		for (size_t i = 0; i < NP_STORE_COUNTERS; i++)
			*np_store_counter(stats, i) += *np_store_counter(page_of(&job, member), i);
	free(job.pages);
	/* The cluster has what all of its members have. */
	stats->io_uring = stats->io_uring == stats->servers;
	stats->direct_io = stats->direct_io == stats->servers;
	stats->registered_buffers = stats->registered_buffers == stats->servers;
	stats->sqpoll = stats->sqpoll == stats->servers;
	return ret;
}

static void cluster_close(struct netpath_store *store)
{
	np_members_free(members_of(store));
	free(container_of(store, struct cluster, store));
}

static const struct np_store_ops cluster_ops = {
	.run = cluster_run,
	.run_keys = cluster_run_keys,
	.drop = cluster_drop,
	.list = cluster_list,
	.models = cluster_models,
	.stats = cluster_stats,
	.close = cluster_close,
};

int netpath_store_connect(struct netpath_ctx *ctx, const char *address,
			  struct netpath_store **store, struct netpath_error *err)
{
	struct cluster *cluster = malloc(sizeof(*cluster));
	int ret = cluster ? np_members_new(ctx, address, &cluster->members, err) :
			    np_fail_nomem(err);

	if (ret) {
		free(cluster);
		return ret;
	}
	cluster->store = (struct netpath_store){ &cluster_ops, ctx, np_fork_generation() };
	*store = &cluster->store;
	return 0;
}

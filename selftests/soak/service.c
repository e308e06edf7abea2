// SPDX-License-Identifier: MIT
/*
 * One end of a served store or of checkpoints, by the NAME that it is given:
 *
 *	server	 serves a store in the directory FILE
 *	client	 puts blocks there, gets them back and compares them
 *	standby	 keeps its log in FILE, and restores and compares the newest checkpoints
 *	primary	 changes pages and commits them
 *
 * Any call that fails ends the program. When its primary is gone the standby says why, takes
 * over, compares once more and exits.
 */
#include <poll.h>
#include <stdio.h>

#include <netpath_checkpoint.h>
#include <netpath_store.h>

#include "plan.h"
#include "process.h"

#define NR_BLOCKS  16
#define PAGE_BYTES (16 * KiB)
#define NR_PAGES   (WINDOW / PAGE_BYTES)
#define IDLE_MS	   10

static struct netpath_region *region;
static struct netpath_store *store;
static struct netpath_checkpointer *checkpointer;
static u64 rounds, checked_bytes, epoch;
static u8 found[WINDOW];

static void report(void)
{
	printf("rounds=%llu checked=%llu epoch=%llu ", rounds, checked_bytes, epoch);
}

/* Waits for the next round. False once it is time to exit. */
static bool await_round(void)
{
	struct pollfd signals = { self.signals, POLLIN };
	static u64 started;

	if (started)
		note_round(started);
	poll(&signals, 1, (int)(next_random(&self.random) % (self.pause_ms + 1)));
	while (process_take_signals(report)) {
		started = np_now();
		if (!self.resting)
			return true;
		poll(&signals, 1, -1);
	}
	return false;
}

static void compare(u64 offset, const void *expected, u64 length, const char *what, u64 which)
{
	check(netpath_region_get(region, offset, found, length, &error));
	if (memcmp(found, expected, length) != 0)
		errx(1, "wrong bytes in the %llu from %llu, of %s %llu", length, offset, what,
		     which);
	checked_bytes += length;
}

static void run_server(void)
{
	/* Enough that nothing is evicted. */
	const struct netpath_store_opts opts = { .size = sizeof(opts),
						 .depth = 4,
						 .capacity = 2 * NR_BLOCKS * WINDOW };
	struct pollfd signals = { self.signals, POLLIN };

	check(netpath_store_open(self.ctx, self.file, &opts, &store, &error));
	check(netpath_store_serve(store, self.listen, &error));
	warnx("listening on %s", self.listen);
	while (process_take_signals(report))
		poll(&signals, 1, -1);
}

/* A put gathers the plan's pieces, and a get scatters them to their places. */
static void move_block(u32 index, u64 seed, bool put)
{
	static struct netpath_store_span spans[MAX_PIECES];
	static struct plan plan;
	struct netpath_store_block block = { .spans = spans };

	plan_make(&plan, seed);
	netpath_store_name_key(&index, sizeof(index), &block.key);
	block.nr_spans = plan.count;
	for (u32 i = 0; i < plan.count; i++) {
		const struct piece *piece = &plan.pieces[i];

		spans[i] = (struct netpath_store_span){ region, put ? piece->from : piece->to,
							piece->length };
	}
	check(netpath_region_put(region, 0,
				 put ? plan_source(&plan) : plan_destination_before(&plan),
				 plan.span, &error));
	if (put) {
		check(netpath_store_put(store, &block, 1, 0, &error));
	} else {
		check(netpath_store_get(store, &block, 1, &error));
		compare(0, plan_destination_after(&plan), plan.span, "the block with seed", seed);
	}
}

/* Small blocks may take the control connection, and a rest must find every lane open. */
static u64 seed_of_large_block(void)
{
	static struct plan plan;

	do
		plan_make(&plan, next_random(&self.random));
	while (plan.bytes < 64 * KiB);
	return plan.seed;
}

static void run_client(void)
{
	u64 seeds[NR_BLOCKS];

	check(netpath_store_connect(self.ctx, self.connect, &store, &error));
	for (; await_round(); rounds++) {
		u32 index = rounds % NR_BLOCKS;

		seeds[index] = rounds % 2 ? next_random(&self.random) : seed_of_large_block();
		move_block(index, seeds[index], true);
		index = next_random(&self.random) % min_u64(rounds + 1, NR_BLOCKS);
		move_block(index, seeds[index], false);
	}
}

/* Both ends derive the pages from the epoch. The first changes all, and the others a quarter. */
static bool page_changes(u64 page, u64 in_epoch)
{
	u64 state = in_epoch * NR_PAGES + page;

	return in_epoch == 1 || next_random(&state) % 4 == 0;
}

static const void *page_at(u64 page, u64 at_epoch)
{
	static u64 words[PAGE_BYTES / sizeof(u64)];
	u64 state;

	while (!page_changes(page, at_epoch))
		at_epoch--;
	state = at_epoch * NR_PAGES + page;
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		words[i] = next_random(&state);
	return words;
}

static void add_region(struct netpath_checkpointer *to)
{
	check(netpath_checkpoint_add(to, "pages", region, NETPATH_CHECKPOINT_PAGED, PAGE_BYTES,
				     &error));
}

static void run_primary(void)
{
	check(netpath_checkpoint_connect(self.ctx, self.connect, &checkpointer, &error));
	add_region(checkpointer);
	for (; await_round(); rounds++) {
		epoch++;
		for (uint64_t page = 0; page < NR_PAGES; page++) {
			if (!page_changes(page, epoch))
				continue;
			check(netpath_region_put(region, page * PAGE_BYTES, page_at(page, epoch),
						 PAGE_BYTES, &error));
			check(netpath_checkpoint_mark(checkpointer, 0, &page, 1, &error));
		}
		check(netpath_checkpoint_commit(checkpointer, epoch, NULL, &error));
	}
}

static int restore_and_compare(struct netpath_checkpointer *from)
{
	struct netpath_checkpoint_info info = { .size = sizeof(info) };
	int ret = netpath_checkpoint_restore(from, NETPATH_CHECKPOINT_LATEST, &info, &error);

	if (ret)
		return ret;
	if (info.epoch < epoch)
		errx(1, "epoch %llu is no longer in the log", epoch);
	epoch = info.epoch;
	for (u64 page = 0; page < NR_PAGES; page++)
		compare(page * PAGE_BYTES, page_at(page, epoch), PAGE_BYTES, "epoch", epoch);
	rounds++;
	return 0;
}

/* As a reader of the log, since the standby's own restore would replace the primary. */
static void check_newest(void)
{
	const struct netpath_checkpoint_opts opts = { .size = sizeof(opts),
						      .flags = NETPATH_CHECKPOINT_READ_ONLY };
	struct netpath_checkpoint_info next = { .size = sizeof(next) };
	struct netpath_checkpointer *reader;
	int ret = netpath_checkpoint_get_next(checkpointer, epoch + 1, &next, &error);

	if (ret == -ENOENT)
		return;
	check(ret);
	check(netpath_checkpoint_open(self.ctx, self.file, &opts, &reader, &error));
	add_region(reader);
	ret = restore_and_compare(reader);
	if (ret != -EAGAIN)
		check(ret);
	netpath_checkpoint_close(reader);
}

static void run_standby(void)
{
	const struct netpath_checkpoint_opts opts = { .size = sizeof(opts),
						      .slack = 2 * WINDOW,
						      .silence_ms = self.silence_ms };
	struct netpath_error cause;

	check(netpath_checkpoint_open(self.ctx, self.file, &opts, &checkpointer, &error));
	add_region(checkpointer);
	check(netpath_checkpoint_serve(checkpointer, self.listen, &error));
	warnx("listening on %s", self.listen);
	while (netpath_checkpoint_wait(checkpointer, IDLE_MS, &cause) == -EAGAIN) {
		if (!await_round())
			return;
		check_newest();
	}
	warnx("the primary is gone: %s", cause.message);
	check(restore_and_compare(checkpointer));
	warnx("took over at epoch %llu", epoch);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} roles[] = {
		{ "server", run_server },
		{ "client", run_client },
		{ "standby", run_standby },
		{ "primary", run_primary },
	};
	size_t role = 0;

	process_start(argc, argv);
	while (strcmp(roles[role].name, self.opts.name) != 0)
		if (++role == ARRAY_SIZE(roles))
			errx(2, "the name must be server, client, standby or primary");
	check(netpath_region_alloc(self.ctx, WINDOW, 0, &region, &error));
	if (self.connect)
		warnx("connecting to %s", self.connect);
	roles[role].run();
	netpath_store_close(store);
	netpath_checkpoint_close(checkpointer);
	netpath_ctx_destroy(self.ctx);
	return 0;
}

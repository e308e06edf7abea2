/* SPDX-License-Identifier: MIT */
/*
 * Failing each allocation and user copy of some operation in turn:
 *
 *	for_each_failure(walk, "open", IN_CALLER, ERRORS(ENOMEM)) {
 *		int fd = TRY(&walk, device_open());
 *		...
 *	}
 *
 * The walk ends with the first attempt that has fewer allocations than it took
 * to reach the failure. An attempt that met no failure must succeed.
 */
#ifndef DEBUG_WALK_H
#define DEBUG_WALK_H

#include "check.h"
#include "memory/dmaplane/ring.h"

struct walk {
	const char *name;
	const int *errors;
	int control;
	/* Zero in the first attempt, which only warms the caches and page tables. */
	unsigned int nth;
	bool started, injected;
	unsigned int failures, surprises;
	u64 since;
};

/* Open up the kernel's fault injection until this process, not a child of it, exits. */
void injection_on(void);
/*
 * For walks that map memory for DMA. The DMA API's checks keep a radix tree, and
 * switch off for good if it cannot grow: see add_dma_entry() in kernel/dma/debug.c.
 */
void spare_dma_checks(bool spare);
/* Until the next injection_on(), fail no pages, and objects of only some slab caches. */
void inject_only_into(bool (*cache_fails)(const char *cache));

/* Where to inject: each names a file that holds the count. */
#define IN_CALLER      "/proc/thread-self/fail-nth"
#define IN_MODULE_INIT "/sys/module/dmaplane_init_fault/parameters/fail_nth"
const char *in_worker(const struct np_ring *ring);

struct walk walk_begin(const char *name, const char *where, const int *errors);
/* At the end, this fails the test if no attempt failed, or one did with another error. */
bool walk_next(struct walk *walk);
void walk_arm(struct walk *walk);
/* Checks and returns @result, which is negative for an error. */
long walk_disarm(struct walk *walk, long result);

#define for_each_failure(walk, name, where, errors) \
	for (struct walk walk = walk_begin(name, where, errors); walk_next(&(walk));)
#define TRY(walk, attempt) (walk_arm(walk), walk_disarm(walk, attempt))

#endif

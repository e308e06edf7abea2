// SPDX-License-Identifier: MIT
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "machine.h"
#include "walk.h"

#define CACHES	   "/sys/kernel/slab"
#define KNOB(name) "/sys/kernel/debug/" name

/* By default the kernel spares most allocations, and logs each failure with a stack. */
static const struct {
	const char *path, *on, *off;
} knobs[] = {
	{ KNOB("failslab/ignore-gfp-wait"), "N", "Y" },
	{ KNOB("failslab/cache-filter"), "Y", "N" },
	{ KNOB("failslab/verbose"), "0", "2" },
	{ KNOB("fail_page_alloc/ignore-gfp-wait"), "N", "Y" },
	{ KNOB("fail_page_alloc/ignore-gfp-highmem"), "N", "Y" },
	{ KNOB("fail_page_alloc/min-order"), "0", "1" },
	{ KNOB("fail_page_alloc/verbose"), "0", "2" },
	{ KNOB("fail_usercopy/verbose"), "0", "2" },
};

/*
 * The kernel's checkers give up when an allocation of theirs fails: see
 * mem_pool_alloc() and add_scan_area() in mm/kmemleak.c, and lib/debugobjects.c.
 */
static bool serves_a_checker(const char *cache)
{
	return !strncmp(cache, "kmemleak_", strlen("kmemleak_")) ||
	       !strcmp(cache, "debug_objects_cache");
}

static bool any_cache(const char *cache)
{
	return !serves_a_checker(cache);
}

static bool no_cache(const char *cache)
{
	return false;
}

static void mark_cache(const char *cache, bool fails)
{
	char path[300];

	snprintf(path, sizeof(path), CACHES "/%s/failslab", cache);
	CHECK_OK(write_file(path, fails ? "1" : "0"));
}

static void mark_caches(bool (*fails)(const char *cache))
{
	DIR *caches = opendir(CACHES);
	struct dirent *entry;

	CHECK(caches);
	while ((entry = readdir(caches)))
		if (entry->d_name[0] != '.')
			mark_cache(entry->d_name, fails(entry->d_name));
	closedir(caches);
}

static void turn_knobs(bool on)
{
	for (size_t i = 0; i < ARRAY_SIZE(knobs); i++)
		CHECK_OK(write_file(knobs[i].path, on ? knobs[i].on : knobs[i].off));
}

static pid_t injector;

static void injection_off(void)
{
	if (getpid() != injector)
		return;
	mark_caches(no_cache);
	turn_knobs(false);
}

void injection_on(void)
{
	turn_knobs(true);
	mark_caches(any_cache);
	injector = getpid();
	atexit(injection_off);
}

void inject_only_into(bool (*cache_fails)(const char *cache))
{
	mark_caches(cache_fails);
	CHECK_OK(write_file(KNOB("fail_page_alloc/min-order"), "99"));
}

void spare_dma_checks(bool spare)
{
	mark_cache("radix_tree_node", !spare);
}

const char *in_worker(const struct np_ring *ring)
{
	static char path[32];

	snprintf(path, sizeof(path), "/proc/%d/fail-nth", worker_of(ring->layout.id));
	return path;
}

struct walk walk_begin(const char *name, const char *where, const int *errors)
{
	struct walk walk = { .name = name, .errors = errors, .since = np_now() };

	/* Otherwise the test's own page faults would meet the failures. */
	CHECK(!mlockall(MCL_CURRENT));
	walk.control = open(where, O_RDWR | O_CLOEXEC);
	CHECK(walk.control >= 0);
	return walk;
}

bool walk_next(struct walk *walk)
{
	if (!walk->nth || walk->injected) {
		walk->nth += walk->started;
		walk->started = true;
		return true;
	}
	close(walk->control);
	printf("# %s: %u failures injected, %u of them reported, in %llu ms\n", walk->name,
	       walk->nth - 1, walk->failures, (np_now() - walk->since) / NSEC_PER_MSEC);
	fflush(stdout);
	CHECK(walk->failures && !walk->surprises);
	return false;
}

void walk_arm(struct walk *walk)
{
	char text[16];
	int length = snprintf(text, sizeof(text), "%u", walk->nth);

	CHECK_EQ(pwrite(walk->control, text, length, 0), length);
}

/* The two calls here copy to and from user space, so a failure still to come may hit them. */
static bool was_injected(const struct walk *walk)
{
	char left[16];
	ssize_t length = pread(walk->control, left, sizeof(left), 0);

	CHECK(length > 0 || errno == EFAULT);
	if (length > 0 && left[0] == '0')
		return walk->nth;
	CHECK(pwrite(walk->control, "0", 1, 0) == 1 || errno == EFAULT);
	return false;
}

long walk_disarm(struct walk *walk, long result)
{
	walk->injected = was_injected(walk);
	if (result >= 0)
		return result;
	if (!walk->injected)
		FAIL("%s: %s, before failure %u", walk->name, strerror(-result), walk->nth);
	if (!is_one_of(result, walk->errors)) {
		printf("# %s: failure %u gives %s\n", walk->name, walk->nth, strerror(-result));
		walk->surprises++;
	}
	walk->failures++;
	return result;
}

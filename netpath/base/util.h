/* SPDX-License-Identifier: MIT */
#ifndef NP_UTIL_H
#define NP_UTIL_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef unsigned long long u64;

#define KiB 1024ULL
#define MiB (1024 * KiB)
#define GiB (1024 * MiB)

#define NSEC_PER_MSEC 1000000ULL
#define NSEC_PER_SEC  1000000000ULL

#ifndef ARRAY_SIZE
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#endif

#define DIV_ROUND_UP(n, d)		(((n) + (d)-1) / (d))
#define container_of(ptr, type, member) ((type *)((char *)(ptr)-offsetof(type, member)))
#define NP_PRINTF(string, first)	__attribute__((format(printf, string, first)))

static inline u64 min_u64(u64 a, u64 b)
{
	return a < b ? a : b;
}

static inline u64 max_u64(u64 a, u64 b)
{
	return a > b ? a : b;
}

static inline u64 round_up_u64(u64 value, u64 step)
{
	return DIV_ROUND_UP(value, step) * step;
}

/* Whether [offset, offset + length) lies within @size bytes, without overflow. */
static inline bool np_range_ok(u64 offset, u64 length, u64 size)
{
	return offset <= size && length <= size - offset;
}

static inline u64 np_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * NSEC_PER_SEC + now.tv_nsec;
}

/* This clock runs on while the host is suspended. */
static inline u64 np_boot_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_BOOTTIME, &now);
	return now.tv_sec * 1000 + now.tv_nsec / NSEC_PER_MSEC;
}

static inline struct timespec np_timespec(u64 ns)
{
	return (struct timespec){ (time_t)(ns / NSEC_PER_SEC), (long)(ns % NSEC_PER_SEC) };
}

/* For waits on something that gives no event: false once @deadline has passed. */
static inline bool np_retry_until(u64 deadline)
{
	struct timespec pause = np_timespec(20 * NSEC_PER_MSEC);

	if (np_now() >= deadline)
		return false;
	nanosleep(&pause, NULL);
	return true;
}

/* Make room for @count elements in an array from malloc(); NULL leaves it as it was. */
static inline void *np_grow(void *array, size_t *capacity, size_t count, size_t size)
{
	size_t grown = max_u64(count, 2 * *capacity);

	if (count <= *capacity)
		return array;
	array = reallocarray(array, grown, size);
	if (array)
		*capacity = grown;
	return array;
}

#endif

/* SPDX-License-Identifier: MIT */
/* Assertions that, unlike the harness's own, work in helpers and threads. */
#ifndef DEBUG_CHECK_H
#define DEBUG_CHECK_H

#include "base/util.h"

/* How long anything may take. It only ends a hang, so it suits a very slow machine. */
#define PATIENCE_NS (60 * NSEC_PER_SEC)

#define FAIL(...)	 check_failed(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s", #condition))

#define CHECK_EQ(actual, expected)                                                      \
	({                                                                              \
		long long actual_ = (actual), expected_ = (expected);                   \
		if (actual_ != expected_)                                               \
			FAIL("%s is %lld, expected %lld", #actual, actual_, expected_); \
	})

/* Evaluates to the result of @call, which must not be a negative errno. */
#define CHECK_OK(call)                                             \
	({                                                         \
		long long result_ = (call);                        \
		if (result_ < 0)                                   \
			FAIL("%s: %s", #call, strerror(-result_)); \
		result_;                                           \
	})

#define CHECK_SOON(condition)                                       \
	for (u64 deadline_ = np_now() + PATIENCE_NS; !(condition);) \
		if (!np_retry_until(deadline_))                     \
	FAIL("still not so: %s", #condition)

__attribute__((noreturn)) void check_failed(const char *file, int line, const char *format, ...)
	NP_PRINTF(3, 4);

/* @errors are positive, and end with a zero. */
bool is_one_of(int result, const int *errors);
#define ERRORS(...) ((const int[]){ __VA_ARGS__, 0 })

#endif

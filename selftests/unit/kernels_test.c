// SPDX-License-Identifier: MIT
/* The GPU kernels' indexing, thread by thread, against memcpy() and zlib. */
#include <sys/mman.h>
#include <zlib.h>

#include "kselftest_harness.h"
#include "memory/cuda/kernels.h"
#include "base/util.h"

#define ROOM (2 * NP_SLICE_BYTES)

static const u32 lengths[] = { 1,   2,	 15,   16,   17,   31,	 32,   33,   127,  128, 129,
			       511, 513, 1448, 2047, 2049, 2064, 4079, 4081, 4095, 4096 };

/* Between pages that fault, so that a load which strays past its bytes' page shows. */
static u8 *fenced(void)
{
	u8 *start = mmap(NULL, 3 * ROOM, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (start == MAP_FAILED || mprotect(start + ROOM, ROOM, PROT_READ | PROT_WRITE))
		abort();
	for (u32 i = 0; i < ROOM; i++)
		start[ROOM + i] = random();
	return start + ROOM;
}

static bool copies(u8 *dst, u32 offset, const u8 *src, u32 length)
{
	struct np_slice slice = { (uintptr_t)src, { (uintptr_t)dst + offset }, length };
	u8 expected[ROOM];

	memset(dst, 0x5a, ROOM);
	memset(expected, 0x5a, ROOM);
	memcpy(expected + offset, src, length);
	for (u32 lane = 0; lane < NP_WARP; lane++)
		np_slice_copy(&slice, lane);
	return !memcmp(dst, expected, ROOM);
}

TEST(copy_is_exact_at_every_alignment)
{
	u8 *src = fenced(), *dst = fenced();

	for (u32 i = 0; i < ARRAY_SIZE(lengths); i++) {
		for (u32 shifts = 0; shifts < 256; shifts++) {
			u32 from = shifts / 16, to = shifts % 16, last = ROOM - lengths[i];

			ASSERT_TRUE(copies(dst, to, src + from, lengths[i]));
			ASSERT_TRUE(copies(dst, last - to, src + last - from, lengths[i]));
		}
	}
}

TEST(checksum_is_zlibs)
{
	u8 *src = fenced();

	for (u32 i = 0; i < ARRAY_SIZE(lengths); i++) {
		/* Zeros, and more than a test could hold. */
		u64 following = i % 2 ? 0 : (u64)random() << 8;
		u8 *bytes = src + ROOM - lengths[i];
		struct np_slice slice = { (uintptr_t)bytes, { following }, lengths[i] };
		u32 remainder = 0, alone = ~crc32(~0U, bytes, lengths[i]);

		for (u32 lane = 0; lane < NP_WARP; lane++)
			remainder ^= np_slice_checksum(&slice, lane);
		ASSERT_EQ(remainder, (u32)crc32_combine64(alone, 0, following));
	}
}

TEST_HARNESS_MAIN

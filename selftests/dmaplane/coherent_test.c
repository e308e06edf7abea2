// SPDX-License-Identifier: MIT
/* Buffers from dma_alloc_coherent(). simnic's suite binds them to a NIC. */
#include <errno.h>
#include <linux/dma-buf.h>

#include "kselftest_harness.h"
#include "util.h"

#define SIZE (2 * MIB)

FIXTURE(coherent)
{
	int fd;
	struct buffer buf;
	uint8_t *mem;
};

FIXTURE_SETUP(coherent)
{
	self->fd = device_open();
	ASSERT_GE(self->fd, 0);
	ASSERT_EQ(0, buffer_create(self->fd, DMAPLANE_MEM_COHERENT, SIZE, 0, &self->buf));
	self->mem = buffer_map(&self->buf);
	ASSERT_NE(NULL, self->mem);
	ASSERT_TRUE(is_zero(self->mem, SIZE));
	pattern_fill(self->mem, SIZE, 1);
}

FIXTURE_TEARDOWN(coherent)
{
	close(self->fd);
}

TEST_F(coherent, all_that_is_allocated_is_charged)
{
	struct buffer buf;

	ASSERT_EQ(0, buffer_create(self->fd, DMAPLANE_MEM_COHERENT, 64 * KIB + 1, 0, &buf));
	EXPECT_EQ(128 * KIB, buf.size);
	EXPECT_EQ(128 * KIB, buf.min_chunk);
	EXPECT_EQ(SIZE + 128 * KIB, user_bytes(self->fd));
}

/* The VM has no CMA area. */
TEST_F(coherent, too_large_for_one_piece)
{
	struct buffer buf;

	EXPECT_EQ(-ENOMEM, buffer_create(self->fd, DMAPLANE_MEM_COHERENT, 64 * MIB, 0, &buf));
	EXPECT_EQ(SIZE, user_bytes(self->fd));
}

TEST_F(coherent, mappings_agree)
{
	uint8_t *part = map_shared(self->fd, 3 * PAGE, self->buf.offset + MIB);
	int dmabuf = buffer_export(&self->buf);
	void *whole = map_shared(dmabuf, SIZE, 0);

	ASSERT_TRUE(part && whole);
	EXPECT_EQ(0, memcmp(part, self->mem + MIB, 3 * PAGE));
	EXPECT_TRUE(pattern_matches(whole, SIZE, 1));
	EXPECT_NULL(map_shared(dmabuf, SIZE, PAGE));
	EXPECT_EQ(MAP_FAILED, mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, dmabuf, 0));
}

TEST_F(coherent, devices_see_one_piece)
{
	int dmabuf = buffer_export(&self->buf);
	struct dmaplane_test_map map = { 0 };
	int importer;
	uint64_t word;

	ASSERT_GE(importer_map(dmabuf, UINT32_MAX, &map), 0);
	EXPECT_EQ(SIZE, map.longest);

	importer = importer_map(dmabuf, 100 * KIB, &map);
	ASSERT_GE(importer, 0);
	EXPECT_EQ(SIZE, map.total);
	EXPECT_EQ(64 * KIB, map.longest);
	for (size_t offset = 60 * KIB; offset < SIZE; offset += 64 * KIB) {
		ASSERT_EQ(0, importer_peek_dma(importer, offset, &word));
		ASSERT_EQ(pattern_word(1, offset), word);
	}
	EXPECT_EQ(0, dmabuf_sync(dmabuf, DMA_BUF_SYNC_START));
	EXPECT_EQ(0, dmabuf_sync(dmabuf, DMA_BUF_SYNC_END));
}

TEST_F(coherent, copies_by_way_of_a_bar)
{
	struct buffer bar, hidden;

	ASSERT_EQ(0, buffer_create(self->fd, DMAPLANE_MEM_BAR, SIZE, 0, &bar));
	ASSERT_EQ(0, buffer_create(self->fd, DMAPLANE_MEM_COHERENT, SIZE, DMAPLANE_BUF_NO_CPU_MAP,
				   &hidden));
	EXPECT_NULL(buffer_map(&hidden));
	EXPECT_EQ(EPERM, errno);

	ASSERT_EQ(0, copy_range(&bar, 0, &self->buf, 0, SIZE));
	pattern_fill(self->mem, SIZE, 2);
	ASSERT_EQ(0, copy_range(&hidden, 0, &bar, 0, SIZE));
	ASSERT_EQ(0, copy_range(&self->buf, 0, &hidden, 0, SIZE));
	EXPECT_TRUE(pattern_matches(self->mem, SIZE, 1));
}

TEST_F(coherent, kept_by_a_mapping)
{
	struct buffer next;

	ASSERT_EQ(0, buffer_destroy(&self->buf));
	/* This would zero the memory, had it been freed. */
	ASSERT_EQ(0, buffer_create(self->fd, DMAPLANE_MEM_COHERENT, SIZE, 0, &next));
	EXPECT_TRUE(pattern_matches(self->mem, SIZE, 1));
	EXPECT_EQ(2 * SIZE, user_bytes(self->fd));

	ASSERT_EQ(0, munmap(self->mem, SIZE));
	EXPECT_EQ(SIZE, user_bytes(self->fd));
}

TEST_HARNESS_MAIN

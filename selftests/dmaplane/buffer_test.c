// SPDX-License-Identifier: MIT
/* What holds for a buffer in either kind of memory. */
#include <errno.h>
#include <fcntl.h>
#include <linux/dma-buf.h>
#include <sys/uio.h>

#include "kselftest_harness.h"
#include "util.h"

/* Several chunks, of three sizes. */
#define SIZE (4 * MIB + 192 * KIB)

FIXTURE(buffer)
{
	int fd;
	struct buffer buf;
	uint8_t *mem;
};

FIXTURE_VARIANT(buffer)
{
	uint32_t memory;
};

FIXTURE_VARIANT_ADD(buffer, host){ DMAPLANE_MEM_HOST };
FIXTURE_VARIANT_ADD(buffer, bar){ DMAPLANE_MEM_BAR };

FIXTURE_SETUP(buffer)
{
	self->fd = device_open();
	ASSERT_GE(self->fd, 0);
	ASSERT_EQ(0, buffer_create(self->fd, variant->memory, SIZE, 0, &self->buf));
	self->mem = buffer_map(&self->buf);
	ASSERT_NE(NULL, self->mem);
	pattern_fill(self->mem, SIZE, 1);
}

FIXTURE_TEARDOWN(buffer)
{
	close(self->fd);
}

TEST_F(buffer, size_is_rounded_to_pages)
{
	struct buffer buf;

	ASSERT_EQ(0, buffer_create(self->fd, variant->memory, PAGE + 1, 0, &buf));
	EXPECT_EQ(2 * PAGE, buf.size);
	EXPECT_EQ(2 * PAGE, buf.min_chunk);
	EXPECT_EQ(SIZE + 2 * PAGE, user_bytes(self->fd));
}

TEST_F(buffer, mapping_of_a_part)
{
	size_t offset = 2 * MIB - PAGE;
	uint8_t *part = map_shared(self->fd, 3 * PAGE, self->buf.offset + offset);

	ASSERT_NE(NULL, part);
	EXPECT_EQ(0, memcmp(part, self->mem + offset, 3 * PAGE));
}

TEST_F(buffer, split_and_moved_mapping)
{
	void *to = mmap(NULL, MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	uint8_t *fresh = buffer_map(&self->buf);
	size_t offset = MIB + PAGE;

	ASSERT_NE(NULL, fresh);
	ASSERT_EQ(to, mremap(fresh + offset, MIB, MIB, MREMAP_MAYMOVE | MREMAP_FIXED, to));
	EXPECT_EQ(0, memcmp(to, self->mem + offset, MIB));
	EXPECT_TRUE(pattern_matches(fresh, offset, 1));
}

/* A pinned page would outlive the buffer, and with it the user's charge. */
TEST_F(buffer, pages_cannot_be_pinned)
{
	struct iovec iov = { .iov_base = self->mem, .iov_len = PAGE };
	int fds[2];

	ASSERT_EQ(0, pipe2(fds, O_CLOEXEC | O_NONBLOCK));
	EXPECT_EQ(-1, vmsplice(fds[1], &iov, 1, 0));
	EXPECT_EQ(EFAULT, errno);
	EXPECT_EQ(PAGE, write(fds[1], self->mem, PAGE));
}

TEST_F(buffer, dmabuf_is_the_same_memory)
{
	int dmabuf = buffer_export(&self->buf);
	void *mem = map_shared(dmabuf, SIZE, 0);
	/* So that the syncs have a device to sync with. */
	int importer = importer_map(dmabuf, UINT32_MAX, NULL);

	ASSERT_NE(NULL, mem);
	ASSERT_GE(importer, 0);
	EXPECT_EQ(FD_CLOEXEC, fcntl(dmabuf, F_GETFD));
	EXPECT_EQ(SIZE, lseek(dmabuf, 0, SEEK_END));
	EXPECT_NULL(map_shared(dmabuf, SIZE, PAGE));

	EXPECT_EQ(0, dmabuf_sync(dmabuf, DMA_BUF_SYNC_START));
	EXPECT_TRUE(pattern_matches(mem, SIZE, 1));
	pattern_fill(mem, SIZE, 2);
	EXPECT_EQ(0, dmabuf_sync(dmabuf, DMA_BUF_SYNC_END));
	EXPECT_TRUE(pattern_matches(self->mem, SIZE, 2));
}

TEST_F(buffer, dma_addresses_reach_the_data)
{
	int importer = importer_map(buffer_export(&self->buf), 256 * KIB, NULL);
	uint64_t word;

	ASSERT_GE(importer, 0);
	for (size_t offset = 60 * KIB; offset < SIZE; offset += 64 * KIB) {
		ASSERT_EQ(0, importer_peek_dma(importer, offset, &word));
		ASSERT_EQ(pattern_word(1, offset), word);
	}
}

TEST_F(buffer, segments_are_aligned)
{
	static const uint32_t limits[] = { 64 * KIB, 100 * KIB, MIB - 1, UINT32_MAX };
	static const size_t sizes[] = { 64 * KIB, 68 * KIB, 192 * KIB, SIZE };
	struct dmaplane_test_map map = { 0 };
	struct buffer odd, buf;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		/* Leave the next free address unaligned. */
		ASSERT_EQ(0, buffer_create(self->fd, variant->memory, PAGE, 0, &odd));
		ASSERT_EQ(0, buffer_create(self->fd, variant->memory, sizes[i], 0, &buf));
		EXPECT_EQ(sizes[i] % (64 * KIB) ? PAGE : 64 * KIB, buf.min_chunk);

		for (size_t j = 0; j < ARRAY_SIZE(limits); j++) {
			ASSERT_GE(importer_map(buffer_export(&buf), limits[j], &map), 0);
			EXPECT_EQ(sizes[i], map.total);
			EXPECT_LE(map.longest, limits[j]);
			EXPECT_EQ(0, map.length_bits % DMAPLANE_SEGMENT_ALIGN);
			if (buf.min_chunk >= DMAPLANE_SEGMENT_ALIGN)
				EXPECT_EQ(0, map.address_bits % DMAPLANE_SEGMENT_ALIGN);
		}
	}
	EXPECT_GE(map.longest, 2 * MIB);
}

TEST_F(buffer, vmap_is_for_host_memory)
{
	uint64_t word = 0;
	int err = importer_peek_vmap(buffer_export(&self->buf), SIZE - 8, &word);

	if (variant->memory == DMAPLANE_MEM_BAR) {
		EXPECT_EQ(-EINVAL, err);
	} else {
		EXPECT_EQ(0, err);
		EXPECT_EQ(pattern_word(1, SIZE - 8), word);
	}
}

TEST_F(buffer, no_cpu_map)
{
	struct buffer hidden;
	int dmabuf, importer;
	uint64_t word;

	ASSERT_EQ(0,
		  buffer_create(self->fd, variant->memory, SIZE, DMAPLANE_BUF_NO_CPU_MAP, &hidden));
	dmabuf = buffer_export(&hidden);
	ASSERT_GE(dmabuf, 0);

	EXPECT_NULL(buffer_map(&hidden));
	EXPECT_EQ(EPERM, errno);
	EXPECT_NULL(map_shared(dmabuf, SIZE, 0));
	EXPECT_EQ(EPERM, errno);
	EXPECT_EQ(-EINVAL, importer_peek_vmap(dmabuf, 0, &word));

	/* The copy engine and devices still reach it. */
	ASSERT_EQ(0, copy_range(&hidden, 0, &self->buf, 0, SIZE));
	importer = importer_map(dmabuf, UINT32_MAX, NULL);
	ASSERT_EQ(0, importer_peek_dma(importer, MIB, &word));
	EXPECT_EQ(pattern_word(1, MIB), word);
	pattern_fill(self->mem, SIZE, 2);
	ASSERT_EQ(0, copy_range(&self->buf, 0, &hidden, 0, SIZE));
	EXPECT_TRUE(pattern_matches(self->mem, SIZE, 1));
}

/* Both allocators hand out first what was freed last. */
TEST_F(buffer, zeroed_after_reuse)
{
	for (int round = 0; round < 3; round++) {
		ASSERT_EQ(0, munmap(self->mem, SIZE));
		ASSERT_EQ(0, buffer_destroy(&self->buf));
		ASSERT_EQ(0, user_bytes(self->fd));

		ASSERT_EQ(0, buffer_create(self->fd, variant->memory, SIZE, 0, &self->buf));
		self->mem = buffer_map(&self->buf);
		ASSERT_NE(NULL, self->mem);
		EXPECT_TRUE(is_zero(self->mem, SIZE));
		pattern_fill(self->mem, SIZE, 1);
	}
}

TEST_F(buffer, freed_with_its_descriptor)
{
	ASSERT_EQ(0, munmap(self->mem, SIZE));
	EXPECT_EQ(SIZE, user_bytes(self->fd));
	close(self->fd);

	self->fd = device_open();
	EXPECT_EQ(0, user_bytes(self->fd));
	EXPECT_EQ(256 * MIB, bar_free(self->fd));
}

TEST_F(buffer, kept_by_a_mapping)
{
	void *untouched = buffer_map(&self->buf);

	ASSERT_NE(NULL, untouched);
	ASSERT_EQ(0, munmap(self->mem, SIZE));
	ASSERT_EQ(0, buffer_destroy(&self->buf));
	EXPECT_EQ(SIZE, user_bytes(self->fd));
	EXPECT_TRUE(pattern_matches(untouched, SIZE, 1));

	ASSERT_EQ(0, munmap(untouched, SIZE));
	EXPECT_EQ(0, user_bytes(self->fd));
}

TEST_F(buffer, kept_by_its_dmabuf)
{
	int dmabuf = buffer_export(&self->buf);

	ASSERT_EQ(0, munmap(self->mem, SIZE));
	close(self->fd);
	self->fd = device_open();
	EXPECT_EQ(SIZE, user_bytes(self->fd));

	self->mem = map_shared(dmabuf, SIZE, 0);
	ASSERT_NE(NULL, self->mem);
	EXPECT_TRUE(pattern_matches(self->mem, SIZE, 1));
	ASSERT_EQ(0, munmap(self->mem, SIZE));
	close(dmabuf);
	EXPECT_EQ(0, user_bytes(self->fd));
}

TEST_F(buffer, kept_by_an_importer)
{
	int dmabuf = buffer_export(&self->buf);
	int importer = importer_map(dmabuf, UINT32_MAX, NULL);
	struct buffer next;
	uint64_t word;

	close(dmabuf);
	ASSERT_EQ(0, munmap(self->mem, SIZE));
	ASSERT_EQ(0, buffer_destroy(&self->buf));
	/* This would zero the memory, had it been freed. */
	ASSERT_EQ(0, buffer_create(self->fd, variant->memory, SIZE, 0, &next));
	EXPECT_EQ(2 * SIZE, user_bytes(self->fd));
	ASSERT_EQ(0, importer_peek_dma(importer, MIB, &word));
	EXPECT_EQ(pattern_word(1, MIB), word);

	close(importer);
	EXPECT_EQ(SIZE, user_bytes(self->fd));
}

TEST_HARNESS_MAIN

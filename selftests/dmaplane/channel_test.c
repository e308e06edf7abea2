// SPDX-License-Identifier: MIT
/* Channels: their commands, their rings, and the ways to wait for them. */
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <zlib.h>

#include "kselftest_harness.h"

#include "channel_util.h"

#define SIZE	       MIB
#define ENTRIES	       8
#define CHANNELS_PARAM "/sys/module/dmaplane/parameters/user_channels"

FIXTURE(channel)
{
	int fd;
	struct np_ring ring;
	struct buffer host;
	struct buffer bar;
	uint8_t *host_mem;
	uint8_t *bar_mem;
};

FIXTURE_SETUP(channel)
{
	self->fd = device_open();
	ASSERT_GE(self->fd, 0);
	ASSERT_EQ(channel_open(&self->ring, self->fd, ENTRIES, ENTRIES), 0);
	ASSERT_EQ(buffer_create(self->fd, DMAPLANE_MEM_HOST, SIZE, 0, &self->host), 0);
	ASSERT_EQ(buffer_create(self->fd, DMAPLANE_MEM_BAR, SIZE, 0, &self->bar), 0);
	self->host_mem = buffer_map(&self->host);
	self->bar_mem = buffer_map(&self->bar);
	ASSERT_TRUE(self->host_mem && self->bar_mem);
	pattern_fill(self->host_mem, SIZE, 1);
}

FIXTURE_TEARDOWN(channel)
{
	np_ring_close(&self->ring);
	close(self->fd);
}

TEST_F(channel, scatter_copy_longer_than_the_ring_has_one_completion)
{
	const size_t block = 1021, count = 1000;
	struct dmaplane_cqe cqe;

	for (size_t i = 0; i < count; i++)
		ASSERT_EQ(channel_submit(&self->ring,
					 SQE(COPY, SRC(self->host, i * block),
					     DST(self->bar, (i * 7 % count) * block),
					     .length = block, .user_data = i,
					     .flags = i + 1 < count ? DMAPLANE_SQE_MORE : 0)),
			  0);
	cqe = channel_next(&self->ring);
	ASSERT_EQ(cqe.result, 0);
	EXPECT_EQ(cqe.user_data, count - 1);
	EXPECT_EQ(cqe.length, count * block);
	EXPECT_EQ(channel_next_within(&self->ring, 50).result, -ETIME);

	for (size_t i = 0; i < count; i++)
		ASSERT_EQ(memcmp(self->bar_mem + (i * 7 % count) * block,
				 self->host_mem + i * block, block),
			  0);
	EXPECT_TRUE(is_zero(self->bar_mem + count * block, SIZE - count * block));
}

TEST_F(channel, fill_sets_its_range_and_no_more)
{
	static const size_t lengths[] = { 0, 1, 7, 8, 9, 100, 300001 };

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		memset(self->bar_mem, 0, lengths[i] + 16);
		ASSERT_EQ(channel_run(&self->ring, SQE(FILL, DST(self->bar, 3), .value = 0xa5,
						       .length = lengths[i]))
				  .result,
			  0);
		for (size_t at = 0; at < lengths[i] + 16; at++)
			ASSERT_EQ(self->bar_mem[at], at - 3 < lengths[i] ? 0xa5 : 0);
	}
}

TEST_F(channel, checksum_is_zlibs_across_ranges_and_memories)
{
	uLong expected = crc32(crc32(77, self->host_mem + 1, 300000), self->host_mem + 5, 400001);
	struct dmaplane_cqe cqe;

	memcpy(self->bar_mem, self->host_mem, SIZE);
	channel_submit(&self->ring,
		       SQE(CHECKSUM, SRC(self->host, 1), .length = 300000, .value = 77, MORE));
	cqe = channel_run(&self->ring, SQE(CHECKSUM, SRC(self->bar, 5), .length = 400001));
	ASSERT_EQ(cqe.result, 0);
	EXPECT_EQ(cqe.value, expected);
}

TEST_F(channel, a_command_stops_at_its_first_bad_entry)
{
	struct dmaplane_cqe cqe;

	channel_submit(&self->ring, SQE(FILL, DST(self->bar, 0), .length = 8, .value = 1, MORE));
	channel_submit(&self->ring, SQE(FILL, DST(self->bar, SIZE), .length = 1, MORE));
	cqe = channel_run(&self->ring, SQE(FILL, DST(self->bar, 8), .length = 8, .value = 2));
	EXPECT_EQ(cqe.result, -ERANGE);
	EXPECT_EQ(cqe.length, 8);
	EXPECT_EQ(self->bar_mem[7], 1);
	EXPECT_EQ(self->bar_mem[8], 0);

	channel_submit(&self->ring, SQE(FILL, DST(self->bar, 0), MORE));
	EXPECT_EQ(channel_run(&self->ring, SQE(NOP)).result, -EINVAL);
	EXPECT_EQ(channel_run(&self->ring, SQE(NOP)).result, 0);
}

TEST_F(channel, bad_entries_fail_alone)
{
	const struct {
		const struct dmaplane_sqe *sqe;
		int result;
	} cases[] = {
		{ &(struct dmaplane_sqe){ .opcode = 200 }, -EINVAL },
		{ SQE(NOP, .flags = 0x80), -EINVAL },
		{ SQE(NOP, .reserved1 = 1), -EINVAL },
		{ SQE(NOP, .reserved2 = 1), -EINVAL },
		{ SQE(NOP, .length = 1), -EINVAL },
		{ SQE(FILL, DST(self->bar, 0), .value = 256), -EINVAL },
		{ SQE(FILL, DST(self->bar, 0), SRC(self->host, 0)), -EINVAL },
		{ SQE(FILL, DST(self->bar, 8), .length = UINT64_MAX - 4), -ERANGE },
		{ SQE(CHECKSUM, SRC(self->bar, UINT64_MAX), .length = 2), -ERANGE },
		{ SQE(COPY, SRC(self->bar, 0), DST(self->bar, 1), .length = 2), -EINVAL },
		{ SQE(COPY, SRC(self->bar, 0), .dst_handle = 999), -ENOENT },
		{ SQE(RDMA_SEND, .endpoint = 1), -ENOENT },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		int result = channel_run(&self->ring, cases[i].sqe).result;

		EXPECT_EQ(result, cases[i].result) TH_LOG("case %zu", i);
	}
	EXPECT_TRUE(is_zero(self->bar_mem, SIZE));
}

TEST_F(channel, a_full_completion_ring_holds_commands_back)
{
	struct dmaplane_rings *positions = self->ring.positions;
	struct pollfd watch = { self->ring.fd, POLLIN | POLLOUT };

	ASSERT_EQ(poll(&watch, 1, 0), 1);
	EXPECT_EQ(watch.revents, POLLOUT);

	for (int i = 0; i < 2 * ENTRIES; i++)
		ASSERT_EQ(channel_submit(&self->ring, SQE(NOP, .user_data = i)), 0);
	while (__atomic_load_n(&positions->cq_tail, __ATOMIC_ACQUIRE) < ENTRIES)
		usleep(1000);
	/* Time for the worker to go too far, if it would. */
	usleep(100000);
	EXPECT_EQ(positions->sq_head, ENTRIES);
	EXPECT_EQ(positions->cq_tail, ENTRIES);
	ASSERT_EQ(poll(&watch, 1, 0), 1);
	EXPECT_EQ(watch.revents, POLLIN);

	for (int i = 0; i < 2 * ENTRIES; i++) {
		struct dmaplane_cqe cqe = channel_next(&self->ring);

		ASSERT_EQ(cqe.result, 0);
		ASSERT_EQ(cqe.user_data, i);
	}
}

TEST_F(channel, an_idle_worker_sleeps_and_no_wake_up_is_lost)
{
	double deadline;

	for (int i = 0; i < 3000; i++)
		ASSERT_EQ(channel_run(&self->ring, SQE(NOP)).result, 0);
	deadline = seconds_now() + WAIT_SECONDS;
	while (!(__atomic_load_n(&self->ring.positions->flags, __ATOMIC_RELAXED) &
		 DMAPLANE_RING_NEED_WAKE))
		ASSERT_LT(seconds_now(), deadline);
}

/* Strict seccomp kills the process at its first ioctl or poll. */
static void fill_without_system_calls(struct np_ring *ring, const struct buffer *buf)
{
	struct dmaplane_cqe cqe = channel_run(ring, SQE(NOP));

	if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT))
		_exit(2);
	for (uint32_t i = 0; i < 256 && !cqe.result; i++) {
		np_ring_add(ring, SQE(FILL, DST(*buf, i), .length = 1, .value = i));
		np_ring_submit(ring);
		while (!np_ring_reap(ring, &cqe, 1))
			;
	}
	syscall(SYS_exit, !!cqe.result);
}

TEST_F(channel, polling_needs_no_system_call)
{
	struct dmaplane_channel_create args = { ENTRIES, ENTRIES, DMAPLANE_POLL_MAX_US };
	struct np_ring ring;
	pid_t pid = fork();
	int status;

	if (!pid && np_ring_open(&ring, self->fd, &args))
		_exit(1);
	if (!pid)
		fill_without_system_calls(&ring, &self->bar);
	ASSERT_EQ(waitpid(pid, &status, 0), pid);
	EXPECT_EQ(status, 0);
	for (int i = 0; i < 256; i++)
		ASSERT_EQ(self->bar_mem[i], i);
}

TEST_F(channel, it_outlives_its_descriptor_and_sees_no_others_buffers)
{
	int other = device_open();
	struct np_ring ring;

	ASSERT_EQ(channel_open(&ring, other, 1, 1), 0);
	EXPECT_EQ(channel_run(&ring, SQE(FILL, DST(self->bar, 0), .length = 1)).result, -ENOENT);
	np_ring_close(&ring);

	ASSERT_EQ(dup2(other, self->fd), self->fd);
	EXPECT_EQ(channel_run(&self->ring, SQE(FILL, DST(self->bar, 0), .length = 1, .value = 9))
			  .result,
		  0);
	EXPECT_EQ(self->bar_mem[0], 9);
	close(other);
}

TEST_F(channel, bad_arguments_are_refused)
{
	const struct dmaplane_channel_create cases[] = {
		{ 0, 1 },
		{ 1, 3 },
		{ 2 * DMAPLANE_RING_MAX_ENTRIES, 1 },
		{ 1, 1, .poll_us = DMAPLANE_POLL_MAX_US + 1 },
		{ 1, 1, .flags = 1 },
		{ 1, 1, .reserved[3] = 1 },
	};
	size_t size = self->ring.layout.map_size;
	struct np_ring ring;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		EXPECT_EQ(np_ring_open(&ring, self->fd, &cases[i]), -EINVAL);
	EXPECT_EQ(call(self->fd, DMAPLANE_IOC_CHANNEL_CREATE, BAD_POINTER), -EFAULT);
	EXPECT_EQ(call(self->ring.fd, DMAPLANE_IOC_CHANNEL_WAKE, BAD_POINTER), -EINVAL);
	EXPECT_EQ(call(self->ring.fd, DMAPLANE_IOC_INFO, NULL), -ENOTTY);
	EXPECT_EQ(map_shared(self->ring.fd, size + PAGE, 0), NULL);
	EXPECT_EQ(mmap(NULL, size, PROT_READ, MAP_PRIVATE, self->ring.fd, 0), MAP_FAILED);
}

TEST_F(channel, channels_count_against_their_user)
{
	int64_t before = user_bytes(self->fd);
	struct np_ring ring, refused;
	char limit[32];
	int ret;

	ASSERT_EQ(channel_open(&ring, self->fd, 1024, 1024), 0);
	EXPECT_EQ(user_bytes(self->fd), before + ring.layout.map_size);

	ASSERT_GE(read_file(CHANNELS_PARAM, limit, sizeof(limit)), 0);
	ASSERT_EQ(write_file(CHANNELS_PARAM, "2"), 0);
	ret = channel_open(&refused, self->fd, 1, 1);
	ASSERT_EQ(write_file(CHANNELS_PARAM, limit), 0);
	EXPECT_EQ(ret, -EDQUOT);

	np_ring_close(&ring);
	EXPECT_EQ(user_bytes(self->fd), before);
}

TEST_HARNESS_MAIN

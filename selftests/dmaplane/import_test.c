// SPDX-License-Identifier: MIT
/* Imported dma-bufs: udmabuf's, a revocable exporter's, and the module's own. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/utsname.h>
#include <zlib.h>

#include "channel_util.h"
#include "kselftest_harness.h"

#define SIZE	     MIB
#define NR_HUGEPAGES "/proc/sys/vm/nr_hugepages"

FIXTURE(import)
{
	int fd;
	struct buffer host;
	uint8_t *mem;
};

FIXTURE_SETUP(import)
{
	self->fd = device_open();
	ASSERT_GE(self->fd, 0);
	ASSERT_EQ(0, buffer_create(self->fd, DMAPLANE_MEM_HOST, SIZE, 0, &self->host));
	self->mem = buffer_map(&self->host);
	ASSERT_NE(NULL, self->mem);
	pattern_fill(self->mem, SIZE, 1);
}

/* Every case destroys its imports, and no refusal may leave anything charged. */
FIXTURE_TEARDOWN(import)
{
	EXPECT_EQ(SIZE, user_bytes(self->fd));
	close(self->fd);
}

static struct dmaplane_test_state state_of(int dmabuf)
{
	struct dmaplane_test_state state;

	if (exporter_call(dmabuf, DMAPLANE_TEST_STATE, &state))
		memset(&state, 0xff, sizeof(state));
	return state;
}

static bool left_alone(int dmabuf)
{
	struct dmaplane_test_state state = state_of(dmabuf);

	return !state.attachments && !state.pins && !state.vmaps &&
	       state.ends == state.reads + state.writes;
}

TEST_F(import, udmabuf_is_read_and_written)
{
	int dmabuf = udmabuf_create();
	uint8_t *theirs = map_shared(dmabuf, UDMABUF_SIZE, 0);
	struct buffer buf, bar;

	ASSERT_NE(NULL, theirs);
	ASSERT_EQ(0, buffer_import(self->fd, dmabuf, 0, &buf));
	EXPECT_EQ(UDMABUF_SIZE, buf.size);
	EXPECT_EQ(SIZE + UDMABUF_SIZE, user_bytes(self->fd));

	ASSERT_EQ(0, copy_range(&buf, 0, &self->host, 0, UDMABUF_SIZE));
	EXPECT_TRUE(pattern_matches(theirs, UDMABUF_SIZE, 1));

	/* From here on only the handle keeps the memory. */
	pattern_fill(theirs, UDMABUF_SIZE, 2);
	munmap(theirs, UDMABUF_SIZE);
	close(dmabuf);
	ASSERT_EQ(0, buffer_create(self->fd, DMAPLANE_MEM_BAR, UDMABUF_SIZE, 0, &bar));
	ASSERT_EQ(0, copy_range(&bar, 0, &buf, 0, UDMABUF_SIZE));
	ASSERT_EQ(0, copy_range(&self->host, 0, &bar, 0, UDMABUF_SIZE));
	EXPECT_TRUE(pattern_matches(self->mem, UDMABUF_SIZE, 2));
	EXPECT_EQ(0, buffer_destroy(&bar));
	EXPECT_EQ(0, buffer_destroy(&buf));
}

/* Linux 6.12 maps such a udmabuf wrongly, so only there may it be refused. */
TEST_F(import, udmabuf_of_huge_pages_is_right_or_refused)
{
	struct utsname kernel;
	struct buffer buf;
	uint8_t *theirs;
	int dmabuf, ret;

	ASSERT_EQ(0, uname(&kernel));
	ASSERT_EQ(0, write_file(NR_HUGEPAGES, "1"));
	dmabuf = udmabuf_create_with(MFD_HUGETLB, 2 * MIB);
	/* The page is in use by now, and goes when it is freed. */
	ASSERT_EQ(0, write_file(NR_HUGEPAGES, "0"));
	theirs = map_shared(dmabuf, UDMABUF_SIZE, 0);
	ASSERT_NE(NULL, theirs);

	ret = buffer_import(self->fd, dmabuf, 0, &buf);
	if (ret == -EOPNOTSUPP && strverscmp(kernel.release, "6.13") < 0) {
		TH_LOG("refused on Linux %s", kernel.release);
		return;
	}
	ASSERT_EQ(0, ret);
	EXPECT_EQ(0, copy_range(&buf, 0, &self->host, 0, UDMABUF_SIZE));
	EXPECT_TRUE(pattern_matches(theirs, UDMABUF_SIZE, 1));
	EXPECT_EQ(0, buffer_destroy(&buf));
}

TEST_F(import, serves_only_the_engine)
{
	struct buffer buf;

	ASSERT_EQ(0, buffer_import(self->fd, udmabuf_create(), 0, &buf));
	EXPECT_EQ(-EOPNOTSUPP, buffer_export(&buf));
	EXPECT_NULL(map_shared(self->fd, UDMABUF_SIZE,
			       self->host.offset / self->host.handle * buf.handle));
	EXPECT_EQ(EPERM, errno);
	EXPECT_EQ(0, buffer_destroy(&buf));
}

TEST_F(import, two_handles_of_one_dmabuf_overlap)
{
	int dmabuf = udmabuf_create();
	struct buffer first, second;

	ASSERT_EQ(0, buffer_import(self->fd, dmabuf, 0, &first));
	ASSERT_EQ(0, buffer_import(self->fd, dmabuf, 0, &second));
	EXPECT_EQ(-EINVAL, copy_range(&first, 0, &second, 1, 2));
	EXPECT_EQ(0, copy_range(&first, 0, &second, 2, 2));
	EXPECT_EQ(0, buffer_destroy(&first));
	EXPECT_EQ(0, copy_range(&second, 0, &self->host, 0, UDMABUF_SIZE));
	EXPECT_EQ(0, buffer_destroy(&second));
}

TEST_F(import, refusals)
{
	int no_vmap = exporter_create(SIZE, O_RDWR, DMAPLANE_TEST_NO_VMAP);
	int no_access = exporter_create(SIZE, O_RDWR, DMAPLANE_TEST_REFUSE_CPU);
	int good = exporter_create(SIZE, O_RDWR, 0);
	struct dmaplane_buf_import *args;
	struct buffer buf;

	EXPECT_EQ(-EOPNOTSUPP, buffer_import(self->fd, no_vmap, 0, &buf));
	EXPECT_EQ(-EIO, buffer_import(self->fd, no_access, 0, &buf));
	EXPECT_EQ(-EBADF, buffer_import(self->fd, -1, 0, &buf));
	EXPECT_EQ(-EINVAL, buffer_import(self->fd, self->fd, 0, &buf));
	for (int bit = 1; bit < 32; bit++)
		EXPECT_EQ(-EINVAL, buffer_import(self->fd, good, 1U << bit, &buf));
	EXPECT_EQ(-EFAULT, call(self->fd, DMAPLANE_IOC_BUF_IMPORT, BAD_POINTER));

	args = (void *)self->mem;
	*args = (struct dmaplane_buf_import){ .fd = good, .reserved[6] = 1 };
	EXPECT_EQ(-EINVAL, call(self->fd, DMAPLANE_IOC_BUF_IMPORT, args));
	args->reserved[6] = 0;
	ASSERT_EQ(0, mprotect(args, PAGE, PROT_READ));
	EXPECT_EQ(-EFAULT, call(self->fd, DMAPLANE_IOC_BUF_IMPORT, args));

	EXPECT_TRUE(left_alone(no_vmap));
	EXPECT_TRUE(left_alone(no_access));
	EXPECT_TRUE(left_alone(good));
}

TEST_F(import, access_mode_is_kept)
{
	int write_only = exporter_create(SIZE, O_WRONLY, 0);
	int read_only = exporter_create(SIZE, O_RDONLY, 0);
	struct buffer buf;

	EXPECT_EQ(-EACCES, buffer_import(self->fd, write_only, 0, &buf));
	EXPECT_EQ(-EACCES, buffer_import(self->fd, write_only, DMAPLANE_IMPORT_READ_ONLY, &buf));
	EXPECT_EQ(-EACCES, buffer_import(self->fd, read_only, 0, &buf));

	ASSERT_EQ(0, buffer_import(self->fd, read_only, DMAPLANE_IMPORT_READ_ONLY, &buf));
	EXPECT_EQ(-EACCES, copy_range(&buf, 0, &self->host, 0, SIZE));
	ASSERT_EQ(0, copy_range(&self->host, 0, &buf, 0, SIZE));
	EXPECT_EQ(DMAPLANE_TEST_BYTE, self->mem[0]);
	EXPECT_EQ(0, memcmp(self->mem, self->mem + 1, SIZE - 1));
	EXPECT_EQ(0, state_of(read_only).writes);
	EXPECT_EQ(0, buffer_destroy(&buf));
}

TEST_F(import, every_copy_is_announced)
{
	int dmabuf = exporter_create(SIZE, O_RDWR, 0);
	struct dmaplane_test_state before, after;
	struct buffer buf;

	ASSERT_EQ(0, buffer_import(self->fd, dmabuf, 0, &buf));
	before = state_of(dmabuf);
	EXPECT_EQ(1, before.pins);

	ASSERT_EQ(0, copy_range(&buf, 0, &self->host, 0, SIZE));
	ASSERT_EQ(0, copy_range(&self->host, 0, &buf, 0, SIZE));
	ASSERT_EQ(0, copy_range(&self->host, 0, &buf, 0, 1));
	after = state_of(dmabuf);
	EXPECT_EQ(before.writes + 1, after.writes);
	EXPECT_EQ(before.reads + 2, after.reads);

	EXPECT_EQ(0, buffer_destroy(&buf));
	EXPECT_TRUE(left_alone(dmabuf));
}

TEST_F(import, io_memory_of_an_odd_size)
{
	const size_t size = 3 * PAGE + 5;
	struct buffer buf;

	ASSERT_EQ(0, buffer_import(self->fd, exporter_create(size, O_RDWR, DMAPLANE_TEST_IOMEM), 0,
				   &buf));
	EXPECT_EQ(size, buf.size);
	EXPECT_EQ(-ERANGE, copy_range(&buf, 0, &self->host, 0, size + 1));
	ASSERT_EQ(0, copy_range(&buf, 0, &self->host, 3, size));
	ASSERT_EQ(0, copy_range(&self->host, SIZE / 2, &buf, 0, size));
	EXPECT_EQ(0, memcmp(self->mem + SIZE / 2, self->mem + 3, size));
	EXPECT_EQ(0, buffer_destroy(&buf));
}

TEST_F(import, revocation_is_final)
{
	int dmabuf = exporter_create(SIZE, O_RDWR, 0);
	struct dmaplane_test_state state;
	struct buffer first, second, late;

	ASSERT_EQ(0, buffer_import(self->fd, dmabuf, 0, &first));
	ASSERT_EQ(0, buffer_import(self->fd, dmabuf, 0, &second));
	for (int round = 0; round < 2; round++) {
		ASSERT_EQ(0, exporter_call(dmabuf, DMAPLANE_TEST_REVOKE, &state));
		EXPECT_EQ(0, state.pins);
		EXPECT_EQ(0, state.vmaps);
	}

	EXPECT_EQ(-ENODEV, copy_range(&first, 0, &self->host, 0, 1));
	EXPECT_EQ(-ENODEV, copy_range(&self->host, 0, &second, 0, 1));
	EXPECT_EQ(-ENODEV, buffer_import(self->fd, dmabuf, 0, &late));
	EXPECT_TRUE(pattern_matches(self->mem, SIZE, 1));
	EXPECT_EQ(0, buffer_destroy(&first));
	EXPECT_EQ(0, buffer_destroy(&second));
	EXPECT_TRUE(left_alone(dmabuf));
}

TEST_F(import, channels_follow_the_same_rules)
{
	int dmabuf = exporter_create(SIZE, O_RDWR, DMAPLANE_TEST_IOMEM);
	struct dmaplane_test_state state;
	struct buffer buf, read_only;
	struct dmaplane_cqe cqe;
	struct np_ring ring;

	ASSERT_EQ(0, channel_open(&ring, self->fd, 4, 4));
	ASSERT_EQ(0, buffer_import(self->fd, dmabuf, 0, &buf));
	ASSERT_EQ(0, buffer_import(self->fd, dmabuf, DMAPLANE_IMPORT_READ_ONLY, &read_only));

	cqe = channel_run(&ring, SQE(FILL, DST(buf, 0), .length = SIZE, .value = 7));
	EXPECT_EQ(0, cqe.result);
	cqe = channel_run(&ring, SQE(FILL, DST(read_only, 0), .length = SIZE));
	EXPECT_EQ(-EACCES, cqe.result);
	cqe = channel_run(&ring, SQE(CHECKSUM, SRC(read_only, 0), .length = SIZE));
	EXPECT_EQ(0, cqe.result);
	EXPECT_EQ(crc32(0, memset(self->mem, 7, SIZE), SIZE), cqe.value);

	ASSERT_EQ(0, exporter_call(dmabuf, DMAPLANE_TEST_REVOKE, &state));
	cqe = channel_run(&ring, SQE(FILL, DST(buf, 0), .length = 1));
	EXPECT_EQ(-ENODEV, cqe.result);
	cqe = channel_run(&ring, SQE(CHECKSUM, SRC(buf, 0), .length = 1));
	EXPECT_EQ(-ENODEV, cqe.result);

	np_ring_close(&ring);
	EXPECT_EQ(0, buffer_destroy(&buf));
	EXPECT_EQ(0, buffer_destroy(&read_only));
	EXPECT_TRUE(left_alone(dmabuf));
}

TEST_F(import, a_waiting_channel_holds_nobody_up)
{
	int dmabuf = exporter_create(SIZE, O_RDWR, DMAPLANE_TEST_STALL_READS);
	struct dmaplane_test_state state;
	struct np_ring ring;
	struct buffer buf;

	ASSERT_EQ(0, channel_open(&ring, self->fd, 4, 4));
	ASSERT_EQ(0, buffer_import(self->fd, dmabuf, 0, &buf));
	ASSERT_EQ(0, channel_submit(&ring, SQE(CHECKSUM, SRC(buf, 0), .length = SIZE)));
	while (!state_of(dmabuf).stalls)
		usleep(1000);

	ASSERT_EQ(0, exporter_call(dmabuf, DMAPLANE_TEST_REVOKE, &state));
	EXPECT_EQ(0, state.vmaps);
	np_ring_close(&ring);
	EXPECT_EQ(0, buffer_destroy(&buf));
	/* A reference that a kernel thread dropped goes a moment later. */
	while (user_bytes(self->fd) != SIZE)
		usleep(1000);
	EXPECT_TRUE(left_alone(dmabuf));
}

static void on_alarm(int sig)
{
}

TEST_F(import, an_interrupted_list_is_not_restarted)
{
	int dmabuf = exporter_create(SIZE, O_RDWR, DMAPLANE_TEST_STALL_READS);
	struct sigaction action = { .sa_handler = on_alarm, .sa_flags = SA_RESTART };
	struct dmaplane_copy_entry entries[2];
	struct buffer buf;
	uint32_t done;

	ASSERT_EQ(0, buffer_import(self->fd, dmabuf, 0, &buf));
	entries[0] = copy_entry(&buf, 0, &self->host, 0, 1);
	entries[1] = copy_entry(&self->host, 0, &buf, 0, 1);
	ASSERT_EQ(0, sigaction(SIGALRM, &action, NULL));
	ualarm(20000, 20000);
	EXPECT_EQ(-EINTR, copy_list(self->fd, entries, 2, &done));
	ualarm(0, 0);
	EXPECT_EQ(1, done);
	EXPECT_EQ(0, buffer_destroy(&buf));
	EXPECT_TRUE(left_alone(dmabuf));
}

struct user {
	pthread_t thread;
	int (*step)(const struct user *user);
	int dmabuf;
	struct buffer buf;
	atomic_int steps;
	atomic_int err;
};

static int step_copy(const struct user *user)
{
	return copy_range(&user->buf, 0, &user->buf, SIZE / 2, SIZE / 2);
}

static int step_import(const struct user *user)
{
	struct buffer buf;
	int err = buffer_import(user->buf.fd, user->dmabuf, 0, &buf);

	return err ? err : buffer_destroy(&buf);
}

static void *use(void *arg)
{
	struct user *user = arg;
	int err;

	while (!(err = user->step(user)))
		user->steps++;
	user->err = err;
	return NULL;
}

/* The exporter frees its memory at once, so a late access would be an oops. */
TEST_F(import, revocation_under_load)
{
	for (int round = 0; round < 16; round++) {
		struct user users[] = { { .step = step_copy }, { .step = step_import } };
		int dmabuf = exporter_create(SIZE, O_RDWR, 0);
		struct dmaplane_test_state state;
		struct buffer buf;

		ASSERT_EQ(0, buffer_import(self->fd, dmabuf, 0, &buf));
		for (size_t i = 0; i < ARRAY_SIZE(users); i++) {
			users[i].dmabuf = dmabuf;
			users[i].buf = buf;
			ASSERT_EQ(0, pthread_create(&users[i].thread, NULL, use, &users[i]));
			while (!users[i].steps && !users[i].err)
				usleep(100);
		}
		ASSERT_EQ(0, exporter_call(dmabuf, DMAPLANE_TEST_REVOKE, &state));
		EXPECT_EQ(0, state.vmaps);
		for (size_t i = 0; i < ARRAY_SIZE(users); i++) {
			ASSERT_EQ(0, pthread_join(users[i].thread, NULL));
			EXPECT_GT(atomic_load(&users[i].steps), 0);
			EXPECT_EQ(-ENODEV, atomic_load(&users[i].err));
		}
		ASSERT_EQ(0, buffer_destroy(&buf));
		EXPECT_TRUE(left_alone(dmabuf));
		close(dmabuf);
	}
}

TEST_F(import, a_hidden_bar_buffer_of_another_descriptor)
{
	int other = device_open();
	struct buffer bar, buf, read_only;
	int dmabuf;

	ASSERT_EQ(0, buffer_create(other, DMAPLANE_MEM_BAR, SIZE, DMAPLANE_BUF_NO_CPU_MAP, &bar));
	dmabuf = buffer_export(&bar);
	ASSERT_EQ(0, buffer_import(self->fd, dmabuf, 0, &buf));
	ASSERT_EQ(0, buffer_import(self->fd, dmabuf, DMAPLANE_IMPORT_READ_ONLY, &read_only));
	close(dmabuf);
	close(other);

	ASSERT_EQ(0, copy_range(&buf, 0, &self->host, 0, SIZE));
	pattern_fill(self->mem, SIZE, 2);
	EXPECT_EQ(-EACCES, copy_range(&read_only, 0, &self->host, 0, SIZE));
	ASSERT_EQ(0, copy_range(&self->host, 0, &read_only, 0, SIZE));
	EXPECT_TRUE(pattern_matches(self->mem, SIZE, 1));
	EXPECT_EQ(0, buffer_destroy(&buf));
	EXPECT_EQ(0, buffer_destroy(&read_only));
}

TEST_HARNESS_MAIN

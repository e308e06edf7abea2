// SPDX-License-Identifier: MIT
/* One user cannot see, map or exhaust another's buffers. */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <sys/stat.h>

#include "kselftest_harness.h"
#include "util.h"

#define DEVICE	      "/dev/dmaplane"
#define PERCENT_PARAM "/sys/module/dmaplane/parameters/user_bar_percent"
#define COUNT_PARAM   "/sys/module/dmaplane/parameters/user_buffers"

#define BAR_SIZE (256 * MIB)
/* A small share keeps the cases quick. */
#define SHARE (BAR_SIZE / 100 / PAGE * PAGE)
#define SIZE  UDMABUF_SIZE

enum {
	OWNER = 61001,
	OTHER
};

static const char *const params[] = { LIMIT_PARAM, PERCENT_PARAM, COUNT_PARAM };
static const uint32_t memories[] = { DMAPLANE_MEM_HOST, DMAPLANE_MEM_BAR, DMAPLANE_MEM_COHERENT };

/* Each case runs as OTHER, while a process of OWNER's holds one buffer of each memory. */
FIXTURE(isolation)
{
	char saved[ARRAY_SIZE(params)][32];
	mode_t mode;
	int udmabuf;
	int fd;
	pid_t owner;
	int orders;
	struct buffer owned[ARRAY_SIZE(memories)];
};

/* For good: no capability and no saved id is left. Returns a new descriptor. */
static int open_as(uid_t uid)
{
	if (setgroups(0, NULL) || setresgid(uid, uid, uid) || setresuid(uid, uid, uid))
		return -errno;
	return device_open();
}

/* Once @orders closes, checks that its data is intact and that it can have more. */
static int run_owner(FIXTURE_DATA(isolation) * self, int ready, int orders)
{
	void *mem[ARRAY_SIZE(memories)];
	int fd = open_as(OWNER);
	struct buffer more;
	char byte = 0;

	for (size_t i = 0; i < ARRAY_SIZE(memories); i++) {
		if (buffer_create(fd, memories[i], SIZE, 0, &self->owned[i]))
			return 1;
		mem[i] = buffer_map(&self->owned[i]);
		pattern_fill(mem[i], SIZE, i);
	}
	if (write(ready, &byte, 1) != 1 || read(orders, &byte, 1))
		return 2;

	for (size_t i = 0; i < ARRAY_SIZE(memories); i++)
		if (!pattern_matches(mem[i], SIZE, i) ||
		    buffer_create(fd, memories[i], SIZE, 0, &more))
			return 3;
	return 0;
}

static int owner_verdict(FIXTURE_DATA(isolation) * self)
{
	int status = -1;

	close(self->orders);
	waitpid(self->owner, &status, 0);
	return status;
}

/* With a teardown in the parent, the harness keeps @self in shared memory. */
FIXTURE_SETUP(isolation)
{
	int ready[2], orders[2];
	struct stat st;
	char byte;
	pid_t pid;

	for (size_t i = 0; i < ARRAY_SIZE(params); i++)
		ASSERT_EQ(0, read_file(params[i], self->saved[i], sizeof(self->saved[i])));
	ASSERT_EQ(0, stat(DEVICE, &st));
	self->mode = st.st_mode;
	ASSERT_EQ(0, chmod(DEVICE, 0666));
	ASSERT_EQ(0, write_file(LIMIT_PARAM, "4") || write_file(PERCENT_PARAM, "1") ||
			     write_file(COUNT_PARAM, "80"));

	ASSERT_EQ(0, pipe2(ready, O_CLOEXEC) || pipe2(orders, O_CLOEXEC));
	pid = fork();
	if (!pid) {
		close(orders[1]);
		_exit(run_owner(self, ready[1], orders[0]));
	}
	close(ready[1]);
	self->owner = pid;
	self->orders = orders[1];
	ASSERT_EQ(1, read(ready[0], &byte, 1));

	self->udmabuf = udmabuf_create();
	self->fd = open_as(OTHER);
	ASSERT_GE(self->fd, 0);
}

FIXTURE_TEARDOWN_PARENT(isolation)
{
	EXPECT_EQ(0, chmod(DEVICE, self->mode));
	for (size_t i = 0; i < ARRAY_SIZE(params); i++)
		EXPECT_EQ(0, write_file(params[i], self->saved[i]));
}

static struct dmaplane_provider_info provider_info(int fd)
{
	struct dmaplane_provider_info info = { 0 };

	call(fd, DMAPLANE_IOC_PROVIDER_NEXT, &info);
	return info;
}

TEST_F(isolation, handles_and_offsets_name_nothing)
{
	EXPECT_EQ(0, user_bytes(self->fd));
	EXPECT_EQ(0, provider_info(self->fd).user_bytes);

	for (size_t i = 0; i < ARRAY_SIZE(memories); i++) {
		struct buffer theirs = self->owned[i];

		theirs.fd = self->fd;
		EXPECT_NULL(buffer_map(&theirs));
		EXPECT_EQ(-ENOENT, buffer_export(&theirs));
		EXPECT_EQ(-ENOENT, copy_range(&theirs, 0, &theirs, PAGE, PAGE));
		EXPECT_EQ(-ENOENT, buffer_destroy(&theirs));
	}
	EXPECT_EQ(0, owner_verdict(self));
}

TEST_F(isolation, the_same_handle_is_another_buffer)
{
	for (size_t i = 0; i < ARRAY_SIZE(memories); i++) {
		struct buffer mine;
		void *mem;

		ASSERT_EQ(0, buffer_create(self->fd, memories[i], SIZE, 0, &mine));
		ASSERT_EQ(self->owned[i].offset, mine.offset);
		mem = buffer_map(&mine);
		ASSERT_NE(NULL, mem);
		EXPECT_TRUE(is_zero(mem, SIZE));
		pattern_fill(mem, SIZE, 9);

		/* In the BAR the two are neighbours. */
		EXPECT_NULL(map_shared(self->fd, PAGE, mine.offset + SIZE));
		EXPECT_EQ(-ERANGE, copy_range(&mine, 0, &mine, SIZE, PAGE));
		EXPECT_EQ(-ERANGE, copy_range(&mine, PAGE, &mine, -PAGE, PAGE));
	}
	EXPECT_EQ(0, owner_verdict(self));
}

TEST_F(isolation, freed_memory_tells_nothing)
{
	ASSERT_EQ(0, owner_verdict(self));
	for (size_t i = 0; i < ARRAY_SIZE(memories); i++) {
		struct buffer mine;
		void *mem;

		ASSERT_EQ(0, buffer_create(self->fd, memories[i], SIZE, 0, &mine));
		mem = buffer_map(&mine);
		ASSERT_NE(NULL, mem);
		EXPECT_TRUE(is_zero(mem, SIZE));
	}
}

TEST_F(isolation, a_bar_is_shared_out)
{
	int second = device_open();
	struct buffer first, buf;

	EXPECT_EQ(SHARE, provider_info(self->fd).user_limit);
	EXPECT_EQ(-EDQUOT, buffer_create(self->fd, DMAPLANE_MEM_BAR, SHARE + 1, 0, &buf));
	ASSERT_EQ(0, buffer_create(self->fd, DMAPLANE_MEM_BAR, SHARE - PAGE, 0, &first));
	ASSERT_EQ(0, buffer_create(second, DMAPLANE_MEM_BAR, PAGE, 0, &buf));
	EXPECT_EQ(-EDQUOT, buffer_create(second, DMAPLANE_MEM_BAR, 1, 0, &buf));
	EXPECT_EQ(SHARE, provider_info(second).user_bytes);
	EXPECT_EQ(0, owner_verdict(self));

	ASSERT_EQ(0, buffer_destroy(&first));
	EXPECT_EQ(0, buffer_create(second, DMAPLANE_MEM_BAR, SHARE - PAGE, 0, &buf));
}

TEST(half_of_a_bar_by_default)
{
	int fd = device_open();

	EXPECT_EQ(BAR_SIZE, provider_info(fd).user_limit);
	ASSERT_EQ(0, setresuid(OTHER, OTHER, OTHER));
	EXPECT_EQ(BAR_SIZE / 2, provider_info(fd).user_limit);
}

TEST_F(isolation, a_user_namespace_changes_no_limit)
{
	struct buffer buf;

	ASSERT_EQ(0, buffer_create(self->fd, DMAPLANE_MEM_BAR, SHARE, 0, &buf));
	ASSERT_EQ(0, unshare(CLONE_NEWUSER));
	EXPECT_EQ(-EDQUOT, buffer_create(device_open(), DMAPLANE_MEM_BAR, 1, 0, &buf));
	EXPECT_EQ(0, owner_verdict(self));
}

/* Takes the buffer of one kind that comes next: each memory, and both kinds of import. */
static int take(int fd, size_t turn, size_t size, const int *dmabufs, struct buffer *buf)
{
	size_t kind = turn % (ARRAY_SIZE(memories) + 2);

	if (kind < ARRAY_SIZE(memories))
		return buffer_create(fd, memories[kind], size, 0, buf);
	return buffer_import(fd, dmabufs[kind - ARRAY_SIZE(memories)], 0, buf);
}

TEST_F(isolation, every_kind_is_charged)
{
	int dmabufs[] = { self->udmabuf, -1 };
	struct buffer buf;
	size_t turn;

	ASSERT_EQ(0, buffer_create(self->fd, DMAPLANE_MEM_HOST, SIZE, 0, &buf));
	dmabufs[1] = buffer_export(&buf);
	for (turn = 1; turn < 4 * MIB / SIZE; turn++) {
		ASSERT_EQ(0, take(self->fd, turn, SIZE, dmabufs, &buf));
		ASSERT_EQ((turn + 1) * SIZE, user_bytes(self->fd));
	}
	for (turn = 0; turn < 5; turn++)
		EXPECT_EQ(-EDQUOT, take(self->fd, turn, 1, dmabufs, &buf));
	EXPECT_EQ(0, owner_verdict(self));
}

TEST_F(isolation, tiny_buffers_are_counted)
{
	int dmabufs[] = { self->udmabuf, -1 };
	struct buffer buf, last;
	size_t turn;

	ASSERT_EQ(0, buffer_create(self->fd, DMAPLANE_MEM_HOST, 1, 0, &buf));
	dmabufs[1] = buffer_export(&buf);
	for (turn = 1; turn < 80; turn++)
		ASSERT_EQ(0, take(self->fd, turn, 1, dmabufs, &last));
	ASSERT_LT(user_bytes(self->fd), 2 * MIB);
	for (turn = 0; turn < 5; turn++)
		EXPECT_EQ(-EDQUOT, take(self->fd, turn, 1, dmabufs, &buf));
	EXPECT_EQ(0, owner_verdict(self));

	ASSERT_EQ(0, buffer_destroy(&last));
	EXPECT_EQ(0, buffer_create(self->fd, DMAPLANE_MEM_HOST, 1, 0, &buf));
}

TEST_HARNESS_MAIN

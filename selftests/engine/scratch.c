// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <netpath_device.h>
#include <signal.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scratch.h"

static char directory[] = "/var/tmp/netpath-test.XXXXXX";

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	return remove(path);
}

static void remove_directory(void)
{
	nftw(directory, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_path(const char *name)
{
	static char paths[16][PATH_MAX];
	static u32 count;
	char *path = paths[count % ARRAY_SIZE(paths)];

	if (!count++) {
		CHECK(mkdtemp(directory));
		atexit(remove_directory);
	}
	snprintf(path, PATH_MAX, "%s/%s", directory, name);
	return path;
}

static int open_existing(const char *path)
{
	int fd = open(path, O_RDWR | O_CLOEXEC);

	CHECK(fd >= 0);
	return fd;
}

u64 file_size(const char *path)
{
	int fd = open_existing(path);
	u64 size = lseek(fd, 0, SEEK_END);

	close(fd);
	return size;
}

void file_flip_bit(const char *path, u64 offset)
{
	int fd = open_existing(path);
	u8 byte;

	CHECK_EQ(pread(fd, &byte, 1, (off_t)offset), 1);
	byte ^= 1 << offset % 7;
	CHECK_EQ(pwrite(fd, &byte, 1, (off_t)offset), 1);
	CHECK(!fdatasync(fd));
	close(fd);
}

void file_append_junk(const char *path, u64 length)
{
	int fd = open_existing(path);
	u8 *junk = malloc(length);

	CHECK(junk);
	pattern_fill(junk, 99, 0, length);
	CHECK_EQ(pwrite(fd, junk, length, lseek(fd, 0, SEEK_END)), length);
	free(junk);
	close(fd);
}

u64 file_find_pattern(const char *path, u32 seed)
{
	u64 size = file_size(path), offset;
	int fd = open_existing(path);
	u8 *bytes = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0), *found;
	u8 start[32];

	CHECK(bytes != MAP_FAILED);
	pattern_fill(start, seed, 0, sizeof(start));
	found = memmem(bytes, size, start, sizeof(start));
	CHECK(found);
	offset = found - bytes;
	munmap(bytes, size);
	close(fd);
	return offset;
}

void limit_file_size(u64 bytes)
{
	struct rlimit limit;

	signal(SIGXFSZ, SIG_IGN);
	CHECK(!getrlimit(RLIMIT_FSIZE, &limit));
	limit.rlim_cur = min_u64(bytes, limit.rlim_max);
	CHECK(!setrlimit(RLIMIT_FSIZE, &limit));
}

void *shared_memory(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	CHECK(memory != MAP_FAILED);
	return memory;
}

void kill_at_random(void (*work)(void), const _Atomic bool *started, u32 within_us)
{
	pid_t pid = fork();
	int status;

	CHECK(pid >= 0);
	if (!pid) {
		work();
		_exit(EXIT_FAILURE);
	}
	while (!*started) {
		CHECK_EQ(waitpid(pid, &status, WNOHANG), 0);
		usleep(200);
	}
	usleep(randombytes_uniform(within_us));
	kill(pid, SIGKILL);
	CHECK_EQ(waitpid(pid, &status, 0), pid);
	CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

int transfer_status(struct netpath_peer *peer, typeof(netpath_write) *start,
		    const struct netpath_desc *desc)
{
	struct netpath_event *completion;
	struct netpath_queue *queue;
	int status;

	CHECK_OK(netpath_queue_create(netpath_region_ctx(desc->region), &queue, &rig_error));
	CHECK_OK(start(peer, desc, 1, OPTS(.queue = queue), &rig_error));
	CHECK_EQ(netpath_queue_poll(queue, &completion, 1, WAIT_MS), 1);
	status = completion->status;
	netpath_event_free(completion);
	CHECK_OK(netpath_queue_destroy(queue, &rig_error));
	return status;
}

// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fork.h"

/* A child that a debugger holds must not hold its parent. */
#define CHILD_WAIT_MS 1000

/* The file is noted, so that a number that was closed behind our back and reused is spared. */
struct owned {
	bool listed;
	dev_t device;
	ino_t inode;
};

/* Guards the rest, and is held across fork(). It nests inside every other lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t unblocked = PTHREAD_COND_INITIALIZER;
static unsigned int nr_blockers;
static struct owned *table; /* by descriptor */
static size_t capacity;
static size_t nr_listed;
static int released[2]; /* during a fork: a pipe that the child closes last, or -1 */
static unsigned int generation;

static void fork_prepare(void)
{
	pthread_mutex_lock(&lock);
	while (nr_blockers)
		pthread_cond_wait(&unblocked, &lock);
	if (!nr_listed || pipe2(released, O_CLOEXEC))
		released[0] = released[1] = -1;
}

/* Or a close() right after the fork would find the child still holding the port. */
static void fork_parent(void)
{
	struct pollfd child = { .fd = released[0], .events = POLLIN };
	u64 deadline = np_now() + CHILD_WAIT_MS * NSEC_PER_MSEC;
	int saved = errno;

	if (child.fd >= 0) {
		close(released[1]);
		while (poll(&child, 1, CHILD_WAIT_MS / 10) <= 0 && np_now() < deadline)
			;
		close(child.fd);
	}
	pthread_mutex_unlock(&lock);
	errno = saved;
}

static void fork_child(void)
{
	struct stat status;

	for (int fd = 0; (size_t)fd < capacity; fd++) {
		if (table[fd].listed && !fstat(fd, &status) && status.st_dev == table[fd].device &&
		    status.st_ino == table[fd].inode)
			close(fd);
		table[fd].listed = false;
	}
	if (released[0] >= 0) {
		close(released[0]);
		close(released[1]);
	}
	nr_listed = 0;
	generation++;
	/* Threads that were about to fork as well did not come along. */
	unblocked = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void install_handlers(void)
{
	pthread_atfork(fork_prepare, fork_parent, fork_child);
}

unsigned int np_fork_generation(void)
{
	return generation;
}

void np_fork_block(void)
{
	pthread_mutex_lock(&lock);
	nr_blockers++;
	pthread_mutex_unlock(&lock);
}

void np_fork_unblock(void)
{
	pthread_mutex_lock(&lock);
	if (!--nr_blockers)
		pthread_cond_broadcast(&unblocked);
	pthread_mutex_unlock(&lock);
}

/* Without memory for the list, the descriptor still works, but a child inherits it. */
void np_fd_add(int fd)
{
	struct owned *grown;
	struct stat status;
	size_t before;

	if (fd < 0 || fstat(fd, &status))
		return;
	pthread_mutex_lock(&lock);
	before = capacity;
	grown = np_grow(table, &capacity, (size_t)fd + 1, sizeof(*table));
	if (grown) {
		table = grown;
		memset(table + before, 0, (capacity - before) * sizeof(*table));
		nr_listed += !table[fd].listed;
		table[fd] = (struct owned){ true, status.st_dev, status.st_ino };
	}
	pthread_mutex_unlock(&lock);
}

void np_fd_remove(int fd)
{
	pthread_mutex_lock(&lock);
	if (fd >= 0 && (size_t)fd < capacity && table[fd].listed) {
		table[fd].listed = false;
		nr_listed--;
	}
	pthread_mutex_unlock(&lock);
}

void np_close(int fd)
{
	np_fork_block();
	np_fd_remove(fd);
	close(fd);
	np_fork_unblock();
}

FILE *np_fopen(const char *path)
{
	FILE *file;

	np_fork_block();
	file = fopen(path, "re");
	if (file)
		np_fd_add(fileno(file));
	np_fork_unblock();
	return file;
}

void np_fclose(FILE *file)
{
	np_fork_block();
	np_fd_remove(fileno(file));
	fclose(file);
	np_fork_unblock();
}

void *np_mmap(size_t size, int fd, off_t offset)
{
	int flags = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
	void *addr;

	np_fork_block();
	addr = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, offset);
	if (addr != MAP_FAILED)
		madvise(addr, size, MADV_DONTFORK);
	np_fork_unblock();
	return addr == MAP_FAILED ? NULL : addr;
}

// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/namespace.h"
#include "base/capability.h"
#include "base/error.h"
#include "base/netns.h"

/* A file handle for a namespace, which the headers that we build on predate. */
#define HANDLE_TYPE_NSFS 0xf1

/* The inode numbers of the initial namespaces. */
#define INITIAL_PID_NAMESPACE  0xeffffffcU
#define INITIAL_USER_NAMESPACE 0xeffffffdU

struct namespace_handle {
	u32 bytes;
	int type;
	u64 id;
	u32 any_kind;
	u32 any_inode;
};

u64 namespace_cookie(void)
{
	u64 cookie = 0;

	np_netns_own_cookie(&cookie, NULL);
	return cookie;
}

/* Recent kernels use a network namespace's id as its cookie. */
static int look_up(int ours, u64 id, bool *is_ours)
{
	struct namespace_handle handle = { 2 * sizeof(u64), HANDLE_TYPE_NSFS, id };
	int fd = open_by_handle_at(ours, (struct file_handle *)&handle, O_RDONLY | O_CLOEXEC);
	struct stat found, expected;

	if (fd < 0)
		return np_errno();
	*is_ours = !fstat(fd, &found) && !fstat(ours, &expected) && found.st_ino == expected.st_ino;
	close(fd);
	return 0;
}

static bool has_inode(const char *path, ino_t inode)
{
	struct stat found;

	return !stat(path, &found) && found.st_ino == inode;
}

/* To anyone else, every namespace but their own is stale. */
static bool may_see_all(void)
{
	return np_capable(CAP_SYS_ADMIN) && has_inode("/proc/self/ns/pid", INITIAL_PID_NAMESPACE) &&
	       has_inode("/proc/self/ns/user", INITIAL_USER_NAMESPACE);
}

bool namespace_is_gone(u64 cookie)
{
	int ours = may_see_all() ? open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC) : -1;
	bool works = false, same, gone;

	if (ours < 0)
		return false;
	/* Older kernels call every handle stale, so first find one that must exist. */
	look_up(ours, namespace_cookie(), &works);
	gone = works && look_up(ours, cookie, &same) == -ESTALE;
	close(ours);
	return gone;
}

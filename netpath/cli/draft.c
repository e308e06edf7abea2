// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/util.h"
#include "cli/draft.h"

#define ACCESS_ACL "system.posix_acl_access"

static void pick_name(const struct draft *draft, char *name, size_t capacity)
{
	u64 unique;

	if (getrandom(&unique, sizeof(unique), 0) != sizeof(unique))
		unique = np_now();
	snprintf(name, capacity, "%s/.netpath-%016llx", draft->directory, unique);
}

/* The janitor waits for a pipe to close, which it also does when we are killed. */
static int start_janitor(struct draft *draft)
{
	sigset_t all;
	int ends[2];
	char byte;

	if (pipe2(ends, O_CLOEXEC))
		return -1;
	draft->janitor = fork();
	if (!draft->janitor) {
		sigfillset(&all);
		sigprocmask(SIG_BLOCK, &all, NULL);
		setsid();
		dup2(ends[0], STDIN_FILENO);
		closefrom(STDIN_FILENO + 1);
		if (read(STDIN_FILENO, &byte, 1))
			_exit(1);
		unlink(draft->path);
		/* NFS keeps a removed file under another name until its last close is through. */
		for (u64 deadline = np_now() + NSEC_PER_SEC;
		     rmdir(draft->folder) && errno == ENOTEMPTY && np_retry_until(deadline);)
			;
		_exit(0);
	}
	close(ends[0]);
	draft->lifeline = ends[1];
	if (draft->janitor < 0)
		close(ends[1]);
	return draft->janitor < 0 ? -1 : 0;
}

/* A default ACL or a umask can take even the owner's rights away. */
static int make_folder(const char *path)
{
	struct stat status;

	if (mkdir(path, S_IRWXU) || lstat(path, &status))
		return -1;
	if ((status.st_mode & S_IRWXU) == S_IRWXU)
		return 0;
	return fchmodat(AT_FDCWD, path, S_IRWXU | (status.st_mode & S_ISGID), AT_SYMLINK_NOFOLLOW);
}

int draft_open(struct draft *draft, const char *directory)
{
	*draft = (struct draft){ .fd = -1 };
	snprintf(draft->directory, sizeof(draft->directory), "%s", directory);

	/* A nameless file can be given a name only through /proc. */
	if (!access("/proc/self/fd", F_OK)) {
		draft->fd = open(directory, O_RDWR | O_TMPFILE | O_CLOEXEC, 0666);
		if (draft->fd >= 0 || errno != EOPNOTSUPP)
			return draft->fd < 0 ? -1 : 0;
	}

	/* The folder keeps others out, and hands on the directory's group and default ACL. */
	pick_name(draft, draft->folder, sizeof(draft->folder));
	snprintf(draft->path, sizeof(draft->path), "%s/draft", draft->folder);
	if (!start_janitor(draft) && !make_folder(draft->folder))
		draft->fd = open(draft->path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
	if (draft->fd < 0)
		draft_close(draft);
	return draft->fd < 0 ? -1 : 0;
}

/* These vouch for the old content, and the kernel drops or renews them at a write. */
static bool describes_content(const char *name)
{
	return !strcmp(name, "security.capability") || !strcmp(name, "security.ima") ||
	       !strcmp(name, "security.evm");
}

static int copy_xattrs(int fd, const char *path)
{
	static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
	ssize_t length = llistxattr(path, names, sizeof(names));

	if (length < 0)
		return errno == EOPNOTSUPP ? 0 : -1;
	/* The draft may have inherited one that the file lacks. */
	if (fremovexattr(fd, ACCESS_ACL) && errno != ENODATA && errno != EOPNOTSUPP)
		return -1;
	for (const char *name = names; name < names + length; name += strlen(name) + 1) {
		ssize_t size;

		if (describes_content(name))
			continue;
		size = lgetxattr(path, name, value, sizeof(value));
		if (size < 0 || fsetxattr(fd, name, value, size, 0))
			return -1;
	}
	return 0;
}

int draft_imitate(struct draft *draft, const char *path)
{
	struct statx old, ours;

	if (statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS, &old) ||
	    fchown(draft->fd, old.stx_uid, old.stx_gid) || copy_xattrs(draft->fd, path) ||
	    fchmod(draft->fd, old.stx_mode & ACCESSPERMS) ||
	    statx(draft->fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS, &ours))
		return -1;
	/* Also set-ID bits, chattr's flags, and what a file system only pretended to change. */
	if (ours.stx_uid == old.stx_uid && ours.stx_gid == old.stx_gid &&
	    ours.stx_mode == old.stx_mode && ours.stx_attributes == old.stx_attributes)
		return 0;
	errno = EPERM;
	return -1;
}

int draft_publish(struct draft *draft, const char *path)
{
	char self[32], name[sizeof(draft->folder)];
	int code;

	if (draft->path[0])
		return rename(draft->path, path);
	snprintf(self, sizeof(self), "/proc/self/fd/%d", draft->fd);
	if (!linkat(AT_FDCWD, self, AT_FDCWD, path, AT_SYMLINK_FOLLOW))
		return 0;

	/* Only rename() can replace a file. */
	pick_name(draft, name, sizeof(name));
	if (errno != EEXIST || linkat(AT_FDCWD, self, AT_FDCWD, name, AT_SYMLINK_FOLLOW))
		return -1;
	if (!rename(name, path))
		return 0;
	code = errno;
	unlink(name);
	errno = code;
	return -1;
}

void draft_close(struct draft *draft)
{
	int code = errno;

	if (draft->fd >= 0)
		close(draft->fd);
	if (draft->janitor > 0) {
		close(draft->lifeline);
		while (waitpid(draft->janitor, NULL, 0) < 0 && errno == EINTR)
			;
	}
	draft->fd = -1;
	draft->janitor = 0;
	errno = code;
}

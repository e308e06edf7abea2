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
#include "cli/temp_file.h"

#define ACCESS_ACL "system.posix_acl_access"

static void pick_name(const struct temp_file *temp, char *name, size_t capacity)
{
	u64 unique;

	if (getrandom(&unique, sizeof(unique), 0) != sizeof(unique))
		unique = np_now();
	snprintf(name, capacity, "%s/.netpath-%016llx", temp->directory, unique);
}

/* The janitor waits for a pipe to close, which it also does when we are killed. */
static int start_janitor(struct temp_file *temp)
{
	sigset_t all;
	int ends[2];
	char byte;

	if (pipe2(ends, O_CLOEXEC))
		return -1;
	temp->janitor = fork();
	if (!temp->janitor) {
		sigfillset(&all);
		sigprocmask(SIG_BLOCK, &all, NULL);
		setsid();
		dup2(ends[0], STDIN_FILENO);
		closefrom(STDIN_FILENO + 1);
		if (read(STDIN_FILENO, &byte, 1))
			_exit(1);
		unlink(temp->path);
		/* NFS keeps a removed file under another name until its last close is through. */
		for (u64 deadline = np_now() + NSEC_PER_SEC;
		     rmdir(temp->folder) && errno == ENOTEMPTY && np_retry_until(deadline);)
			;
		_exit(0);
	}
	close(ends[0]);
	temp->lifeline = ends[1];
	if (temp->janitor < 0)
		close(ends[1]);
	return temp->janitor < 0 ? -1 : 0;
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

int temp_file_open(struct temp_file *temp, const char *directory)
{
	*temp = (struct temp_file){ .fd = -1 };
	snprintf(temp->directory, sizeof(temp->directory), "%s", directory);

	/* A nameless file can be given a name only through /proc. */
	if (!access("/proc/self/fd", F_OK)) {
		temp->fd = open(directory, O_RDWR | O_TMPFILE | O_CLOEXEC, 0666);
		if (temp->fd >= 0 || errno != EOPNOTSUPP)
			return temp->fd < 0 ? -1 : 0;
	}

	/* The folder keeps others out, and hands on the directory's group and default ACL. */
	pick_name(temp, temp->folder, sizeof(temp->folder));
	snprintf(temp->path, sizeof(temp->path), "%s/file", temp->folder);
	if (!start_janitor(temp) && !make_folder(temp->folder))
		temp->fd = open(temp->path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
	if (temp->fd < 0)
		temp_file_close(temp);
	return temp->fd < 0 ? -1 : 0;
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
	/* The temporary file may have inherited one that the file lacks. */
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

int temp_file_imitate(struct temp_file *temp, const char *path)
{
	struct statx old, ours;

	if (statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS, &old) ||
	    fchown(temp->fd, old.stx_uid, old.stx_gid) || copy_xattrs(temp->fd, path) ||
	    fchmod(temp->fd, old.stx_mode & ACCESSPERMS) ||
	    statx(temp->fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS, &ours))
		return -1;
	/* Also set-ID bits, chattr's flags, and what a file system only pretended to change. */
	if (ours.stx_uid == old.stx_uid && ours.stx_gid == old.stx_gid &&
	    ours.stx_mode == old.stx_mode && ours.stx_attributes == old.stx_attributes)
		return 0;
	errno = EPERM;
	return -1;
}

int temp_file_publish(struct temp_file *temp, const char *path)
{
	char self[32], name[sizeof(temp->folder)];
	int code;

	if (temp->path[0])
		return rename(temp->path, path);
	snprintf(self, sizeof(self), "/proc/self/fd/%d", temp->fd);
	if (!linkat(AT_FDCWD, self, AT_FDCWD, path, AT_SYMLINK_FOLLOW))
		return 0;

	/* Only rename() can replace a file. */
	pick_name(temp, name, sizeof(name));
	if (errno != EEXIST || linkat(AT_FDCWD, self, AT_FDCWD, name, AT_SYMLINK_FOLLOW))
		return -1;
	if (!rename(name, path))
		return 0;
	code = errno;
	unlink(name);
	errno = code;
	return -1;
}

void temp_file_close(struct temp_file *temp)
{
	int code = errno;

	if (temp->fd >= 0)
		close(temp->fd);
	if (temp->janitor > 0) {
		close(temp->lifeline);
		while (waitpid(temp->janitor, NULL, 0) < 0 && errno == EINTR)
			;
	}
	temp->fd = -1;
	temp->janitor = 0;
	errno = code;
}

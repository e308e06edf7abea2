// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/util.h"
#include "cli/temp_file.h"

#define ACCESS_ACL "system.posix_acl_access"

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

	if (temp_folder_prepare(&temp->folder, directory))
		return -1;
	snprintf(temp->path, sizeof(temp->path), "%s/file", temp->folder.path);
	if (!temp_folder_create(&temp->folder))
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
	char self[32], name[TEMP_PATH_MAX];
	int code;

	if (temp->path[0])
		return rename(temp->path, path);
	snprintf(self, sizeof(self), "/proc/self/fd/%d", temp->fd);
	if (!linkat(AT_FDCWD, self, AT_FDCWD, path, AT_SYMLINK_FOLLOW))
		return 0;

	/* Only rename() can replace a file. */
	temp_pick_path(temp->directory, name);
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
	temp->fd = -1;
	temp_folder_remove(&temp->folder);
	errno = code;
}

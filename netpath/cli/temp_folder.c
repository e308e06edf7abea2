// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <fts.h>
#include <signal.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/kernel_abi.h"
#include "base/util.h"
#include "cli/temp_folder.h"

void temp_pick_path(const char *directory, char path[TEMP_PATH_MAX])
{
	u64 unique;

	if (getrandom(&unique, sizeof(unique), 0) != sizeof(unique))
		unique = np_now();
	snprintf(path, TEMP_PATH_MAX, "%s/.netpath-%016llx", directory, unique);
}

/* fts changes directory as it goes, so no path is too long, and it follows no link. */
static void remove_tree(char *path)
{
	FTS *walk = fts_open((char *[]){ path, NULL }, FTS_PHYSICAL | FTS_NOSTAT | FTS_XDEV, NULL);
	FTSENT *entry;
	u64 deadline = 0;

	if (!walk)
		return;
	while ((entry = fts_read(walk))) {
		if (entry->fts_info == FTS_D)
			continue;
		/* NFS keeps a removed file under another name until its last close is through. */
		while (remove(entry->fts_accpath) && errno == ENOTEMPTY) {
			deadline = deadline ?: np_now() + NSEC_PER_SEC;
			if (!np_retry_until(deadline))
				break;
		}
	}
	fts_close(walk);
}

/* closefrom() needs glibc 2.34, and close_range() Linux 5.9. */
static void close_from(int first)
{
	if (syscall(NP_SYS_CLOSE_RANGE, first, ~0U, 0))
		for (int fd = getdtablesize() - 1; fd >= first; fd--)
			close(fd);
}

/* The janitor waits for its lifeline to end, which that also does when we are killed. */
static void run_janitor(struct temp_folder *folder, int lifeline)
{
	sigset_t all;
	char byte;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	setsid();
	dup2(lifeline, STDIN_FILENO);
	close_from(STDIN_FILENO + 1);
	if (read(STDIN_FILENO, &byte, 1))
		return;
	remove_tree(folder->path);
	remove_tree(folder->beside);
}

int temp_folder_prepare(struct temp_folder *folder, const char *directory)
{
	int ends[2];

	temp_pick_path(directory, folder->path);
	snprintf(folder->beside, sizeof(folder->beside), "%s/..%s", directory,
		 strrchr(folder->path, '/'));
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return -1;
	folder->janitor = fork();
	if (!folder->janitor) {
		run_janitor(folder, ends[0]);
		_exit(0);
	}
	close(ends[0]);
	folder->lifeline = ends[1];
	if (folder->janitor < 0)
		close(ends[1]);
	return folder->janitor < 0 ? -1 : 0;
}

/* A default ACL or a umask can take even the owner's rights away. */
int temp_folder_create(struct temp_folder *folder)
{
	struct stat status;

	if (mkdir(folder->path, S_IRWXU) || lstat(folder->path, &status))
		return -1;
	if ((status.st_mode & S_IRWXU) == S_IRWXU)
		return 0;
	return fchmodat(AT_FDCWD, folder->path, S_IRWXU | (status.st_mode & S_ISGID),
			AT_SYMLINK_NOFOLLOW);
}

int temp_folder_move_out(struct temp_folder *folder)
{
	return rename(folder->path, folder->beside);
}

void temp_folder_remove(struct temp_folder *folder)
{
	int code = errno;

	if (folder->janitor > 0) {
		shutdown(folder->lifeline, SHUT_WR);
		close(folder->lifeline);
		while (waitpid(folder->janitor, NULL, 0) < 0 && errno == EINTR)
			;
	}
	folder->janitor = 0;
	errno = code;
}

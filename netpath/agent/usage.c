// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "agent/usage.h"

#include <linux/magic.h>

#define SETTLE_WAIT NSEC_PER_SEC

/* The bytes of a lock file: the journal's, then one for each queue. */
struct locks {
	bool held[1 + NP_MAX_QUEUES];
};

const char *usage_path(const struct usage *usage, const char *suffix, char path[USAGE_PATH])
{
	snprintf(path, USAGE_PATH, "%s.%s", usage->base, suffix);
	return path;
}

/* A line ends in "MAJOR:MINOR:INODE FIRST LAST", where LAST may be "EOF". */
static void note_listed_lock(struct locks *locks, const char *line, const char *file)
{
	const char *range = strstr(line, file);
	u64 first, last;
	char *end;

	if (!range || strstr(line, "->"))
		return;
	first = strtoull(range + strlen(file), &end, 10);
	last = strstr(end, "EOF") ? UINT64_MAX : strtoull(end, NULL, 10);
	for (u64 byte = first; byte <= last && byte < ARRAY_SIZE(locks->held); byte++)
		locks->held[byte] = true;
}

/* /proc/locks is open to everyone. */
static bool read_listed_locks(struct locks *locks, const char *path)
{
	char file[64], line[256];
	struct statfs filesystem;
	struct stat status;
	FILE *list;

	/* These two give stat() other device numbers than the list has. */
	if (stat(path, &status) || statfs(path, &filesystem) ||
	    filesystem.f_type == OVERLAYFS_SUPER_MAGIC || filesystem.f_type == BTRFS_SUPER_MAGIC)
		return false;
	list = fopen("/proc/locks", "re");
	if (!list)
		return false;
	snprintf(file, sizeof(file), " %02x:%02x:%llu ", major(status.st_dev), minor(status.st_dev),
		 (u64)status.st_ino);
	while (fgets(line, sizeof(line), list))
		note_listed_lock(locks, line, file);
	fclose(list);
	return true;
}

static bool read_locks(struct locks *locks, const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
	bool known = true;

	*locks = (struct locks){};
	if (fd < 0)
		return errno == ENOENT || read_listed_locks(locks, path);
	/* Downwards: who drops a queue holds byte 0 until the journal says so too. */
	for (int byte = NP_MAX_QUEUES; byte >= 0 && known; byte--) {
		struct flock lock = { .l_type = F_WRLCK, .l_start = byte, .l_len = 1 };

		known = !fcntl(fd, F_OFD_GETLK, &lock);
		locks->held[byte] = known && lock.l_type != F_UNLCK;
	}
	close(fd);
	return known;
}

static void add_up(struct usage *usage, const struct np_journal *journal, const struct locks *locks)
{
	bool read = usage->state == USAGE_READ && usage->locks_known;

	for (u32 queue = 0; queue < NP_MAX_QUEUES; queue++) {
		usage->live[queue] = locks->held[1 + queue];
		usage->dead[queue] = read && journal->record.claimed[queue] && !usage->live[queue];
		usage->nr_live += usage->live[queue];
		usage->nr_dead += usage->dead[queue];
	}
	for (u32 i = 0; read && i < journal->record.nr_rules; i++)
		usage->nr_dead_rules += journal->rules[i].queue < NP_MAX_QUEUES &&
					usage->dead[journal->rules[i].queue];
}

/* Every save makes a new file, and so gives another stamp. */
static u64 stamp_of(const char *path)
{
	struct stat status;

	if (lstat(path, &status))
		return 0;
	return status.st_ctim.tv_sec * NSEC_PER_SEC + status.st_ctim.tv_nsec + status.st_ino;
}

static enum usage_state snapshot(struct usage *usage, struct np_journal *journal,
				 struct locks *locks)
{
	char path[USAGE_PATH];
	u64 stamp = stamp_of(usage_path(usage, "journal", path));
	int ret = np_journal_peek(journal, usage->base);

	usage->locks_known = read_locks(locks, usage_path(usage, "lock", path));
	if (locks->held[0] || stamp != stamp_of(usage_path(usage, "journal", path)))
		return USAGE_CHANGING;
	if (ret == -ENOENT)
		return USAGE_NO_JOURNAL;
	if (ret == -EBADMSG)
		return USAGE_DAMAGED;
	return ret || !usage->locks_known ? USAGE_UNREADABLE : USAGE_READ;
}

void usage_read(struct usage *usage, u64 cookie, int ifindex)
{
	u64 deadline = np_now() + SETTLE_WAIT;
	struct np_journal journal = {};
	char path[USAGE_PATH];
	struct locks locks;

	*usage = (struct usage){};
	snprintf(usage->base, sizeof(usage->base), NP_JOURNAL_DIR "/nic-%llu-%d", cookie, ifindex);
	do
		usage->state = snapshot(usage, &journal, &locks);
	while (usage->state == USAGE_CHANGING && np_retry_until(deadline));
	usage->set_up = !access(usage_path(usage, NP_MARK_SET_UP, path), F_OK);
	add_up(usage, &journal, &locks);
	free(journal.rules);
}

bool usage_is_stale(const struct usage *usage)
{
	if (usage->state != USAGE_READ && usage->state != USAGE_UNREADABLE)
		return false;
	return usage->nr_dead || (usage->locks_known && !usage->nr_live && !usage->set_up);
}

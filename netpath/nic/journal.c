// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/interrupt.h"
#include "nic/journal.h"

#define JOURNAL_VERSION 1
#define MAX_RULES	65536
#define LOCK_WAIT	(60 * NSEC_PER_SEC) /* its holder may be restarting the NIC */
#define PATH_SIZE	96

static int name_journal(char *path, size_t capacity, const struct np_ethtool *nic)
{
	socklen_t size = sizeof(u64);
	u64 cookie;

	if (getsockopt(nic->fd, SOL_SOCKET, NP_SO_NETNS_COOKIE, &cookie, &size))
		return np_errno();
	snprintf(path, capacity, NP_JOURNAL_DIR "/nic-%llu-%d", cookie, nic->link.ifindex);
	return 0;
}

static const char *with_suffix(char path[PATH_SIZE], const char *base, const char *suffix)
{
	snprintf(path, PATH_SIZE, "%s.%s", base, suffix);
	return path;
}

int np_journal_open(struct np_journal *journal, const struct np_ethtool *nic,
		    struct netpath_error *err)
{
	char path[PATH_SIZE];
	int ret;

	memset(journal, 0, sizeof(*journal));
	ret = name_journal(journal->path, sizeof(journal->path), nic);
	if (ret)
		return np_fail(err, ret, "cannot identify the network namespace: %s",
			       np_strerror(ret));
	mkdir(NP_JOURNAL_DIR, 0755);
	journal->lock_fd = np_fd_own(open(with_suffix(path, journal->path, "lock"),
					  O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
	if (journal->lock_fd < 0) {
		ret = np_errno();
		return np_fail(
			err, ret,
			"cannot open %s: %s; changes to a NIC are recorded there, so make " NP_JOURNAL_DIR
			" writable",
			path, np_strerror(ret));
	}
	return 0;
}

void np_journal_close(struct np_journal *journal)
{
	np_close(journal->lock_fd);
	free(journal->rules);
}

/* Open file description locks belong to the journal, not to the process. */
static bool lock_byte(struct np_journal *journal, u32 byte, short type)
{
	struct flock lock = { .l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1 };

	return !fcntl(journal->lock_fd, F_OFD_SETLK, &lock);
}

bool np_journal_hold_queue(struct np_journal *journal, u32 queue)
{
	return lock_byte(journal, 1 + queue, F_WRLCK);
}

void np_journal_drop_queue(struct np_journal *journal, u32 queue)
{
	lock_byte(journal, 1 + queue, F_UNLCK);
}

static int reserve_rules(struct np_journal *journal, size_t count)
{
	struct np_rule *rules =
		np_grow(journal->rules, &journal->capacity, count + 1, sizeof(*rules));

	if (!rules)
		return -ENOMEM;
	journal->rules = rules;
	return 0;
}

static int read_journal(struct np_journal *journal, int fd)
{
	struct np_record *record = &journal->record;
	ssize_t size;

	if (read(fd, record, sizeof(*record)) != sizeof(*record) ||
	    record->version != JOURNAL_VERSION || record->nr_rules > MAX_RULES ||
	    record->rss.size > NP_MAX_RSS_ENTRIES)
		return -EBADMSG;
	if (reserve_rules(journal, record->nr_rules))
		return -ENOMEM;
	size = (ssize_t)(record->nr_rules * sizeof(struct np_rule));
	return read(fd, journal->rules, size) == size ? 0 : -EBADMSG;
}

int np_journal_peek(struct np_journal *journal, const char *base)
{
	char path[PATH_SIZE];
	int fd, ret;

	fd = np_fd_own(open(with_suffix(path, base, "journal"), O_RDONLY | O_CLOEXEC | O_NOFOLLOW));
	if (fd < 0)
		return np_errno();
	ret = read_journal(journal, fd);
	np_close(fd);
	return ret;
}

static void read_setup(struct np_journal *journal)
{
	u8 bytes[NP_MAX_QUEUES];
	char path[PATH_SIZE];
	ssize_t count = 0;
	int fd;

	fd = np_fd_own(open(with_suffix(path, journal->path, NP_MARK_SET_UP),
			    O_RDONLY | O_CLOEXEC | O_NOFOLLOW));
	if (fd >= 0) {
		count = read(fd, bytes, sizeof(bytes));
		np_close(fd);
	}
	for (ssize_t queue = 0; queue < NP_MAX_QUEUES; queue++)
		journal->reserved[queue] = queue < count && bytes[queue];
}

int np_journal_lock(struct np_journal *journal, struct netpath_error *err)
{
	u64 deadline = np_now() + LOCK_WAIT;
	char path[PATH_SIZE];
	int ret;

	while (!lock_byte(journal, 0, F_WRLCK)) {
		/* Whoever may have changed the NIC waits for the chance to restore it. */
		if (!journal->was_locked && np_interrupted(err))
			return -EINTR;
		if (!np_retry_until(deadline))
			return np_fail(
				err, -ETIMEDOUT,
				"another process does not let go of %s.lock; resume or end it",
				journal->path);
	}
	journal->was_locked = true;

	read_setup(journal);
	journal->record = (struct np_record){ .version = JOURNAL_VERSION };
	ret = np_journal_peek(journal, journal->path);
	if (!ret || ret == -ENOENT)
		return 0;
	np_journal_unlock(journal);
	return np_fail(err, ret,
		       "cannot read %s: %s; if no netpath program uses the NIC, remove that file",
		       with_suffix(path, journal->path, "journal"),
		       ret == -EBADMSG ? "damaged, or from a later release" : np_strerror(ret));
}

void np_journal_unlock(struct np_journal *journal)
{
	lock_byte(journal, 0, F_UNLCK);
}

/* No fsync: a reboot clears both /run and the NIC. */
static int replace_file(struct np_journal *journal, const char *suffix, const struct iovec parts[2],
			struct netpath_error *err)
{
	char path[PATH_SIZE], draft[PATH_SIZE];
	int fd, ret = 0;

	with_suffix(path, journal->path, suffix);
	fd = np_fd_own(open(with_suffix(draft, journal->path, "new"),
			    O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0600));
	if (fd < 0)
		return np_fail_errno(err, "cannot write %s", draft);
	errno = ENOSPC; /* the reason for a short write */
	if (writev(fd, parts, 2) != (ssize_t)(parts[0].iov_len + parts[1].iov_len) ||
	    rename(draft, path))
		ret = np_fail_errno(err, "cannot write %s", path);
	np_close(fd);
	return ret;
}

static void remove_file(struct np_journal *journal, const char *suffix)
{
	char path[PATH_SIZE];

	unlink(with_suffix(path, journal->path, suffix));
}

int np_journal_save(struct np_journal *journal, struct netpath_error *err)
{
	struct np_record *record = &journal->record;
	const struct iovec parts[] = {
		{ record, sizeof(*record) },
		{ journal->rules, record->nr_rules * sizeof(struct np_rule) },
	};

	if (record->changed || record->nr_rules || np_record_has_claims(record))
		return replace_file(journal, "journal", parts, err);
	remove_file(journal, "journal");
	return 0;
}

int np_journal_save_setup(struct np_journal *journal, struct netpath_error *err)
{
	const struct iovec parts[2] = { { journal->reserved, sizeof(journal->reserved) } };

	remove_file(journal, NP_MARK_UNABLE);
	if (np_journal_is_set_up(journal))
		return replace_file(journal, NP_MARK_SET_UP, parts, err);
	remove_file(journal, NP_MARK_SET_UP);
	return 0;
}

void np_journal_mark_unable(struct np_journal *journal)
{
	char path[PATH_SIZE];

	mknod(with_suffix(path, journal->path, NP_MARK_UNABLE), S_IFREG | 0600, 0);
}

bool np_journal_has_mark(const struct np_ethtool *nic, const char *mark)
{
	char base[NP_JOURNAL_PATH], path[PATH_SIZE];

	return !name_journal(base, sizeof(base), nic) &&
	       !faccessat(AT_FDCWD, with_suffix(path, base, mark), F_OK, AT_EACCESS);
}

int np_journal_add_rule(struct np_journal *journal, const struct np_rule *rule)
{
	if (reserve_rules(journal, journal->record.nr_rules + 1))
		return -ENOMEM;
	journal->rules[journal->record.nr_rules++] = *rule;
	return 0;
}

void np_journal_drop_rule(struct np_journal *journal, u32 index)
{
	journal->rules[index] = journal->rules[--journal->record.nr_rules];
}

// SPDX-License-Identifier: MIT
/* The files of NICs that are not in this network namespace, or no longer exist. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "agent/namespace.h"
#include "cli/doctor/checks.h"

struct orphan {
	u64 cookie;
	int ifindex;
	bool gone; /* else it belongs to another namespace, which may exist */
	struct usage usage;
};

typedef void orphan_fn(struct report *report, const struct orphan *orphan);

/* Every journal has a lock file, made before it and named "nic-COOKIE-IFINDEX.lock". */
static bool parse_name(const char *name, struct orphan *orphan)
{
	char canonical[USAGE_PATH], *end;

	if (strncmp(name, "nic-", 4) != 0)
		return false;
	orphan->cookie = strtoull(name + 4, &end, 10);
	orphan->ifindex = *end ? (int)strtol(end + 1, NULL, 10) : 0;
	snprintf(canonical, sizeof(canonical), "nic-%llu-%d.lock", orphan->cookie, orphan->ifindex);
	return orphan->ifindex > 0 && !strcmp(name, canonical);
}

static bool is_gone(const struct orphan *orphan)
{
	struct np_link link;

	if (orphan->cookie != namespace_cookie())
		return namespace_is_gone(orphan->cookie);
	return np_link_by_index(&link, orphan->ifindex, NULL) == -ENODEV;
}

static void for_each_orphan(struct report *report, orphan_fn *fn)
{
	DIR *directory = opendir(NP_JOURNAL_DIR);
	u64 our_cookie = namespace_cookie();
	struct orphan orphan;
	struct dirent *entry;

	if (!directory)
		return;
	while ((entry = readdir(directory))) {
		if (!parse_name(entry->d_name, &orphan))
			continue;
		orphan.gone = is_gone(&orphan);
		if (!orphan.gone && orphan.cookie == our_cookie)
			continue;
		usage_read(&orphan.usage, orphan.cookie, orphan.ifindex);
		fn(report, &orphan);
	}
	closedir(directory);
}

static bool is_removable(const struct orphan *orphan)
{
	return orphan->gone && !orphan->usage.nr_live && orphan->usage.state != USAGE_CHANGING;
}

static void check_orphan(struct report *report, const struct orphan *orphan)
{
	const char *base = orphan->usage.base;

	if (is_removable(orphan))
		finding_fix(report_add(report, STATUS_STALE,
				       "%s.* belongs to an interface or a namespace that is gone",
				       base),
			    "run 'netpath doctor --fix' as root");
	else if (!orphan->gone && usage_is_stale(&orphan->usage))
		finding_fix(
			report_add(
				report, STATUS_STALE,
				"a process that is gone left %s.journal for interface %d of another network namespace",
				base, orphan->ifindex),
			"run 'netpath doctor --fix' in that namespace or, if it no longer exists, remove the file");
}

void check_orphans(struct report *report, const struct subject *subject)
{
	size_t before = report->section->count;

	for_each_orphan(report, check_orphan);
	if (report->section->count == before)
		report_add(report, STATUS_OK, "nothing is left over from NICs elsewhere or gone");
}

/* The lock file goes last, so that what a failure leaves is found again. */
static int remove_files(const struct usage *usage)
{
	static const char *const suffixes[] = { "new", NP_MARK_SET_UP, NP_MARK_UNABLE, "journal",
						"lock" };
	char path[USAGE_PATH];

	for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++)
		if (unlink(usage_path(usage, suffixes[i], path)) && errno != ENOENT)
			return np_errno();
	return 0;
}

/* Locking the whole file proves that it has no user, and keeps it so. */
static int remove_orphan(const struct orphan *orphan)
{
	struct flock whole = { .l_type = F_WRLCK };
	char path[USAGE_PATH];
	int fd, ret;

	fd = open(usage_path(&orphan->usage, "lock", path), O_RDWR | O_CLOEXEC | O_NOFOLLOW);
	if (fd < 0)
		return errno == ENOENT ? 0 : np_errno();
	if (fcntl(fd, F_OFD_SETLK, &whole) || !is_gone(orphan))
		ret = -EBUSY;
	else
		ret = remove_files(&orphan->usage);
	close(fd);
	return ret;
}

static void fix_orphan(struct report *report, const struct orphan *orphan)
{
	const struct usage *usage = &orphan->usage;
	int ret;

	if (!is_removable(orphan))
		return;
	ret = remove_orphan(orphan);
	if (ret)
		report_change(report, false, "cannot remove %s.*: %s; %s", usage->base,
			      np_strerror(ret), ret == -EBUSY ? "try again" : "run as root");
	else
		report_change(report, true, "removed %s.*%s", usage->base,
			      usage->state == USAGE_NO_JOURNAL ?
				      "" :
				      "; if that NIC only moved, it still has netpath's settings");
}

void fix_orphans(struct report *report, const struct subject *subject)
{
	for_each_orphan(report, fix_orphan);
}

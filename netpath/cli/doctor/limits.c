// SPDX-License-Identifier: MIT
/* Limits on sockets and descriptors. */
#include <stdio.h>
#include <sys/resource.h>

#include "cli/doctor/checks.h"
#include "nic/sysfs.h"

#define SYSCTL "/proc/sys"

/* Enough for 256 peers of four lanes, and a thousand bound regions. */
#define AMPLE_FILES 4096

/* Each is a ceiling, the last number of its sysctl, so raising it reserves nothing. */
static const struct limit {
	const char *name;
	const char *file;
	enum direction affects;
	u64 wanted;
	const char *effect;
} limits[] = {
	{ "net.core.optmem_max", "net/core/optmem_max", SEND, 128 * KiB,
	  "few zero-copy sends can be in flight" },
	{ "net.ipv4.tcp_wmem", "net/ipv4/tcp_wmem", SEND, 4 * MiB,
	  "the send buffer cannot fill a fast link" },
	{ "net.ipv4.tcp_rmem", "net/ipv4/tcp_rmem", RECEIVE, 4 * MiB,
	  "the receive window cannot fill a fast link" },
};

/* Also makes the value that has the wanted ceiling, and keeps the other numbers. */
static int read_limit(const struct limit *limit, u64 *ceiling, char raised[NP_SYSFS_TEXT])
{
	int ret = np_sysfs_read(SYSCTL, limit->file, raised);
	char *last = raised;

	for (char *tab; (tab = strchr(last, '\t')); last = tab + 1)
		*tab = ' ';
	*ceiling = strtoull(last, NULL, 10);
	snprintf(last, NP_SYSFS_TEXT - (last - raised), "%llu", limit->wanted);
	return ret;
}

static struct finding *check_limit(struct report *report, const struct limit *limit)
{
	struct finding *finding;
	char raised[NP_SYSFS_TEXT];
	u64 ceiling;
	int ret = read_limit(limit, &ceiling, raised);

	if (ret)
		return report_add(report, STATUS_NOTE, "cannot read %s: %s", limit->name,
				  np_strerror(ret));
	if (ceiling >= limit->wanted)
		return report_add(report, STATUS_OK, "%s allows %llu bytes", limit->name, ceiling);
	finding = report_add(report, STATUS_SLOW, "%s allows only %llu bytes, so %s", limit->name,
			     ceiling, limit->effect);
	finding_fix(finding, "run 'sysctl -w %s=\"%s\"', or 'netpath doctor --fix'", limit->name,
		    raised);
	return finding;
}

void check_socket_limits(struct report *report, const struct subject *subject)
{
	for (size_t i = 0; i < ARRAY_SIZE(limits); i++)
		check_limit(report, &limits[i])->affects = limits[i].affects;
}

void fix_socket_limits(struct report *report, const struct subject *subject)
{
	for (const struct limit *limit = limits; limit < limits + ARRAY_SIZE(limits); limit++) {
		char raised[NP_SYSFS_TEXT];
		u64 ceiling;
		int ret;

		if (read_limit(limit, &ceiling, raised) || ceiling >= limit->wanted)
			continue;
		ret = np_sysfs_write(SYSCTL, limit->file, raised);
		if (ret)
			report_change(report, false, "cannot raise %s: %s; run as root on the host",
				      limit->name, np_strerror(ret));
		else
			report_change(report, true, "raised %s from %llu to %llu, until reboot",
				      limit->name, ceiling, limit->wanted);
	}
}

void check_open_files(struct report *report, const struct subject *subject)
{
	struct rlimit files = {};

	getrlimit(RLIMIT_NOFILE, &files);
	if (files.rlim_cur >= AMPLE_FILES) {
		report_add(report, STATUS_OK, "this process may open %llu files",
			   (u64)files.rlim_cur);
		return;
	}
	finding_fix(
		report_add(
			report, STATUS_NOTE,
			"this process may open only %llu files; a peer takes one and one more for each lane, and a bound region two",
			(u64)files.rlim_cur),
		"for hundreds of peers or regions, run 'ulimit -n %d' first, or set LimitNOFILE= in the service",
		AMPLE_FILES);
}

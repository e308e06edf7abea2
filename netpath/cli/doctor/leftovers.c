// SPDX-License-Identifier: MIT
/* What killed processes left on one NIC. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/doctor/checks.h"
#include "nic/nic.h"

static const char *plural(u32 count)
{
	return count == 1 ? "" : "s";
}

static const char *describe(const struct usage *usage, char text[REPORT_TEXT])
{
	if (!usage->nr_dead)
		return "changed settings";
	snprintf(text, REPORT_TEXT, "%u queue%s and %u rule%s", usage->nr_dead,
		 plural(usage->nr_dead), usage->nr_dead_rules, plural(usage->nr_dead_rules));
	return text;
}

static void check_journal(struct report *report, const struct subject *subject)
{
	const struct usage *usage = &subject->usage;
	char text[REPORT_TEXT], path[USAGE_PATH];
	struct finding *finding;

	usage_path(usage, "journal", path);
	if (usage_is_stale(usage)) {
		finding_fix(
			report_add(report, STATUS_STALE,
				   "a process that is gone left %s behind on %s",
				   describe(usage, text), subject->name),
			"run 'netpath doctor --fix %s' as root; the next devmem receiver also cleans up",
			subject->name);
	} else if (usage->state == USAGE_DAMAGED) {
		finding = report_add(report, STATUS_BLOCKED,
				     "%s is damaged, or from a later release", path);
		finding->affects = RECEIVE;
		finding_fix(
			finding,
			"if no netpath program uses %s, remove that file and check the NIC's settings by hand",
			subject->name);
	} else if (usage->state == USAGE_UNREADABLE) {
		finding_fix(
			report_add(
				report, STATUS_UNKNOWN,
				"this user cannot tell from %s whether a killed process left anything",
				path),
			"run 'netpath doctor' as root");
	} else if (usage->state == USAGE_CHANGING) {
		finding_fix(report_add(report, STATUS_UNKNOWN, "a live process is changing %s",
				       subject->name),
			    "check again; if this lasts, resume or end that process");
	} else {
		report_add(report, STATUS_OK, "no killed process left anything behind");
	}
}

/* The lock file outlives its maker, and admits no other user. */
static void check_lock_file(struct report *report, const struct subject *subject)
{
	struct finding *finding;
	char path[USAGE_PATH];

	usage_path(&subject->usage, "lock", path);
	if (!faccessat(AT_FDCWD, path, R_OK | W_OK, AT_EACCESS) || errno == ENOENT ||
	    np_probe_rx(&subject->nic.link, NULL))
		return;
	finding = report_add(report, STATUS_BLOCKED, "this process cannot open %s", path);
	finding->affects = RECEIVE;
	finding_fix(finding, "run all receivers on %s as one user, and give that user the file",
		    subject->name);
}

void check_leftovers(struct report *report, const struct subject *subject)
{
	u32 nr_live = subject->usage.nr_live;

	if (nr_live)
		report_add(report, STATUS_OK, "live processes hold %u queue%s", nr_live,
			   plural(nr_live));
	check_journal(report, subject);
	check_lock_file(report, subject);
}

/* A user that comes and goes repairs, and restores the NIC if it is the last. */
static int repair(const struct np_link *link, struct netpath_error *err)
{
	struct np_nic nic;

	/* Without the privilege, this would forget rules that it could not delete. */
	if (np_probe_kernel(true) == -EPERM)
		return np_fail(err, -EPERM, "that needs CAP_NET_ADMIN; run as root");
	return np_nic_open(&nic, link, true, err) ?: np_nic_close(&nic, err);
}

void fix_leftovers(struct report *report, const struct subject *subject)
{
	const struct usage *usage = &subject->usage;
	struct netpath_error err;
	char text[REPORT_TEXT];

	if (!usage_is_stale(usage))
		return;
	if (repair(&subject->nic.link, &err))
		report_change(report, false, "cannot clear what was left on %s: %s", subject->name,
			      err.message);
	else
		report_change(report, true, "cleared %s on %s, %s", describe(usage, text),
			      subject->name,
			      usage->nr_live ? "which live processes go on using" :
			      usage->set_up  ? "which stays set up" :
					       "which is now as netpath found it");
}

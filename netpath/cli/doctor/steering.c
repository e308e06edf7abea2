// SPDX-License-Identifier: MIT
/* Whether a connection can be given a receive queue to itself. */
#include "cli/doctor/checks.h"

static bool steering_is_on(const struct subject *subject)
{
	struct np_feature ntuple;

	np_feature_get(&subject->nic, NP_FEATURE_NTUPLE, &ntuple, NULL);
	return ntuple.active || subject->traits->rules_ignore_ntuple;
}

void check_ntuple(struct report *report, const struct subject *subject)
{
	struct netpath_error err;

	if (np_check_steering(&subject->nic, &err))
		report_error(report, STATUS_BLOCKED, &err);
	else if (steering_is_on(subject))
		report_add(report, STATUS_OK, "flow steering is on");
	else
		advise_setup(report_add(report, STATUS_AUTO,
					"flow steering is off; the first receiver turns it on"),
			     subject);
}

void check_rss(struct report *report, const struct subject *subject)
{
	struct netpath_error err;
	struct np_rss rss;

	if (np_rss_get(&subject->nic, &rss, &err))
		finding_fix(report_error(report, STATUS_BLOCKED, &err),
			    "use another NIC, or the tcp path");
	else
		report_add(report, STATUS_OK,
			   "a table of %u entries can keep other traffic off a queue", rss.size);
}

/* The next receiver frees what a killed one held, but its journal may be closed to us. */
static enum status status_when_full(const struct subject *subject)
{
	return subject->usage.state == USAGE_UNREADABLE ? STATUS_UNKNOWN : STATUS_BLOCKED;
}

static u32 count_free(const struct subject *subject, struct np_queues *queues)
{
	const struct usage *usage = &subject->usage;
	u32 count = 0;

	np_rules_targets(&subject->nic, queues->taken, queues->count);
	for (u32 queue = 1; queue < queues->count; queue++)
		count += usage->dead[queue] || (!queues->taken[queue] && !usage->live[queue]);
	return count;
}

void check_queues(struct report *report, const struct subject *subject)
{
	char advice[NP_ADVICE_TEXT];
	struct np_queues queues;
	int ret = np_rx_queues(subject->nic.link.ifindex, &queues);
	u32 nr_free = count_free(subject, &queues);

	if (ret || !subject->nic.link.up)
		finding_fix(report_add(report, STATUS_UNKNOWN, "cannot list the receive queues: %s",
				       np_strerror(ret ?: -ENETDOWN)),
			    "check again with the link up, on Linux " NP_DEVMEM_LINUX " or later");
	else if (nr_free)
		report_add(report, STATUS_OK, "%u of %u receive queues can be bound", nr_free,
			   queues.count);
	else
		finding_fix(
			report_add(
				report, status_when_full(subject),
				"no receive queue of %u is free: queue 0 stays the host's, and any other has a binding or a rule",
				queues.count),
			"%s", np_advise_queues(&subject->nic, 1, advice));
}

void check_rules(struct report *report, const struct subject *subject)
{
	bool on = steering_is_on(subject);
	u32 used = 0, size = 0;
	int ret;

	if (np_check_steering(&subject->nic, NULL))
		return;
	ret = np_rules_count(&subject->nic, &used, &size);
	if (ret && on)
		finding_fix(report_add(report, STATUS_BLOCKED, "cannot read the rule table: %s",
				       np_strerror(ret)),
			    "check that 'ethtool -n %s' works", subject->name);
	else if (!size)
		report_add(report, STATUS_NOTE, "the driver does not tell how many rules fit%s",
			   on ? "" : " while flow steering is off");
	else if (used < size + subject->usage.nr_dead_rules)
		report_add(report, STATUS_OK, "%u of %u rules are in use; each lane takes one",
			   used, size);
	else
		finding_fix(report_add(report, status_when_full(subject),
				       "the rule table is full, at %u; each lane takes one", size),
			    "delete rules that 'ethtool -n %s' lists, or use fewer lanes",
			    subject->name);
}

void check_arfs(struct report *report, const struct subject *subject)
{
	struct netpath_error err;

	if (subject->traits->accelerates_rfs && !subject->sysfs[0])
		finding_fix(report_add(report, STATUS_NOTE, "not checked: /sys does not show %s",
				       subject->name),
			    "mount sysfs in this network namespace, as 'ip netns exec' does");
	else if (np_check_arfs(&subject->nic, &err))
		report_error(report, STATUS_BLOCKED, &err);
	else
		report_add(report, STATUS_OK, "accelerated RFS is off");
}

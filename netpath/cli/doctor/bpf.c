// SPDX-License-Identifier: MIT
/* What BPF can add here. Transfers work without any of it, so nothing blocks. */
#include "cli/doctor/checks.h"
#include "cli/stat/objects.h"
#include "nic/bpf/support.h"

static void check(struct report *report, enum np_bpf_level needed,
		  int (*possible)(struct netpath_error *), const char *with, const char *without)
{
	struct netpath_error err;

	if (np_bpf_check_level(needed, &err) || possible(&err)) {
		np_error_set(&err, err.code, "%s: %s", without, err.message);
		report_error(report, STATUS_NOTE, &err);
	} else {
		report_add(report, STATUS_OK, "%s", with);
	}
}

static void defer_to_agent(struct report *report)
{
	report_add(report, STATUS_OK, "the agent loads this for its workers, where it can");
}

void check_bpf_guard(struct report *report, const struct subject *subject)
{
	struct netpath_error err;
	enum np_bpf_level level;

	/* No context can be created with a value that the library does not know. */
	if (np_bpf_level(&level, &err))
		report_error(report, STATUS_BLOCKED, &err)->affects = BOTH;
	else if (agent_admits_us())
		defer_to_agent(report);
	else
		check(report, NP_BPF_GUARD, np_bpf_check_networking,
		      "this process can have the kernel count and enforce credit",
		      "transfers work, but this process cannot have the kernel enforce credit");
}

void check_bpf_tracing(struct report *report, const struct subject *subject)
{
	if (agent_admits_us())
		defer_to_agent(report);
	else
		check(report, NP_BPF_ALL, np_bpf_check_tracing,
		      "this process can have the kernel count and time tokens",
		      "transfers work, but this process cannot have the kernel count tokens");
}

void check_bpf_views(struct report *report, const struct subject *subject)
{
	check(report, NP_BPF_GUARD, objects_check_access,
	      "'netpath stat' can read the BPF maps of every process",
	      "'netpath stat' lacks the kernel's account of lanes");
}

// SPDX-License-Identifier: MIT
/* The kernel, and what this process may use of it. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/utsname.h>
#include <unistd.h>
#include <zlib.h>

#include "base/loop_backend.h"
#include "cli/doctor/checks.h"
#include "config.h"
#include "memory/memory.h"
#include "nic/sysfs.h"

/* zlib reads plain files too. */
static bool built_without_devmem(const char *release)
{
	bool configured = false, found = false;
	char text[256];
	gzFile config;

	snprintf(text, sizeof(text), "/boot/config-%s", release);
	config = gzopen("/proc/config.gz", "re") ?: gzopen(text, "re");
	if (!config)
		return false;
	while (!found && gzgets(config, text, sizeof(text))) {
		configured |= !strcmp(text, "CONFIG_NET=y\n");
		found = !strcmp(text, "CONFIG_NET_DEVMEM=y\n");
	}
	gzclose(config);
	return configured && !found;
}

static void lacks(struct report *report, const char *release, enum direction direction)
{
	struct finding *finding = report_add(report, STATUS_BLOCKED,
					     "Linux %s cannot %s with devmem TCP", release,
					     direction == SEND ? "send" : "receive");

	finding->affects = direction;
	finding_fix(finding,
		    "use Linux " NP_DEVMEM_LINUX " or later, built with CONFIG_NET_DEVMEM");
}

void check_kernel(struct report *report, const struct subject *subject)
{
	struct utsname system = {};
	bool built, sends, receives;

	uname(&system);
	built = !built_without_devmem(system.release);
	sends = built && np_probe_kernel(false) != -EOPNOTSUPP;
	receives = built && np_probe_kernel(true) != -EOPNOTSUPP;
	if (!sends)
		lacks(report, system.release, SEND);
	if (!receives)
		lacks(report, system.release, RECEIVE);
	if (sends && receives)
		report_add(report, STATUS_OK, "Linux %s can bind dma-bufs to NICs", system.release);
}

static bool may_write_journals(void)
{
	const char *directory = access(NP_JOURNAL_DIR, F_OK) ? "/run" : NP_JOURNAL_DIR;

	return !faccessat(AT_FDCWD, directory, W_OK | X_OK, AT_EACCESS);
}

void check_privileges(struct report *report, const struct subject *subject)
{
	int ret = np_probe_kernel(true);
	bool writes = may_write_journals();

	if ((ret == -EPERM || !writes) && agent_admits_us()) {
		report_add(report, STATUS_OK, "this process needs none, since the agent serves it");
		return;
	}
	if (ret == -EPERM)
		finding_fix(
			report_add(report, STATUS_BLOCKED,
				   "receiving needs CAP_NET_ADMIN; sending needs no privilege"),
			"run the receiver as root, grant it that capability, or have 'netpath agent' serve its user");
	if (!writes)
		finding_fix(report_add(report, STATUS_BLOCKED,
				       "a receiver records its changes to a NIC in " NP_JOURNAL_DIR
				       ", which this process cannot write"),
			    "make " NP_JOURNAL_DIR
			    " a directory that the receiver's user can write");
	if (ret == -EOPNOTSUPP)
		report_add(report, STATUS_NOTE, "this kernel cannot be asked for CAP_NET_ADMIN");
	else if (ret != -EPERM && writes)
		report_add(report, STATUS_OK,
			   "this process has CAP_NET_ADMIN and can write " NP_JOURNAL_DIR);
}

void check_interfaces(struct report *report, const struct subject *subject)
{
	if (!report->nr_interfaces)
		finding_fix(report_add(report, STATUS_BLOCKED,
				       "this network namespace has only loopback"),
			    "run in the namespace that has the NIC");
}

static void check_kind(struct report *report, const struct np_memory_ops *kind)
{
	size_t used = strlen(report->memory);
	struct netpath_error err, unavailable;
	struct np_device device;
	bool exports;

	if (np_device_open(&device, kind->name, &err)) {
		np_error_set(&unavailable, err.code, "%s: %s", kind->name, err.message);
		report_error(report, STATUS_NOTE, &unavailable);
		return;
	}
	exports = !np_device_check_exports(&device, NULL);
	np_device_close(&device);
	report_add(report, STATUS_OK, "%s: available%s", kind->name,
		   exports ? "" : ", but not for the devmem path");
	if (exports)
		snprintf(report->memory + used, sizeof(report->memory) - used, "%s%s",
			 used ? "|" : "", kind->name);
}

void check_memory(struct report *report, const struct subject *subject)
{
	const struct np_memory_ops *kind;

	for (size_t i = 0; (kind = np_memory_kind_at(i)); i++)
		check_kind(report, kind);
	if (!report->memory[0])
		finding_fix(report_add(report, STATUS_BLOCKED,
				       "no available kind of memory can be bound to a NIC"),
			    "make one of those above available");
}

/* Returns the cause, and its remedy in @fix. */
static const char *explain_io_uring(int code, const char **fix)
{
	long disabled = np_sysfs_number("/proc/sys/kernel", "io_uring_disabled", 0);

	if (!NP_WITH_URING_LOOP) {
		*fix = "install the wheel, or build with liburing 2.3";
		return "is left out of this build";
	}
	if (code == -EPERM && disabled == 2) {
		*fix = "run 'sysctl -w kernel.io_uring_disabled=0'";
		return "is forbidden by the sysctl kernel.io_uring_disabled";
	}
	if ((code == -EPERM || code == -ENOSYS) && prctl(PR_GET_SECCOMP) > 0) {
		*fix = "allow io_uring_setup, io_uring_enter and io_uring_register in the seccomp profile";
		return disabled ?
			       "is forbidden by a seccomp filter or by kernel.io_uring_disabled" :
			       "is forbidden by a seccomp filter";
	}
	if (code == -EPERM && disabled) {
		*fix = "join the group that the sysctl kernel.io_uring_group names";
		return "is kept for one group by the sysctl kernel.io_uring_disabled";
	}
	if (code == -ENOSYS || code == -EINVAL) {
		*fix = "use Linux 6.1 or later, built with CONFIG_IO_URING";
		return "is missing from this kernel, or too old";
	}
	*fix = "check the security module's policy and 'ulimit -l'";
	return "cannot be set up";
}

void check_io_uring(struct report *report, const struct subject *subject)
{
	struct np_loop loop = {};
	int ret = np_backend_uring.open(&loop);
	struct finding *finding;
	const char *fix;

	if (!ret) {
		np_backend_uring.close(&loop);
		report_add(report, STATUS_OK, "the event loop uses io_uring");
		return;
	}
	finding = report_add(report, STATUS_NOTE,
			     "io_uring %s (%s), so netpath uses epoll, and everything still works",
			     explain_io_uring(ret, &fix), np_strerror(ret));
	finding_fix(finding, "none is needed; to use io_uring, %s", fix);
}

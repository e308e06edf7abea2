// SPDX-License-Identifier: MIT
#include <linux/bpf.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/capability.h"
#include "base/fork.h"
#include "config.h"
#include "nic/bpf/support.h"

#define KERNEL_BTF "/sys/kernel/btf/vmlinux"

int np_bpf_level(enum np_bpf_level *level, struct netpath_error *err)
{
	static const char *const names[] = { "off", "guard", "all" };
	const char *name = secure_getenv("NETPATH_BPF");
	char shown[32];

	*level = NP_BPF_ALL;
	if (!name || !*name)
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (!strcmp(name, names[i])) {
			*level = i;
			return 0;
		}
	}
	np_copy_printable(shown, sizeof(shown), name, strlen(name));
	return np_fail(err, -EINVAL, "NETPATH_BPF is '%s'; set it to all, guard or off", shown);
}

int np_bpf_check_level(enum np_bpf_level needed, struct netpath_error *err)
{
	enum np_bpf_level level;
	int ret = np_bpf_level(&level, err);

	if (ret || level >= needed)
		return ret;
	return np_fail(err, -ECANCELED, "NETPATH_BPF is '%s'; unset it",
		       level == NP_BPF_OFF ? "off" : "guard");
}

int np_bpf_check_built(struct netpath_error *err)
{
	if (NP_WITH_BPF)
		return 0;
	return np_fail(
		err, -EOPNOTSUPP,
		"this build has no BPF programs; install the wheel, or build with clang and libbpf 1.0");
}

static bool capable(int capability)
{
	return np_capable(capability) || np_capable(CAP_SYS_ADMIN);
}

/* Capabilities in a user namespace do not count, and seccomp may forbid the call. */
static int check_call(struct netpath_error *err)
{
	union bpf_attr queue;
	int map;

	memset(&queue, 0, sizeof(queue));
	queue.map_type = BPF_MAP_TYPE_QUEUE;
	queue.value_size = queue.max_entries = 1;
	map = np_fd_own((int)syscall(SYS_bpf, BPF_MAP_CREATE, &queue, sizeof(queue)));
	if (map < 0)
		return np_fail(
			err, map,
			"the kernel refuses bpf(): %s; allow it for this container, or run 'netpath agent' on the host",
			np_strerror(map));
	np_close(map);
	return 0;
}

int np_bpf_check_networking(struct netpath_error *err)
{
	if (np_bpf_check_built(err))
		return -EOPNOTSUPP;
	if (!capable(CAP_BPF) || !capable(CAP_NET_ADMIN))
		return np_fail(
			err, -EPERM,
			"BPF needs CAP_BPF and CAP_NET_ADMIN; grant them, or run 'netpath agent'");
	return check_call(err);
}

int np_bpf_check_tracing(struct netpath_error *err)
{
	if (np_bpf_check_built(err))
		return -EOPNOTSUPP;
	if (!capable(CAP_BPF) || !capable(CAP_PERFMON))
		return np_fail(err, -EPERM,
			       "tracing needs CAP_BPF and CAP_PERFMON; grant them, or run as root");
	if (access(KERNEL_BTF, R_OK))
		return np_fail(err, -ENOENT,
			       "there is no " KERNEL_BTF
			       "; use a kernel with CONFIG_DEBUG_INFO_BTF, and mount /sys");
	return check_call(err);
}

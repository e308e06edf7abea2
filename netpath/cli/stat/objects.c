// SPDX-License-Identifier: MIT
#include <bpf/bpf.h>
#include <unistd.h>

#include "cli/stat/objects.h"
#include "nic/bpf/support.h"

int objects_check_access(struct netpath_error *err)
{
	u32 id;
	int ret = np_bpf_check_built(err);

	if (ret)
		return ret;
	ret = bpf_map_get_next_id(0, &id);
	if (!ret || ret == -ENOENT)
		return 0;
	if (ret == -EPERM)
		return np_fail(
			err, ret,
			"reading the BPF maps of other processes needs CAP_SYS_ADMIN; run as root on the host");
	return np_fail(
		err, ret,
		"the kernel refuses bpf(): %s; use a kernel with CONFIG_BPF_SYSCALL, and allow the call",
		np_strerror(ret));
}

int objects_open_map(u32 id, const char *name, size_t value_size)
{
	int fd = bpf_map_get_fd_by_id(id), ret;
	struct bpf_map_info info = {};
	u32 size = sizeof(info);

	if (fd < 0)
		return -ENOENT;
	if (bpf_obj_get_info_by_fd(fd, &info, &size) || strcmp(info.name, name) != 0)
		ret = -ENOENT;
	else if (info.value_size != value_size)
		ret = -EPROTO;
	else
		return fd;
	close(fd);
	return ret;
}

int objects_other_release(const char *what, struct netpath_error *err)
{
	return np_fail(
		err, -EPROTO,
		"%s is of another release of libnetpath; run the netpath command of that release",
		what);
}

// SPDX-License-Identifier: MIT
/* Plain host memory, which works everywhere but cannot be bound to a NIC. */
#include <sys/mman.h>

#include "memory/cpu.h"

static int host_open(struct np_device *device, const char *argument, struct netpath_error *err)
{
	return argument ? np_fail(err, -EINVAL, "host memory takes no ':%.32s'", argument) : 0;
}

static void host_close(struct np_device *device)
{
}

static int host_alloc(struct np_buffer *buffer, enum np_purpose purpose, struct netpath_error *err)
{
	int ret;

	if (purpose == NP_FOR_UNMAPPED_REGION)
		return np_fail(err, -EINVAL,
			       "host memory always has a CPU mapping; use dmaplane or bar memory");
	ret = np_cpu_alloc(buffer, err);
	/* Its bytes are the application's, and a forked child's copy of them holds nothing up. */
	if (!ret && purpose == NP_FOR_REGION)
		madvise(buffer->addr, buffer->size, MADV_DOFORK);
	return ret;
}

const struct np_memory_ops np_memory_host = {
	.name = "host",
	.open = host_open,
	.close = host_close,
	.alloc = host_alloc,
	.copy = np_cpu_copy_job,
	.checksum = np_cpu_checksum_job,
};

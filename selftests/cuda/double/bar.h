/* SPDX-License-Identifier: MIT */
/* What the doubles of the driver and of NVML agree on. */
#ifndef CUDA_DOUBLE_BAR_H
#define CUDA_DOUBLE_BAR_H

#include <dmaplane.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/util.h"

static inline bool departs(const char *how)
{
	return strstr(getenv("CUDA_DOUBLE") ?: "", how);
}

/* The number that follows @name, which ends in '='. */
static inline u64 departure(const char *name, u64 otherwise)
{
	const char *found = strstr(getenv("CUDA_DOUBLE") ?: "", name);

	return found ? strtoull(found + strlen(name), NULL, 10) : otherwise;
}

static inline u64 gpu_bytes(void)
{
	return departs("static_bar") ? 181 * GiB : 4 * GiB;
}

/* Returns an open /dev/dmaplane if it has a BAR, or else -1. */
static inline int open_bar(struct dmaplane_provider_info *bar)
{
	int fd = open("/dev/dmaplane", O_RDWR | O_CLOEXEC);

	*bar = (struct dmaplane_provider_info){};
	if (fd >= 0 && !ioctl(fd, DMAPLANE_IOC_PROVIDER_NEXT, bar))
		return fd;
	if (fd >= 0)
		close(fd);
	return -1;
}

/* Its size is 0 if the GPUs export nothing. */
static inline struct dmaplane_provider_info describe_bar(void)
{
	struct dmaplane_provider_info bar;
	int fd = open_bar(&bar);

	if (fd >= 0)
		close(fd);
	/* Whatever the real one has: the kernel frees an earlier process's pools only later. */
	if (departs("small_bar"))
		bar.size = bar.free = 256 * MiB;
	if (departs("static_bar"))
		bar.size = bar.free = 256 * GiB;
	if (departs("no_export"))
		bar.size = 0;
	return bar;
}

#endif

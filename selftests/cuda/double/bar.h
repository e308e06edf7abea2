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
	else if (departs("small_bar"))
		bar.size = bar.free = 256 * MiB;
	if (departs("no_export"))
		bar.size = 0;
	return bar;
}

#endif

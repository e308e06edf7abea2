/* SPDX-License-Identifier: MIT */
/* The one-line files of /sys and /proc. */
#ifndef NP_SYSFS_H
#define NP_SYSFS_H

#include "base/numa.h"
#include "nic/link.h"

#define NP_SYSFS_TEXT 128

/* Without the newline. On failure @text is empty. */
int np_sysfs_read(const char *directory, const char *name, char text[NP_SYSFS_TEXT]);

/* The number that the file starts with, or else @fallback. */
long np_sysfs_number(const char *directory, const char *name, long fallback);

int np_sysfs_write(const char *directory, const char *name, const char *text);

/* The directory of @link. It is empty, which no read finds, if /sys shows another namespace. */
void np_sysfs_find_link(const struct np_link *link, char *directory, size_t size);

/* The node of its port's PCI device, or NP_NO_NODE. */
int np_link_numa_node(const struct np_link *link);

#endif

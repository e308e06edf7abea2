/* SPDX-License-Identifier: MIT */
#ifndef NP_CPUS_H
#define NP_CPUS_H

#include "base/util.h"

/*
 * The CPUs that this thread may run on, or fewer if a cgroup above it has a quota, as a
 * container's limit is. @root comes before /proc and /sys, and is empty but in tests.
 */
u32 np_usable_cpus(const char *root);

#endif

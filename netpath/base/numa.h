/* SPDX-License-Identifier: MIT */
/* Keeping threads near a NIC. */
#ifndef NP_NUMA_H
#define NP_NUMA_H

#include <pthread.h>

#include "base/util.h"

#define NP_NO_NODE (-1)

/* Narrow @thread to those of its CPUs that are on @node, if there are any. */
void np_numa_confine(pthread_t thread, int node);

#endif

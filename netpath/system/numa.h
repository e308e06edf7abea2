/* SPDX-License-Identifier: MIT */
/* Keeping threads near a NIC. */
#ifndef NP_NUMA_H
#define NP_NUMA_H

#include <pthread.h>

#include "system/link.h"

#define NP_NO_NODE (-1)

/* The node of its PCI device, or NP_NO_NODE. */
int np_numa_node_of_link(const struct np_link *link);

/* Narrow @thread to those of its CPUs that are on @node, if there are any. */
void np_numa_confine(pthread_t thread, int node);

#endif

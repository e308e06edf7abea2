// SPDX-License-Identifier: MIT
#include <numa.h>
#include <sched.h>

#include "base/numa.h"

void np_numa_confine(pthread_t thread, int node)
{
	cpu_set_t allowed;

	if (numa_available() < 0 || pthread_getaffinity_np(thread, sizeof(allowed), &allowed))
		return;
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &allowed) && numa_node_of_cpu(cpu) != node)
			CPU_CLR(cpu, &allowed);
	if (CPU_COUNT(&allowed))
		pthread_setaffinity_np(thread, sizeof(allowed), &allowed);
}

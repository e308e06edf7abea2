// SPDX-License-Identifier: MIT
#include <numa.h>
#include <sched.h>
#include <stdio.h>

#include "system/ethtool.h"
#include "system/numa.h"
#include "system/sysfs.h"

/* @address is as in "0000:3b:00.0". */
static int node_of_pci(const char *address)
{
	char path[128];

	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%.64s", address);
	return (int)np_sysfs_number(path, "numa_node", NP_NO_NODE);
}

int np_numa_node_of_link(const struct np_link *link)
{
	struct ethtool_drvinfo driver;
	struct np_ethtool nic;
	int node = NP_NO_NODE;
	char path[128];

	/* Go by the bus first: /sys/class/net may show another namespace. */
	if (!np_ethtool_open(&nic, link, NULL)) {
		if (!np_ethtool_driver(&nic, &driver) && driver.bus_info[0])
			node = node_of_pci(driver.bus_info);
		np_ethtool_close(&nic);
	}
	if (node != NP_NO_NODE)
		return node;
	snprintf(path, sizeof(path), "/sys/class/net/%s/device", link->name);
	return (int)np_sysfs_number(path, "numa_node", NP_NO_NODE);
}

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

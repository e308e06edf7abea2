// SPDX-License-Identifier: MIT
#include <numa.h>
#include <sched.h>
#include <stdio.h>

#include "system/ethtool.h"
#include "system/numa.h"

static int read_node(const char *path)
{
	FILE *file = fopen(path, "re");
	int node = NP_NO_NODE;
	char text[16];

	if (!file)
		return NP_NO_NODE;
	if (fgets(text, sizeof(text), file))
		node = (int)strtol(text, NULL, 10);
	fclose(file);
	return node;
}

/* @address is as in "0000:3b:00.0". */
static int node_of_pci(const char *address)
{
	char path[128];

	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%.64s/numa_node", address);
	return read_node(path);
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
	snprintf(path, sizeof(path), "/sys/class/net/%s/device/numa_node", link->name);
	return read_node(path);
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

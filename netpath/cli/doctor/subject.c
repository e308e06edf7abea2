// SPDX-License-Identifier: MIT
/* Gathering what the checks need to know about an interface. */
#include <dmaplane.h>
#include <fcntl.h>
#include <numa.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "agent/namespace.h"
#include "cli/doctor/checks.h"
#include "nic/port.h"
#include "nic/sysfs.h"

#define PCI_DEVICES "/sys/bus/pci/devices"

static void find_in_sysfs(struct subject *subject)
{
	long megabits;

	np_sysfs_find_link(&subject->nic.link, subject->sysfs, sizeof(subject->sysfs));
	megabits = np_sysfs_number(subject->sysfs, "speed", 0);
	subject->megabits = megabits > 0 ? megabits : 0;
}

static void find_on_bus(struct subject *subject)
{
	char path[PCI_PATH];

	snprintf(path, sizeof(path), PCI_DEVICES "/%.32s", subject->driver.bus_info);
	if (pci_find(&subject->pci, path) || !subject->sysfs[0])
		return;
	snprintf(path, sizeof(path), "%s/device", subject->sysfs);
	pci_find(&subject->pci, path);
}

static void count_cpus(struct subject *subject)
{
	struct bitmask *allowed;

	subject->node = numa_available() < 0 ? NP_NO_NODE : np_link_numa_node(&subject->nic.link);
	if (subject->node == NP_NO_NODE)
		return;
	allowed = numa_allocate_cpumask();
	numa_sched_getaffinity(0, allowed);
	for (unsigned int cpu = 0; cpu < allowed->size; cpu++) {
		if (!numa_bitmask_isbitset(allowed, cpu))
			continue;
		subject->nr_cpus++;
		subject->nr_near_cpus += numa_node_of_cpu((int)cpu) == subject->node;
	}
	numa_bitmask_free(allowed);
}

static void find_providers(struct subject *subject)
{
	int fd = open("/dev/dmaplane", O_RDWR | O_CLOEXEC);
	struct dmaplane_provider_info info = {};
	char path[PCI_PATH];

	if (fd < 0)
		return;
	while (subject->nr_providers < MAX_PROVIDERS &&
	       !ioctl(fd, DMAPLANE_IOC_PROVIDER_NEXT, &info)) {
		struct provider *provider = &subject->providers[subject->nr_providers];

		snprintf(provider->name, sizeof(provider->name), "bar:%u", info.index++);
		snprintf(path, sizeof(path), PCI_DEVICES "/%04x:%02x:%02x.%x", info.pci_domain,
			 info.pci_bus, info.pci_device, info.pci_function);
		subject->nr_providers += pci_find(&provider->pci, path);
	}
	close(fd);
}

static void find_gpus(struct subject *subject)
{
	struct np_gpu_info gpus[MAX_GPUS];
	size_t count = gpus_find(gpus);
	char path[PCI_PATH];

	for (size_t i = 0; i < count; i++) {
		struct provider *provider = &subject->providers[subject->nr_providers];

		snprintf(provider->name, sizeof(provider->name), "cuda:%d", gpus[i].ordinal);
		snprintf(path, sizeof(path), PCI_DEVICES "/%.32s", gpus[i].pci_address);
		subject->nr_providers += pci_find(&provider->pci, path);
	}
}

int subject_open(struct subject *subject, const struct np_link *link, struct netpath_error *err)
{
	struct np_link ports[NP_MAX_PORTS];
	bool leased;
	int ret;

	memset(subject, 0, sizeof(*subject));
	subject->link = link;
	if (np_link_ports(link, ports, &subject->no_port) > 0)
		link = ports;
	ret = np_ethtool_open(&subject->nic, link, err);
	if (ret)
		return ret;
	subject->name = subject->nic.link.name;
	np_ethtool_driver(&subject->nic, &subject->driver);
	subject->traits = np_driver_find(&subject->nic);
	if (np_probe_tx(subject->link, NULL) != -EOPNOTSUPP)
		subject->possible |= SEND;
	/* The settings behind a leased queue are the NIC's, on the host. */
	subject->served = !agent_probe(link, &leased, NULL);
	if (!leased && !subject->no_port.code &&
	    np_check_driver_rx(&subject->nic, NULL) != -EOPNOTSUPP)
		subject->possible |= RECEIVE;
	usage_read(&subject->usage, namespace_cookie(), link->ifindex);
	find_in_sysfs(subject);
	find_on_bus(subject);
	count_cpus(subject);
	find_gpus(subject);
	find_providers(subject);
	return 0;
}

void subject_close(struct subject *subject)
{
	np_ethtool_close(&subject->nic);
}

// SPDX-License-Identifier: MIT
/* Where the NIC sits: behind an IOMMU, and how far from the CPUs and from device memory. */
#include "cli/doctor/checks.h"
#include "nic/sysfs.h"

void check_iommu(struct report *report, const struct subject *subject)
{
	const char *device = subject->pci.path[0] ? subject->pci.path : subject->sysfs;
	const char *file = subject->pci.path[0] ? "iommu_group/type" : "device/iommu_group/type";
	char type[NP_SYSFS_TEXT];

	if (!*device)
		finding_fix(report_add(report, STATUS_NOTE, "not checked: /sys does not show %s",
				       subject->name),
			    "mount sysfs in this network namespace, as 'ip netns exec' does");
	else if (np_sysfs_read(device, file, type))
		report_add(report, STATUS_OK, "no IOMMU translates for %s", subject->name);
	else if (!strcmp(type, "identity"))
		report_add(report, STATUS_OK, "the IOMMU passes the NIC's DMA through");
	else if (!strncmp(type, "DMA", 3))
		finding_fix(
			report_add(
				report, STATUS_SLOW,
				"the IOMMU translates the NIC's DMA (domain %s), so traffic to a GPU goes through the root complex, where some systems lose it",
				type),
			"boot with iommu.passthrough=1, if the host can do without DMA isolation");
	else
		finding_fix(
			report_add(report,
				   strcmp(type, "blocked") ? STATUS_UNKNOWN : STATUS_BLOCKED,
				   "the NIC's IOMMU domain is of type '%s'", type),
			"unbind its driver, write 'identity' to /sys/bus/pci/devices/%s/iommu_group/type, and bind it again",
			pci_address(&subject->pci));
}

void check_numa(struct report *report, const struct subject *subject)
{
	int node = subject->node;

	if (node == NP_NO_NODE)
		report_add(report, STATUS_OK, "%s belongs to no NUMA node", subject->name);
	else if (subject->nr_near_cpus)
		report_add(report, STATUS_OK,
			   "%s is on node %d, as are %d of the %d CPUs that this process may use",
			   subject->name, node, subject->nr_near_cpus, subject->nr_cpus);
	else
		finding_fix(
			report_add(report, STATUS_SLOW,
				   "%s is on node %d, and this process may use no CPU there",
				   subject->name, node),
			"run under 'numactl --cpunodebind=%d', or add that node's CPUs to the cpuset",
			node);
}

static void check_bandwidth(struct report *report, const struct subject *subject,
			    struct pci_link link)
{
	double wire = (double)subject->megabits / 1000;
	struct pci_device at;

	pci_narrowest(&subject->pci, &link, &at);
	if (pci_link_gigabits(&link) < wire)
		finding_fix(
			report_add(
				report, STATUS_SLOW,
				"the link at %s (%g GT/s x%ld) carries %.0f Gb/s, less than the NIC's %g",
				pci_address(&at), link.gigatransfers, link.lanes,
				pci_link_gigabits(&link), wire),
			"use a slot whose whole path to the CPU is wider or faster");
}

void check_pcie_link(struct report *report, const struct subject *subject)
{
	struct pci_link now, best;

	if (!pci_link_get(&subject->pci, "current", &now)) {
		report_add(report, STATUS_OK, "%s shows no PCIe link", subject->name);
		return;
	}
	if (pci_link_get(&subject->pci, "max", &best) &&
	    pci_link_gigabits(&now) < pci_link_gigabits(&best))
		finding_fix(report_add(report, STATUS_SLOW,
				       "%s runs at %g GT/s x%ld, but can do %g GT/s x%ld",
				       pci_address(&subject->pci), now.gigatransfers, now.lanes,
				       best.gigatransfers, best.lanes),
			    "reseat the card, or move it to a slot that matches it");
	else
		report_add(report, STATUS_OK, "%s runs at %g GT/s x%ld", pci_address(&subject->pci),
			   now.gigatransfers, now.lanes);
	check_bandwidth(report, subject, now);
}

static void check_provider(struct report *report, const struct subject *subject,
			   const struct provider *provider)
{
	static const char *const relations[] = {
		[PCI_SAME_SWITCH] = "shares a PCIe switch with",
		[PCI_SAME_ROOT_COMPLEX] = "shares a root complex, but no switch, with",
		[PCI_SAME_NODE] = "is under another root complex than",
		[PCI_ACROSS_NODES] = "is on another NUMA node than",
	};
	enum pci_distance distance = pci_distance(&subject->pci, &provider->pci);
	struct finding *finding;

	finding = report_add(report, distance == PCI_SAME_SWITCH ? STATUS_OK : STATUS_SLOW,
			     "%s (%s) %s %s", provider->name, pci_address(&provider->pci),
			     relations[distance], subject->name);
	if (distance != PCI_SAME_SWITCH)
		finding_fix(finding,
			    "pair this memory with a NIC under its own switch, using --dev");
}

void check_pcie_path(struct report *report, const struct subject *subject)
{
	if (!subject->pci.path[0])
		report_add(report, STATUS_OK, "%s is no PCI device", subject->name);
	else if (!subject->nr_providers)
		report_add(report, STATUS_OK, "no GPU or BAR provider is in sight to compare with");
	else
		for (size_t i = 0; i < subject->nr_providers; i++)
			check_provider(report, subject, &subject->providers[i]);
}

/* SPDX-License-Identifier: MIT */
/* Where PCI devices sit, from their paths under /sys/devices. */
#ifndef NP_DOCTOR_PCI_H
#define NP_DOCTOR_PCI_H

#include "nic/sysfs.h"

#define PCI_PATH 512

struct pci_device {
	char path[PCI_PATH];
	int node;
};

/* The innermost thing that two devices share. */
enum pci_distance {
	PCI_SAME_SWITCH,
	PCI_SAME_ROOT_COMPLEX,
	PCI_SAME_NODE, /* or nodes are unknown */
	PCI_ACROSS_NODES,
};

struct pci_link {
	double gigatransfers;
	long lanes;
};

/* The PCI device that @path leads to, or that it lies under. Else its path is empty. */
bool pci_find(struct pci_device *device, const char *path);
const char *pci_address(const struct pci_device *device);

enum pci_distance pci_distance(const struct pci_device *a, const struct pci_device *b);

/* @which is "current" or "max". False if the device does not tell. */
bool pci_link_get(const struct pci_device *device, const char *which, struct pci_link *link);
double pci_link_gigabits(const struct pci_link *link);

/* The slowest link between @device, whose own is in @link, and the root; and who has it. */
void pci_narrowest(const struct pci_device *device, struct pci_link *link, struct pci_device *at);

#endif

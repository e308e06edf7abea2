// SPDX-License-Identifier: MIT
#include <stdio.h>

#include "cli/doctor/pci.h"
#include "nic/sysfs.h"

/* Whether a component of a path, up to the next slash, is like "0000:3b:00.0". */
static bool is_address(const char *name)
{
	int length = 0;

	sscanf(name, "%*[0-9a-f]:%*2[0-9a-f]:%*2[0-9a-f].%*1[0-7]%n", &length);
	return length && (!name[length] || name[length] == '/');
}

/* Or like "pci0000:3a". */
static bool is_host_bridge(const char *name)
{
	int length = 0;

	sscanf(name, "pci%*[0-9a-f]:%*2[0-9a-f]%n", &length);
	return length && name[length] == '/';
}

const char *pci_address(const struct pci_device *device)
{
	const char *slash = strrchr(device->path, '/');

	return slash ? slash + 1 : "";
}

static bool ascend(struct pci_device *device)
{
	char *slash = strrchr(device->path, '/');

	if (slash)
		*slash = '\0';
	return slash;
}

bool pci_find(struct pci_device *device, const char *path)
{
	char *real = realpath(path, NULL);

	*device = (struct pci_device){};
	if (real && strlen(real) < sizeof(device->path))
		memcpy(device->path, real, strlen(real));
	free(real);
	while (!is_address(pci_address(device)) && ascend(device))
		;
	device->node = (int)np_sysfs_number(device->path, "numa_node", NP_NO_NODE);
	return device->path[0];
}

enum pci_distance pci_distance(const struct pci_device *a, const struct pci_device *b)
{
	bool known = a->node != NP_NO_NODE && b->node != NP_NO_NODE;
	enum pci_distance distance = known && a->node != b->node ? PCI_ACROSS_NODES : PCI_SAME_NODE;

	for (size_t at = 0, length; a->path[at]; at += length + 1) {
		const char *name = a->path + at;

		length = strcspn(name, "/");
		if (strncmp(name, b->path + at, length + 1) != 0)
			break;
		/* Below a shared bridge, traffic need not reach the root. */
		if (is_address(name))
			distance = PCI_SAME_SWITCH;
		else if (is_host_bridge(name))
			distance = PCI_SAME_ROOT_COMPLEX;
		if (!name[length])
			break;
	}
	return distance;
}

bool pci_link_get(const struct pci_device *device, const char *which, struct pci_link *link)
{
	char name[32], speed[NP_SYSFS_TEXT];

	snprintf(name, sizeof(name), "%s_link_speed", which);
	np_sysfs_read(device->path, name, speed);
	link->gigatransfers = strtod(speed, NULL);
	snprintf(name, sizeof(name), "%s_link_width", which);
	link->lanes = np_sysfs_number(device->path, name, 0);
	return link->gigatransfers > 0 && link->lanes > 0;
}

double pci_link_gigabits(const struct pci_link *link)
{
	double rate = link->gigatransfers;
	double line_code = rate < 8 ? 8.0 / 10 : rate < 64 ? 128.0 / 130 : 1;

	return rate * line_code * (double)link->lanes;
}

void pci_narrowest(const struct pci_device *device, struct pci_link *link, struct pci_device *at)
{
	struct pci_device bridge = *device;
	struct pci_link above;

	*at = *device;
	while (ascend(&bridge) && is_address(pci_address(&bridge))) {
		if (pci_link_get(&bridge, "current", &above) &&
		    pci_link_gigabits(&above) < pci_link_gigabits(link)) {
			*link = above;
			*at = bridge;
		}
	}
}

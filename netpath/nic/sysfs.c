// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fork.h"
#include "nic/ethtool.h"
#include "nic/port.h"
#include "nic/sysfs.h"

static int open_file(const char *directory, const char *name, int flags)
{
	char path[PATH_MAX];
	int fd;

	if (!*directory)
		return -ENOENT;
	if (snprintf(path, sizeof(path), "%s/%s", directory, name) >= (int)sizeof(path))
		return -ENAMETOOLONG;
	fd = np_fd_own(open(path, flags | O_CLOEXEC));
	return fd < 0 ? np_errno() : fd;
}

int np_sysfs_read(const char *directory, const char *name, char text[NP_SYSFS_TEXT])
{
	int fd = open_file(directory, name, O_RDONLY), ret;

	memset(text, 0, NP_SYSFS_TEXT);
	if (fd < 0)
		return fd;
	ret = read(fd, text, NP_SYSFS_TEXT - 1) < 0 ? np_errno() : 0;
	np_close(fd);
	text[strcspn(text, "\n")] = '\0';
	return ret;
}

long np_sysfs_number(const char *directory, const char *name, long fallback)
{
	char text[NP_SYSFS_TEXT], *end;
	long number;

	np_sysfs_read(directory, name, text);
	number = strtol(text, &end, 10);
	return end == text ? fallback : number;
}

int np_sysfs_write(const char *directory, const char *name, const char *text)
{
	int fd = open_file(directory, name, O_WRONLY), ret;

	if (fd < 0)
		return fd;
	ret = write(fd, text, strlen(text)) < 0 ? np_errno() : 0;
	np_close(fd);
	return ret;
}

void np_sysfs_find_link(const struct np_link *link, char *directory, size_t size)
{
	snprintf(directory, size, "/sys/class/net/%s", link->name);
	if (np_sysfs_number(directory, "ifindex", 0) != link->ifindex)
		directory[0] = '\0';
}

/* @address is as in "0000:3b:00.0". */
static int node_of_pci(const char *address)
{
	char path[128];

	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%.64s", address);
	return (int)np_sysfs_number(path, "numa_node", NP_NO_NODE);
}

int np_link_numa_node(const struct np_link *link)
{
	struct ethtool_drvinfo driver;
	struct np_ethtool nic;
	int node = NP_NO_NODE;
	struct np_link port;
	char path[128];

	if (!np_link_port(link, &port, NULL))
		link = &port;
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

// SPDX-License-Identifier: MIT
/* The doctor's PCIe, IOMMU and NUMA checks, on a made-up sysfs tree. */
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>

#include "cli/doctor/checks.h"
#include "kselftest_harness.h"

#define ROOT_PORT "pci0000:00/0000:00:01.0"
#define SWITCH	  ROOT_PORT "/0000:01:00.0"
#define NIC	  SWITCH "/0000:02:08.0/0000:03:00.0"

FIXTURE(host)
{
	char root[32];
	struct report report;
	struct subject subject;
};

static void put(FIXTURE_DATA(host) * self, const char *directory, const char *name,
		const char *text)
{
	char path[PCI_PATH];
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s/%s", self->root, directory, name);
	for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		mkdir(path, 0700);
	}
	file = fopen(path, "we");
	if (!file)
		abort();
	fprintf(file, "%s\n", text);
	fclose(file);
}

static bool add_device(FIXTURE_DATA(host) * self, struct pci_device *device, const char *directory,
		       const char *node)
{
	char path[PCI_PATH];

	put(self, directory, "numa_node", node);
	snprintf(path, sizeof(path), "%s/%s", self->root, directory);
	return pci_find(device, path);
}

static void set_link(FIXTURE_DATA(host) * self, const char *directory, const char *speed,
		     const char *width)
{
	put(self, directory, "current_link_speed", speed);
	put(self, directory, "current_link_width", width);
	put(self, directory, "max_link_speed", "16.0 GT/s PCIe");
	put(self, directory, "max_link_width", "16");
}

/* Whether the check's last finding has @status and @text, and a fix if it needs one. */
static bool finds(FIXTURE_DATA(host) * self, check_fn *check, enum status status, const char *text)
{
	const struct section *section = &self->report.host;
	const struct finding *finding;
	size_t before = section->count;

	check(&self->report, &self->subject);
	if (section->count == before)
		return false;
	finding = &section->findings[section->count - 1];
	if (finding->status == status && strstr(finding->message, text) &&
	    (status == STATUS_OK) == !finding->fix[0])
		return true;
	printf("# found status %d: %s\n", finding->status, finding->message);
	return false;
}

FIXTURE_SETUP(host)
{
	snprintf(self->root, sizeof(self->root), "/tmp/netpath-sysfs-XXXXXX");
	ASSERT_NE(NULL, mkdtemp(self->root));
	self->report = (struct report){ .section = &self->report.host };
	self->subject = (struct subject){ .name = "eth0", .megabits = 200000 };
	ASSERT_TRUE(add_device(self, &self->subject.pci, NIC, "0"));
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *where)
{
	return remove(path);
}

FIXTURE_TEARDOWN(host)
{
	report_free(&self->report);
	EXPECT_EQ(0, nftw(self->root, remove_entry, 16, FTW_DEPTH | FTW_PHYS));
}

TEST_F(host, distance_to_a_provider)
{
	static const struct {
		const char *path, *node;
		enum status status;
		const char *text;
	} cases[] = {
		{ SWITCH "/0000:02:10.0/0000:04:00.0", "0", STATUS_OK, "shares a PCIe switch" },
		{ "pci0000:00/0000:00:01.1/0000:05:00.0", "0", STATUS_SLOW,
		  "shares a root complex" },
		{ "pci0000:40/0000:40:01.0/0000:41:00.0", "0", STATUS_SLOW,
		  "another root complex" },
		{ "pci0000:80/0000:80:01.0/0000:81:00.0", "1", STATUS_SLOW, "another NUMA node" },
		{ "pci0001:00/0001:00:01.0", "-1", STATUS_SLOW, "another root complex" },
	};

	EXPECT_TRUE(finds(self, check_pcie_path, STATUS_OK, "no GPU or BAR provider"));
	self->subject.nr_providers = 1;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		add_device(self, &self->subject.providers[0].pci, cases[i].path, cases[i].node);
		EXPECT_TRUE(finds(self, check_pcie_path, cases[i].status, cases[i].text));
	}
}

TEST_F(host, the_pci_device_above_a_child)
{
	struct pci_device device;

	ASSERT_TRUE(add_device(self, &device, NIC "/virtio3", "7"));
	EXPECT_STREQ("0000:03:00.0", pci_address(&device));
	EXPECT_EQ(0, device.node);
	EXPECT_FALSE(add_device(self, &device, "platform/simnic.0", "0"));
	EXPECT_FALSE(pci_find(&device, "/no/such/0000:03:00.0"));
}

TEST_F(host, link_width_and_speed)
{
	set_link(self, NIC, "Unknown", "0");
	EXPECT_TRUE(finds(self, check_pcie_link, STATUS_OK, "no PCIe link"));
	set_link(self, NIC, "16.0 GT/s PCIe", "16");
	EXPECT_TRUE(finds(self, check_pcie_link, STATUS_OK, "16 GT/s x16"));
	set_link(self, SWITCH, "8.0 GT/s PCIe", "16");
	EXPECT_TRUE(finds(self, check_pcie_link, STATUS_SLOW,
			  "0000:01:00.0 (8 GT/s x16) carries 126 Gb/s, less than the NIC's 200"));
	self->subject.megabits = 25000;
	EXPECT_TRUE(finds(self, check_pcie_link, STATUS_OK, "16 GT/s x16"));
	set_link(self, NIC, "16.0 GT/s PCIe", "8");
	EXPECT_TRUE(finds(self, check_pcie_link, STATUS_SLOW, "x8, but can do 16 GT/s x16"));
	set_link(self, NIC, "2.5 GT/s PCIe", "8");
	EXPECT_TRUE(finds(self, check_pcie_link, STATUS_SLOW, "carries 16 Gb/s"));
}

TEST_F(host, iommu_domains)
{
	EXPECT_TRUE(finds(self, check_iommu, STATUS_OK, "no IOMMU"));
	put(self, NIC, "iommu_group/type", "identity");
	EXPECT_TRUE(finds(self, check_iommu, STATUS_OK, "passes"));
	put(self, NIC, "iommu_group/type", "DMA-FQ");
	EXPECT_TRUE(finds(self, check_iommu, STATUS_SLOW, "domain DMA-FQ"));
	put(self, NIC, "iommu_group/type", "blocked");
	EXPECT_TRUE(finds(self, check_iommu, STATUS_BLOCKED, "'blocked'"));
	put(self, NIC, "iommu_group/type", "unmanaged");
	EXPECT_TRUE(finds(self, check_iommu, STATUS_UNKNOWN, "'unmanaged'"));
}

TEST_F(host, cpus_near_the_nic)
{
	self->subject.node = NP_NO_NODE;
	EXPECT_TRUE(finds(self, check_numa, STATUS_OK, "no NUMA node"));
	self->subject.node = 1;
	self->subject.nr_cpus = 8;
	EXPECT_TRUE(
		finds(self, check_numa, STATUS_SLOW, "node 1, and this process may use no CPU"));
	self->subject.nr_near_cpus = 2;
	EXPECT_TRUE(finds(self, check_numa, STATUS_OK, "2 of the 8"));
}

TEST_HARNESS_MAIN

// SPDX-License-Identifier: MIT
/* Host memory: placement, fragmentation, and the limits on it. */
#include <errno.h>
#include <numa.h>
#include <sys/stat.h>

#include "kselftest_harness.h"
#include "util.h"

#define CGROUP "/sys/fs/cgroup/dmaplane_test"
#define NOBODY 65534

#define PCP_FRACTION "/proc/sys/vm/percpu_pagelist_high_fraction"

FIXTURE(host)
{
	int fd;
	char limit[32];
	char pcp_fraction[32];
};

FIXTURE_SETUP(host)
{
	ASSERT_EQ(0, read_file(LIMIT_PARAM, self->limit, sizeof(self->limit)));
	ASSERT_EQ(0, read_file(PCP_FRACTION, self->pcp_fraction, sizeof(self->pcp_fraction)));
	self->fd = device_open();
	ASSERT_GE(self->fd, 0);
}

FIXTURE_TEARDOWN_PARENT(host)
{
	EXPECT_EQ(0, write_file(LIMIT_PARAM, self->limit));
	EXPECT_EQ(0, write_file(PCP_FRACTION, self->pcp_fraction));
}

static int create_near(int fd, uint32_t memory, uint32_t flags, uint32_t node, size_t size,
		       struct buffer *buf)
{
	struct dmaplane_buf_create args = {
		.size = size, .memory = memory, .flags = flags, .node = node
	};

	return buffer_create_with(fd, args, buf);
}

static int create_on(int fd, uint32_t node, size_t size, struct buffer *buf)
{
	return create_near(fd, DMAPLANE_MEM_HOST, DMAPLANE_BUF_NODE_STRICT, node, size, buf);
}

/* Asks the zones, not the module, whether a node holds a physical address. */
static bool node_holds(int node, uint64_t address)
{
	static char zones[64 * KIB];
	char name[32];

	read_file("/proc/zoneinfo", zones, sizeof(zones));
	snprintf(name, sizeof(name), "Node %d, zone", node);
	for (char *zone = strstr(zones, name); zone; zone = strstr(zone + 1, name)) {
		uint64_t pages = strtoull(strstr(zone, "spanned") + strlen("spanned"), NULL, 10);
		char *start = strstr(zone, "start_pfn:");

		/* An empty zone has no start, and holds nothing from any. */
		if (start &&
		    address / PAGE - strtoull(start + strlen("start_pfn:"), NULL, 10) < pages)
			return true;
	}
	return false;
}

TEST_F(host, on_the_chosen_node)
{
	struct dmaplane_test_map map = { 0 };
	struct buffer buf;

	for (int i = 0; i < 8; i++) {
		uint32_t flags = i & 2 ? DMAPLANE_BUF_NODE_PREFERRED : DMAPLANE_BUF_NODE_STRICT;
		uint32_t memory = i & 4 ? DMAPLANE_MEM_COHERENT : DMAPLANE_MEM_HOST;
		int node = i & 1;

		/* One chunk, so that address_bits is its address. */
		ASSERT_EQ(0, create_near(self->fd, memory, flags, node, 2 * MIB, &buf));
		ASSERT_EQ(2 * MIB, buf.min_chunk);
		EXPECT_EQ(node, buf.node);
		EXPECT_EQ(2 * MIB, buf.node_bytes);
		ASSERT_GE(importer_map(buffer_export(&buf), UINT32_MAX, &map), 0);
		EXPECT_TRUE(node_holds(node, map.address_bits));
		EXPECT_FALSE(node_holds(!node, map.address_bits));
	}
}

TEST_F(host, any_node_follows_the_memory_policy)
{
	struct buffer buf;

	for (int node = 0; node < 2; node++) {
		numa_set_preferred(node);
		ASSERT_EQ(0, buffer_create(self->fd, DMAPLANE_MEM_HOST, 8 * MIB, 0, &buf));
		EXPECT_EQ(node, buf.node);
	}
	numa_set_interleave_mask(numa_all_nodes_ptr);
	ASSERT_EQ(0, buffer_create(self->fd, DMAPLANE_MEM_HOST, 8 * MIB, 0, &buf));
	EXPECT_EQ(DMAPLANE_NODE_NONE, buf.node);
	EXPECT_EQ(0, buf.node_bytes);
}

/* Fills node 1, then frees 32 KiB holes that compaction cannot join. */
TEST_F(host, full_and_fragmented_node)
{
	static struct buffer small[16384];
	struct dmaplane_test_map map = { 0 };
	struct buffer spare, buf;
	size_t count = 0;
	uint64_t word;
	int importer;
	void *mem;
	int err;

	ASSERT_EQ(0, write_file(LIMIT_PARAM, "1000000"));
	/*
	 * Each CPU may keep up to an eighth of a zone in its own lists, which is as much as all
	 * the holes. Those pages do not count as free, and an allocation drains the lists only
	 * if reclaim finds something. So make them as short as they can be.
	 */
	ASSERT_EQ(0, write_file(PCP_FRACTION, "1000000"));
	importer = importer_open();
	ASSERT_GE(importer, 0);
	/* Enough for the holes to lift the node well above its watermarks. */
	ASSERT_EQ(0, create_on(self->fd, 1, 256 * MIB, &spare));
	for (size_t size = 32 * MIB; size >= 2 * MIB; size /= 16) {
		while (!(err = create_on(self->fd, 1, size, &buf)))
			ASSERT_EQ(1, buf.node);
		ASSERT_EQ(-ENOMEM, err);
	}

	ASSERT_EQ(0, buffer_destroy(&spare));
	/* What a strict request is refused, a preferred one takes from node 0. */
	EXPECT_EQ(-ENOMEM, create_on(self->fd, 1, 384 * MIB, &buf));
	ASSERT_EQ(0, create_near(self->fd, DMAPLANE_MEM_HOST, DMAPLANE_BUF_NODE_PREFERRED, 1,
				 384 * MIB, &buf));
	EXPECT_EQ(DMAPLANE_NODE_NONE, buf.node);
	EXPECT_GT(buf.node_bytes, 128 * MIB);
	EXPECT_LT(buf.node_bytes, buf.size);
	ASSERT_EQ(0, buffer_destroy(&buf));

	while (count < ARRAY_SIZE(small) && !create_on(self->fd, 1, 32 * KIB, &small[count]))
		count++;
	for (size_t i = 0; i < count; i += 2)
		ASSERT_EQ(0, buffer_destroy(&small[i]));

	/* The holes have set free what the watermarks held back; use that up. */
	do {
		ASSERT_EQ(0, create_on(self->fd, 1, 4 * MIB, &buf));
	} while (buf.min_chunk >= DMAPLANE_SEGMENT_ALIGN);
	EXPECT_EQ(1, buf.node);

	mem = buffer_map(&buf);
	ASSERT_NE(NULL, mem);
	EXPECT_TRUE(is_zero(mem, buf.size));
	pattern_fill(mem, buf.size, 1);
	importer = importer_map(buffer_export(&buf), UINT32_MAX, &map);
	ASSERT_EQ(0, importer_peek_dma(importer, buf.size - 8, &word));
	EXPECT_EQ(pattern_word(1, buf.size - 8), word);
	EXPECT_EQ(buf.size, map.total);
	EXPECT_EQ(0, (map.address_bits | map.length_bits) % buf.min_chunk);
}

TEST_F(host, limit_spans_descriptors_and_memories)
{
	struct dmaplane_info info = { 0 };
	int other = device_open();
	struct buffer first, buf;

	ASSERT_EQ(0, write_file(LIMIT_PARAM, "4"));
	ASSERT_EQ(0, call(self->fd, DMAPLANE_IOC_INFO, &info));
	EXPECT_EQ(4 * MIB, info.user_limit);

	ASSERT_EQ(0, buffer_create(self->fd, DMAPLANE_MEM_HOST, 3 * MIB, 0, &first));
	EXPECT_EQ(-EDQUOT, buffer_create(other, DMAPLANE_MEM_HOST, MIB + 1, 0, &buf));
	EXPECT_EQ(-EDQUOT, buffer_create(other, DMAPLANE_MEM_BAR, MIB + 1, 0, &buf));
	EXPECT_EQ(0, buffer_create(other, DMAPLANE_MEM_BAR, MIB, 0, &buf));
	EXPECT_EQ(-EDQUOT, buffer_create(self->fd, DMAPLANE_MEM_HOST, 1, 0, &buf));

	ASSERT_EQ(0, buffer_destroy(&first));
	EXPECT_EQ(0, buffer_create(other, DMAPLANE_MEM_HOST, 3 * MIB, 0, &buf));

	ASSERT_EQ(0, write_file(LIMIT_PARAM, "1"));
	EXPECT_EQ(-EDQUOT, buffer_create(other, DMAPLANE_MEM_HOST, 1, 0, &buf));
}

TEST_F(host, limit_remembers_a_lone_dmabuf)
{
	struct buffer buf;
	int dmabuf;

	ASSERT_EQ(0, write_file(LIMIT_PARAM, "4"));
	ASSERT_EQ(0, buffer_create(self->fd, DMAPLANE_MEM_HOST, 4 * MIB, 0, &buf));
	dmabuf = buffer_export(&buf);
	close(self->fd);

	ASSERT_EQ(0, read_file(PCP_FRACTION, self->pcp_fraction, sizeof(self->pcp_fraction)));
	self->fd = device_open();
	EXPECT_EQ(-EDQUOT, buffer_create(self->fd, DMAPLANE_MEM_HOST, 1, 0, &buf));
	close(dmabuf);
	EXPECT_EQ(0, buffer_create(self->fd, DMAPLANE_MEM_HOST, 4 * MIB, 0, &buf));
}

TEST_F(host, limit_is_per_user)
{
	struct buffer buf;
	int other;

	ASSERT_EQ(0, write_file(LIMIT_PARAM, "4"));
	ASSERT_EQ(0, buffer_create(self->fd, DMAPLANE_MEM_HOST, 4 * MIB, 0, &buf));

	/* The effective user stays root, to open the device. */
	ASSERT_EQ(0, setresuid(NOBODY, -1, -1));
	other = device_open();
	EXPECT_EQ(0, user_bytes(other));
	EXPECT_EQ(0, buffer_create(other, DMAPLANE_MEM_HOST, 4 * MIB, 0, &buf));
	EXPECT_EQ(-EDQUOT, buffer_create(other, DMAPLANE_MEM_HOST, 1, 0, &buf));
	EXPECT_EQ(4 * MIB, user_bytes(self->fd));
}

FIXTURE(memcg)
{
	bool had_controller;
};

FIXTURE_SETUP(memcg)
{
	ASSERT_EQ(0, mkdir(CGROUP, 0755));
	self->had_controller = !access(CGROUP "/memory.max", F_OK);
	ASSERT_EQ(0, write_file(CGROUP "/../cgroup.subtree_control", "+memory"));
	ASSERT_EQ(0, write_file(CGROUP "/cgroup.procs", "0"));
}

FIXTURE_TEARDOWN_PARENT(memcg)
{
	EXPECT_EQ(0, rmdir(CGROUP));
	if (!self->had_controller)
		EXPECT_EQ(0, write_file("/sys/fs/cgroup/cgroup.subtree_control", "-memory"));
}

TEST_F(memcg, is_charged_and_limits)
{
	int fd = device_open();
	struct buffer buf, more;

	ASSERT_EQ(0, write_file(CGROUP "/memory.max", "24M"));
	ASSERT_EQ(0, buffer_create(fd, DMAPLANE_MEM_HOST, 16 * MIB, 0, &buf));
	EXPECT_GE(read_number(CGROUP "/memory.current"), (int64_t)(16 * MIB));
	EXPECT_EQ(-ENOMEM, buffer_create(fd, DMAPLANE_MEM_HOST, 16 * MIB, 0, &more));
	EXPECT_EQ(16 * MIB, user_bytes(fd));

	ASSERT_EQ(0, buffer_destroy(&buf));
	EXPECT_EQ(0, buffer_create(fd, DMAPLANE_MEM_HOST, 16 * MIB, 0, &more));

	ASSERT_EQ(0, buffer_create(fd, DMAPLANE_MEM_COHERENT, 4 * MIB, 0, &buf));
	EXPECT_GE(read_number(CGROUP "/memory.current"), (int64_t)(20 * MIB));
}

TEST_HARNESS_MAIN

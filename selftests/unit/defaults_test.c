// SPDX-License-Identifier: MIT
/* Lanes, workers, queues and pools follow the link and the CPUs. */
#include <sched.h>

#include "base/cpus.h"
#include "core/defaults.h"
#include "nic/pool_size.h"

#include "kselftest_harness.h"

TEST(lanes_and_workers)
{
	static const struct {
		struct np_machine machine;
		u32 queues, lanes, workers;
	} rows[] = {
		{ { 64, 1, { 1000 } }, 0, 1, 1 },
		{ { 64, 1, { 25000 } }, 0, 1, 1 },
		{ { 64, 1, { 100000 } }, 0, 4, 4 },
		{ { 64, 1, { 800000 } }, 0, 8, 8 },
		{ { 2, 1, { 400000 } }, 0, 2, 2 },
		{ { 64, 2, { 10000, 100000 } }, 0, 8, 8 },
		{ { 1, 2, { 100000, 100000 } }, 0, 2, 1 },
		{ { 64, 4, { 400000, 400000, 400000, 400000 } }, 0, 16, 16 },
		{ { 2, 1, { 10000 } }, 4, 4, 2 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		struct netpath_ctx_opts opts = { .queues = rows[i].queues };

		np_defaults_fill(&opts, &rows[i].machine);
		EXPECT_EQ(rows[i].lanes, opts.lanes) TH_LOG("row %zu", i);
		EXPECT_EQ(rows[i].workers, opts.workers) TH_LOG("row %zu", i);
	}
}

TEST(a_list_of_interfaces_may_have_spaces_and_line_ends)
{
	static const struct {
		const char *list, *refusal;
	} rows[] = {
		{ " lo\r\n" },
		{ "lo," },
		{ "lo, lo", "interface lo is named twice" },
		{ "lo nosuch0", "there is no interface 'nosuch0'" },
		{ " , ", "the list of interfaces is empty" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		struct np_transport transport = {};
		struct netpath_error err = {};
		int ret = np_transport_add_interfaces(&transport, rows[i].list, &err);

		EXPECT_EQ(!rows[i].refusal, !ret) TH_LOG("row %zu: %s", i, err.message);
		EXPECT_NE(NULL, strstr(err.message, rows[i].refusal ?: "")) TH_LOG("row %zu", i);
		EXPECT_TRUE(ret || transport.nr_interfaces == 1);
	}
}

TEST(links_are_probed_only_for_the_number_of_lanes)
{
	const struct np_transport transport = {};
	struct np_machine machine;

	np_machine_probe(&machine, &(struct netpath_ctx_opts){ .lanes = 2 }, &transport);
	EXPECT_EQ(0, machine.nr_links);
	EXPECT_LT(0, machine.nr_cpus);
	np_machine_probe(&machine, &(struct netpath_ctx_opts){ .workers = 2 }, &transport);
	EXPECT_EQ(1, machine.nr_links);
}

TEST(queues_and_pools)
{
	const struct np_rx_limits limits = {};

	EXPECT_EQ(1, np_pool_default_count(0, 8, 64));
	EXPECT_EQ(2, np_pool_default_count(100000, 4, 64));
	EXPECT_EQ(8, np_pool_default_count(400000, 8, 64));
	EXPECT_EQ(3, np_pool_default_count(400000, 3, 64));
	EXPECT_EQ(2, np_pool_default_count(400000, 8, 16));
	EXPECT_EQ(1, np_pool_default_count(400000, 8, 4));
	EXPECT_EQ(96 * MiB, np_pool_default_size(&limits, 0));
	EXPECT_EQ(192 * MiB, np_pool_default_size(&limits, 100000));
	EXPECT_EQ(384 * MiB, np_pool_default_size(&limits, 400000));
}

static int shell(const char *root, const char *script)
{
	char command[512];

	snprintf(command, sizeof(command), "cd %s && %s", root, script);
	return system(command); /* NOLINT(cert-env33-c): the test's own script */
}

TEST(a_quota_of_any_cgroup_above_limits_the_cpus)
{
	char root[] = "/tmp/netpath-cpus.XXXXXX";
	cpu_set_t cpus;

	ASSERT_NE(NULL, mkdtemp(root));
	ASSERT_EQ(0, sched_getaffinity(0, sizeof(cpus), &cpus));
	EXPECT_EQ(CPU_COUNT(&cpus), np_usable_cpus(root));
	EXPECT_EQ(0, shell(root, "mkdir -p proc/self sys/fs/cgroup/pod/app && "
				 "printf '1:name=x:/\\n0::/pod/app\\n' >proc/self/cgroup && "
				 "echo 'max 100000' >sys/fs/cgroup/pod/app/cpu.max"));
	EXPECT_EQ(CPU_COUNT(&cpus), np_usable_cpus(root));
	EXPECT_EQ(0, shell(root, "echo '50000 100000' >sys/fs/cgroup/pod/cpu.max"));
	EXPECT_EQ(1, np_usable_cpus(root));
	EXPECT_EQ(0, shell(root, "rm -r \"$PWD\""));
}

TEST_HARNESS_MAIN

// SPDX-License-Identifier: MIT
/* The calls of netpath_device.h, on every kind of memory. */
#include <netpath_device.h>

#include "rig.h"

#define LENGTH 100003

static struct rig rig;

static void start(void)
{
	rig_init(&rig);
	rig_open_client(&rig);
}

static void copies(void)
{
	struct netpath_region *bounce;
	struct area from, to;
	u8 expected[1000];

	start();
	from = area_new(&rig.client, LENGTH, 1);
	to = area_new(&rig.client, LENGTH, 0);
	CHECK_OK(netpath_bounce_alloc(rig.client.ctx, LENGTH, &bounce, &rig_error));
	CHECK(netpath_region_ctx(bounce) == rig.client.ctx && netpath_region_can_copy(to.region));
	CHECK_OK(netpath_bounce_copy(bounce,
				     (struct netpath_copy[]){ { from.region, 7, 5000, 1000 },
							      { from.region, LENGTH, 0, 0 },
							      { from.region, 90000, 1, 3 } },
				     3, 0, &rig_error));
	pattern_fill(expected, 1, 7, sizeof(expected));
	CHECK(!memcmp((u8 *)netpath_region_host_address(bounce) + 5000, expected,
		      sizeof(expected)));
	CHECK_OK(netpath_bounce_copy(bounce,
				     (struct netpath_copy[]){ { to.region, 0, 1, 3 },
							      { to.region, 9, 5000, 1000 } },
				     2, NETPATH_COPY_TO_REGIONS, &rig_error));
	CHECK(area_holds(&to, 0, 3, 1, 90000) && area_holds(&to, 3, 6, 0, 0) &&
	      area_holds(&to, 9, 1000, 1, 7));

	/* One bad range, and nothing is copied. */
	CHECK_EQ(netpath_bounce_copy(bounce,
				     (struct netpath_copy[]){ { to.region, 3, 5000, 6 },
							      { to.region, LENGTH, 0, 1 } },
				     2, NETPATH_COPY_TO_REGIONS, NULL),
		 -ERANGE);
	CHECK(area_holds(&to, 3, 6, 0, 0));
	CHECK_EQ(netpath_bounce_copy(bounce, &(struct netpath_copy){ to.region, 0, UINT64_MAX, 2 },
				     1, 0, NULL),
		 -ERANGE);
	CHECK_EQ(netpath_bounce_copy(bounce, &(struct netpath_copy){}, 1, 0, NULL), -EINVAL);
	CHECK_EQ(netpath_bounce_copy(bounce, NULL, 0, 2, NULL), -EINVAL);
	CHECK_EQ(netpath_bounce_copy(bounce, &(struct netpath_copy){}, NETPATH_MAX_DESCS + 1, 0,
				     NULL),
		 -E2BIG);
	CHECK_OK(netpath_bounce_free(bounce, &rig_error));
	area_free(&to);
	area_free(&from);
	rig_close(&rig);
}

static void holds(void)
{
	struct netpath_region *region, *bounce;

	start();
	CHECK_OK(netpath_region_alloc(rig.client.ctx, 1, 0, &region, &rig_error));
	netpath_region_hold(region);
	netpath_region_hold(region);
	netpath_region_release(region);
	CHECK_EQ(netpath_region_destroy(region, NULL), -EBUSY);
	netpath_region_release(region);
	CHECK_OK(netpath_region_destroy(region, &rig_error));

	CHECK_OK(netpath_bounce_alloc(rig.client.ctx, 1, &bounce, &rig_error));
	CHECK_EQ(netpath_region_destroy(bounce, NULL), -EBUSY);
	netpath_region_hold(bounce);
	CHECK_EQ(netpath_bounce_free(bounce, NULL), -EBUSY);
	netpath_region_release(bounce);
	CHECK_OK(netpath_bounce_free(bounce, &rig_error));
	rig_close(&rig);
}

static void scans(void)
{
	const u32 page_size = 1000, nr_pages = DIV_ROUND_UP(LENGTH, page_size);
	struct netpath_scanner *scanner;
	struct netpath_region *region;
	u8 *changed;

	start();
	CHECK_OK(netpath_region_alloc(rig.client.ctx, LENGTH, 0, &region, &rig_error));
	CHECK_EQ(netpath_scanner_create(region, 0, &scanner, NULL), -EINVAL);
	CHECK_OK(netpath_scanner_create(region, page_size, &scanner, &rig_error));
	CHECK_EQ(netpath_region_destroy(region, NULL), -EBUSY);
	CHECK_OK(netpath_scanner_run(scanner, &changed, &rig_error));
	memset(changed, 0, nr_pages);
	CHECK_OK(netpath_region_put(region, 1999, "ab", 2, &rig_error));
	CHECK_OK(netpath_scanner_run(scanner, &changed, &rig_error));
	changed[2] = 0;
	CHECK_OK(netpath_region_put(region, LENGTH - 1, "c", 1, &rig_error));
	CHECK_OK(netpath_scanner_run(scanner, &changed, &rig_error));
	for (u32 page = 0; page < nr_pages; page++)
		CHECK_EQ(changed[page], page == 1 || page == nr_pages - 1);
	netpath_scanner_destroy(scanner);
	CHECK_OK(netpath_region_destroy(region, &rig_error));
	rig_close(&rig);
}

static void empty_regions(void)
{
	struct netpath_region *regions[2];
	struct netpath_scanner *scanner;
	u8 *changed;

	start();
	CHECK_OK(netpath_region_alloc(rig.client.ctx, 0, 0, &regions[0], &rig_error));
	CHECK_OK(netpath_region_register(rig.client.ctx, NULL, 0, &regions[1], &rig_error));
	for (size_t i = 0; i < ARRAY_SIZE(regions); i++) {
		CHECK_EQ(netpath_region_length(regions[i]), 0);
		CHECK_OK(netpath_region_put(regions[i], 0, NULL, 0, &rig_error));
		CHECK_EQ(netpath_region_put(regions[i], 0, "a", 1, NULL), -ERANGE);
		CHECK_OK(netpath_scanner_create(regions[i], 4096, &scanner, &rig_error));
		CHECK_OK(netpath_scanner_run(scanner, &changed, &rig_error));
		netpath_scanner_destroy(scanner);
		CHECK_OK(netpath_region_destroy(regions[i], &rig_error));
	}
	rig_close(&rig);
}

static const struct test_case cases[] = {
	{ "ranges are copied through a bounce buffer, all or none", copies },
	{ "a region that is held cannot be freed", holds, true },
	{ "a scanner flags changed pages until the caller clears them", scans },
	{ "a region may be empty", empty_regions },
};

RIG_MAIN(cases)

// SPDX-License-Identifier: MIT
/* From the drivers' source in Linux 7.3. */
#include <unistd.h>

#include "nic/driver.h"

/* A packet has ten buffers at most, and its headers take one. */
#define GVE_MAX_FRAGS 9

/* Around each frame: headroom, the Ethernet header with a tag and FCS, and skb_shared_info. */
#define MLX5_FRAME_OVERHEAD (64 + 22 + 320)
/* Four work requests. */
#define MLX5_MIN_POSTED MiB

static struct np_posted page_per_entry(const struct np_rings *rings, u32 mtu)
{
	return (struct np_posted){ .pages = max_u64(rings->rx, rings->rx_jumbo) };
}

/* An entry stands for a frame, rounded up to a power of two. */
static struct np_posted mlx5_posted(const struct np_rings *rings, u32 mtu)
{
	u64 stride = 1;

	while (stride < mtu + MLX5_FRAME_OVERHEAD)
		stride *= 2;
	return (struct np_posted){ .bytes = max_u64(rings->rx * stride, MLX5_MIN_POSTED) };
}

/*
 * It has up to four aggregation buffers for each entry, of a base page or 32 KiB at most,
 * and fills fewer if it is given larger ones.
 */
static struct np_posted bnxt_posted(const struct np_rings *rings, u32 mtu)
{
	u64 buffer = min_u64(sysconf(_SC_PAGESIZE), 32 * KiB);

	return (struct np_posted){ .bytes = (rings->rx_jumbo ?: 4ULL * rings->rx) * buffer };
}

/* Its "rx" ring holds completions, not buffers. */
static struct np_posted fbnic_posted(const struct np_rings *rings, u32 mtu)
{
	return (struct np_posted){ .pages = rings->rx_jumbo };
}

static const struct np_driver drivers[] = {
	{
		.name = "mlx5_core",
		.needs_hw_gro = true,
		/* Here that feature means accelerated RFS, which moves flows between queues. */
		.rules_ignore_ntuple = true,
		.accelerates_rfs = true,
		.refuses_htb = true,
		.refuses_switchdev = true,
		/* Receive timestamps get in the way only together with CQE compression. */
		.flags = { { "rx_striding_rq", true },
			   { "rx_cqe_compress", false },
			   { "tx_port_ts", false } },
		.bind_interrupts = true,
		.unbinds_only_up = true,
		/* It reopens its channels with base pages, and fails while larger ones are bound. */
		.max_page_size = 128 * KiB,
		.posted = mlx5_posted,
	},
	{
		.name = "gve",
		/* In 6.17 a bind fails, after a restart and a warning of the kernel. */
		.since = "6.18",
		.reports_split = true,
		.bind_interrupts = true,
		.reset_clears_rss = true,
		.unbinds_only_up = true,
		.posted = page_per_entry,
		.max_frags = GVE_MAX_FRAGS,
	},
	{
		.name = "bnxt_en",
		.firmware_decides = true,
		.accelerates_rfs = true,
		.bind_interrupts_rules = true,
		.rss_interrupts = true,
		.max_page_size = 32 * KiB,
		.auto_page_size = 32 * KiB,
		.posted = bnxt_posted,
	},
	{
		.name = "fbnic",
		.posted = fbnic_posted,
	},
	{
		.name = "simnic",
		.max_page_size = 64 * KiB,
		.auto_page_size = 64 * KiB,
		.posted = page_per_entry,
	},
};

/* That includes netkit, behind which any of them may be. */
static const struct np_driver other = {
	.firmware_decides = true,
	.accelerates_rfs = true,
	.bind_interrupts = true,
	.rss_interrupts = true,
	.reset_clears_rss = true,
	.unbinds_only_up = true,
	.max_page_size = UINT32_MAX,
	.posted = page_per_entry,
	.max_frags = GVE_MAX_FRAGS,
};

const struct np_driver *np_driver_find(const struct np_ethtool *nic)
{
	struct ethtool_drvinfo info;

	np_ethtool_driver(nic, &info);
	for (size_t i = 0; i < ARRAY_SIZE(drivers); i++)
		if (!strcmp(info.driver, drivers[i].name))
			return &drivers[i];
	return &other;
}

const struct np_driver *np_driver_of(const struct np_link *link)
{
	const struct np_driver *driver;
	struct np_ethtool nic;

	if (np_ethtool_open(&nic, link, NULL))
		return &other;
	driver = np_driver_find(&nic);
	np_ethtool_close(&nic);
	return driver;
}

int np_rx_limits_get(const struct np_ethtool *nic, struct np_rx_limits *limits,
		     struct netpath_error *err)
{
	const struct np_driver *driver = np_driver_find(nic);
	struct np_rings rings;
	int ret = np_rings_get(nic, &rings, err);

	*limits = (struct np_rx_limits){ driver->posted(&rings, nic->link.mtu),
					 driver->max_page_size, driver->auto_page_size };
	return ret;
}

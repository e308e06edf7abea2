// SPDX-License-Identifier: GPL-2.0
/* Profiles: what real drivers insist on during set-up, and how they refuse.
 *
 * The errors are those of the drivers in Linux 7.3. Where they also log a
 * message, simnic stays quiet.
 */

#include <linux/ethtool_netlink.h>
#include <linux/rtnetlink.h>
#include <net/netdev_lock.h>

#include "simnic.h"

static int simnic_generic_place_rule(struct simnic *sn, struct ethtool_rx_flow_spec *fs)
{
	if (fs->location == RX_CLS_LOC_ANY)
		return simnic_rules_find_free(sn, &fs->location) ? 0 : -ENOSPC;
	return fs->location < sn->rule_limit ? 0 : -EINVAL;
}

static int simnic_mlx5_check_rings(const struct simnic *sn, struct simnic_ring_config *cfg,
				   struct netlink_ext_ack *extack)
{
	if (cfg->split == ETHTOOL_TCP_DATA_SPLIT_ENABLED &&
	    !(sn->netdev->features & NETIF_F_GRO_HW)) {
		NL_SET_ERR_MSG_MOD(extack, "tcp-data-split needs HW GRO (rx-gro-hw), which is off");
		return -EINVAL;
	}

	cfg->rx_size = roundup_pow_of_two(cfg->rx_size);
	cfg->tx_size = roundup_pow_of_two(cfg->tx_size);
	return 0;
}

/* RX_CLS_LOC_ANY is merely a large location, and an occupied one is reused. */
static int simnic_mlx5_place_rule(struct simnic *sn, struct ethtool_rx_flow_spec *fs)
{
	return fs->location < sn->rule_limit ? 0 : -ENOSPC;
}

/* "Unknown" changes nothing, so it does not undo "enabled". */
static u8 simnic_gve_get_split(const struct simnic *sn)
{
	return sn->split_on ? ETHTOOL_TCP_DATA_SPLIT_ENABLED : ETHTOOL_TCP_DATA_SPLIT_DISABLED;
}

static int simnic_gve_check_rings(const struct simnic *sn, struct simnic_ring_config *cfg,
				  struct netlink_ext_ack *extack)
{
	if (!is_power_of_2(cfg->rx_size) || !is_power_of_2(cfg->tx_size)) {
		NL_SET_ERR_MSG_MOD(extack, "ring sizes must be powers of 2");
		return -EINVAL;
	}
	return 0;
}

/* gve leaves locations to the device, and reports both "out of range" and
 * "already exists" as -EINVAL.
 */
static int simnic_gve_place_rule(struct simnic *sn, struct ethtool_rx_flow_spec *fs)
{
	if (fs->ring_cookie == RX_CLS_FLOW_DISC)
		return -EOPNOTSUPP;
	if (fs->location >= sn->rule_limit || xa_load(&sn->rules, fs->location))
		return -EINVAL;
	return 0;
}

/* bnxt splits whenever it aggregates, and says so. That is not the explicit
 * request that binding needs.
 */
static u8 simnic_bnxt_get_split(const struct simnic *sn)
{
	const struct net_device *dev = sn->netdev;

	if (dev->cfg->hds_config == ETHTOOL_TCP_DATA_SPLIT_ENABLED ||
	    dev->features & NETIF_F_GRO_HW || dev->mtu > SKB_MAX_HEAD(NET_SKB_PAD + ETH_HLEN))
		return ETHTOOL_TCP_DATA_SPLIT_ENABLED;
	return ETHTOOL_TCP_DATA_SPLIT_DISABLED;
}

static int simnic_bnxt_check_rings(const struct simnic *sn, struct simnic_ring_config *cfg,
				   struct netlink_ext_ack *extack)
{
	if (cfg->split == ETHTOOL_TCP_DATA_SPLIT_DISABLED) {
		NL_SET_ERR_MSG_MOD(extack, "tcp-data-split can be on or auto, but not off");
		return -EINVAL;
	}
	return 0;
}

static int simnic_bnxt_place_rule(struct simnic *sn, struct ethtool_rx_flow_spec *fs)
{
	if (!netif_running(sn->netdev))
		return -EAGAIN;
	if (fs->location != RX_CLS_LOC_ANY)
		return -EINVAL;
	if (mem_is_zero(&fs->m_u, sizeof(fs->m_u)))
		return -EOPNOTSUPP;
	if (simnic_rules_contain(sn, fs))
		return -EEXIST;
	return simnic_rules_find_free(sn, &fs->location) ? 0 : -ENOMEM;
}

static const struct simnic_profile simnic_profiles[] = {
	{
		.name			= "generic",
		.ethtool_ops		= &simnic_ethtool_ops,
		.queue_ops		= &simnic_queue_ops,
		.rx_ring		= 256,
		.hds_thresh_max		= 1023,
		.max_page_size		= SZ_64K,
		.rule_limit		= 1024,
		.rules_need_ntuple	= true,
		.ntuple_off_err		= -EOPNOTSUPP,
		.no_rule_err		= -ENOENT,
		.rules_any		= true,
		.place_rule		= simnic_generic_place_rule,
	}, {
		.name			= "mlx5",
		.ethtool_ops		= &simnic_ethtool_ops,
		.queue_ops		= &simnic_queue_ops,
		.features_off		= NETIF_F_GRO_HW | NETIF_F_NTUPLE,
		.rx_ring		= 1024,
		.max_page_size		= SZ_64K,
		.bind_down_err		= -ENODEV,
		.rule_limit		= 1024,
		.no_rule_err		= -ENOENT,
		.hides_table_size	= true,
		.split_needs_hw_gro	= true,
		.check_rings		= simnic_mlx5_check_rings,
		.place_rule		= simnic_mlx5_place_rule,
	}, {
		.name			= "gve",
		.ethtool_ops		= &simnic_ethtool_ops_no_thresh,
		.queue_ops		= &simnic_queue_ops_fixed_page,
		.features_off		= NETIF_F_NTUPLE,
		.rx_ring		= 1024,
		.max_page_size		= SZ_4K,
		.bind_down_err		= -EAGAIN,
		.rule_limit		= 1024,
		.rules_need_ntuple	= true,
		.ntuple_off_err		= -EOPNOTSUPP,
		.no_rule_err		= -EINVAL,
		.get_split		= simnic_gve_get_split,
		.check_rings		= simnic_gve_check_rings,
		.place_rule		= simnic_gve_place_rule,
	}, {
		.name			= "bnxt",
		.ethtool_ops		= &simnic_ethtool_ops,
		.queue_ops		= &simnic_queue_ops,
		.rx_ring		= 511,
		.hds_thresh		= 640,
		.hds_thresh_max		= 1023,
		.max_page_size		= SZ_32K,
		.bind_down_err		= -ENETDOWN,
		.rule_limit		= 5120,
		.rules_need_ntuple	= true,
		.ntuple_off_err		= -EPERM,
		.no_rule_err		= -ENOENT,
		.rules_any		= true,
		.lists_count_as_size	= true,
		.get_split		= simnic_bnxt_get_split,
		.check_rings		= simnic_bnxt_check_rings,
		.place_rule		= simnic_bnxt_place_rule,
	},
};

const struct simnic_profile *const simnic_default_profile = &simnic_profiles[0];

const struct simnic_profile *simnic_profile_find(const char *name)
{
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(simnic_profiles); i++)
		if (sysfs_streq(name, simnic_profiles[i].name))
			return &simnic_profiles[i];
	return NULL;
}

/* Take the settings of @profile, except features, without touching a queue. */
void simnic_profile_load(struct simnic *sn, const struct simnic_profile *profile)
{
	struct net_device *dev = sn->netdev;

	WRITE_ONCE(sn->profile, profile);
	WRITE_ONCE(dev->ethtool_ops, profile->ethtool_ops);
	WRITE_ONCE(dev->queue_mgmt_ops, profile->queue_ops);

	sn->rx_ring_size = profile->rx_ring;
	WRITE_ONCE(sn->tx_ring_size, SIMNIC_DEFAULT_TX_RING);
	WRITE_ONCE(sn->hds_thresh, profile->hds_thresh);
	sn->split_on = false;
	WRITE_ONCE(sn->rule_limit, profile->rule_limit);

	dev->cfg->hds_config = ETHTOOL_TCP_DATA_SPLIT_UNKNOWN;
	dev->cfg->hds_thresh = profile->hds_thresh;
}

/* Leave the port as a freshly loaded driver of that kind would have it. */
int simnic_profile_switch(struct simnic *sn, const struct simnic_profile *profile)
{
	struct net_device *dev = sn->netdev;
	unsigned int i;
	int err;

	ASSERT_RTNL();
	netdev_assert_locked(dev);

	for (i = 0; i < dev->real_num_rx_queues; i++)
		if (netif_rxq_has_unreadable_mp(dev, i))
			return -EBUSY;

	err = simnic_queues_resize(sn, profile->rx_ring);
	if (err)
		return err;

	simnic_rules_flush(sn);
	simnic_profile_load(sn, profile);

	/* The core offers a few features of its own that start switched off. */
	dev->wanted_features = dev->hw_features & ~profile->features_off &
			       ~(NETIF_F_SOFT_FEATURES_OFF | NETIF_F_NOCACHE_COPY |
				 NETIF_F_TSO_MANGLEID);
	netdev_update_features(dev);
	return 0;
}

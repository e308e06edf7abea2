// SPDX-License-Identifier: GPL-2.0
/* ethtool: rings, channels and RSS. The core holds the instance lock. */

#include <linux/ethtool_netlink.h>

#include "simnic.h"

static void simnic_get_drvinfo(struct net_device *dev, struct ethtool_drvinfo *info)
{
	strscpy(info->driver, KBUILD_MODNAME);
	strscpy(info->bus_info, dev_name(dev->dev.parent));
}

static void simnic_get_ringparam(struct net_device *dev, struct ethtool_ringparam *ring,
				 struct kernel_ethtool_ringparam *kring,
				 struct netlink_ext_ack *extack)
{
	const struct simnic *sn = netdev_priv(dev);

	ring->rx_max_pending = SIMNIC_MAX_RING;
	ring->tx_max_pending = SIMNIC_MAX_RING;
	ring->rx_pending = sn->rx_ring_size;
	ring->tx_pending = sn->tx_ring_size;

	kring->hds_thresh_max = sn->profile->hds_thresh_max;
	if (sn->profile->get_split)
		kring->tcp_data_split = sn->profile->get_split(sn);
}

static int simnic_set_ringparam(struct net_device *dev, struct ethtool_ringparam *ring,
				struct kernel_ethtool_ringparam *kring,
				struct netlink_ext_ack *extack)
{
	struct simnic_ring_config cfg = {
		.rx_size = ring->rx_pending,
		.tx_size = ring->tx_pending,
		.split = kring->tcp_data_split,
	};
	struct simnic *sn = netdev_priv(dev);
	int err;

	if (cfg.rx_size < SIMNIC_MIN_RING || cfg.tx_size < SIMNIC_MIN_RING) {
		NL_SET_ERR_MSG_FMT_MOD(extack, "a ring needs at least %u entries", SIMNIC_MIN_RING);
		return -EINVAL;
	}

	if (sn->profile->check_rings) {
		err = sn->profile->check_rings(sn, &cfg, extack);
		if (err)
			return err;
	}

	err = simnic_queues_resize(sn, cfg.rx_size);
	if (err) {
		NL_SET_ERR_MSG_MOD(extack, "cannot allocate the new rings");
		return err;
	}

	WRITE_ONCE(sn->tx_ring_size, cfg.tx_size);
	WRITE_ONCE(sn->hds_thresh, kring->hds_thresh);
	if (cfg.split != ETHTOOL_TCP_DATA_SPLIT_UNKNOWN)
		sn->split_on = cfg.split == ETHTOOL_TCP_DATA_SPLIT_ENABLED;

	/* Header split may have been all that kept hardware GRO on. Like mlx5,
	 * notice that for "off" but not for "auto".
	 */
	if (cfg.split == ETHTOOL_TCP_DATA_SPLIT_DISABLED)
		netdev_update_features(dev);
	return 0;
}

static void simnic_get_channels(struct net_device *dev, struct ethtool_channels *channels)
{
	channels->max_combined = SIMNIC_MAX_QUEUES;
	channels->combined_count = dev->real_num_rx_queues;
}

/* The core has checked that no rule, binding or user's RSS table needs a queue
 * that goes away. The queues that remain are not disturbed.
 */
static int simnic_set_channels(struct net_device *dev, struct ethtool_channels *channels)
{
	unsigned int count = channels->combined_count;
	unsigned int old = dev->real_num_rx_queues;
	struct simnic *sn = netdev_priv(dev);
	bool running = netif_running(dev);
	int err;

	if (running && count > old) {
		err = simnic_queues_open(sn, old, count);
		if (err)
			return err;
	}

	err = netif_set_real_num_queues(dev, count, count);
	if (err) {
		if (running && count > old)
			simnic_queues_close(sn, old, count);
		return err;
	}

	if (!netif_is_rxfh_configured(dev))
		simnic_rss_spread(sn, count);
	if (running && count < old)
		simnic_queues_close(sn, count, old);
	return 0;
}

static u32 simnic_get_rx_ring_count(struct net_device *dev)
{
	return dev->real_num_rx_queues;
}

static u32 simnic_get_rxfh_key_size(struct net_device *dev)
{
	return SIMNIC_RSS_KEY_SIZE;
}

static u32 simnic_get_rxfh_indir_size(struct net_device *dev)
{
	return SIMNIC_RSS_TABLE_SIZE;
}

static int simnic_get_rxfh(struct net_device *dev, struct ethtool_rxfh_param *rxfh)
{
	const struct simnic *sn = netdev_priv(dev);
	unsigned int i;

	rxfh->hfunc = ETH_RSS_HASH_TOP;
	if (rxfh->key)
		memcpy(rxfh->key, sn->rss_key, sizeof(sn->rss_key));
	if (rxfh->indir)
		for (i = 0; i < SIMNIC_RSS_TABLE_SIZE; i++)
			rxfh->indir[i] = sn->rss_table[i];
	return 0;
}

static int simnic_set_rxfh(struct net_device *dev, struct ethtool_rxfh_param *rxfh,
			   struct netlink_ext_ack *extack)
{
	struct simnic *sn = netdev_priv(dev);
	unsigned int i;

	if (rxfh->hfunc != ETH_RSS_HASH_NO_CHANGE && rxfh->hfunc != ETH_RSS_HASH_TOP) {
		NL_SET_ERR_MSG_MOD(extack, "the only hash function is toeplitz");
		return -EOPNOTSUPP;
	}

	if (rxfh->key)
		memcpy(sn->rss_key, rxfh->key, sizeof(sn->rss_key));
	if (rxfh->indir)
		for (i = 0; i < SIMNIC_RSS_TABLE_SIZE; i++)
			WRITE_ONCE(sn->rss_table[i], rxfh->indir[i]);
	return 0;
}

/* The RDMA core warns about a link that has no speed. */
static int simnic_get_link_ksettings(struct net_device *dev,
				     struct ethtool_link_ksettings *settings)
{
	settings->base.speed = SPEED_10000;
	settings->base.duplex = DUPLEX_FULL;
	settings->base.port = PORT_OTHER;
	return 0;
}

#define SIMNIC_ETHTOOL_OPS						\
	.op_needs_rtnl		= ETHTOOL_OP_NEEDS_RTNL_GLINK |		\
				  ETHTOOL_OP_NEEDS_RTNL_SCHANNELS |	\
				  ETHTOOL_OP_NEEDS_RTNL_SRINGPARAM,	\
	.get_drvinfo		= simnic_get_drvinfo,			\
	.get_link		= ethtool_op_get_link,			\
	.get_link_ksettings	= simnic_get_link_ksettings,		\
	.get_ts_info		= ethtool_op_get_ts_info,		\
	.get_ringparam		= simnic_get_ringparam,			\
	.set_ringparam		= simnic_set_ringparam,			\
	.get_channels		= simnic_get_channels,			\
	.set_channels		= simnic_set_channels,			\
	.get_rx_ring_count	= simnic_get_rx_ring_count,		\
	.get_rxfh_key_size	= simnic_get_rxfh_key_size,		\
	.get_rxfh_indir_size	= simnic_get_rxfh_indir_size,		\
	.get_rxfh		= simnic_get_rxfh,			\
	.set_rxfh		= simnic_set_rxfh,			\
	.get_rxnfc		= simnic_get_rxnfc,			\
	.set_rxnfc		= simnic_set_rxnfc,			\
	.get_sset_count		= simnic_get_sset_count,		\
	.get_strings		= simnic_get_strings,			\
	.get_ethtool_stats	= simnic_get_ethtool_stats

const struct ethtool_ops simnic_ethtool_ops = {
	SIMNIC_ETHTOOL_OPS,
	.supported_ring_params	= ETHTOOL_RING_USE_TCP_DATA_SPLIT | ETHTOOL_RING_USE_HDS_THRS,
};

const struct ethtool_ops simnic_ethtool_ops_no_thresh = {
	SIMNIC_ETHTOOL_OPS,
	.supported_ring_params	= ETHTOOL_RING_USE_TCP_DATA_SPLIT,
};

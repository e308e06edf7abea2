// SPDX-License-Identifier: GPL-2.0
/* A port's net device, and the link between the two ports. */

#include <linux/etherdevice.h>
#include <linux/rtnetlink.h>
#include <net/pkt_cls.h>

#include "simnic.h"

#define SIMNIC_FEATURES		(NETIF_F_SG | NETIF_F_HW_CSUM | NETIF_F_TSO | NETIF_F_TSO6 | \
				 NETIF_F_RXHASH)
#define SIMNIC_PROFILE_FEATURES	(NETIF_F_GRO_HW | NETIF_F_NTUPLE | NETIF_F_HW_TC)

/* The ports that are up. Written under RTNL, read by senders with BH off. */
static struct simnic __rcu *simnic_link[SIMNIC_MAX_PORTS];

/* The other port, or NULL while it is down or absent. */
struct simnic *simnic_peer(const struct simnic *sn)
{
	return rcu_dereference_bh_check(simnic_link[sn->port ^ 1], lockdep_rtnl_is_held());
}

static int simnic_open(struct net_device *dev)
{
	struct simnic *sn = netdev_priv(dev);
	struct simnic *peer;
	int err;

	err = simnic_queues_open(sn, 0, dev->real_num_rx_queues);
	if (err)
		return err;

	rcu_assign_pointer(simnic_link[sn->port], sn);
	netif_tx_start_all_queues(dev);

	peer = simnic_peer(sn);
	if (peer) {
		netif_carrier_on(dev);
		netif_carrier_on(peer->netdev);
	}
	return 0;
}

static int simnic_stop(struct net_device *dev)
{
	struct simnic *sn = netdev_priv(dev);
	struct simnic *peer = simnic_peer(sn);

	netif_carrier_off(dev);
	if (peer)
		netif_carrier_off(peer->netdev);

	netif_tx_disable(dev);
	RCU_INIT_POINTER(simnic_link[sn->port], NULL);
	simnic_queues_close(sn, 0, dev->real_num_rx_queues);
	return 0;
}

static int simnic_change_mtu(struct net_device *dev, int mtu)
{
	struct simnic *sn = netdev_priv(dev);
	struct simnic_config cfg = sn->cfg;
	int err;

	cfg.mtu = mtu;
	err = simnic_reconfigure(sn, &cfg, SIMNIC_CHANGE_MTU);
	if (err)
		return err;

	WRITE_ONCE(dev->mtu, mtu);
	return 0;
}

static netdev_features_t simnic_fix_features(struct net_device *dev, netdev_features_t features)
{
	const struct simnic *sn = netdev_priv(dev);

	return sn->profile->fix_features ? sn->profile->fix_features(sn, features) : features;
}

static int simnic_set_features(struct net_device *dev, netdev_features_t features)
{
	netdev_features_t changed = features ^ dev->features;
	struct simnic *sn = netdev_priv(dev);
	int err;

	err = simnic_reconfigure(sn, &sn->cfg,
				 (changed & NETIF_F_GRO_HW ? SIMNIC_CHANGE_HW_GRO : 0) |
				 (changed & NETIF_F_NTUPLE ? SIMNIC_CHANGE_NTUPLE : 0));
	if (err)
		return err;

	if (sn->profile->rules_need_ntuple && !(features & NETIF_F_NTUPLE))
		simnic_rules_flush(sn);
	return 0;
}

/* Offer the features of the profile, each as its driver starts with it. */
void simnic_features_reset(struct simnic *sn)
{
	const struct simnic_profile *profile = sn->profile;
	netdev_features_t offered = SIMNIC_FEATURES | profile->features;
	struct net_device *dev = sn->netdev;

	dev->hw_features &= ~SIMNIC_PROFILE_FEATURES;
	dev->hw_features |= offered & ~profile->features_fixed;
	dev->features &= ~SIMNIC_PROFILE_FEATURES;
	dev->features |= offered & ~profile->features_off;

	/* The core offers a few features of its own that start switched off. */
	dev->wanted_features = dev->hw_features & ~profile->features_off &
			       ~(NETIF_F_SOFT_FEATURES_OFF | NETIF_F_NOCACHE_COPY |
				 NETIF_F_TSO_MANGLEID);
	netdev_change_features(dev);
}

/* A root without classes shapes nothing, and is enough to make mlx5 refuse a binding. */
static int simnic_setup_tc(struct net_device *dev, enum tc_setup_type type, void *data)
{
	const struct tc_htb_qopt_offload *htb = data;
	struct simnic *sn = netdev_priv(dev);

	if (type != TC_SETUP_QDISC_HTB ||
	    (htb->command != TC_HTB_CREATE && htb->command != TC_HTB_DESTROY))
		return -EOPNOTSUPP;

	sn->htb = htb->command == TC_HTB_CREATE;
	return 0;
}

static const struct net_device_ops simnic_netdev_ops = {
	.ndo_open		= simnic_open,
	.ndo_stop		= simnic_stop,
	.ndo_start_xmit		= simnic_xmit,
	.ndo_get_stats64	= simnic_get_stats64,
	.ndo_change_mtu		= simnic_change_mtu,
	.ndo_fix_features	= simnic_fix_features,
	.ndo_set_features	= simnic_set_features,
	.ndo_setup_tc		= simnic_setup_tc,
	.ndo_set_mac_address	= eth_mac_addr,
	.ndo_validate_addr	= eth_validate_addr,
};

/* The core would unregister a port that may not leave its dying namespace. */
static void simnic_net_pre_exit(struct net *net)
{
	struct net_device *dev;

	rtnl_lock();
	for_each_netdev(net, dev)
		if (dev->netdev_ops == &simnic_netdev_ops)
			dev->netns_immutable = false;
	rtnl_unlock();
}

struct pernet_operations simnic_net_ops = {
	.pre_exit = simnic_net_pre_exit,
};

static void simnic_setup(struct net_device *dev)
{
	ether_setup(dev);
	eth_hw_addr_random(dev);

	dev->netdev_ops = &simnic_netdev_ops;
	dev->stat_ops = &simnic_stat_ops;
	dev->sysfs_groups[0] = &simnic_sysfs_group;
	dev->max_mtu = SIMNIC_MAX_MTU;
	dev->netmem_tx = NETMEM_TX_DMA;
	dev->request_ops_lock = true;

	/* Completion finds the sender through skb->dev, and netpoll would send
	 * with interrupts off.
	 */
	dev->priv_flags &= ~IFF_TX_SKB_SHARING;
	dev->priv_flags |= IFF_LIVE_ADDR_CHANGE | IFF_DISABLE_NETPOLL;

	/* Receive checksumming is fixed: nothing else can check device memory. */
	dev->hw_features = SIMNIC_FEATURES | simnic_default_profile->features;
	dev->features = dev->hw_features | NETIF_F_RXCSUM | NETIF_F_HIGHDMA;

	/* So is the offload of one VLAN tag, which the parser therefore never sees. */
	dev->features |= NETIF_F_HW_VLAN_CTAG_TX | NETIF_F_HW_VLAN_CTAG_RX;
	dev->vlan_features = SIMNIC_FEATURES | NETIF_F_HIGHDMA;
}

struct simnic *simnic_create(struct device *parent, unsigned int port)
{
	struct net_device *dev;
	struct simnic *sn;
	int err;

	dev = alloc_netdev_mq(sizeof(*sn), "sim%d", NET_NAME_ENUM, simnic_setup,
			      SIMNIC_MAX_QUEUES);
	if (!dev)
		return ERR_PTR(-ENOMEM);
	SET_NETDEV_DEV(dev, parent);
	netif_carrier_off(dev);

	sn = netdev_priv(dev);
	sn->netdev = dev;
	sn->dev = parent;
	sn->port = port;
	sn->coalesce = true;
	xa_init(&sn->rules);
	simnic_rss_init(sn);
	simnic_queues_init(sn);
	simnic_profile_load(sn, simnic_default_profile);

	err = netif_set_real_num_queues(dev, SIMNIC_DEFAULT_QUEUES, SIMNIC_DEFAULT_QUEUES);
	if (err)
		goto err_free;

	err = register_netdev(dev);
	if (err)
		goto err_free;
	return sn;

err_free:
	free_netdev(dev);
	return ERR_PTR(err);
}

void simnic_destroy(struct simnic *sn)
{
	unregister_netdev(sn->netdev);
	simnic_rules_flush(sn);
	simnic_card_retire(sn->port, sn->netdev, &sn->retiree);
}

/* SPDX-License-Identifier: GPL-2.0 */
/* simnic: two software Ethernet ports, wired together, that carry devmem TCP.
 *
 * The sender maps a packet for DMA, picks one of the peer's receive queues and
 * leaves the packet in that queue's FIFO (tx.c). The queue's NAPI poll plays
 * the hardware: it copies by DMA address into posted pages, builds new skbs
 * and completes the transmission (rx.c). A slow receiver therefore stops the
 * sender's queue and loses nothing, and one context owns each receive ring.
 *
 * Locks, outermost first:
 *   RTNL                 which ports are up, and so both carriers
 *   instance lock        one port's settings, rules and queue life cycle;
 *                        the data path reads them with READ_ONCE() or RCU
 *   simnic_rxq.fifo_lock
 */
#ifndef SIMNIC_H
#define SIMNIC_H

#include <linux/dma-mapping.h>
#include <linux/ethtool.h>
#include <linux/netdevice.h>
#include <linux/sizes.h>
#include <linux/u64_stats_sync.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>
#include <net/netdev_queues.h>
#include <net/netmem.h>

#include "card.h"

#define SIMNIC_MAX_QUEUES	16
#define SIMNIC_DEFAULT_QUEUES	4
#define SIMNIC_MIN_RING		64
#define SIMNIC_MAX_MTU		9216
#define SIMNIC_MAX_RULES	8192
#define SIMNIC_RSS_CONTEXTS	16
#define SIMNIC_RSS_KEY_SIZE	40
#define SIMNIC_RSS_TABLE_SIZE	128

/* The engine reads RAM through the linear map, and counters go unsynchronised. */
static_assert(IS_ENABLED(CONFIG_64BIT));

enum simnic_rx_stat {
	SIMNIC_RX_PACKETS,
	SIMNIC_RX_BYTES,
	SIMNIC_RX_ALLOC_FAIL,
	SIMNIC_RX_DROPS,
	SIMNIC_RX_LINEAR,
	SIMNIC_RX_PAGES,
	SIMNIC_RX_OVERRUNS,
	SIMNIC_RX_GRO_PACKETS,
	SIMNIC_RX_GRO_WIRE_PACKETS,
	SIMNIC_RX_STATS
};

enum simnic_tx_stat {
	SIMNIC_TX_PACKETS,
	SIMNIC_TX_BYTES,
	SIMNIC_TX_DROPS,
	SIMNIC_TX_STOPS,
	SIMNIC_TX_FRAGMENTED,
	SIMNIC_TX_GSO_PACKETS,
	SIMNIC_TX_GSO_WIRE_PACKETS,
	SIMNIC_TX_STATS
};

/* What rules match and RSS hashes. An IPv4 address fills the first word. */
struct simnic_tuple {
	__be32 saddr[4];
	__be32 daddr[4];
	__be16 sport;
	__be16 dport;
};

/**
 * struct simnic_flow - what the parser found in a frame
 * @tuple: addresses and ports; zero where the frame has none
 * @type: TCP_V4_FLOW and the like, IPV4_FLOW, IPV6_FLOW or ETHER_FLOW
 * @l4_offset: where the transport header starts
 * @hdr_len: where TCP payload starts; 0 if the frame is not to be split
 * @ipv6: the frame is IPv6
 * @hash: the receiver's RSS hash
 */
struct simnic_flow {
	struct simnic_tuple tuple;
	u32 type;
	u32 l4_offset;
	u32 hdr_len;
	bool ipv6;
	u32 hash;
};

struct simnic_rss {
	u8 key[SIMNIC_RSS_KEY_SIZE];
	u8 table[SIMNIC_RSS_TABLE_SIZE];
};

/* Where a packet goes: @queue, or what RSS @context picks if @rss is set. */
struct simnic_action {
	u64 queue;
	u32 context;
	bool rss;
};

struct simnic_tx_buf {
	dma_addr_t addr;
	u32 len;
	bool lost;			/* it reads as zeros */
	DEFINE_DMA_UNMAP_ADDR(unmap);	/* 0 for memory that its owner mapped */
};

/**
 * struct simnic_packet - a transmission, from ndo_start_xmit to completion
 * @node: place in the receiver's FIFO
 * @skb: the sender's skb; the packet also holds a reference to its device
 * @flow: parsed headers
 * @mss: payload bytes in each wire packet
 * @done: payload bytes that the receiver has dealt with
 * @nr_bufs: entries of @bufs that are mapped
 * @bufs: the linear part, then each fragment
 */
struct simnic_packet {
	struct list_head node;
	struct sk_buff *skb;
	struct simnic_flow flow;
	u32 mss;
	u32 done;
	u32 nr_bufs;
	struct simnic_tx_buf bufs[];
};

/**
 * struct simnic_ring - the memory of a receive queue, replaced on restart
 * @pool: where pages come from
 * @pages: circular array; the ring holds one pool reference to each posted page
 * @size: entries in @pages
 * @fill: how many pages the ring keeps posted
 * @page_size: bytes in each page
 * @head: index of the page that is filled next
 * @posted: number of posted pages
 * @offset: bytes of the head page that earlier packets used
 * @starved: the last refill found the pool empty
 */
struct simnic_ring {
	struct page_pool *pool;
	netmem_ref *pages;
	u32 size;
	u32 fill;
	u32 page_size;
	u32 head;
	u32 posted;
	u32 offset;
	bool starved;
};

/**
 * struct simnic_rxq - a receive queue
 * @sn: the port
 * @index: queue number
 * @napi: owns everything below, except as noted; while it is disabled, the
 *	holder of the instance lock does
 * @ring: posted pages
 * @fifo_lock: guards @fifo
 * @fifo: packets from the peer; they wait here across a restart
 * @cur: the packet being received, already off @fifo
 * @splits: payload packets since the last failed split
 * @refill_timer: polls again after a failed refill
 * @fault_work: maps the BAR that holds @fault_addr, then polls again
 * @fault_addr: the address that the engine could not reach
 * @bad_addr: the last address that @fault_work, its writer, could not map
 * @stats: counters, kept for the life of the port
 */
struct simnic_rxq {
	struct simnic *sn;
	unsigned int index;
	struct napi_struct napi;
	struct simnic_ring ring;
	spinlock_t fifo_lock;	/* taken with BH off */
	struct list_head fifo;
	struct simnic_packet *cur;
	u32 splits;
	struct timer_list refill_timer;
	struct work_struct fault_work;
	dma_addr_t fault_addr;
	dma_addr_t bad_addr;
	u64_stats_t stats[SIMNIC_RX_STATS];
} ____cacheline_aligned_in_smp;

struct simnic_txq {
	atomic_t in_flight;
	u64_stats_t stats[SIMNIC_TX_STATS];	/* under the queue's xmit lock */
} ____cacheline_aligned_in_smp;

/* What the rings are made for. Only fbnic lets @rx_mini and @rx_jumbo be set. */
struct simnic_config {
	u32 rx;
	u32 rx_mini;
	u32 rx_jumbo;
	u32 tx;
	u32 mtu;
};

/* Changes for which a driver may stop all of its queues. */
#define SIMNIC_CHANGE_RING_SIZE	BIT(0)
#define SIMNIC_CHANGE_RINGS	BIT(1)	/* any ring setting, such as header split */
#define SIMNIC_CHANGE_CHANNELS	BIT(2)
#define SIMNIC_CHANGE_MTU	BIT(3)
#define SIMNIC_CHANGE_HW_GRO	BIT(4)
#define SIMNIC_CHANGE_NTUPLE	BIT(5)
#define SIMNIC_CHANGE_RSS	BIT(6)
#define SIMNIC_CHANGE_FLAGS	BIT(7)

/* Those of mlx5's private flags that bear on devmem. */
#define SIMNIC_FLAG_CQE_COMPRESS	BIT(0)
#define SIMNIC_FLAG_STRIDING_RQ		BIT(1)
#define SIMNIC_FLAG_PORT_TS		BIT(2)

/**
 * struct simnic_profile - the ways of one real driver
 * @name: as written to sysfs
 * @driver: as ethtool reports it
 * @ethtool_ops: differ in the requests that the core lets through
 * @queue_ops: differ in whether the core lets a page size through; may be NULL
 * @features: which of hardware GRO, ntuple and TC offload the driver has
 * @features_fixed: those that cannot be switched off
 * @features_off: those that start switched off
 * @fix_features: optional; as ndo_fix_features
 * @restarts: the SIMNIC_CHANGE_* for which the driver reopens every queue
 * @separate_channels: receive and transmit queues are counted apart
 * @rings: default ring sizes
 * @max_rings: largest ring sizes
 * @hds_thresh: default split threshold
 * @hds_thresh_max: largest split threshold
 * @report_rings: optional; amends what get_ringparam reports
 * @check_rings: optional; refuses or adjusts new ring settings
 * @max_page_size: largest receive page
 * @reopens_small_pages: only a binding's own restart heeds its page size
 * @pages_posted: how many pages a receive queue keeps posted
 * @refill_ms: when a ring that is short tries again; 0 for its next poll
 * @replaces_pages: a packet is dropped unless its pages can be replaced at once
 * @check_bind: optional; refuses to restart a queue, be it to bind or to unbind
 * @bind_interrupts: optional; whether restarting a queue stops others' traffic
 * @max_tx_frags: most unreadable fragments in a wire packet; 0 for any number
 * @rule_limit: default size of the rule table
 * @rules_need_ntuple: the rule table exists only while the feature is on
 * @ntuple_off_err: result of adding a rule without it
 * @get_absent_err: result of reading an empty location
 * @delete_absent_err: result of deleting an empty location
 * @rules_any: advertises RX_CLS_LOC_SPECIAL
 * @hides_table_size: ETHTOOL_GRXCLSRLCNT does not report the table size
 * @place_rule: refuses a rule, or leaves a valid location in it
 * @end_listing: finishes ETHTOOL_GRXCLSRLALL, given the number of rules
 */
struct simnic_profile {
	const char *name;
	const char *driver;
	const struct ethtool_ops *ethtool_ops;
	const struct netdev_queue_mgmt_ops *queue_ops;

	netdev_features_t features;
	netdev_features_t features_fixed;
	netdev_features_t features_off;
	netdev_features_t (*fix_features)(const struct simnic *sn, netdev_features_t features);
	u32 restarts;
	bool separate_channels;

	struct simnic_config rings;
	struct simnic_config max_rings;
	u32 hds_thresh;
	u32 hds_thresh_max;
	void (*report_rings)(const struct simnic *sn, struct ethtool_ringparam *ring,
			     struct kernel_ethtool_ringparam *kring);
	int (*check_rings)(const struct simnic *sn, struct simnic_config *cfg, u8 split,
			   struct netlink_ext_ack *extack);

	u32 max_page_size;
	bool reopens_small_pages;
	u32 (*pages_posted)(const struct simnic_config *cfg, u32 page_size);
	u32 refill_ms;
	bool replaces_pages;
	int (*check_bind)(const struct simnic *sn, unsigned int queue);
	bool (*bind_interrupts)(struct simnic *sn, unsigned int queue);
	u32 max_tx_frags;

	u32 rule_limit;
	bool rules_need_ntuple;
	int ntuple_off_err;
	int get_absent_err;
	int delete_absent_err;
	bool rules_any;
	bool hides_table_size;
	int (*place_rule)(struct simnic *sn, struct ethtool_rx_flow_spec *fs);
	int (*end_listing)(struct ethtool_rxnfc *cmd, u32 rules);
};

/**
 * struct simnic - one port
 * @netdev: its net device
 * @dev: the device that buffers are mapped for
 * @port: 0 or 1
 * @retiree: for the card, which frees @netdev
 * @profile: whose ways apply
 * @cfg: ring sizes
 * @hds_thresh: frames up to this length stay linear
 * @split_on: the last explicit header split request was "on"
 * @flags: SIMNIC_FLAG_*
 * @htb: an HTB qdisc is offloaded
 * @interruptions: times that the profile's driver would have stopped other traffic
 * @coalesce: deliver a TSO packet whole
 * @pack: let packets share a page
 * @split_fail_every: leave every Nth payload packet linear; 0 for none
 * @lose_writes: payload for a dma-buf is never written to it
 * @lose_reads: payload from a dma-buf reads as zeros
 * @rules: struct simnic_rule by location, freed after a grace period
 * @rule_limit: locations in @rules
 * @rss: RSS contexts; the first takes what no rule claims
 * @rss_fields: RXH_* that are hashed, by TCP or UDP flow type
 * @rxq: receive queues
 * @txq: transmit queues
 */
struct simnic {
	struct net_device *netdev;
	struct device *dev;
	unsigned int port;
	struct simnic_retiree retiree;

	const struct simnic_profile *profile;
	struct simnic_config cfg;
	u32 hds_thresh;
	bool split_on;
	u32 flags;
	bool htb;
	u32 interruptions;

	bool coalesce;
	bool pack;
	u32 split_fail_every;
	bool lose_writes;
	bool lose_reads;

	struct xarray rules;
	u32 rule_limit;
	struct simnic_rss rss[SIMNIC_RSS_CONTEXTS];
	u32 rss_fields[UDP_V6_FLOW + 1];

	struct simnic_rxq rxq[SIMNIC_MAX_QUEUES];
	struct simnic_txq txq[SIMNIC_MAX_QUEUES];
};

/* dma.c */
int simnic_dma_init(struct device *dev);
void *simnic_dma_resolve(struct device *dev, dma_addr_t addr, size_t len);
int simnic_dma_map_bar(struct device *dev, dma_addr_t addr);
void simnic_dma_unmap_bars(void);
void simnic_dma_copy(void *to, const void *from, size_t len);

/* ethtool.c */
extern const struct ethtool_ops simnic_ethtool_ops;
extern const struct ethtool_ops simnic_ethtool_ops_gve;
extern const struct ethtool_ops simnic_ethtool_ops_mlx5;
extern const struct ethtool_ops simnic_ethtool_ops_basic;

/* flow.c */
void simnic_flow_parse(struct sk_buff *skb, struct simnic_flow *flow);
__sum16 simnic_flow_tcp_csum(const struct simnic_flow *flow, u32 len, __wsum sum);
struct simnic_rxq *simnic_flow_steer(struct simnic *sn, struct simnic_flow *flow);

/* netdev.c */
extern struct pernet_operations simnic_net_ops;
struct simnic *simnic_create(struct device *parent, unsigned int port);
void simnic_destroy(struct simnic *sn);
struct simnic *simnic_peer(const struct simnic *sn);
void simnic_features_reset(struct simnic *sn);

/* profile.c */
extern const struct simnic_profile *const simnic_default_profile;
const struct simnic_profile *simnic_profile_find(const char *name);
void simnic_profile_load(struct simnic *sn, const struct simnic_profile *profile);
int simnic_profile_switch(struct simnic *sn, const struct simnic_profile *profile);

/* queue.c */
extern const struct netdev_queue_mgmt_ops simnic_queue_ops;
extern const struct netdev_queue_mgmt_ops simnic_queue_ops_fixed_page;
extern const struct netdev_queue_mgmt_ops simnic_queue_ops_unsupported;
void simnic_queues_init(struct simnic *sn);
int simnic_queues_open(struct simnic *sn, unsigned int first, unsigned int end);
void simnic_queues_close(struct simnic *sn, unsigned int first, unsigned int end);
int simnic_queues_reopen(struct simnic *sn, const struct simnic_config *cfg);
int simnic_reconfigure(struct simnic *sn, const struct simnic_config *cfg, u32 changes);

/* rss.c */
void simnic_rss_init(struct simnic *sn);
void simnic_rss_spread(struct simnic_rss *rss, unsigned int queues);
u32 simnic_rss_hash(const struct simnic *sn, u32 context, const struct simnic_flow *flow);
u32 simnic_get_rxfh_key_size(struct net_device *dev);
u32 simnic_get_rxfh_indir_size(struct net_device *dev);
int simnic_get_rxfh(struct net_device *dev, struct ethtool_rxfh_param *rxfh);
int simnic_set_rxfh(struct net_device *dev, struct ethtool_rxfh_param *rxfh,
		    struct netlink_ext_ack *extack);
int simnic_get_rxfh_fields(struct net_device *dev, struct ethtool_rxfh_fields *fields);
int simnic_set_rxfh_fields(struct net_device *dev, const struct ethtool_rxfh_fields *fields,
			   struct netlink_ext_ack *extack);
int simnic_create_rxfh_context(struct net_device *dev, struct ethtool_rxfh_context *ctx,
			       const struct ethtool_rxfh_param *rxfh,
			       struct netlink_ext_ack *extack);
int simnic_modify_rxfh_context(struct net_device *dev, struct ethtool_rxfh_context *ctx,
			       const struct ethtool_rxfh_param *rxfh,
			       struct netlink_ext_ack *extack);
int simnic_remove_rxfh_context(struct net_device *dev, struct ethtool_rxfh_context *ctx,
			       u32 context, struct netlink_ext_ack *extack);

/* rules.c */
const struct simnic_action *simnic_rules_match(struct simnic *sn, const struct simnic_flow *flow);
bool simnic_rules_contain(struct simnic *sn, const struct ethtool_rx_flow_spec *fs);
bool simnic_rules_steer_elsewhere(struct simnic *sn, unsigned int queue);
bool simnic_rules_have_room(struct simnic *sn, const struct ethtool_rx_flow_spec *fs,
			    unsigned int addresses);
bool simnic_rules_find_free(struct simnic *sn, u32 *location);
int simnic_rules_set_limit(struct simnic *sn, u32 limit);
void simnic_rules_flush(struct simnic *sn);
int simnic_get_rxnfc(struct net_device *dev, struct ethtool_rxnfc *cmd, u32 *locations);
int simnic_set_rxnfc(struct net_device *dev, struct ethtool_rxnfc *cmd);

/* rx.c */
void simnic_rx_init(struct simnic_rxq *rxq);
void simnic_rx_enqueue(struct simnic_rxq *rxq, struct simnic_packet *pkt);
void simnic_rx_refill(struct simnic_rxq *rxq, u32 pages, gfp_t gfp);
void simnic_rx_unpost(struct simnic_ring *ring);
void simnic_rx_purge(struct simnic_rxq *rxq);
int simnic_rx_poll(struct napi_struct *napi, int budget);

/* stats.c */
extern const struct netdev_stat_ops simnic_stat_ops;
void simnic_get_stats64(struct net_device *dev, struct rtnl_link_stats64 *stats);
int simnic_stats_count(const struct net_device *dev);
void simnic_stats_names(const struct net_device *dev, u8 *data);
void simnic_get_ethtool_stats(struct net_device *dev, struct ethtool_stats *stats, u64 *data);

/* sysfs.c */
extern const struct attribute_group simnic_sysfs_group;

/* tx.c */
netdev_tx_t simnic_xmit(struct sk_buff *skb, struct net_device *dev);
void simnic_tx_complete(struct simnic_packet *pkt);

/* Wire packets that carry @len bytes of @pkt's payload; a bare header is one. */
static inline u32 simnic_wire_packets(const struct simnic_packet *pkt, u32 len)
{
	return len ? DIV_ROUND_UP(len, pkt->mss) : 1;
}

#endif /* SIMNIC_H */

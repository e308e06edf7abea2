// SPDX-License-Identifier: GPL-2.0
/* Transmission: map a packet, hand it to the peer, and complete it later. */

#include <linux/skbuff.h>

#include "simnic.h"

static void simnic_tx_unmap(struct device *dev, const struct simnic_packet *pkt)
{
	const struct simnic_tx_buf *buf = pkt->bufs;

	dma_unmap_single(dev, buf->addr, buf->len, DMA_TO_DEVICE);
	for (buf++; buf < pkt->bufs + pkt->nr_bufs; buf++)
		netmem_dma_unmap_page_attrs(dev, dma_unmap_addr(buf, unmap),
					    buf->len, DMA_TO_DEVICE, 0);
}

static int simnic_tx_map(const struct simnic *sn, struct simnic_packet *pkt)
{
	const struct skb_shared_info *shinfo = skb_shinfo(pkt->skb);
	struct simnic_tx_buf *buf = pkt->bufs;
	struct device *dev = sn->dev;
	unsigned int i;

	buf->len = skb_headlen(pkt->skb);
	buf->lost = false;
	buf->addr = dma_map_single(dev, pkt->skb->data, buf->len, DMA_TO_DEVICE);
	if (dma_mapping_error(dev, buf->addr))
		return -ENOMEM;
	pkt->nr_bufs = 1;

	for (i = 0; i < shinfo->nr_frags; i++) {
		const skb_frag_t *frag = &shinfo->frags[i];

		buf = &pkt->bufs[pkt->nr_bufs];
		buf->len = skb_frag_size(frag);
		buf->lost = READ_ONCE(sn->lose_reads) && skb_frag_is_net_iov(frag);
		buf->addr = skb_frag_dma_map(dev, frag);
		if (dma_mapping_error(dev, buf->addr)) {
			simnic_tx_unmap(dev, pkt);
			return -ENOMEM;
		}
		netmem_dma_unmap_addr_set(skb_frag_netmem(frag), buf, unmap, buf->addr);
		pkt->nr_bufs++;
	}
	return 0;
}

/* The receiver segments TCP and marks it as checked. Anything else crosses the
 * wire as it is, so it needs its checksum now.
 */
static bool simnic_tx_offload(struct sk_buff *skb, const struct simnic_flow *flow)
{
	if (flow->hdr_len)
		return skb->len - flow->hdr_len <= GSO_LEGACY_MAX_SIZE;
	if (skb_is_gso(skb) || !skb_frags_readable(skb))
		return false;
	return skb->ip_summed != CHECKSUM_PARTIAL || !skb_checksum_help(skb);
}

/* The most fragments that one wire packet of @skb takes its payload from. */
static u32 simnic_tx_frags_per_packet(const struct sk_buff *skb, u32 hdr_len)
{
	const struct skb_shared_info *shinfo = skb_shinfo(skb);
	u32 filled = skb_headlen(skb) - hdr_len;
	u32 mss = shinfo->gso_size ?: skb->len;
	u32 i, frags = 0, most = 0;

	for (i = 0; i < shinfo->nr_frags; i++) {
		if (filled >= mss) {
			filled %= mss;
			frags = !!filled;
		}
		filled += skb_frag_size(&shinfo->frags[i]);
		frags++;
		most = max(most, frags);
	}
	return most;
}

static struct simnic_packet *simnic_tx_prepare(struct simnic *sn, struct simnic_txq *txq,
					       struct sk_buff *skb)
{
	u32 max_frags = READ_ONCE(sn->profile)->max_tx_frags;
	struct simnic_packet *pkt;
	struct simnic_flow flow;

	if (!pskb_may_pull(skb, ETH_HLEN))
		return NULL;

	simnic_flow_parse(skb, &flow);
	if (!simnic_tx_offload(skb, &flow))
		return NULL;

	/* A driver would linearize such a packet, if only it could read it. */
	if (max_frags && !skb_frags_readable(skb) &&
	    simnic_tx_frags_per_packet(skb, flow.hdr_len) > max_frags) {
		u64_stats_inc(&txq->stats[SIMNIC_TX_FRAGMENTED]);
		return NULL;
	}

	pkt = kmalloc_flex(*pkt, bufs, 1 + skb_shinfo(skb)->nr_frags, GFP_ATOMIC);
	if (!pkt)
		return NULL;

	pkt->skb = skb;
	pkt->flow = flow;
	pkt->mss = skb_shinfo(skb)->gso_size ?: skb->len - flow.hdr_len;
	pkt->done = 0;
	if (simnic_tx_map(sn, pkt)) {
		kfree(pkt);
		return NULL;
	}
	return pkt;
}

/* Negative for a while after the ring has been made smaller. */
static int simnic_tx_room(const struct simnic *sn, const struct simnic_txq *txq)
{
	return (int)READ_ONCE(sn->cfg.tx) - atomic_read(&txq->in_flight);
}

/* A stopped queue restarts once this many packets have left it. */
#define SIMNIC_TX_WAKE_ROOM	(SIMNIC_MIN_RING / 2)

/* Called by whichever of the peer's queues took @pkt, so by several at once. */
void simnic_tx_complete(struct simnic_packet *pkt)
{
	unsigned int index = skb_get_queue_mapping(pkt->skb);
	struct net_device *dev = pkt->skb->dev;
	struct simnic *sn = netdev_priv(dev);
	struct netdev_queue *nq;

	simnic_tx_unmap(sn->dev, pkt);
	consume_skb(pkt->skb);
	kfree(pkt);

	atomic_dec(&sn->txq[index].in_flight);
	/* Publish the room before looking for a stopped queue. Pairs with the
	 * barrier in netif_txq_try_stop().
	 */
	smp_mb__after_atomic();

	nq = netdev_get_tx_queue(dev, index);
	if (netif_tx_queue_stopped(nq) && netif_running(dev) &&
	    simnic_tx_room(sn, &sn->txq[index]) >= SIMNIC_TX_WAKE_ROOM)
		netif_tx_wake_queue(nq);

	dev_put(dev);
}

static void simnic_tx_account(struct simnic_txq *txq, const struct simnic_packet *pkt)
{
	u32 payload = pkt->skb->len - pkt->flow.hdr_len;
	u32 packets = simnic_wire_packets(pkt, payload);

	u64_stats_add(&txq->stats[SIMNIC_TX_PACKETS], packets);
	u64_stats_add(&txq->stats[SIMNIC_TX_BYTES], payload + packets * pkt->flow.hdr_len);
	if (packets > 1) {
		u64_stats_inc(&txq->stats[SIMNIC_TX_GSO_PACKETS]);
		u64_stats_add(&txq->stats[SIMNIC_TX_GSO_WIRE_PACKETS], packets);
	}
}

netdev_tx_t simnic_xmit(struct sk_buff *skb, struct net_device *dev)
{
	struct netdev_queue *nq = skb_get_tx_queue(dev, skb);
	struct simnic *sn = netdev_priv(dev);
	struct simnic_packet *pkt;
	struct simnic_txq *txq;
	struct simnic_rxq *rxq;
	struct simnic *peer;

	txq = &sn->txq[skb_get_queue_mapping(skb)];
	peer = simnic_peer(sn);
	pkt = peer ? simnic_tx_prepare(sn, txq, skb) : NULL;
	if (!pkt) {
		u64_stats_inc(&txq->stats[SIMNIC_TX_DROPS]);
		dev_kfree_skb_any(skb);
		return NETDEV_TX_OK;
	}

	simnic_tx_account(txq, pkt);
	skb_tx_timestamp(skb);

	/* The packet may still sit in the peer's FIFO when this port is removed;
	 * the reference makes unregistering wait for its completion.
	 */
	dev_hold(dev);
	atomic_inc(&txq->in_flight);

	rxq = simnic_flow_steer(peer, &pkt->flow);
	if (rxq) {
		simnic_rx_enqueue(rxq, pkt);
	} else {
		dev_core_stats_rx_dropped_inc(peer->netdev);
		simnic_tx_complete(pkt);
	}

	if (!netif_txq_maybe_stop(nq, simnic_tx_room(sn, txq), 1, SIMNIC_TX_WAKE_ROOM))
		u64_stats_inc(&txq->stats[SIMNIC_TX_STOPS]);
	return NETDEV_TX_OK;
}

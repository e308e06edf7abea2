// SPDX-License-Identifier: GPL-2.0
/* Reception: cut packets into frames, copy them into posted pages, pass them up. */

#include <linux/etherdevice.h>
#include <linux/if_vlan.h>
#include <net/ip.h>
#include <net/page_pool/helpers.h>
#include <net/tcp.h>

#include "simnic.h"

/* The largest frame must fit one skb, even if it starts inside a page. */
static_assert(GSO_LEGACY_MAX_SIZE / PAGE_SIZE < MAX_SKB_FRAGS);

/**
 * struct simnic_frame - the part of a packet that becomes one skb
 * @len: payload bytes
 * @linear: how many of them, from the start, stay with the headers
 * @packets: wire packets that it stands for
 * @split_failed: the first of those is a failed split
 * @splits: the queue's count of good splits after this frame
 * @pack: leave the rest of the last page to the next frame
 */
struct simnic_frame {
	u32 len;
	u32 linear;
	u32 packets;
	bool split_failed;
	u32 splits;
	bool pack;
};

static netmem_ref *simnic_ring_slot(const struct simnic_ring *ring, u32 n)
{
	return &ring->pages[(ring->head + n) % ring->size];
}

/* Take the head page off the ring; its reference goes to the caller. */
static netmem_ref simnic_ring_pop(struct simnic_ring *ring)
{
	netmem_ref page = ring->pages[ring->head];

	ring->head = (ring->head + 1) % ring->size;
	ring->posted--;
	ring->offset = 0;
	return page;
}

void simnic_rx_unpost(struct simnic_ring *ring)
{
	while (ring->posted)
		page_pool_put_full_netmem(ring->pool, simnic_ring_pop(ring), false);
}

/* Post pages until there are @pages, or the pool is empty. */
void simnic_rx_refill(struct simnic_rxq *rxq, u32 pages, gfp_t gfp)
{
	u32 delay = READ_ONCE(rxq->sn->profile)->refill_ms;
	struct simnic_ring *ring = &rxq->ring;

	while (ring->posted < pages) {
		netmem_ref page = page_pool_alloc_netmems(ring->pool, gfp | __GFP_NOWARN);

		if (!page)
			break;
		*simnic_ring_slot(ring, ring->posted++) = page;
	}

	ring->starved = ring->posted < pages;
	if (!ring->starved)
		return;

	u64_stats_inc(&rxq->stats[SIMNIC_RX_ALLOC_FAIL]);
	/* Returned tokens raise no event, so a ring that is short has to poll. */
	if (delay)
		mod_timer(&rxq->refill_timer, jiffies + msecs_to_jiffies(delay));
}

/* Decide how much of @pkt comes next, and where it goes. */
static void simnic_rx_plan(const struct simnic_rxq *rxq, const struct simnic_packet *pkt,
			   struct simnic_frame *frame)
{
	u32 left = pkt->skb->len - pkt->flow.hdr_len - pkt->done;
	u32 every = READ_ONCE(rxq->sn->split_fail_every);
	const struct simnic *sn = rxq->sn;
	u32 first = min(left, pkt->mss);
	u32 good;

	*frame = (struct simnic_frame){
		.len = first,
		.packets = 1,
		.splits = rxq->splits,
		.pack = READ_ONCE(sn->pack),
	};

	if (!pkt->flow.hdr_len || !left ||
	    pkt->flow.hdr_len + first <= READ_ONCE(sn->hds_thresh)) {
		frame->linear = first;
		return;
	}

	if (READ_ONCE(sn->coalesce))
		frame->packets = simnic_wire_packets(pkt, left);

	/* Linear payload can only lead an skb, so a failure starts a new one. */
	if (every) {
		frame->split_failed = rxq->splits >= every - 1;
		if (frame->split_failed) {
			frame->linear = first;
			frame->splits = 0;
		}
		good = min(frame->packets - frame->split_failed, every - 1 - frame->splits);
		frame->splits += good;
		frame->packets = good + frame->split_failed;
	}
	frame->len = min(left, frame->packets * pkt->mss);
}

/* Move to where @frame starts, and make sure that enough pages are posted. */
static int simnic_rx_reserve(struct simnic_rxq *rxq, const struct simnic_frame *frame)
{
	const struct simnic_profile *profile = READ_ONCE(rxq->sn->profile);
	struct simnic_ring *ring = &rxq->ring;
	u32 len = frame->len - frame->linear;
	u32 pages;

	if (!len)
		return 0;

	if (!frame->pack && ring->offset)
		page_pool_recycle_direct_netmem(ring->pool, simnic_ring_pop(ring));

	pages = DIV_ROUND_UP((ring->offset | frame->pack) + len, ring->page_size);
	if (profile->replaces_pages) {
		pages += ring->fill;
		simnic_rx_refill(rxq, pages, GFP_ATOMIC);
	} else if (ring->posted < pages && (profile->refill_ms || !ring->starved)) {
		/* Without a timer, a dry ring stays so until this poll ends. */
		simnic_rx_refill(rxq, ring->fill, GFP_ATOMIC);
	}
	if (ring->posted < pages)
		return -ENOBUFS;

	ring->offset |= frame->pack;
	return 0;
}

/* Returns -EAGAIN while simnic_rx_fault() looks for the memory, then -EFAULT. */
static void *simnic_rx_resolve(struct simnic_rxq *rxq, struct device *dev,
			       dma_addr_t addr, u32 len)
{
	void *ptr = simnic_dma_resolve(dev, addr, len);

	if (likely(ptr))
		return ptr;

	/* If the first byte is within reach, the range runs off its memory. */
	if (addr == READ_ONCE(rxq->bad_addr) || simnic_dma_resolve(dev, addr, 1))
		return ERR_PTR(-EFAULT);

	WRITE_ONCE(rxq->fault_addr, addr);
	schedule_work(&rxq->fault_work);
	return ERR_PTR(-EAGAIN);
}

/* Copy @len bytes, from @offset in the sender's packet, to @to. */
static int simnic_rx_read(struct simnic_rxq *rxq, const struct simnic_packet *pkt,
			  u32 offset, void *to, u32 len)
{
	const struct simnic *sender = netdev_priv(pkt->skb->dev);
	const struct simnic_tx_buf *buf;

	for (buf = pkt->bufs; len; buf++) {
		const void *from;
		u32 n;

		if (offset >= buf->len) {
			offset -= buf->len;
			continue;
		}

		n = min(len, buf->len - offset);
		from = simnic_rx_resolve(rxq, sender->dev, buf->addr + offset, n);
		if (IS_ERR(from))
			return PTR_ERR(from);

		if (unlikely(buf->lost))
			memset(to, 0, n);
		else
			simnic_dma_copy(to, from, n);
		to += n;
		len -= n;
		offset = 0;
	}
	return 0;
}

/* The pages stay posted, so that a failure here leaves nothing to undo. */
static int simnic_rx_fill_pages(struct simnic_rxq *rxq, const struct simnic_packet *pkt,
				u32 from, u32 len)
{
	const struct simnic_ring *ring = &rxq->ring;
	u32 offset = ring->offset;
	u32 i;
	int err;

	if (unlikely(READ_ONCE(rxq->sn->lose_writes)) &&
	    netmem_is_net_iov(*simnic_ring_slot(ring, 0)))
		return 0;

	for (i = 0; len; i++, offset = 0) {
		dma_addr_t addr = page_pool_get_dma_addr_netmem(*simnic_ring_slot(ring, i));
		u32 n = min(len, ring->page_size - offset);
		void *to;

		to = simnic_rx_resolve(rxq, rxq->sn->dev, addr + offset, n);
		if (IS_ERR(to))
			return PTR_ERR(to);

		err = simnic_rx_read(rxq, pkt, from, to, n);
		if (err)
			return err;

		from += n;
		len -= n;
	}

	/* Drain write-combining buffers before anyone hears of the payload. */
	wmb();
	return 0;
}

static void simnic_rx_attach_pages(struct simnic_rxq *rxq, struct sk_buff *skb,
				   const struct simnic_frame *frame)
{
	struct simnic_ring *ring = &rxq->ring;
	u32 len = frame->len - frame->linear;

	while (len) {
		netmem_ref page = *simnic_ring_slot(ring, 0);
		u32 offset = ring->offset;
		u32 n, room;

		room = ring->page_size - offset;
		n = min(len, room);
		if (frame->pack && n < room) {
			page_pool_ref_netmem(page);
			ring->offset += n;
		} else {
			simnic_ring_pop(ring);
			u64_stats_inc(&rxq->stats[SIMNIC_RX_PAGES]);
		}

		page_pool_dma_sync_netmem_for_cpu(ring->pool, page, offset, n);
		skb_add_rx_frag_netmem(skb, skb_shinfo(skb)->nr_frags, page, offset, n,
				       frame->pack ? n : room);
		len -= n;
	}

	/* Only here: GRO ignores readability, but keeps skbs with and without
	 * this mark apart. TCP cannot deliver a linear skb that is chained to an
	 * unreadable one.
	 */
	skb_mark_for_recycle(skb);
}

/* Make the packet's headers describe @frame alone, as segmentation would. */
static void simnic_rx_finish_tcp(struct sk_buff *skb, const struct simnic_packet *pkt,
				 const struct simnic_frame *frame)
{
	const struct simnic_flow *flow = &pkt->flow;
	struct tcphdr *th;

	/* A segment that left with its checksum was checked when it was parsed. */
	if (!skb_is_gso(pkt->skb) && pkt->skb->ip_summed != CHECKSUM_PARTIAL) {
		skb->ip_summed = CHECKSUM_UNNECESSARY;
		return;
	}

	if (flow->ipv6) {
		struct ipv6hdr *ip6h = (void *)skb->data + ETH_HLEN;

		ip6h->payload_len = htons(skb->len - ETH_HLEN - sizeof(*ip6h));
	} else {
		struct iphdr *iph = (void *)skb->data + ETH_HLEN;

		iph->tot_len = htons(skb->len - ETH_HLEN);
		if (pkt->done)
			be16_add_cpu(&iph->id, pkt->done / pkt->mss);
		ip_send_check(iph);
	}

	th = (void *)skb->data + flow->l4_offset;
	be32_add_cpu(&th->seq, pkt->done);
	if (flow->hdr_len + pkt->done + frame->len < pkt->skb->len)
		tcp_flag_word(th) &= ~(TCP_FLAG_FIN | TCP_FLAG_PSH);

	/* Nobody sums the payload. A partial checksum counts as verified here,
	 * and is completed if the frame is forwarded.
	 */
	th->check = ~simnic_flow_tcp_csum(flow, skb->len - flow->l4_offset, 0);
	skb_partial_csum_set(skb, flow->l4_offset, offsetof(struct tcphdr, check));

	if (frame->packets > 1) {
		skb_shinfo(skb)->gso_size = pkt->mss;
		skb_shinfo(skb)->gso_segs = frame->packets;
		skb_shinfo(skb)->gso_type = flow->ipv6 ? SKB_GSO_TCPV6 : SKB_GSO_TCPV4;
	}
}

static struct sk_buff *simnic_rx_build(struct simnic_rxq *rxq, const struct simnic_packet *pkt,
				       const struct simnic_frame *frame)
{
	const u32 headroom = NET_SKB_PAD + NET_IP_ALIGN;
	u32 hdr_len = pkt->flow.hdr_len;
	u32 from = hdr_len + pkt->done;
	struct sk_buff *skb;
	int err;

	if (hdr_len + min(frame->len, pkt->mss) > READ_ONCE(rxq->sn->netdev->mtu) + VLAN_ETH_HLEN)
		return ERR_PTR(-EMSGSIZE);

	err = simnic_rx_reserve(rxq, frame);
	if (err)
		return ERR_PTR(err);

	/* Not napi_alloc_skb(): GRO or TCP could turn a page-backed head into
	 * a host fragment of an unreadable skb.
	 */
	skb = alloc_skb(headroom + hdr_len + frame->linear, GFP_ATOMIC | __GFP_NOWARN);
	if (!skb)
		return ERR_PTR(-ENOMEM);
	skb_reserve(skb, headroom);

	err = simnic_rx_read(rxq, pkt, 0, skb_put(skb, hdr_len), hdr_len);
	if (err)
		goto err_free;

	err = simnic_rx_read(rxq, pkt, from, skb_put(skb, frame->linear), frame->linear);
	if (err)
		goto err_free;

	if (frame->len > frame->linear) {
		err = simnic_rx_fill_pages(rxq, pkt, from + frame->linear,
					   frame->len - frame->linear);
		if (err)
			goto err_free;
		simnic_rx_attach_pages(rxq, skb, frame);
	}

	if (hdr_len)
		simnic_rx_finish_tcp(skb, pkt, frame);
	__vlan_hwaccel_copy_tag(skb, pkt->skb);
	return skb;

err_free:
	kfree_skb(skb);
	return ERR_PTR(err);
}

static void simnic_rx_deliver(struct simnic_rxq *rxq, struct sk_buff *skb,
			      const struct simnic_flow *flow, const struct simnic_frame *frame)
{
	struct net_device *dev = rxq->sn->netdev;
	u64_stats_t *stats = rxq->stats;

	u64_stats_add(&stats[SIMNIC_RX_PACKETS], frame->packets);
	u64_stats_add(&stats[SIMNIC_RX_BYTES], frame->len + frame->packets * flow->hdr_len);
	if (frame->split_failed)
		u64_stats_inc(&stats[SIMNIC_RX_LINEAR]);
	if (frame->packets > 1) {
		u64_stats_inc(&stats[SIMNIC_RX_GRO_PACKETS]);
		u64_stats_add(&stats[SIMNIC_RX_GRO_WIRE_PACKETS], frame->packets);
	}

	if (dev->features & NETIF_F_RXHASH && flow->type != ETHER_FLOW)
		skb_set_hash(skb, flow->hash,
			     flow->tuple.dport ? PKT_HASH_TYPE_L4 : PKT_HASH_TYPE_L3);
	skb->protocol = eth_type_trans(skb, dev);
	skb_record_rx_queue(skb, rxq->index);
	napi_gro_receive(&rxq->napi, skb);
}

/* Deliver or drop the next frame of @pkt. Returns false if it has to wait. */
static bool simnic_rx_frame(struct simnic_rxq *rxq, struct simnic_packet *pkt)
{
	struct simnic_frame frame;
	struct sk_buff *skb;

	simnic_rx_plan(rxq, pkt, &frame);
	skb = simnic_rx_build(rxq, pkt, &frame);
	if (skb == ERR_PTR(-EAGAIN))
		return false;

	if (IS_ERR(skb)) {
		u64_stats_add(&rxq->stats[SIMNIC_RX_DROPS], frame.packets);
		if (skb == ERR_PTR(-ENOBUFS))
			u64_stats_add(&rxq->stats[SIMNIC_RX_OVERRUNS], frame.packets);
	} else {
		simnic_rx_deliver(rxq, skb, &pkt->flow, &frame);
	}

	rxq->splits = frame.splits;
	pkt->done += frame.len;
	if (pkt->flow.hdr_len + pkt->done == pkt->skb->len) {
		rxq->cur = NULL;
		simnic_tx_complete(pkt);
	}
	return true;
}

void simnic_rx_enqueue(struct simnic_rxq *rxq, struct simnic_packet *pkt)
{
	spin_lock(&rxq->fifo_lock);
	list_add_tail(&pkt->node, &rxq->fifo);
	spin_unlock(&rxq->fifo_lock);

	napi_schedule(&rxq->napi);
}

static struct simnic_packet *simnic_rx_next(struct simnic_rxq *rxq)
{
	if (rxq->cur)
		return rxq->cur;

	spin_lock(&rxq->fifo_lock);
	rxq->cur = list_first_entry_or_null(&rxq->fifo, struct simnic_packet, node);
	if (rxq->cur)
		list_del(&rxq->cur->node);
	spin_unlock(&rxq->fifo_lock);

	return rxq->cur;
}

int simnic_rx_poll(struct napi_struct *napi, int budget)
{
	struct simnic_rxq *rxq = container_of(napi, struct simnic_rxq, napi);
	int done;

	if (!budget)
		return 0;

	for (done = 0; done < budget; done++) {
		struct simnic_packet *pkt = simnic_rx_next(rxq);

		if (!pkt || !simnic_rx_frame(rxq, pkt))
			break;
	}
	simnic_rx_refill(rxq, rxq->ring.fill, GFP_ATOMIC);

	/* A packet that came meanwhile has set NAPI_STATE_MISSED. */
	if (done < budget)
		napi_complete_done(napi, done);
	return done;
}

/* Drop what waits for a queue that is stopped and that no sender can pick. */
void simnic_rx_purge(struct simnic_rxq *rxq)
{
	struct simnic_packet *pkt;

	local_bh_disable();
	while ((pkt = simnic_rx_next(rxq))) {
		u32 left = pkt->skb->len - pkt->flow.hdr_len - pkt->done;

		u64_stats_add(&rxq->stats[SIMNIC_RX_DROPS], simnic_wire_packets(pkt, left));
		rxq->cur = NULL;
		simnic_tx_complete(pkt);
	}
	local_bh_enable();
}

static void simnic_rx_retry_refill(struct timer_list *timer)
{
	struct simnic_rxq *rxq = timer_container_of(rxq, timer, refill_timer);

	napi_schedule(&rxq->napi);
}

/* Both ports map directly, so either one's device translates the address. */
static void simnic_rx_fault(struct work_struct *work)
{
	struct simnic_rxq *rxq = container_of(work, struct simnic_rxq, fault_work);
	dma_addr_t addr = READ_ONCE(rxq->fault_addr);
	int err;

	err = simnic_dma_map_bar(rxq->sn->dev, addr);
	if (err) {
		dev_err_ratelimited(rxq->sn->dev, "cannot reach DMA address %pad: %pe\n",
				    &addr, ERR_PTR(err));
		WRITE_ONCE(rxq->bad_addr, addr);
	}

	local_bh_disable();
	napi_schedule(&rxq->napi);
	local_bh_enable();
}

void simnic_rx_init(struct simnic_rxq *rxq)
{
	spin_lock_init(&rxq->fifo_lock);
	INIT_LIST_HEAD(&rxq->fifo);
	timer_setup(&rxq->refill_timer, simnic_rx_retry_refill, 0);
	INIT_WORK(&rxq->fault_work, simnic_rx_fault);
	rxq->bad_addr = DMA_MAPPING_ERROR;
}

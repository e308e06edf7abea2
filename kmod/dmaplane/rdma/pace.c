// SPDX-License-Identifier: GPL-2.0
/*
 * Pacing: staying within the receives that the peer has posted.
 *
 * Each end first sends a greeting with the rkey of a counter of its own. The
 * other then keeps writing to that counter how many receives it has posted.
 * Such a write uses up no receive, so it can always be sent. It also raises no
 * event, so a sender that has run out looks again on a timer.
 */
#include <linux/hrtimer.h>

#include "rdma/rdma.h"

#define DMAPLANE_PACE_MAGIC	0x31435044	/* "DPC1" */
#define DMAPLANE_PACE_MIN_US	20U
#define DMAPLANE_PACE_MAX_US	10000U

struct dmaplane_greeting {
	__le32 magic;
	__le32 rkey;
};

/* What the device reads and writes. No cache line has two writers. */
struct dmaplane_pace_page {
	__le32 peer_posted;
	struct dmaplane_greeting theirs __aligned(ARCH_DMA_MINALIGN);
	struct dmaplane_greeting ours __aligned(ARCH_DMA_MINALIGN);
	__le32 posted __aligned(ARCH_DMA_MINALIGN);
};

/**
 * struct dmaplane_pace - the pacing of one connection
 * @ep: its owner
 * @page: mapped at @dma
 * @dma: see @page
 * @mr: lets the peer write page->peer_posted, at address 0, and nothing else
 * @timer: brings the worker back to a stalled connection
 * @wait_us: its last delay, or zero if not stalled
 * @peer_rkey: the peer's counter, once @greeted
 * @greeted: the peer's greeting has come
 * @advertising: a write of page->posted is in flight
 * @posted: receives of the user's that were ever posted
 * @advertised: how many of those the peer has been told of
 * @sent: receives of the peer's that were ever used
 */
struct dmaplane_pace {
	struct dmaplane_endpoint *ep;
	struct dmaplane_pace_page *page;
	u64 dma;
	struct ib_mr *mr;
	struct hrtimer timer;
	u32 wait_us;
	u32 peer_rkey;
	bool greeted;
	bool advertising;
	u32 posted;
	u32 advertised;
	u32 sent;
};

static struct ib_sge dmaplane_pace_part(struct dmaplane_pace *pace, void *part,
					u32 length)
{
	return (struct ib_sge){
		.addr = pace->dma + offset_in_page(part),
		.length = length,
		.lkey = pace->ep->pd->local_dma_lkey,
	};
}

#define dmaplane_pace_sge(pace, part) dmaplane_pace_part(pace, &(part), sizeof(part))

static void dmaplane_pace_sync_in(struct dmaplane_pace *pace, struct ib_sge sge)
{
	ib_dma_sync_single_for_cpu(pace->ep->pd->device, sge.addr, sge.length,
				   DMA_BIDIRECTIONAL);
}

static int dmaplane_pace_post(struct dmaplane_pace *pace, struct ib_send_wr *wr,
			      struct ib_sge sge)
{
	ib_dma_sync_single_for_device(pace->ep->pd->device, sge.addr, sge.length,
				      DMA_BIDIRECTIONAL);
	wr->sg_list = &sge;
	wr->num_sge = 1;
	return dmaplane_queue_post_own_send(pace->ep, wr);
}

static enum hrtimer_restart dmaplane_pace_timeout(struct hrtimer *timer)
{
	dmaplane_endpoint_schedule(container_of(timer, struct dmaplane_pace, timer)->ep);
	return HRTIMER_NORESTART;
}

static struct ib_mr *dmaplane_pace_alloc_mr(struct ib_pd *pd, u64 dma)
{
	struct ib_mr *mr = ib_alloc_mr(pd, IB_MR_TYPE_MEM_REG, 1);
	struct scatterlist sg;

	if (IS_ERR(mr))
		return mr;

	sg_init_table(&sg, 1);
	sg_dma_address(&sg) = dma;
	sg_dma_len(&sg) = sizeof_field(struct dmaplane_pace_page, peer_posted);
	if (ib_map_mr_sg(mr, &sg, 1, NULL, PAGE_SIZE) != 1) {
		ib_dereg_mr(mr);
		return ERR_PTR(-ENOMEM);
	}
	mr->iova = 0;
	return mr;
}

/* Call it before any receive of the user's is posted. */
int dmaplane_pace_create(struct dmaplane_endpoint *ep)
{
	struct ib_device *device = ep->pd->device;
	struct dmaplane_pace *pace;
	struct ib_sge sge;
	int err = -ENOMEM;

	pace = kzalloc_obj(*pace, GFP_KERNEL_ACCOUNT);
	if (!pace)
		return err;
	pace->ep = ep;
	hrtimer_setup(&pace->timer, dmaplane_pace_timeout, CLOCK_MONOTONIC,
		      HRTIMER_MODE_REL);

	pace->page = kzalloc(PAGE_SIZE, GFP_KERNEL_ACCOUNT);
	if (!pace->page)
		goto err_free;

	pace->dma = ib_dma_map_single(device, pace->page, PAGE_SIZE, DMA_BIDIRECTIONAL);
	if (ib_dma_mapping_error(device, pace->dma))
		goto err_free_page;

	pace->mr = dmaplane_pace_alloc_mr(ep->pd, pace->dma);
	if (IS_ERR(pace->mr)) {
		err = PTR_ERR(pace->mr);
		goto err_unmap;
	}

	/* From here on, closing the endpoint cleans up. */
	ep->pace = pace;
	sge = dmaplane_pace_sge(pace, pace->page->theirs);
	return dmaplane_queue_post_own_recv(ep, &sge);

err_unmap:
	ib_dma_unmap_single(device, pace->dma, PAGE_SIZE, DMA_BIDIRECTIONAL);
err_free_page:
	kfree(pace->page);
err_free:
	kfree(pace);
	return err;
}

/* For when the queue pair is gone. */
void dmaplane_pace_destroy(struct dmaplane_endpoint *ep)
{
	struct dmaplane_pace *pace = ep->pace;

	if (!pace)
		return;
	hrtimer_cancel(&pace->timer);
	ib_dereg_mr(pace->mr);
	ib_dma_unmap_single(ep->pd->device, pace->dma, PAGE_SIZE, DMA_BIDIRECTIONAL);
	kfree(pace->page);
	kfree(pace);
	ep->pace = NULL;
}

/* The send queue runs in order, so the counter is open before it is named. */
int dmaplane_pace_greet(struct dmaplane_endpoint *ep)
{
	struct ib_send_wr send = { .opcode = IB_WR_SEND };
	struct dmaplane_pace *pace = ep->pace;
	struct ib_reg_wr reg = {
		.wr.opcode = IB_WR_REG_MR,
		.access = IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE,
	};

	if (!pace)
		return 0;

	reg.mr = pace->mr;
	reg.key = pace->mr->rkey;
	pace->page->ours.magic = cpu_to_le32(DMAPLANE_PACE_MAGIC);
	pace->page->ours.rkey = cpu_to_le32(reg.key);

	return dmaplane_queue_post_own_send(ep, &reg.wr) ?:
	       dmaplane_pace_post(pace, &send, dmaplane_pace_sge(pace, pace->page->ours));
}

/* One of the work requests that were posted from here has succeeded. */
int dmaplane_pace_completed(struct dmaplane_endpoint *ep, const struct ib_wc *wc)
{
	struct dmaplane_pace *pace = ep->pace;
	struct dmaplane_greeting *theirs = &pace->page->theirs;

	if (wc->opcode == IB_WC_RDMA_WRITE)
		pace->advertising = false;
	if (!(wc->opcode & IB_WC_RECV))
		return 0;

	dmaplane_pace_sync_in(pace, dmaplane_pace_sge(pace, *theirs));
	if (wc->byte_len != sizeof(*theirs) ||
	    le32_to_cpu(theirs->magic) != DMAPLANE_PACE_MAGIC)
		return -EPROTO;
	pace->peer_rkey = le32_to_cpu(theirs->rkey);
	pace->greeted = true;
	return 0;
}

void dmaplane_pace_recv_posted(struct dmaplane_endpoint *ep)
{
	if (ep->pace)
		ep->pace->posted++;
}

/* With one write in flight at a time, a busy receiver batches by itself. */
int dmaplane_pace_advertise(struct dmaplane_endpoint *ep)
{
	struct ib_rdma_wr wr = { .wr.opcode = IB_WR_RDMA_WRITE };
	struct dmaplane_pace *pace = ep->pace;

	if (!pace || !pace->greeted || pace->advertising ||
	    pace->advertised == pace->posted)
		return 0;

	pace->advertising = true;
	pace->advertised = pace->posted;
	pace->page->posted = cpu_to_le32(pace->posted);
	wr.rkey = pace->peer_rkey;
	return dmaplane_pace_post(pace, &wr.wr, dmaplane_pace_sge(pace, pace->page->posted));
}

/* If not, the worker comes back by itself. */
bool dmaplane_pace_may_send(struct dmaplane_endpoint *ep)
{
	struct dmaplane_pace *pace = ep->pace;

	if (!pace)
		return true;

	dmaplane_pace_sync_in(pace, dmaplane_pace_sge(pace, pace->page->peer_posted));
	if ((s32)(le32_to_cpu(READ_ONCE(pace->page->peer_posted)) - pace->sent) > 0) {
		pace->wait_us = 0;
		return true;
	}

	if (!pace->wait_us) {
		ep->info.window_stalls++;
		dmaplane_channel_stall(ep->rdma->channel, ep->info.endpoint,
				       DMAPLANE_STALL_WINDOW);
	} else if (hrtimer_is_queued(&pace->timer)) {
		return false;
	}
	pace->wait_us = clamp(2 * pace->wait_us, DMAPLANE_PACE_MIN_US,
			      DMAPLANE_PACE_MAX_US);
	hrtimer_start(&pace->timer, us_to_ktime(pace->wait_us), HRTIMER_MODE_REL);
	return false;
}

void dmaplane_pace_sent(struct dmaplane_endpoint *ep)
{
	if (ep->pace)
		ep->pace->sent++;
}

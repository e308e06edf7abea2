// SPDX-License-Identifier: GPL-2.0
/*
 * Listeners, which match peers' requests with endpoints that wait to accept.
 */
#include <linux/nsproxy.h>

#include "rdma/rdma.h"

#define DMAPLANE_BACKLOG	128

/**
 * struct dmaplane_knock - a peer's request, in a listener's backlog
 * @link: in that list
 * @listener: outlives this, since it destroys its backlog
 * @cm_id: the connection to be; this is its context
 * @withdrawn: it can no longer be accepted; set under the id's handler mutex
 * @param: what the peer asked for, without its private data
 * @private_data: that
 */
struct dmaplane_knock {
	struct list_head link;
	struct dmaplane_endpoint *listener;
	struct rdma_cm_id *cm_id;
	bool withdrawn;
	struct rdma_conn_param param;
	u8 private_data[DMAPLANE_RDMA_PRIVATE_BYTES];
};

/* Before it is accepted, any news of a connection is bad news. */
static int dmaplane_knock_event(struct rdma_cm_id *cm_id,
				struct rdma_cm_event *event)
{
	struct dmaplane_knock *knock = cm_id->context;

	WRITE_ONCE(knock->withdrawn, true);
	dmaplane_endpoint_schedule(knock->listener);
	return 0;
}

/* In constant time, but without crypto_memneq(), which a kernel may lack. */
static bool dmaplane_listen_admits(const struct dmaplane_endpoint *listener,
				   const struct rdma_conn_param *param)
{
	const u8 *given = param->private_data;
	u8 difference = 0;

	if (param->private_data_len < listener->args.private_length)
		return false;
	for (u32 i = 0; i < listener->args.private_length; i++) {
		difference |= given[i] ^ listener->args.private_data[i];
		OPTIMIZER_HIDE_VAR(difference);
	}
	return !difference;
}

/* On an error, the connection manager rejects the request and frees @cm_id. */
static int dmaplane_listen_knock(struct dmaplane_endpoint *listener,
				 struct rdma_cm_id *cm_id,
				 const struct rdma_conn_param *param)
{
	struct dmaplane_knock *knock;

	/* Requests come one at a time, so the count can only drop meanwhile. */
	if (!dmaplane_listen_admits(listener, param) ||
	    READ_ONCE(listener->nr_backlog) >= DMAPLANE_BACKLOG)
		return -ECONNREFUSED;

	knock = kzalloc_obj(*knock);
	if (!knock)
		return -ENOMEM;
	knock->listener = listener;
	knock->cm_id = cm_id;
	knock->param = *param;
	knock->param.private_data = NULL;
	if (param->private_data)
		memcpy(knock->private_data, param->private_data,
		       min(param->private_data_len, sizeof(knock->private_data)));
	cm_id->context = knock;
	cm_id->event_handler = dmaplane_knock_event;

	scoped_guard(spinlock_irq, &listener->rdma->ready_lock) {
		list_add_tail(&knock->link, &listener->backlog);
		WRITE_ONCE(listener->nr_backlog, listener->nr_backlog + 1);
	}
	dmaplane_endpoint_schedule(listener);
	return 0;
}

static int dmaplane_listen_event(struct rdma_cm_id *cm_id,
				 struct rdma_cm_event *event)
{
	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		return dmaplane_listen_knock(cm_id->context, cm_id,
					     &event->param.conn);
	return dmaplane_connect_event(cm_id, event);
}

int dmaplane_listen_start(struct dmaplane_endpoint *listener)
{
	struct sockaddr_storage local;
	struct rdma_cm_id *cm_id;
	int err;

	err = dmaplane_addr_import(&local, &listener->args.local);
	if (err)
		return err;
	if (!local.ss_family)
		return -EINVAL;

	cm_id = rdma_create_id(current->nsproxy->net_ns, dmaplane_listen_event,
			       listener, RDMA_PS_TCP, IB_QPT_RC);
	if (IS_ERR(cm_id))
		return PTR_ERR(cm_id);
	listener->cm_id = cm_id;

	err = rdma_bind_addr(cm_id, (struct sockaddr *)&local);
	if (err)
		return err;
	dmaplane_addr_note(listener);
	return rdma_listen(cm_id, DMAPLANE_BACKLOG);
}

/* Makes @ep wait for a request of the listener that it names. */
int dmaplane_listen_enqueue(struct dmaplane_endpoint *ep)
{
	struct dmaplane_endpoint *listener;

	listener = xa_load(&ep->rdma->endpoints, ep->args.listener);
	if (!listener || listener->args.role != DMAPLANE_RDMA_LISTEN)
		return -ENOENT;
	if (listener->info.state == DMAPLANE_RDMA_CLOSED)
		return listener->info.error;

	list_add_tail(&ep->accept_link, &listener->acceptors);
	dmaplane_endpoint_schedule(listener);
	return 0;
}

/* Takes the oldest request off the backlog; without @any, a withdrawn one. */
static struct dmaplane_knock *dmaplane_listen_pop(struct dmaplane_endpoint *listener,
						  bool any)
{
	struct dmaplane_knock *knock;

	guard(spinlock_irq)(&listener->rdma->ready_lock);

	list_for_each_entry(knock, &listener->backlog, link) {
		if (!any && !READ_ONCE(knock->withdrawn))
			continue;
		list_del(&knock->link);
		WRITE_ONCE(listener->nr_backlog, listener->nr_backlog - 1);
		return knock;
	}
	return NULL;
}

/* If this succeeds, the id and its events are @ep's. */
static bool dmaplane_knock_hand_over(struct dmaplane_knock *knock,
				     struct dmaplane_endpoint *ep)
{
	struct rdma_cm_id *cm_id = knock->cm_id;

	rdma_lock_handler(cm_id);
	if (!knock->withdrawn) {
		cm_id->context = ep;
		cm_id->event_handler = dmaplane_connect_event;
		ep->cm_id = cm_id;
	}
	rdma_unlock_handler(cm_id);
	return ep->cm_id;
}

static void dmaplane_knock_answer(struct dmaplane_knock *knock,
				  struct dmaplane_endpoint *ep)
{
	if (ep && dmaplane_knock_hand_over(knock, ep)) {
		list_del_init(&ep->accept_link);
		memcpy(ep->info.private_data, knock->private_data,
		       sizeof(knock->private_data));
		cmpxchg(&ep->failure, 0, dmaplane_connect_accept(ep, &knock->param));
		dmaplane_endpoint_schedule(ep);
	} else {
		rdma_destroy_id(knock->cm_id);
	}
	kfree(knock);
}

void dmaplane_listen_advance(struct dmaplane_endpoint *listener)
{
	struct dmaplane_endpoint *ep;
	struct dmaplane_knock *knock;

	for (int i = 0; i < DMAPLANE_BACKLOG; i++) {
		ep = list_first_entry_or_null(&listener->acceptors,
					      struct dmaplane_endpoint, accept_link);
		knock = dmaplane_listen_pop(listener, ep);
		if (!knock)
			return;
		dmaplane_knock_answer(knock, ep);
	}
}

/* The listener's own id is gone, so the backlog can no longer grow. */
void dmaplane_listen_stop(struct dmaplane_endpoint *listener)
{
	struct dmaplane_endpoint *ep, *next;
	struct dmaplane_knock *knock;

	while ((knock = dmaplane_listen_pop(listener, true)))
		dmaplane_knock_answer(knock, NULL);

	list_for_each_entry_safe(ep, next, &listener->acceptors, accept_link) {
		list_del_init(&ep->accept_link);
		dmaplane_endpoint_fail(ep, listener->info.error);
	}
}

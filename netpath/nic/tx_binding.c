// SPDX-License-Identifier: MIT
#include "base/thread.h"
#include "nic/tx_binding.h"

/* What a NIC's first lane waits to have bound. A bind takes as long as CALL_BYTES, at least. */
#define URGENT_BYTES (256 * MiB)
#define CALL_BYTES   (8 * MiB)

struct np_tx_nic {
	struct np_tx_nic *next;
	struct np_tx_nics *nics;
	struct np_link link;
	struct np_loop *service; /* it alone binds to this NIC, in the context's namespace */
	struct np_call bind_next;

	/* Under nics->lock: a walk over the regions that are older than the NIC. */
	struct list_head *at;
	u32 index; /* of its next buffer */
	const struct list_head *busy; /* a buffer of this region is being bound */
	bool open; /* lanes need wait for no more */
};

struct np_tx_binding *np_tx_binding_find(const struct np_buffer *buffer, int ifindex)
{
	for (struct np_buffer_binding *at = buffer->bindings; at; at = at->next) {
		struct np_tx_binding *tx = container_of(at, struct np_tx_binding, bound);

		if (tx->ifindex == ifindex)
			return tx;
	}
	return NULL;
}

static void tx_binding_release(struct np_buffer_binding *bound)
{
	struct np_tx_binding *tx = container_of(bound, struct np_tx_binding, bound);

	np_unbind(&tx->binding);
	free(tx);
}

struct np_tx_binding *np_tx_binding_get(struct np_buffer *buffer, const struct np_link *link)
{
	struct np_tx_binding *tx = np_tx_binding_find(buffer, link->ifindex);

	if (tx)
		return tx;
	tx = calloc(1, sizeof(*tx));
	if (!tx)
		return NULL;
	tx->bound = (struct np_buffer_binding){ buffer->bindings, tx_binding_release };
	tx->ifindex = link->ifindex;
	np_bind_tx(&tx->binding, link, buffer->dmabuf, &tx->failure);
	while (!atomic_compare_exchange_weak(&buffer->bindings, &tx->bound.next, &tx->bound))
		;
	return tx;
}

void np_tx_nics_init(struct np_tx_nics *nics)
{
	*nics = (struct np_tx_nics){};
	pthread_mutex_init(&nics->lock, NULL);
	np_cond_init(&nics->bound);
	list_init(&nics->regions);
}

void np_tx_nics_free(struct np_tx_nics *nics)
{
	struct np_tx_nic *nic;

	while ((nic = nics->first)) {
		nics->first = nic->next;
		free(nic);
	}
	pthread_cond_destroy(&nics->bound);
	pthread_mutex_destroy(&nics->lock);
}

static void walk_to(struct np_tx_nic *nic, struct list_head *node)
{
	nic->at = node;
	nic->index = 0;
}

/* Under the lock: the next of the walk's dma-bufs that is not bound, or NULL at its end. */
static struct np_buffer *walk_on(struct np_tx_nic *nic)
{
	for (; nic->at != &nic->nics->regions; walk_to(nic, nic->at->next)) {
		struct netpath_region *region =
			container_of(nic->at, struct netpath_region, tx_node);

		while (nic->index < region->nr_buffers) {
			struct np_buffer *buffer = &region->buffers[nic->index++];

			if (buffer->dmabuf >= 0 && !np_tx_binding_find(buffer, nic->link.ifindex))
				return buffer;
		}
	}
	return NULL;
}

/* Bind what walk_on() has just returned. Drops the lock meanwhile. */
static int walk_bind(struct np_tx_nic *nic, struct np_buffer *buffer)
{
	struct np_tx_nics *nics = nic->nics;
	struct np_tx_binding *tx;

	nic->busy = nic->at;
	pthread_mutex_unlock(&nics->lock);
	tx = np_tx_binding_get(buffer, &nic->link);
	pthread_mutex_lock(&nics->lock);
	nic->busy = NULL;
	pthread_cond_broadcast(&nics->bound);
	return tx ? 0 : -ENOMEM;
}

/* One at a time, so that lanes and new regions get their turns on the service. */
static void tx_nic_bind_next(struct np_call *call)
{
	struct np_tx_nic *nic = container_of(call, struct np_tx_nic, bind_next);
	struct np_buffer *buffer;

	pthread_mutex_lock(&nic->nics->lock);
	buffer = walk_on(nic);
	if (buffer) {
		walk_bind(nic, buffer);
		np_call_post(nic->service, call, NULL);
	}
	pthread_mutex_unlock(&nic->nics->lock);
}

/* Under the lock: what cannot be gathered, and what takes less time to bind than is worth saving. */
static int bind_urgent(struct np_tx_nic *nic)
{
	u64 left = URGENT_BYTES;
	struct np_buffer *buffer;
	int ret = 0;

	walk_to(nic, nic->nics->regions.next);
	while (!ret && (buffer = walk_on(nic))) {
		u64 cost = max_u64(buffer->size, CALL_BYTES);

		if (cost <= left)
			left -= cost;
		else if (np_buffer_is_reachable(buffer))
			continue;
		ret = walk_bind(nic, buffer);
	}
	return ret;
}

int np_tx_nics_add_link(struct np_tx_nics *nics, const struct np_link *link,
			struct np_loop *service)
{
	struct np_tx_nic *nic;
	int ret;

	pthread_mutex_lock(&nics->lock);
	for (nic = nics->first; nic && nic->link.ifindex != link->ifindex;)
		nic = nic->next;
	if (!nic && (nic = malloc(sizeof(*nic)))) {
		*nic = (struct np_tx_nic){ .next = nics->first,
					   .nics = nics,
					   .link = *link,
					   .service = service,
					   .bind_next.run = tx_nic_bind_next };
		/* A region that is added from now on finds this NIC. */
		nics->first = nic;
	}
	ret = !nic ? -ENOMEM : nic->open ? 0 : bind_urgent(nic);
	if (!ret && !nic->open) {
		nic->open = true;
		walk_to(nic, nics->regions.next);
		np_call_post(service, &nic->bind_next, NULL);
	}
	pthread_mutex_unlock(&nics->lock);
	return ret;
}

struct bind_request {
	const struct np_tx_nic *nic;
	struct np_buffer *buffer;
	bool failed;
};

static void run_bind_request(void *data)
{
	struct bind_request *request = data;

	request->failed = !np_tx_binding_get(request->buffer, &request->nic->link);
}

static bool is_exported(const struct netpath_region *region)
{
	return region->extents->buffer->dmabuf >= 0;
}

int np_tx_nics_add_region(struct np_tx_nics *nics, struct netpath_region *region)
{
	struct bind_request request = {};

	if (!is_exported(region))
		return 0;
	pthread_mutex_lock(&nics->lock);
	list_add_tail(&region->tx_node, &nics->regions);
	request.nic = nics->first;
	pthread_mutex_unlock(&nics->lock);

	/* A call for each, so that no lane waits behind all pieces of a large region. */
	for (; request.nic; request.nic = request.nic->next) {
		for (u32 i = 0; i < region->nr_buffers && !request.failed; i++) {
			request.buffer = &region->buffers[i];
			if (request.buffer->dmabuf >= 0)
				np_loop_run(request.nic->service, run_bind_request, &request);
		}
	}
	if (!request.failed)
		return 0;
	np_tx_nics_remove_region(nics, region);
	return -ENOMEM;
}

void np_tx_nics_remove_region(struct np_tx_nics *nics, struct netpath_region *region)
{
	struct list_head *node = &region->tx_node;
	struct np_tx_nic *nic;

	if (!is_exported(region))
		return;
	pthread_mutex_lock(&nics->lock);
	for (nic = nics->first; nic; nic = nic->next)
		if (nic->at == node)
			walk_to(nic, node->next);
	list_del(node);
	for (nic = nics->first; nic; nic = nic->next)
		while (nic->busy == node)
			pthread_cond_wait(&nics->bound, &nics->lock);
	pthread_mutex_unlock(&nics->lock);
}

// SPDX-License-Identifier: MIT
#include "nic/tx_binding.h"

struct np_tx_nic {
	struct np_tx_nic *next;
	struct np_link link;
	struct np_loop *service; /* it alone binds to this NIC, in the context's namespace */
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
	pthread_rwlock_init(&nics->lock, NULL);
	list_init(&nics->regions);
}

void np_tx_nics_free(struct np_tx_nics *nics)
{
	struct np_tx_nic *nic;

	while ((nic = nics->first)) {
		nics->first = nic->next;
		free(nic);
	}
	pthread_rwlock_destroy(&nics->lock);
}

static int bind_region(struct netpath_region *region, const struct np_link *link)
{
	for (u32 i = 0; i < region->nr_buffers; i++)
		if (region->buffers[i].dmabuf >= 0 && !np_tx_binding_get(&region->buffers[i], link))
			return -ENOMEM;
	return 0;
}

int np_tx_nics_add_link(struct np_tx_nics *nics, const struct np_link *link,
			struct np_loop *service)
{
	struct netpath_region *region;
	struct np_tx_nic *nic;
	int ret = 0;

	for (nic = nics->first; nic; nic = nic->next)
		if (nic->link.ifindex == link->ifindex)
			return 0;
	nic = malloc(sizeof(*nic));
	if (!nic)
		return -ENOMEM;
	*nic = (struct np_tx_nic){ nics->first, *link, service };

	/* A region that is added meanwhile is either on the list, or finds this NIC. */
	pthread_rwlock_rdlock(&nics->lock);
	list_for_each_entry(region, &nics->regions, tx_node)
		ret = ret ?: bind_region(region, link);
	while (!ret && !atomic_compare_exchange_weak(&nics->first, &nic->next, nic))
		;
	pthread_rwlock_unlock(&nics->lock);
	if (ret)
		free(nic);
	return ret;
}

struct bind_request {
	struct netpath_region *region;
	const struct np_tx_nic *nic;
	int result;
};

static void run_bind_request(void *data)
{
	struct bind_request *request = data;

	request->result = bind_region(request->region, &request->nic->link);
}

int np_tx_nics_add_region(struct np_tx_nics *nics, struct netpath_region *region)
{
	struct bind_request request = { region };

	if (region->buffers->dmabuf < 0)
		return 0;
	pthread_rwlock_wrlock(&nics->lock);
	list_add_tail(&region->tx_node, &nics->regions);
	request.nic = nics->first;
	pthread_rwlock_unlock(&nics->lock);
	for (; request.nic && !request.result; request.nic = request.nic->next)
		np_loop_run(request.nic->service, run_bind_request, &request);
	if (request.result)
		np_tx_nics_remove_region(nics, region);
	return request.result;
}

void np_tx_nics_remove_region(struct np_tx_nics *nics, struct netpath_region *region)
{
	if (region->buffers->dmabuf < 0)
		return;
	pthread_rwlock_wrlock(&nics->lock);
	list_del(&region->tx_node);
	pthread_rwlock_unlock(&nics->lock);
}

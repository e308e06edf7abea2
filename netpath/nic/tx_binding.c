// SPDX-License-Identifier: MIT
#include "nic/tx_binding.h"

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
	buffer->bindings = &tx->bound;
	return tx;
}

void np_tx_nics_init(struct np_tx_nics *nics, struct np_loop *service)
{
	*nics = (struct np_tx_nics){ .service = service };
	pthread_mutex_init(&nics->lock, NULL);
	list_init(&nics->regions);
}

void np_tx_nics_free(struct np_tx_nics *nics)
{
	free(nics->links);
	pthread_mutex_destroy(&nics->lock);
}

static int bind_region(struct netpath_region *region, const struct np_link *link)
{
	for (u32 i = 0; i < region->nr_buffers; i++)
		if (region->buffers[i].dmabuf >= 0 && !np_tx_binding_get(&region->buffers[i], link))
			return -ENOMEM;
	return 0;
}

static int add_link(struct np_tx_nics *nics, const struct np_link *link)
{
	struct netpath_region *region;
	struct np_link *links;

	for (size_t i = 0; i < nics->nr_links; i++)
		if (nics->links[i].ifindex == link->ifindex)
			return 0;
	links = np_grow(nics->links, &nics->capacity, nics->nr_links + 1, sizeof(*links));
	if (!links)
		return -ENOMEM;
	nics->links = links;
	list_for_each_entry(region, &nics->regions, tx_node)
		if (bind_region(region, link))
			return -ENOMEM;
	links[nics->nr_links++] = *link;
	return 0;
}

int np_tx_nics_add_link(struct np_tx_nics *nics, const struct np_link *link)
{
	int ret;

	pthread_mutex_lock(&nics->lock);
	ret = add_link(nics, link);
	pthread_mutex_unlock(&nics->lock);
	return ret;
}

struct bind_request {
	struct np_tx_nics *nics;
	struct netpath_region *region;
	int result;
};

static void bind_to_all(void *data)
{
	struct bind_request *request = data;
	struct np_tx_nics *nics = request->nics;

	pthread_mutex_lock(&nics->lock);
	for (size_t i = 0; i < nics->nr_links && !request->result; i++)
		request->result = bind_region(request->region, &nics->links[i]);
	pthread_mutex_unlock(&nics->lock);
}

int np_tx_nics_add_region(struct np_tx_nics *nics, struct netpath_region *region)
{
	struct bind_request request = { nics, region };
	bool has_links;

	if (region->buffers->dmabuf < 0)
		return 0;
	pthread_mutex_lock(&nics->lock);
	list_add_tail(&region->tx_node, &nics->regions);
	has_links = nics->nr_links;
	pthread_mutex_unlock(&nics->lock);
	if (has_links)
		np_loop_run(nics->service, bind_to_all, &request);
	if (request.result)
		np_tx_nics_remove_region(nics, region);
	return request.result;
}

void np_tx_nics_remove_region(struct np_tx_nics *nics, struct netpath_region *region)
{
	if (region->buffers->dmabuf < 0)
		return;
	pthread_mutex_lock(&nics->lock);
	list_del(&region->tx_node);
	pthread_mutex_unlock(&nics->lock);
}

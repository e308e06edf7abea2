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

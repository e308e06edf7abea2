/* SPDX-License-Identifier: MIT */
/* A buffer's bindings for sending, one on each NIC. */
#ifndef NP_TX_BINDING_H
#define NP_TX_BINDING_H

#include "memory/memory.h"
#include "nic/netdev.h"

struct np_tx_binding {
	struct np_buffer_binding bound;
	int ifindex;
	atomic_bool proven; /* a probe from it has arrived intact */
	struct np_binding binding;
	struct netpath_error failure; /* if its code is set, binding is not tried again */
};

/* NULL if binding it to that NIC has not been tried. Any thread, with no lock. */
struct np_tx_binding *np_tx_binding_find(const struct np_buffer *buffer, int ifindex);

/*
 * Bind it to @link, unless that has been tried. Returns NULL only for lack of memory.
 * Blocks, and the caller serialises it for each buffer.
 */
struct np_tx_binding *np_tx_binding_get(struct np_buffer *buffer, const struct np_link *link);

#endif

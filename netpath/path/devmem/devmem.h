/* SPDX-License-Identifier: MIT */
/* What the devmem path asks of a context. Called with no lock held. */
#ifndef NP_PATH_DEVMEM_H
#define NP_PATH_DEVMEM_H

#include "path/lane.h"

extern const struct np_path_ops np_devmem_sender, np_devmem_receiver;

int np_devmem_start(struct np_transport *transport, struct netpath_error *err);
int np_devmem_prepare(struct np_transport *transport, const struct np_link *link,
		      struct netpath_error *err);

/* Fails if the context cannot use devmem for @lane, as far as that shows without the NIC. */
int np_devmem_find_nic(struct np_lane *lane, struct np_link *nic, struct netpath_error *err);

/* Why payload cannot pass between @link and memory. */
int np_devmem_dma_is_lost(const struct np_link *link, bool sends, struct netpath_error *err);

#endif

/* SPDX-License-Identifier: MIT */
/*
 * The kernel's choice of a worker for each new connection; see bpf/select.bpf.c.
 *
 * Only np_selector_attach() needs privileges. It keeps no state, and takes and
 * returns only descriptors, so one process can call it for another. The sockets
 * hold the program, which therefore goes when they do.
 */
#ifndef NP_SELECTOR_H
#define NP_SELECTOR_H

#include "bpf/select.h"
#include "base/address.h"

/* The listener keeps these open for as long as its sockets. */
struct np_selector {
	int selection; /* the map, for np_selection_map() */
	u32 nr_seals;
	int seals[NP_SELECT_GROUPS]; /* from np_socket_seal(), one for each group */
};

/*
 * @sockets has @nr_groups rows of @nr_workers. A row listens on one address (see
 * np_socket_listen_beside()), in the calling thread's network namespace. They
 * stay the caller's, and may come from a process that is not trusted. Blocks.
 */
int np_selector_attach(struct np_selector *selector, const int *sockets, u32 nr_groups,
		       u32 nr_workers, struct netpath_error *err);
void np_selector_close(struct np_selector *selector);

/* Returns NULL on failure. The program chooses nothing until nr_workers is set. */
struct np_selection *np_selection_map(int fd);
void np_selection_unmap(struct np_selection *selection);

/* Connections to @address prefer workers on @node. False if the table is full. */
bool np_selection_add_address(struct np_selection *selection, const union np_address *address,
			      int node);

/* If a connection was just @accepted, @held includes it, and it is no longer under way. */
void np_selection_set_load(struct np_select_worker *worker, u32 held, bool accepted);

#endif

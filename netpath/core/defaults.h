/* SPDX-License-Identifier: MIT */
/* The options that follow the machine when they are left at zero. */
#ifndef NP_DEFAULTS_H
#define NP_DEFAULTS_H

#include "path/transport.h"

struct np_machine {
	u32 nr_cpus; /* that the process may use */
	u32 nr_links;
	u32 megabits[NETPATH_MAX_INTERFACES];
};

/*
 * Find out only what the defaults of @opts depend on. The links are the interfaces of
 * @transport; without any, the fastest of this network namespace.
 */
void np_machine_probe(struct np_machine *machine, const struct netpath_ctx_opts *opts,
		      const struct np_transport *transport);

/* Fill in the lanes and the workers. Queues and pools follow each NIC as it is set up. */
void np_defaults_fill(struct netpath_ctx_opts *opts, const struct np_machine *machine);

#endif

/* SPDX-License-Identifier: MIT */
/*
 * A container is a network namespace that was attached to a NIC: a netkit pair,
 * its addresses and their forwarding, and the queues that it leases. It holds
 * no reference to the namespace, whose end therefore deletes the pair.
 */
#ifndef NP_AGENT_CONTAINER_H
#define NP_AGENT_CONTAINER_H

#include <pthread.h>

#include "base/list.h"
#include "nic/agent.h"
#include "nic/bpf/forwarder.h"
#include "nic/control_local.h"
#include "nic/netkit.h"

struct lease {
	u32 queue; /* the NIC's number */
	u32 inner_queue; /* the pair's */
	bool in_use; /* atomic: by a worker */
};

/* All but @users and the leases' @in_use is fixed while it is listed. */
struct container {
	struct list_head node;
	u32 users;
	u64 netns; /* its cookie */
	struct np_nic nic; /* holds the claims on the leased queues */
	struct np_netkit pair;
	struct np_forwarder *forwarder;
	u32 nr_subnets;
	struct np_subnet subnets[2];
	u32 nr_leases;
	struct lease leases[NP_MAX_POOLS];
};

struct containers {
	const struct np_log *log;
	pthread_mutex_t lock; /* guards what follows and each one's users; nests inside a client's */
	struct list_head list;
	u32 serial; /* for the names of the pairs */
};

void containers_init(struct containers *containers, const struct np_log *log);

int containers_attach(struct containers *containers, int netns, const struct np_link *link,
		      const struct np_attachment *attachment, bool may_restart,
		      struct netpath_error *err);
/* From every NIC. Fails while workers use it. */
int containers_detach(struct containers *containers, int netns, struct netpath_error *err);

/* Give back the queues of those whose pair is gone. Does nothing if that would mean waiting. */
void containers_reap(struct containers *containers);
/* Once no worker is left. */
void containers_free(struct containers *containers);

/* Whether @link is the outer end of a pair that an agent made. */
bool container_made_link(const struct np_link *link);

/* The one whose pair is @ifindex in the namespace with the cookie @netns, or NULL. */
struct container *container_get(struct containers *containers, u64 netns, int ifindex);
void container_put(struct containers *containers, struct container *container);

bool container_has_address(const struct container *container, const union np_address *address);

/* tenant.c: the NIC control of a worker in @container, which must outlive it. Takes over @netns. */
int tenant_open(struct np_nic_control **control, struct container *container, int netns,
		struct np_bpf_state *bpf_state, struct netpath_error *err);

#endif

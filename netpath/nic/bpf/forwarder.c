// SPDX-License-Identifier: MIT
#include <unistd.h>

#include "base/fork.h"
#include "nic/bpf/forwarder.h"
#include "nic/bpf/loader.h"

#include "forward.skel.h"

/* From Linux 6.7: on what the inner end of a pair sends. */
#define NP_BPF_NETKIT_PEER 55

struct np_forwarder {
	struct forward_bpf *bpf;
	int inward;
	int outward;
};

struct plan {
	struct np_forwarder *forwarder;
	int nic;
	int pair;
	const struct np_subnet *subnets;
	u32 count;
};

static int load(void *data)
{
	const struct plan *plan = data;
	struct forward_bpf *bpf = forward_bpf__open();
	int ret;

	if (!bpf)
		return np_errno();
	plan->forwarder->bpf = bpf;
	bpf->rodata->nic_ifindex = plan->nic;
	bpf->rodata->pair_ifindex = plan->pair;
	for (u32 i = 0; i < plan->count; i++) {
		const union np_address *address = &plan->subnets[i].address;

		if (address->any.sa_family == AF_INET) {
			bpf->rodata->has_ipv4 = true;
			bpf->rodata->ipv4 = address->v4.sin_addr.s_addr;
		} else {
			bpf->rodata->has_ipv6 = true;
			memcpy(bpf->rodata->ipv6, &address->v6.sin6_addr, sizeof(struct in6_addr));
		}
	}
	ret = forward_bpf__load(bpf);
	if (!ret)
		np_bpf_own(bpf->skeleton);
	return ret;
}

static int attach(struct np_forwarder *forwarder, int nic, int pair, struct netpath_error *err)
{
	struct forward_bpf *bpf = forwarder->bpf;

	forwarder->outward =
		np_fd_own(bpf_link_create(bpf_program__fd(bpf->progs.np_forward_out), pair,
					  (enum bpf_attach_type)NP_BPF_NETKIT_PEER, NULL));
	if (forwarder->outward < 0)
		return np_fail(err, forwarder->outward,
			       "cannot attach a program to a netkit pair: %s",
			       np_strerror(forwarder->outward));
	forwarder->inward = np_bpf_attach_ingress(bpf->progs.np_forward_in, nic, false, err);
	return forwarder->inward < 0 ? forwarder->inward : 0;
}

int np_forwarder_open(struct np_forwarder **opened, int nic, int pair,
		      const struct np_subnet *subnets, u32 count, struct netpath_error *err)
{
	struct np_forwarder *forwarder = malloc(sizeof(*forwarder));
	struct plan plan = { forwarder, nic, pair, subnets, count };
	int ret;

	if (!forwarder)
		return np_fail_nomem(err);
	*forwarder = (struct np_forwarder){ .inward = -1, .outward = -1 };
	ret = np_bpf_check_networking(err) ?: np_bpf_load(load, &plan, "the forwarder", err);
	if (!ret)
		ret = attach(forwarder, nic, pair, err);
	if (ret)
		np_forwarder_close(forwarder);
	else
		*opened = forwarder;
	return ret;
}

void np_forwarder_close(struct np_forwarder *forwarder)
{
	if (!forwarder)
		return;
	if (forwarder->inward >= 0)
		np_close(forwarder->inward);
	if (forwarder->outward >= 0)
		np_close(forwarder->outward);
	np_bpf_destroy(forward, forwarder->bpf);
	free(forwarder);
}

// SPDX-License-Identifier: MIT
#include <unistd.h>

#include "base/fork.h"
#include "bpf/forward.h"
#include "nic/bpf/forwarder.h"
#include "nic/bpf/object.h"
#include "nic/bpf/support.h"

/* From Linux 6.7: on what the inner end of a pair sends. */
#define NP_BPF_NETKIT_PEER 55

struct np_forwarder {
	struct np_bpf *bpf;
	int inward;
	int outward;
};

static int load(struct np_forwarder *forwarder, int nic, int pair, const struct np_subnet *subnets,
		u32 count, struct netpath_error *err)
{
	struct np_forward_config config = { .nic_ifindex = nic, .pair_ifindex = pair };
	const struct np_bpf_spec spec = { "forward", "the forwarder", &config, sizeof(config) };

	for (u32 i = 0; i < count; i++) {
		const union np_address *address = &subnets[i].address;

		if (address->any.sa_family == AF_INET) {
			config.has_ipv4 = true;
			config.ipv4 = address->v4.sin_addr.s_addr;
		} else {
			config.has_ipv6 = true;
			memcpy(config.ipv6, &address->v6.sin6_addr, sizeof(config.ipv6));
		}
	}
	return np_bpf_open(&forwarder->bpf, &spec, err);
}

static int attach(struct np_forwarder *forwarder, int nic, int pair, struct netpath_error *err)
{
	struct np_bpf *bpf = forwarder->bpf;

	forwarder->outward =
		np_fd_own(bpf_link_create(np_bpf_program(bpf, "np_forward_out"), pair,
					  (enum bpf_attach_type)NP_BPF_NETKIT_PEER, NULL));
	if (forwarder->outward < 0)
		return np_fail(err, forwarder->outward,
			       "cannot attach a program to a netkit pair: %s",
			       np_strerror(forwarder->outward));
	forwarder->inward = np_bpf_attach_ingress(bpf, "np_forward_in", nic, false, err);
	return forwarder->inward < 0 ? forwarder->inward : 0;
}

int np_forwarder_open(struct np_forwarder **opened, int nic, int pair,
		      const struct np_subnet *subnets, u32 count, struct netpath_error *err)
{
	struct np_forwarder *forwarder = malloc(sizeof(*forwarder));
	int ret;

	if (!forwarder)
		return np_fail_nomem(err);
	*forwarder = (struct np_forwarder){ .inward = -1, .outward = -1 };
	ret = np_bpf_check_networking(err) ?: load(forwarder, nic, pair, subnets, count, err);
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
	np_bpf_close(forwarder->bpf);
	free(forwarder);
}

// SPDX-License-Identifier: MIT
#include <sys/mman.h>
#include <unistd.h>

#include "base/fork.h"
#include "nic/bpf/guard.h"
#include "nic/bpf/object.h"
#include "nic/bpf/support.h"
#include "nic/bpf/sequence.h"
#include "nic/link.h"

#define GRANTS_BYTES (NP_GUARD_LANES * sizeof(struct np_guard_grant))

struct np_guard {
	struct np_bpf *bpf;
	struct np_bpf *sequence;
	int ifindex;
	int link;
	bool taken[NP_GUARD_LANES];
};

int np_guard_open(struct np_guard **opened, int ifindex, struct netpath_error *err)
{
	static const struct np_bpf_spec spec = { "guard", "the credit guard" };
	struct np_guard *guard = calloc(1, sizeof(*guard));
	int ret;

	if (!guard)
		return np_fail_nomem(err);
	guard->ifindex = ifindex;
	ret = np_bpf_check_networking(err) ?: np_bpf_open(&guard->bpf, &spec, err);
	if (ret)
		goto err_free;
	ret = np_sequence_open(&guard->sequence, err);
	if (ret)
		goto err_destroy;
	/* First, since a program that forwards a packet ends its way through tcx. */
	ret = np_bpf_attach_ingress(guard->bpf, "np_guard", ifindex, true, err);
	if (ret < 0)
		goto err_close_sequence;
	guard->link = ret;
	*opened = guard;
	return 0;

err_close_sequence:
	np_bpf_close(guard->sequence);
err_destroy:
	np_bpf_close(guard->bpf);
err_free:
	free(guard);
	return ret;
}

void np_guard_close(struct np_guard *guard)
{
	if (!guard)
		return;
	np_close(guard->link);
	np_bpf_close(guard->sequence);
	np_bpf_close(guard->bpf);
	free(guard);
}

int np_guard_add_queue(struct np_guard *guard, u32 queue, struct netpath_error *err)
{
	struct np_guard_queue value = { .ifindex = guard->ifindex, .netns = np_netns_inode() };

	if (bpf_map_update_elem(np_bpf_map(guard->bpf, "np_queues"), &queue, &value, BPF_ANY))
		return np_fail_errno(err, "cannot tell the credit guard of queue %u", queue);
	return 0;
}

static void set_end(__be32 ip[4], __be16 *port, const union np_address *address)
{
	size_t length;
	const void *bytes = np_address_ip(address, &length);

	ip[2] = htonl(0xffff);
	memcpy((char *)ip + sizeof(struct in6_addr) - length, bytes, length);
	*port = htons(np_address_port(address));
}

static struct np_flow flow_of(const struct np_connection *connection)
{
	struct np_flow flow = {};

	set_end(flow.local, &flow.local_port, &connection->local);
	set_end(flow.remote, &flow.remote_port, &connection->remote);
	return flow;
}

int np_guard_add_lane(struct np_guard *guard, int fd, const struct np_connection *connection,
		      u32 queue, struct np_guarded *lane, struct netpath_error *err)
{
	const bool *free_slot = memchr(guard->taken, false, sizeof(guard->taken));
	struct np_guard_lane value = { .cookie = connection->cookie, .queue = queue };
	struct np_guard_grant nothing = {};
	int ret;

	if (!free_slot)
		return np_fail(err, -ENOSPC, "the credit guard has its %d lanes; use fewer",
			       NP_GUARD_LANES);
	lane->slot = value.slot = free_slot - guard->taken;
	lane->flow = flow_of(connection);
	ret = np_sequence_next_unread(guard->sequence, fd, &lane->flow, connection->bound_ifindex,
				      &value.first_seq);
	if (ret == -ENOENT && np_address_remote(fd, &(union np_address){}))
		ret = -ENOTCONN;
	if (!ret)
		ret = bpf_map_update_elem(np_guard_grants_fd(guard), &lane->slot, &nothing,
					  BPF_ANY);
	if (!ret)
		ret = bpf_map_update_elem(np_bpf_map(guard->bpf, "np_lanes"), &lane->flow, &value,
					  BPF_NOEXIST);
	if (ret)
		return np_fail(err, ret, "cannot put a lane under the credit guard: %s",
			       np_strerror(ret));
	guard->taken[lane->slot] = true;
	return 0;
}

void np_guard_remove_lane(struct np_guard *guard, const struct np_guarded *lane)
{
	bpf_map_delete_elem(np_bpf_map(guard->bpf, "np_lanes"), &lane->flow);
	guard->taken[lane->slot] = false;
}

int np_guard_grants_fd(const struct np_guard *guard)
{
	return np_bpf_map(guard->bpf, "np_grants");
}

struct np_guard_grant *np_grants_map(int fd)
{
	return np_mmap(GRANTS_BYTES, fd, 0);
}

void np_grants_unmap(struct np_guard_grant *grants)
{
	if (grants)
		munmap(grants, GRANTS_BYTES);
}

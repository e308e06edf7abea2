// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/socket.h"
#include "nic/bpf/object.h"
#include "nic/bpf/support.h"
#include "nic/bpf/selector.h"

static int add_group(struct np_bpf *bpf, u32 group, const int *sockets, u32 nr_workers)
{
	for (u32 i = 0; i < nr_workers; i++) {
		u32 key = group * NP_SELECT_WORKERS + i;
		u64 fd = sockets[i];
		int ret;

		ret = bpf_map_update_elem(np_bpf_map(bpf, "np_listeners"), &key, &fd, BPF_ANY);
		if (ret)
			return ret;
	}
	return np_socket_set(sockets[0], SOL_SOCKET, SO_ATTACH_REUSEPORT_EBPF,
			     np_bpf_program(bpf, "np_select"));
}

static int add_groups(struct np_selector *selector, struct np_bpf *bpf, const int *sockets,
		      u32 nr_groups, u32 nr_workers, struct netpath_error *err)
{
	for (u32 group = 0; group < nr_groups; group++, sockets += nr_workers) {
		int ret = np_socket_seal(sockets[0]);

		if (ret < 0)
			return np_fail(err, ret, "cannot keep other sockets off the port: %s",
				       np_strerror(ret));
		selector->seals[selector->nr_seals++] = ret;
		ret = add_group(bpf, group, sockets, nr_workers);
		if (ret)
			return np_fail(err, ret, "cannot attach the socket selector: %s",
				       np_strerror(ret));
	}
	selector->selection = np_fd_own(fcntl(np_bpf_map(bpf, "np_selection"), F_DUPFD_CLOEXEC, 0));
	return selector->selection < 0 ? np_fail_errno(err, "cannot keep the selector's map") : 0;
}

int np_selector_attach(struct np_selector *selector, const int *sockets, u32 nr_groups,
		       u32 nr_workers, struct netpath_error *err)
{
	static const struct np_bpf_spec spec = { "select", "the socket selector" };
	struct np_bpf *bpf;
	int ret;

	*selector = (struct np_selector){ .selection = -1 };
	if (nr_groups > NP_SELECT_GROUPS || !nr_workers || nr_workers > NP_SELECT_WORKERS)
		return np_fail(err, -EINVAL,
			       "the socket selector takes up to %d addresses, and 1 to %d workers",
			       NP_SELECT_GROUPS, NP_SELECT_WORKERS);
	ret = np_bpf_check_networking(err) ?: np_bpf_open(&bpf, &spec, err);
	if (ret)
		return ret;
	ret = add_groups(selector, bpf, sockets, nr_groups, nr_workers, err);
	np_bpf_close(bpf);
	if (ret)
		np_selector_close(selector);
	return ret;
}

void np_selector_close(struct np_selector *selector)
{
	while (selector->nr_seals)
		np_close(selector->seals[--selector->nr_seals]);
	if (selector->selection >= 0)
		np_close(selector->selection);
	selector->selection = -1;
}

struct np_selection *np_selection_map(int fd)
{
	return np_mmap(sizeof(struct np_selection), fd, 0);
}

void np_selection_unmap(struct np_selection *selection)
{
	if (selection)
		munmap(selection, sizeof(*selection));
}

bool np_selection_add_address(struct np_selection *selection, const union np_address *address,
			      int node)
{
	struct np_select_address entry = { .ip[2] = htonl(0xffff), .node = node };
	size_t length;
	const void *ip = np_address_ip(address, &length);

	if (selection->nr_addresses == NP_SELECT_ADDRESSES)
		return false;
	memcpy((char *)entry.ip + sizeof(entry.ip) - length, ip, length);
	selection->addresses[selection->nr_addresses++] = entry;
	return true;
}

void np_selection_set_load(struct np_select_worker *worker, u32 held, bool accepted)
{
	__u64 seen = __atomic_load_n(&worker->load.word, __ATOMIC_RELAXED);
	union np_select_load load;

	do {
		load.word = seen;
		load.held = min_u64(held, UINT16_MAX);
		/* The newest, or a stream of connections would keep a stale choice alive. */
		if (accepted && load.recent)
			load.recent--;
		else if (accepted && load.earlier)
			load.earlier--;
	} while (!__atomic_compare_exchange_n(&worker->load.word, &seen, load.word, true,
					      __ATOMIC_RELAXED, __ATOMIC_RELAXED));
}

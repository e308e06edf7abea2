// SPDX-License-Identifier: MIT
/* Reading the tokens of sockets with the iterators of bpf/socket_iter.bpf.c. */
#include <stdio.h>
#include <unistd.h>

#include "cli/stat/objects.h"
#include "cli/stat/sources.h"
#include "nic/bpf/object.h"
#include "nic/bpf/support.h"

int socket_iter_open(struct np_bpf **iterator, struct netpath_error *err)
{
	struct np_bpf_spec spec = { "socket_iter", "the socket iterator" };
	int ret = np_bpf_check_tracing(err);

	if (ret || !np_bpf_open(iterator, &spec, NULL))
		return ret;
	/* A kernel that refuses one iterator may still count the tokens that are held. */
	spec.without = "np_books";
	return np_bpf_open(iterator, &spec, err);
}

/* @over is NULL for an iterator that takes no map. Returns NULL and sets errno on failure. */
static FILE *iterate(int program, union bpf_iter_link_info *over)
{
	DECLARE_LIBBPF_OPTS(bpf_link_create_opts, opts, .iter_info = over,
			    .iter_info_len = over ? sizeof(*over) : 0);
	int link = bpf_link_create(program, 0, BPF_TRACE_ITER, &opts), fd;
	FILE *records;

	if (link < 0)
		return NULL;
	fd = bpf_iter_create(link);
	close(link);
	records = fd < 0 ? NULL : fdopen(fd, "r");
	if (fd >= 0 && !records)
		close(fd);
	return records;
}

/* The kernel takes a break, with EAGAIN, after a million objects that give no output. */
static bool next_record(FILE *records, void *record, size_t size)
{
	while (fread(record, size, 1, records) != 1) {
		if (!ferror(records) || errno != EAGAIN)
			return false;
		clearerr(records);
	}
	return true;
}

static int finish(FILE *records, struct netpath_error *err)
{
	int ret = !records || ferror(records) ?
			  np_fail_errno(err, "cannot run the socket iterator") :
			  0;

	if (records)
		fclose(records);
	return ret;
}

static struct flow *add_socket(struct snapshot *snapshot, enum source source,
			       const struct np_socket_record *socket)
{
	struct flow *flow = snapshot_add_flow(snapshot, source, socket->cookie);

	if (!flow)
		return NULL;
	flow->pid = socket->pid;
	memcpy(flow->process, socket->process, sizeof(flow->process) - 1);
	format_ends(&socket->flow, flow->local, flow->remote);
	flow->place = (struct place){ socket->netns, socket->ifindex, socket->queue };
	flow->figures[KERNEL_HELD] = socket->tokens_held;
	flow->figures[KERNEL_TCP_BYTES] = socket->received;
	return flow;
}

static int read_books(struct snapshot *snapshot, struct np_bpf *iterator, int map,
		      struct netpath_error *err)
{
	union bpf_iter_link_info over;
	struct np_book_record book;
	FILE *records;

	memset(&over, 0, sizeof(over));
	over.map.map_fd = map;
	records = iterate(np_bpf_program(iterator, "np_books"), &over);
	while (records && next_record(records, &book, sizeof(book))) {
		struct flow *flow = add_socket(snapshot, SOURCE_TRACERS, &book.socket);

		if (!flow)
			break;
		flow->figures[KERNEL_HANDED] = book.counts.handed;
		flow->figures[KERNEL_RETURNED] = book.counts.returned;
		memcpy(flow->held_for, book.counts.held_for, sizeof(flow->held_for));
		flow->held_us = book.counts.held_us;
	}
	return finish(records, err);
}

int read_tracers(struct snapshot *snapshot, struct np_bpf *iterator, struct netpath_error *err)
{
	int ret = objects_check_access(err);

	if (ret)
		return ret;
	if (np_bpf_program(iterator, "np_books") < 0)
		return np_fail(
			err, -EPERM,
			"this kernel refuses BPF iterators over socket storage; check its security policy");
	for (u32 id = 0; !bpf_map_get_next_id(id, &id);) {
		int map = objects_open_map(id, "np_tokens", sizeof(struct np_token_book));

		if (map == -EPROTO)
			ret = objects_other_release("a token tracer", err);
		if (map < 0)
			continue;
		ret = read_books(snapshot, iterator, map, err) ?: ret;
		close(map);
	}
	return ret;
}

int read_sockets(struct snapshot *snapshot, struct np_bpf *iterator, struct netpath_error *err)
{
	size_t nr_known = snapshot->nr_flows;
	struct np_socket_record socket;
	FILE *records;

	snapshot_sort(snapshot);
	records = iterate(np_bpf_program(iterator, "np_sockets"), NULL);
	while (records && next_record(records, &socket, sizeof(socket)))
		if (socket.tokens_held || snapshot_find(snapshot, nr_known, socket.cookie))
			add_socket(snapshot, SOURCE_SOCKETS, &socket);
	return finish(records, err);
}

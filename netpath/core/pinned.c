// SPDX-License-Identifier: MIT
/*
 * Listening on NICs that share a subnet. Every SYN-ACK would leave by the first, so nobody could
 * connect through the others while that one loses its packets. So each NIC gets a listening
 * socket that is bound to it.
 *
 * Left to itself, such a socket would take all that arrives there, also from a peer that can be
 * answered only through another interface. So it joins the SO_REUSEPORT group of the unbound
 * socket, and a classic BPF program, which needs no privileges, gives it only the sources to
 * which its NIC has a route. The listener's thread writes that anew when the routes change.
 */
#include <linux/filter.h>
#include <linux/if_ether.h>

#include "base/socket.h"
#include "core/listener.h"
#include "nic/routing.h"

/* The program's scratch memory. It starts with the 16 bytes where IPv6 has its source. */
enum {
	IPV6_SOURCE,
	IPV4_SOURCE,
	PROTOCOL = 4,
	IFINDEX,
	NR_FIELDS
};

#define IPV6_SOURCE_OFFSET 8
#define MATCH_INSNS	   3
#define MAX_RULE_INSNS	   (NR_FIELDS * MATCH_INSNS + 1)
/* Once converted, that fits the 20 KiB to which older kernels set optmem_max. */
#define MAX_INSNS 1800
/* Changes come in bursts. */
#define REFRESH_MS 20

struct program {
	u32 member; /* of the group, whose rules are being written */
	u32 limit; /* the end of its share */
	u32 length;
	struct sock_filter insns[MAX_INSNS + 1];
};

/* Member 0 is the unbound socket, and the others are those of @links, in order. */
struct group {
	int fd;
	u32 nr_links;
	int links[NETPATH_MAX_INTERFACES];
};

struct np_pinning {
	struct np_netlink events;
	struct np_watch watch; /* of those, if it has a work */
	struct np_work work;
	struct np_timer refresh;
	u32 nr_groups;
	struct group groups[NP_MAX_LISTEN_ADDRESSES];
};

static void emit(struct program *program, u16 code, u32 k, u8 jump_if_false)
{
	program->insns[program->length++] = (struct sock_filter){ code, 0, jump_if_false, k };
}

static void emit_load(struct program *program, u32 field, int offset)
{
	emit(program, BPF_LD | BPF_W | BPF_ABS, offset, 0);
	emit(program, BPF_ST, field, 0);
}

/* Unless @field matches, skip the @nr_left matches after it, and the rule's verdict. */
static void emit_match(struct program *program, u32 field, u32 mask, u32 value, u32 nr_left)
{
	emit(program, BPF_LD | BPF_MEM, field, 0);
	emit(program, BPF_ALU | BPF_AND | BPF_K, mask, 0);
	emit(program, BPF_JMP | BPF_JEQ | BPF_K, value & mask, nr_left * MATCH_INSNS + 1);
}

/* What arrives from @prefix on its interface goes to the current member. */
static void emit_rule(const struct np_subnet *prefix, void *data)
{
	struct program *program = data;
	bool ipv6 = prefix->address.any.sa_family == AF_INET6;
	u32 nr_words = DIV_ROUND_UP(prefix->prefix_length, 32);
	size_t length;
	const u32 *ip = np_address_ip(&prefix->address, &length);

	if (program->length + MAX_RULE_INSNS > program->limit)
		return;
	emit_match(program, IFINDEX, ~0U, prefix->ifindex, nr_words + 1);
	emit_match(program, PROTOCOL, ~0U, ipv6 ? ETH_P_IPV6 : ETH_P_IP, nr_words);
	for (u32 i = 0; i < nr_words; i++) {
		u32 bits = min_u64(prefix->prefix_length - 32 * i, 32);

		emit_match(program, (ipv6 ? IPV6_SOURCE : IPV4_SOURCE) + i, ~0U << (32 - bits),
			   ntohl(ip[i]), nr_words - 1 - i);
	}
	emit(program, BPF_RET | BPF_K, program->member, 0);
}

static int attach_program(const struct group *group)
{
	struct program program = {};
	struct sock_fprog fprog = { .filter = program.insns };

	for (int i = 0; i < PROTOCOL; i++)
		emit_load(&program, i, SKF_NET_OFF + IPV6_SOURCE_OFFSET + 4 * i);
	emit_load(&program, PROTOCOL, SKF_AD_OFF + SKF_AD_PROTOCOL);
	emit_load(&program, IFINDEX, SKF_AD_OFF + SKF_AD_IFINDEX);
	for (u32 i = 0; i < group->nr_links; i++) {
		program.member = 1 + i;
		program.limit = MAX_INSNS * (1 + i) / group->nr_links;
		np_link_for_each_prefix(group->links[i], emit_rule, &program);
	}
	emit(&program, BPF_RET | BPF_K, 0, 0);

	fprog.len = program.length;
	return setsockopt(group->fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &fprog, sizeof(fprog));
}

static bool listens_on(int fd, const struct np_link *link)
{
	union np_address address;

	return !np_address_local(fd, &address) && (np_address_is_wildcard(&address) ||
						   np_link_with_address(&address) == link->ifindex);
}

static void add_group(struct np_listener *listener, int unbound)
{
	const struct np_transport *transport = &listener->ctx->transport;
	struct np_pinning *pinning = listener->pinning;
	int *fds = &listener->fds[listener->nr_sockets];
	struct group group = { unbound };

	for (u32 i = 0; i < transport->nr_interfaces; i++) {
		const struct np_link *link = &transport->interfaces[i].link;

		if (!listens_on(unbound, link) || np_link_check_sharing(link, NULL) <= 0)
			continue;
		fds[group.nr_links] = np_socket_listen_beside(unbound);
		if (fds[group.nr_links] >= 0)
			group.links[group.nr_links++] = link->ifindex;
	}
	listener->nr_sockets += group.nr_links;
	if (!group.nr_links || attach_program(&group))
		return;
	/* Only now, since a socket that is bound as it starts to listen gets a group of its own. */
	for (u32 i = 0; i < group.nr_links; i++)
		np_socket_set(fds[i], SOL_SOCKET, SO_BINDTOIFINDEX, group.links[i]);
	pinning->groups[pinning->nr_groups++] = group;
}

static void pinning_refresh(struct np_timer *timer)
{
	const struct np_pinning *pinning = container_of(timer, struct np_pinning, refresh);

	for (u32 i = 0; i < pinning->nr_groups; i++)
		attach_program(&pinning->groups[i]);
}

static void pinning_notified(struct np_work *work)
{
	struct np_pinning *pinning = container_of(work, struct np_pinning, work);

	/* What they say does not matter, so neither does an overrun. */
	while (recv(pinning->watch.fd, NULL, 0, MSG_DONTWAIT) >= 0 || errno == ENOBUFS)
		;
	if (!np_timer_pending(&pinning->refresh))
		np_timer_start(&pinning->refresh, work->loop, REFRESH_MS);
}

bool np_pinning_open(struct np_listener *listener)
{
	u32 nr_unbound = listener->nr_sockets;
	struct np_pinning *pinning;

	if (!listener->ctx->transport.nr_interfaces)
		return false;
	pinning = listener->pinning = calloc(1, sizeof(*pinning));
	if (!pinning)
		return false;
	np_work_init(&pinning->work, &listener->loop, pinning_notified);
	np_timer_init(&pinning->refresh, pinning_refresh);
	if (!np_routes_subscribe(&pinning->events))
		for (u32 i = 0; i < nr_unbound; i++)
			add_group(listener, listener->fds[i]);
	if (!pinning->nr_groups)
		np_pinning_close(listener);
	return listener->nr_sockets > nr_unbound;
}

void np_pinning_close(struct np_listener *listener)
{
	if (listener->pinning)
		np_netlink_close(&listener->pinning->events);
	free(listener->pinning);
	listener->pinning = NULL;
}

int np_pinning_start(struct np_listener *listener)
{
	struct np_pinning *pinning = listener->pinning;
	int ret;

	if (!pinning || pinning->watch.work)
		return 0;
	ret = np_watch_add(&pinning->watch, mnl_socket_get_fd(pinning->events.socket),
			   &pinning->work);
	if (ret)
		pinning->watch.work = NULL;
	return ret;
}

void np_pinning_stop(struct np_listener *listener)
{
	struct np_pinning *pinning = listener->pinning;

	if (!pinning || !pinning->watch.work)
		return;
	np_watch_remove(&pinning->watch);
	pinning->watch.work = NULL;
	np_work_cancel(&pinning->work);
	np_timer_cancel(&pinning->refresh);
}

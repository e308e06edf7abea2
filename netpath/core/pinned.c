// SPDX-License-Identifier: MIT
/*
 * Listening on NICs that share a subnet. Every SYN-ACK would leave by the first, so nobody could
 * connect through the others while that one loses its packets. So each NIC gets a listening
 * socket that is bound to it.
 *
 * Left to itself, such a socket would take all that arrives there, also from a peer that can be
 * answered only through another interface. So it joins the SO_REUSEPORT group of the unbound
 * socket, and a classic BPF program, which needs no privileges, gives it only the sources to
 * which its NIC has a route.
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

struct program {
	u16 length;
	struct sock_filter insns[2 * NR_FIELDS +
				 NETPATH_MAX_INTERFACES * NP_MAX_PREFIXES * MAX_RULE_INSNS + 1];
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

/* What arrives from @prefix on its interface goes to that @member of the group. */
static void emit_rule(struct program *program, const struct np_subnet *prefix, u32 member)
{
	bool ipv6 = prefix->address.any.sa_family == AF_INET6;
	u32 nr_words = DIV_ROUND_UP(prefix->prefix_length, 32);
	size_t length;
	const u32 *ip = np_address_ip(&prefix->address, &length);

	emit_match(program, IFINDEX, ~0U, prefix->ifindex, nr_words + 1);
	emit_match(program, PROTOCOL, ~0U, ipv6 ? ETH_P_IPV6 : ETH_P_IP, nr_words);
	for (u32 i = 0; i < nr_words; i++) {
		u32 bits = min_u64(prefix->prefix_length - 32 * i, 32);

		emit_match(program, (ipv6 ? IPV6_SOURCE : IPV4_SOURCE) + i, ~0U << (32 - bits),
			   ntohl(ip[i]), nr_words - 1 - i);
	}
	emit(program, BPF_RET | BPF_K, member, 0);
}

/* Member 0 of the group is the unbound socket, and the others are those of @links, in order. */
static int attach_program(int fd, const int *links, u32 nr_links)
{
	struct program program = {};
	struct sock_fprog fprog = { .filter = program.insns };

	for (int i = 0; i < PROTOCOL; i++)
		emit_load(&program, i, SKF_NET_OFF + IPV6_SOURCE_OFFSET + 4 * i);
	emit_load(&program, PROTOCOL, SKF_AD_OFF + SKF_AD_PROTOCOL);
	emit_load(&program, IFINDEX, SKF_AD_OFF + SKF_AD_IFINDEX);
	for (u32 i = 0; i < nr_links; i++) {
		struct np_subnet prefixes[NP_MAX_PREFIXES];
		int count = np_link_prefixes(links[i], prefixes);

		for (int j = 0; j < count; j++)
			emit_rule(&program, &prefixes[j], 1 + i);
	}
	emit(&program, BPF_RET | BPF_K, 0, 0);

	fprog.len = program.length;
	return setsockopt(fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &fprog, sizeof(fprog));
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
	int *fds = &listener->fds[listener->nr_sockets], links[NETPATH_MAX_INTERFACES];
	u32 count = 0;

	for (u32 i = 0; i < transport->nr_interfaces; i++) {
		const struct np_link *link = &transport->interfaces[i].link;

		if (!listens_on(unbound, link) || np_link_check_sharing(link, NULL) <= 0)
			continue;
		fds[count] = np_socket_listen_beside(unbound);
		if (fds[count] >= 0)
			links[count++] = link->ifindex;
	}
	listener->nr_sockets += count;
	if (!count || attach_program(unbound, links, count))
		return;
	/* Only now, since a socket that is bound as it starts to listen gets a group of its own. */
	for (u32 i = 0; i < count; i++)
		np_socket_set(fds[i], SOL_SOCKET, SO_BINDTOIFINDEX, links[i]);
}

bool np_listener_add_pinned_sockets(struct np_listener *listener)
{
	u32 nr_unbound = listener->nr_sockets;

	for (u32 i = 0; i < nr_unbound; i++)
		add_group(listener, listener->fds[i]);
	return listener->nr_sockets > nr_unbound;
}

/* SPDX-License-Identifier: MIT */
/* What every NIC does with a frame: parsing, checksums, hashing, cutting and joining. */
#ifndef MODEL_PACKET_H
#define MODEL_PACKET_H

#include <endian.h>
#include <net/ethernet.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>

#include "base/util.h"

#define VLAN_HLEN    4
#define RSS_KEY_SIZE 40
/* The most that IP's length field allows, behind a tagged Ethernet and an IPv6 header. */
#define MAX_FRAME (ETH_HLEN + VLAN_HLEN + sizeof(struct ip6_hdr) + IP_MAXPACKET)

/* The offsets count from @data, and are 0 for what the frame does not have. */
struct packet {
	u8 *data;
	u32 len;
	u16 ethertype; /* behind the tag, if there is one */
	bool tagged;
	u16 vlan_tci;
	u8 ip_version; /* 4, 6 or 0 */
	u8 protocol;
	bool fragment;
	u32 network; /* the IP header */
	u32 transport; /* what follows it, unless this is a fragment */
	u32 payload; /* what follows a TCP or UDP header */
};

/* Headers that are cut short count as missing. IP's length field is not read: TSO has none. */
void packet_parse(struct packet *packet, void *data, u32 len);

static inline bool packet_is_tcp(const struct packet *packet)
{
	return packet->payload && packet->protocol == IPPROTO_TCP;
}

static inline bool packet_is_udp(const struct packet *packet)
{
	return packet->payload && packet->protocol == IPPROTO_UDP;
}

static inline u32 packet_payload_len(const struct packet *packet)
{
	return packet->len - packet->payload;
}

static inline u32 packet_address_len(const struct packet *packet)
{
	return packet->ip_version == 4 ? sizeof(struct in_addr) : sizeof(struct in6_addr);
}

/* The source address, which the destination follows. */
const u8 *packet_addresses(const struct packet *packet);

/* The ones' complement sum, folded but not inverted. It and @seed are in host order. */
u16 checksum(const void *data, u32 len, u32 seed);
/* These are true, or do nothing, for a packet that has no such checksum. */
bool packet_ip_checksum_ok(const struct packet *packet);
bool packet_l4_checksum_ok(const struct packet *packet);
void packet_fill_ip_checksum(struct packet *packet);
void packet_fill_l4_checksum(struct packet *packet);
/* Make the lengths in the headers agree with @len, and fill in both checksums. */
void packet_finish(struct packet *packet);

/* @len is at most RSS_KEY_SIZE - 4. */
u32 toeplitz(const u8 *key, const u8 *input, u32 len);
/* Over the addresses, and the ports of TCP and UDP if @ports. 0 for what is not IP. */
u32 packet_hash(const struct packet *packet, const u8 *key, bool ports);

/* Make segment number @index of a TCP or UDP packet in @buffer, of MAX_FRAME bytes. */
void packet_segment(struct packet *segment, u8 *buffer, const struct packet *packet, u32 mss,
		    u32 index);

/* Whether hardware may coalesce this: plain TCP data with good checksums. */
bool packet_may_coalesce(const struct packet *packet);
/*
 * Whether @next carries on the TCP stream of @first, @bytes after @first's payload
 * starts, with headers that agree in all that coalescing would lose.
 */
bool packet_continues(const struct packet *first, u32 bytes, const struct packet *next);
bool packet_is_pushed(const struct packet *packet);
/* Add the payload and the PSH flag of @next. The lengths are left to packet_finish(). */
void packet_append(struct packet *packet, const struct packet *next);

#endif

// SPDX-License-Identifier: MIT
/* The guard's verdicts and counts, for packets made up here. It is attached to no NIC. */
#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/pkt_cls.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>

#include "kselftest_harness.h"

#include "nic/bpf/guard.h"
#include "nic/bpf/object.h"
#include "nic/bpf/support.h"

#define PASS	  TC_ACT_UNSPEC
#define DROP	  TC_ACT_SHOT
#define SLOT	  5
#define LANE_PORT 7000
/* Sequence numbers wrap within the lane's first 1,000 bytes. */
#define FIRST_SEQ 0xfffffe00U

FIXTURE(guard)
{
	struct np_bpf *bpf;
	struct np_guard_grant *grant;
	struct np_flow flow;
	u16 port; /* of the next packet, like the rest */
	u8 protocol;
};

FIXTURE_VARIANT(guard)
{
	bool ipv6;
	bool options;
};

FIXTURE_VARIANT_ADD(guard, ipv4){ false, false };
FIXTURE_VARIANT_ADD(guard, ipv4_with_options){ false, true };
FIXTURE_VARIANT_ADD(guard, ipv6){ true, false };
FIXTURE_VARIANT_ADD(guard, ipv6_with_options){ true, true };

static int put_lane(FIXTURE_DATA(guard) * self, u64 received, u32 queue)
{
	struct np_guard_lane lane = {
		.first_seq = FIRST_SEQ, .slot = SLOT, .queue = queue, .received = received
	};

	return bpf_map_update_elem(np_bpf_map(self->bpf, "np_lanes"), &self->flow, &lane, 0);
}

static struct np_guard_lane get_lane(FIXTURE_DATA(guard) * self)
{
	struct np_guard_lane lane = {};

	bpf_map_lookup_elem(np_bpf_map(self->bpf, "np_lanes"), &self->flow, &lane);
	return lane;
}

/* A test run cannot name a queue, so its packets come on the unknown one. */
FIXTURE_SETUP(guard)
{
	ASSERT_EQ(np_bpf_open(&self->bpf, &(struct np_bpf_spec){ "guard", "the guard" }, NULL), 0);
	self->grant = np_grants_map(np_bpf_map(self->bpf, "np_grants"));
	ASSERT_NE(self->grant, NULL);
	self->grant += SLOT;

	inet_pton(AF_INET6, variant->ipv6 ? "2001:db8::2" : "::ffff:192.0.2.2", self->flow.local);
	inet_pton(AF_INET6, variant->ipv6 ? "2001:db8::1" : "::ffff:192.0.2.1", self->flow.remote);
	self->flow.local_port = htons(LANE_PORT);
	self->flow.remote_port = htons(40000);
	self->port = LANE_PORT;
	self->protocol = IPPROTO_TCP;
	ASSERT_EQ(put_lane(self, 0, NP_QUEUE_UNKNOWN), 0);
}

FIXTURE_TEARDOWN(guard)
{
	np_bpf_close(self->bpf);
}

/* Returns where the transport header goes. */
static u8 *put_ip(FIXTURE_DATA(guard) * self, const FIXTURE_VARIANT(guard) * variant, u8 *at,
		  size_t length)
{
	size_t options = variant->options ? 8 : 0;
	struct ip6_hdr v6 = {
		.ip6_vfc = 0x60,
	};
	struct iphdr v4 = {
		.version = 4,
		.ihl = (sizeof(v4) + options) / 4,
		.tot_len = htons(sizeof(v4) + options + length),
		.protocol = self->protocol,
		.saddr = self->flow.remote[3],
		.daddr = self->flow.local[3],
	};

	if (!variant->ipv6)
		return (u8 *)mempcpy(at, &v4, sizeof(v4)) + options;
	v6.ip6_plen = htons(options + length);
	v6.ip6_nxt = options ? IPPROTO_DSTOPTS : self->protocol;
	memcpy(&v6.ip6_src, self->flow.remote, sizeof(v6.ip6_src));
	memcpy(&v6.ip6_dst, self->flow.local, sizeof(v6.ip6_dst));
	at = mempcpy(at, &v6, sizeof(v6));
	*at = self->protocol;
	return at + options;
}

/* The verdict on @length bytes at @position of the lane, in a frame with some padding. */
static int verdict(FIXTURE_DATA(guard) * self, const FIXTURE_VARIANT(guard) * variant,
		   int64_t position, size_t length)
{
	struct ethhdr ethernet = { .h_proto = htons(variant->ipv6 ? ETH_P_IPV6 : ETH_P_IP) };
	struct tcphdr tcp = {
		.source = self->flow.remote_port,
		.dest = htons(self->port),
		.seq = htonl(FIRST_SEQ + position),
		.doff = sizeof(tcp) / 4,
	};
	u8 frame[2048] = {}, *at;
	DECLARE_LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = frame);

	at = put_ip(self, variant, mempcpy(frame, &ethernet, ETH_HLEN), sizeof(tcp) + length);
	at = mempcpy(at, &tcp, sizeof(tcp));
	run.data_size_in = at - frame + length + 6;
	if (bpf_prog_test_run_opts(np_bpf_program(self->bpf, "np_guard"), &run))
		return -errno;
	return (int)run.retval;
}

#define VERDICT(position, length) verdict(self, variant, position, length)

TEST_F(guard, the_grant_ends_at_its_last_byte)
{
	self->grant->granted = 2000;
	EXPECT_EQ(VERDICT(0, 1000), PASS);
	EXPECT_EQ(VERDICT(1000, 1000), PASS);
	EXPECT_EQ(VERDICT(2000, 0), PASS);
	EXPECT_FALSE(self->grant->overrun);

	EXPECT_EQ(VERDICT(2000, 1), DROP);
	EXPECT_EQ(VERDICT(1500, 501), DROP);
	EXPECT_TRUE(self->grant->overrun);
	EXPECT_EQ(get_lane(self).received, 2000);
	EXPECT_EQ(get_lane(self).dropped_packets, 2);
	EXPECT_EQ(get_lane(self).dropped_bytes, 502);

	self->grant->granted = 2001;
	EXPECT_EQ(VERDICT(2000, 1), PASS);
}

TEST_F(guard, retransmitted_and_reordered_bytes_count_once)
{
	self->grant->granted = 2000;
	EXPECT_EQ(VERDICT(1000, 1000), PASS);
	for (int i = 0; i < 5; i++)
		EXPECT_EQ(VERDICT(0, 1000), PASS);
	/* The handshake lies before the lane's first byte. */
	EXPECT_EQ(VERDICT(-66, 66), PASS);
	EXPECT_FALSE(self->grant->overrun);
	EXPECT_EQ(get_lane(self).received, 2000);
	EXPECT_EQ(get_lane(self).queue_bytes, 6066);
}

TEST_F(guard, sequence_numbers_go_round_many_times)
{
	const int64_t step = 1000 * MiB;
	int64_t position;

	for (position = 0; position < 20 * step; position += step) {
		self->grant->granted = position + 1000;
		ASSERT_EQ(VERDICT(position, 1000), PASS);
		ASSERT_EQ(VERDICT(position - step, 1000), PASS);
		ASSERT_EQ(get_lane(self).received, position + 1000);
	}
	EXPECT_FALSE(self->grant->overrun);
	EXPECT_EQ(VERDICT(position - step + 1000, 1), DROP);
	EXPECT_TRUE(self->grant->overrun);
}

TEST_F(guard, a_segment_from_far_out_is_dropped_but_accuses_nobody)
{
	self->grant->granted = 2000;
	EXPECT_EQ(VERDICT(500 * MiB, 100), DROP);
	EXPECT_FALSE(self->grant->overrun);
	EXPECT_EQ(get_lane(self).received, 0);
}

TEST_F(guard, a_lane_on_another_queue_passes_and_is_counted)
{
	ASSERT_EQ(put_lane(self, 0, 3), 0);
	self->grant->granted = 2000;
	EXPECT_EQ(VERDICT(0, 700), PASS);
	EXPECT_EQ(get_lane(self).queue_bytes, 0);
	EXPECT_EQ(get_lane(self).strays[0].queue, NP_QUEUE_UNKNOWN);
	EXPECT_EQ(get_lane(self).strays[0].bytes, 700);
}

TEST_F(guard, strangers_pass_and_count_only_on_a_bound_queue)
{
	int queues = np_bpf_map(self->bpf, "np_queues");
	struct np_guard_queue queue = {};
	u32 number = NP_QUEUE_UNKNOWN;

	self->port = LANE_PORT + 1;
	EXPECT_EQ(VERDICT(0, 100), PASS);
	ASSERT_EQ(bpf_map_update_elem(queues, &number, &queue, BPF_NOEXIST), 0);
	self->protocol = IPPROTO_UDP;
	self->port = LANE_PORT;
	EXPECT_EQ(VERDICT(0, 100), PASS);
	self->protocol = IPPROTO_TCP;
	self->port = LANE_PORT + 1;
	EXPECT_EQ(VERDICT(0, 100), PASS);

	ASSERT_EQ(bpf_map_lookup_elem(queues, &number, &queue), 0);
	EXPECT_EQ(queue.stranger_packets, 2);
	EXPECT_EQ(ntohs(queue.last_stranger.local_port), LANE_PORT + 1);
	EXPECT_EQ(get_lane(self).queue_bytes + get_lane(self).dropped_bytes, 0);
}

TEST_HARNESS_MAIN

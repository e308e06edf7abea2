// SPDX-License-Identifier: MIT
/*
 * The rule for a driver that limits a packet's fragments, against a model of how the
 * kernel fills skbs. NETPATH_SEED=N runs that seed alone.
 */
#include <unistd.h>

#include "path/devmem/frags.h"
#include "nic/devmem.h"
#include "unit/sim.h"

#include "kselftest_harness.h"

#define SEEDS	  300
#define RANGES	  400
#define GVE_FRAGS 9
#define GVE_MSS	  9728

/* As the worst kernel would have it: one skb, which only MSG_EOR ends. */
struct skb {
	u32 count;
	u64 sizes[16 * RANGES];
	bool split; /* a fragment has been split unseen */
};

static void add_frag(struct skb *skb, u64 size)
{
	if (size > 1 && !skb->split && sim_one_in(4)) {
		skb->split = true;
		skb->sizes[skb->count++] = size / 2;
		size -= size / 2;
	}
	skb->sizes[skb->count++] = size;
}

static void fill_skb(struct skb *skb, const struct iovec *iov, u64 sent)
{
	u64 page = sysconf(_SC_PAGESIZE);

	for (; sent; iov++) {
		u64 at = (uintptr_t)iov->iov_base, end = at + min_u64(iov->iov_len, sent);

		sent -= end - at;
		for (u64 next; at < end; at = next) {
			next = min_u64(end, at / page * page + page);
			add_frag(skb, next - at);
		}
	}
}

/* The worst packet starts with the last byte of a fragment. */
static u32 most_frags_in_a_packet(const struct skb *skb)
{
	u32 most = 0;

	for (u32 first = 0; first < skb->count; first++) {
		u32 end = first + 1;

		for (u64 bytes = 1; end < skb->count && bytes < GVE_MSS; end++)
			bytes += skb->sizes[end];
		most = max_u64(most, end - first);
	}
	return most;
}

static void choose_ranges(struct iovec *ranges, u64 shortest, u64 longest)
{
	for (u32 i = 0; i < RANGES; i++)
		ranges[i] = (struct iovec){ np_dmabuf_base(sim_below(64 * MiB)),
					    shortest + sim_below(longest - shortest + 1) };
}

/* Returns how many ranges that finished. */
static size_t consume(struct iovec *ranges, u64 bytes)
{
	size_t count = 0;

	while (bytes && bytes >= ranges[count].iov_len)
		bytes -= ranges[count++].iov_len;
	if (bytes)
		ranges[count] =
			(struct iovec){ np_dmabuf_base((uintptr_t)ranges[count].iov_base + bytes),
					ranges[count].iov_len - bytes };
	return count;
}

/* Send them all, in sends that are often short. Returns the most fragments of any packet. */
static u32 send_all(struct iovec *ranges, u32 max_frags, u32 mtu)
{
	static struct skb skb;
	struct np_frags frags;
	u32 most = 0;

	np_frags_init(&frags, max_frags, mtu);
	skb.count = skb.split = 0;
	for (size_t done = 0; done < RANGES;) {
		size_t count = 1 + sim_below(RANGES - done);
		struct iovec iov[RANGES];
		u64 length, sent;

		memcpy(iov, ranges + done, count * sizeof(*iov));
		length = np_frags_trim(&frags, iov, &count);
		sim_check(length || skb.count, "nothing fits an empty skb");
		sent = length && sim_one_in(2) ? 1 + sim_below(length) : length;
		fill_skb(&skb, iov, sent);
		most = max_u64(most, most_frags_in_a_packet(&skb));
		done += consume(ranges + done, sent);

		if (length)
			np_frags_sent(&frags, iov, count, sent);
		else
			np_frags_reset(&frags);
		if (!length || (sent == length && np_frags_send_flags(&frags) & MSG_EOR))
			skb.count = skb.split = 0;
	}
	return most;
}

TEST(no_packet_exceeds_the_limit)
{
	const char *only = getenv("NETPATH_SEED") ?: "";
	u64 first = *only ? strtoull(only, NULL, 10) : 1;
	struct iovec ranges[RANGES];
	u32 most = 0;

	for (u64 seed = first; seed < first + (*only ? 1 : SEEDS); seed++) {
		u64 longest;

		sim_seed(seed);
		longest = 1 + sim_below(1ULL << (4 + sim_below(11)));
		choose_ranges(ranges, sim_one_in(2) ? longest : 1, longest);
		most = max_u64(most, send_all(ranges, GVE_FRAGS, sim_one_in(2) ? 1460 : 8896));
		ASSERT_LE(most, GVE_FRAGS) TH_LOG("repeat this with NETPATH_SEED=%llu", seed);
	}
	/* Nor is the rule stricter than it has to be. */
	EXPECT_TRUE(*only || most == GVE_FRAGS);
}

TEST(without_a_limit_the_model_finds_what_gve_drops)
{
	struct iovec ranges[RANGES];

	sim_seed(1);
	choose_ranges(ranges, 1000, 1000);
	EXPECT_GT(send_all(ranges, 0, 8896), GVE_FRAGS);
}

struct verdict {
	size_t count;
	bool gathered;
};

static struct verdict judge(u32 max_frags, u64 shortest, u64 longest)
{
	struct verdict verdict = { .count = RANGES };
	struct iovec ranges[RANGES];
	struct np_frags frags;

	np_frags_init(&frags, max_frags, 8896);
	choose_ranges(ranges, shortest, longest);
	np_frags_trim(&frags, ranges, &verdict.count);
	verdict.gathered = np_frags_worth_gathering(&frags, ranges, verdict.count);
	return verdict;
}

TEST(only_short_ranges_under_a_limit_are_gathered)
{
	for (u64 seed = 1; seed <= SEEDS; seed++) {
		struct verdict verdict;

		sim_seed(seed);
		verdict = judge(GVE_FRAGS, NP_LONG_RANGE, NP_LONG_RANGE << sim_below(4));
		ASSERT_FALSE(verdict.gathered);
		verdict = judge(GVE_FRAGS, NP_LONG_RANGE, NP_LONG_RANGE);
		ASSERT_TRUE(verdict.count == RANGES && !verdict.gathered);
		verdict = judge(0, 1, 1 + sim_below(NP_LONG_RANGE));
		ASSERT_TRUE(verdict.count == RANGES && !verdict.gathered);
		verdict = judge(GVE_FRAGS, 1, 1 + sim_below(KiB));
		ASSERT_TRUE(verdict.count < GVE_FRAGS && verdict.gathered);
	}
}

TEST_HARNESS_MAIN

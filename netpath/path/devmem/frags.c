// SPDX-License-Identifier: MIT
#include <unistd.h>

#include "path/devmem/frags.h"

/* The MTU can be raised under a connection, but gve segments no more than this. */
#define JUMBO_MSS 9728

/*
 * A send that has filled an skb may look at the backlog, find that skbs can be larger
 * now, and add to it after all. That splits a fragment unseen, once in an skb at most.
 */
#define UNSEEN_FRAGS 1

/* A send ends in a short packet, and credit reserves one in this many for those. */
#define PACKETS_PER_SEND 8

void np_frags_init(struct np_frags *frags, u32 max_frags, u32 mtu)
{
	*frags = (struct np_frags){
		.limit = max_frags ? min_u64(max_frags - UNSEEN_FRAGS, NP_FRAGS_MAX) : 0,
		.mss = max_u64(mtu, JUMBO_MSS),
		.page_size = sysconf(_SC_PAGESIZE),
	};
}

/* A packet with one more would reach from before the start of the last @limit - 1. */
static bool has_room(const struct np_frags *frags)
{
	u64 start = frags->starts[(frags->count - (frags->limit - 1)) % NP_FRAGS_MAX];

	return frags->count < frags->limit || frags->bytes - start + 1 >= frags->mss;
}

/* Add up to @max bytes of @iov for as long as there is room, and return how many. */
static u64 add_range(struct np_frags *frags, const struct iovec *iov, u64 max)
{
	u64 offset = (uintptr_t)iov->iov_base, length = min_u64(iov->iov_len, max), done = 0;

	while (done < length && has_room(frags)) {
		u64 page_left = frags->page_size - (offset + done) % frags->page_size;
		u64 size = min_u64(length - done, page_left);

		frags->starts[frags->count++ % NP_FRAGS_MAX] = frags->bytes;
		frags->bytes += size;
		done += size;
	}
	return done;
}

u64 np_frags_trim(const struct np_frags *frags, struct iovec *iov, size_t *count)
{
	struct np_frags ahead = *frags;
	u64 length = 0;

	for (size_t i = 0; i < *count; i++) {
		u64 fits = frags->limit ? add_range(&ahead, &iov[i], UINT64_MAX) : iov[i].iov_len;

		length += fits;
		if (fits < iov[i].iov_len) {
			iov[i].iov_len = fits;
			*count = fits ? i + 1 : i;
			break;
		}
	}
	return length;
}

void np_frags_sent(struct np_frags *frags, const struct iovec *iov, size_t count, u64 sent)
{
	u64 length = 0;

	if (!frags->limit)
		return;
	for (size_t i = 0; i < count; i++)
		length += iov[i].iov_len;
	if (sent == length)
		np_frags_reset(frags);
	else
		for (size_t i = 0; i < count && sent; i++)
			sent -= add_range(frags, &iov[i], sent);
}

bool np_frags_worth_gathering(const struct np_frags *frags, const struct iovec *iov, size_t count)
{
	u64 length = 0;

	if (!frags->limit)
		return false;
	for (size_t i = 0; i < count; i++) {
		if (iov[i].iov_len >= NP_LONG_RANGE)
			return false;
		length += iov[i].iov_len;
	}
	return length < (u64)PACKETS_PER_SEND * frags->mss;
}

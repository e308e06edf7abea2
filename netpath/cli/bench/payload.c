// SPDX-License-Identifier: MIT
#include <endian.h>

#include "cli/bench/payload.h"

/* Regions pass through host memory in pieces that stay in the cache. */
#define PIECE (256 * KiB)

/* So that no byte which failed to arrive can pass for one that did. */
#define NO_ZERO_BYTE 0x0101010101010101ULL

static u8 expected[PIECE], found[PIECE];

static void generate(u8 *to, u64 seed, u64 offset, u64 length)
{
	while (length) {
		u64 word = htole64(random_at(seed, offset / 8) | NO_ZERO_BYTE);
		u64 count = min_u64(8 - offset % 8, length);

		/* A copy of constant size needs no call. */
		if (count == 8)
			memcpy(to, &word, 8);
		else
			memcpy(to, (u8 *)&word + offset % 8, count);
		to += count;
		offset += count;
		length -= count;
	}
}

int payload_fill(struct netpath_region *source, const struct plan *plan, struct netpath_error *err)
{
	int ret = 0;

	for (u64 offset = 0; offset < plan->region && !ret; offset += PIECE) {
		u64 length = min_u64(PIECE, plan->region - offset);

		generate(expected, plan->seed, offset, length);
		ret = cli_check_interrupted(err) ?:
			      netpath_region_put(source, offset, expected, length, err);
	}
	return ret;
}

int payload_erase(struct netpath_region *destination, struct netpath_error *err)
{
	u64 size = netpath_region_length(destination);
	int ret = 0;

	memset(expected, 0, PIECE);
	for (u64 offset = 0; offset < size && !ret; offset += PIECE)
		ret = cli_check_interrupted(err) ?:
						   netpath_region_put(destination, offset, expected,
								      min_u64(PIECE, size - offset), err);
	return ret;
}

/* What the destination should hold from @offset on. */
static void predict(const struct plan *plan, const struct layout *layout, u64 offset, u64 length)
{
	memset(expected, 0, length);
	for (u64 done = 0; done < length;) {
		u64 step = layout_map(layout->step_of_destination, (offset + done) / plan->block);
		u64 source = layout_map(layout->source_of_step, step) * plan->block;
		u64 within = (offset + done) % plan->block;
		u64 count = min_u64(plan->block - within, length - done);
		/* Later passes write no more than the first. */
		u64 written = plan_block_length(plan, step);

		if (within < written)
			generate(expected + done, plan->seed, source + within,
				 min_u64(count, written - within));
		done += count;
	}
}

static int compare(u64 offset, u64 length, struct netpath_error *err)
{
	u64 i = 0;

	if (!memcmp(found, expected, length))
		return 0;
	while (found[i] == expected[i])
		i++;
	return np_fail(
		err, -EBADMSG,
		"verification failed: byte %llu of the destination is 0x%02x, not 0x%02x; suspect the network or the memory device, and compare with --path tcp --mem host",
		offset + i, found[i], expected[i]);
}

int payload_verify(struct netpath_region *destination, const struct plan *plan,
		   const struct layout *layout, struct netpath_error *err)
{
	int ret = 0;

	for (u64 offset = 0; offset < plan->region && !ret; offset += PIECE) {
		u64 length = min_u64(PIECE, plan->region - offset);

		predict(plan, layout, offset, length);
		ret = cli_check_interrupted(err);
		if (!ret)
			ret = netpath_region_get(destination, offset, found, length, err);
		if (!ret)
			ret = compare(offset, length, err);
	}
	return ret;
}

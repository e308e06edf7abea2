/* SPDX-License-Identifier: MIT */
#ifndef LEND_H
#define LEND_H

#include "rig.h"

/* Check an event's fragments against pattern @seed and free it. Returns their bytes. */
static inline u64 consume(struct netpath_event *event, u32 seed)
{
	u64 bytes = 0;

	for (size_t i = 0; i < event->nr_fragments; i++) {
		const struct netpath_fragment *fragment = &event->fragments[i];
		char *found = malloc(fragment->length), *expected = malloc(fragment->length);

		CHECK(found && expected && (fragment->host_address || fragment->pool));
		if (fragment->host_address)
			memcpy(found, fragment->host_address, fragment->length);
		else
			CHECK_OK(netpath_region_get(fragment->pool, fragment->pool_offset, found,
						    fragment->length, &rig_error));
		pattern_fill(expected, seed, fragment->offset, fragment->length);
		CHECK(!memcmp(found, expected, fragment->length));
		CHECK(fragment->offset + fragment->length <= fragment->user_data);
		bytes += fragment->length;
		free(found);
		free(expected);
	}
	netpath_event_free(event);
	return bytes;
}

#endif

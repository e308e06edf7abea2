// SPDX-License-Identifier: MIT
#include "broadcast/delta.h"

void np_delta_free(struct np_delta *delta)
{
	while (delta->count)
		netpath_scanner_destroy(delta->scanners[--delta->count]);
	free(delta->scanners);
	*delta = (struct np_delta){};
}

/* A region that its scanner does not suit gets a new one, and has changed throughout. */
static int scan(struct netpath_scanner **scanner, struct netpath_region *region, u8 *bits,
		u64 first, struct netpath_error *err)
{
	u64 nr_pages = np_pages_of(netpath_region_length(region));
	bool is_new = !*scanner || netpath_scanner_set_region(*scanner, region);
	u8 *changed;
	int ret;

	if (is_new) {
		netpath_scanner_destroy(*scanner);
		*scanner = NULL;
		ret = netpath_scanner_create(region, NETPATH_BROADCAST_PAGE, scanner, err);
		if (ret)
			return ret;
	}
	ret = netpath_scanner_run(*scanner, &changed, err);
	netpath_scanner_set_region(*scanner, NULL);
	for (u64 page = 0; page < nr_pages && !ret; page++) {
		bits[(first + page) / 8] |= (is_new || changed[page]) << (first + page) % 8;
		changed[page] = 0;
	}
	return ret;
}

int np_delta_scan(struct np_delta *delta, u64 id, struct netpath_region *const *regions,
		  size_t count, struct np_bytes *offer, struct netpath_error *err)
{
	u64 nr_pages = 0;
	int ret = 0;
	u8 *bits;

	if (count != delta->count) {
		np_delta_free(delta);
		delta->scanners = calloc(count + 1, sizeof(struct netpath_scanner *));
		if (!delta->scanners)
			return np_fail_nomem(err);
		delta->count = count;
	}
	for (size_t i = 0; i < count; i++)
		nr_pages += np_pages_of(netpath_region_length(regions[i]));
	bits = calloc(nr_pages / 8 + 1, 1);
	if (!bits)
		return np_fail_nomem(err);

	for (u64 i = 0, first = 0; i < count && !ret; i++) {
		ret = scan(&delta->scanners[i], regions[i], bits, first, err);
		first += np_pages_of(netpath_region_length(regions[i]));
	}
	np_bytes_put(offer, delta->base, 8);
	if (delta->base)
		np_bytes_append(offer, bits, DIV_ROUND_UP(nr_pages, 8));
	/* After a failure the copies hold some of each. */
	delta->base = ret ? 0 : id;
	free(bits);
	return ret;
}

/* SPDX-License-Identifier: MIT */
/*
 * Finding a region's changed pages by comparing it with a copy, which each scan
 * brings up to date. Called with no lock held, one thread at a time.
 */
#ifndef NP_SCAN_H
#define NP_SCAN_H

#include "memory/region.h"

/* A device's copy has the alignment of the region, modulo this. */
#define NP_SCAN_ALIGNMENT 16

/* It can be moved. */
struct np_scan {
	struct netpath_region *region; /* may be replaced by any that np_scan_suits() */
	u64 length;
	bool direct;
	u32 skew;
	struct np_device *device;
	u32 page_size;
	u64 nr_pages;
	u8 *changed; /* for each page: set to 1 by a scan, and cleared by its user */

	/* One of these. */
	void *on_device;
	struct netpath_region *copy; /* with room behind it for a piece of the region */
};

/* The result of the first scan means nothing. Closing one that is zeroed does nothing. */
int np_scan_open(struct np_scan *scan, struct netpath_region *region, struct np_device *device,
		 u32 page_size, struct netpath_error *err);
bool np_scan_suits(const struct np_scan *scan, const struct netpath_region *region);
int np_scan_run(struct np_scan *scan, struct netpath_error *err);
void np_scan_close(struct np_scan *scan);

#endif

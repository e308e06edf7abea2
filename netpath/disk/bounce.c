// SPDX-License-Identifier: MIT
#include "disk/bounce.h"

int np_disk_bounce_alloc(struct np_disk_bounce *bounce, struct netpath_ctx *ctx, u64 size,
			 struct netpath_error *err)
{
	struct netpath_region *region = NULL;
	int ret = netpath_bounce_alloc(ctx, size, &region, err);

	*bounce = (struct np_disk_bounce){};
	if (!ret)
		*bounce = (struct np_disk_bounce){ region, netpath_region_host_address(region) };
	return ret;
}

void np_disk_bounce_free(struct np_disk_bounce *bounce)
{
	netpath_bounce_free(bounce->region, NULL);
	free(bounce->copies);
	*bounce = (struct np_disk_bounce){};
}

void np_disk_bounce_add(struct np_disk_bounce *bounce, u64 at, struct netpath_region *region,
			u64 offset, u64 length)
{
	struct netpath_copy *copies =
		np_grow(bounce->copies, &bounce->capacity, bounce->count + 1, sizeof(*copies));

	if (!copies) {
		bounce->incomplete = true;
		return;
	}
	copies[bounce->count++] = (struct netpath_copy){ region, offset, at, length };
	bounce->copies = copies;
}

int np_disk_bounce_copy(struct np_disk_bounce *bounce, bool to_regions, struct netpath_error *err)
{
	int ret = bounce->incomplete ?
			  np_fail_nomem(err) :
			  netpath_bounce_copy(bounce->region, bounce->copies, bounce->count,
					      to_regions ? NETPATH_COPY_TO_REGIONS : 0, err);

	bounce->count = 0;
	bounce->incomplete = false;
	return ret;
}

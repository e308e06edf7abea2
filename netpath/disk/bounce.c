// SPDX-License-Identifier: MIT
#include "disk/bounce.h"

int np_disk_bounce_alloc(struct np_disk_bounce *bounce, struct netpath_ctx *ctx, u64 size,
			 struct netpath_error *err)
{
	int ret;

	*bounce = (struct np_disk_bounce){ .job.device = &ctx->transport.device };
	ret = np_region_alloc(&bounce->region, bounce->job.device, size, NP_FOR_STAGING, err);
	if (ret)
		return ret;
	bounce->region->ctx = ctx;
	bounce->bytes = (u8 *)np_region_addr(bounce->region);
	return 0;
}

void np_disk_bounce_free(struct np_disk_bounce *bounce)
{
	np_job_free(&bounce->job);
	np_region_free(bounce->region);
	*bounce = (struct np_disk_bounce){};
}

void np_disk_bounce_add(struct np_disk_bounce *bounce, u64 at, const struct netpath_region *region,
			u64 offset, u64 length, bool to_region)
{
	if (!bounce->error)
		bounce->error = np_region_add_copies(&bounce->job, region, offset,
						     bounce->region->buffers, at, length,
						     to_region);
}

int np_disk_bounce_copy(struct np_disk_bounce *bounce, struct netpath_error *err)
{
	struct np_job *job = &bounce->job;
	int ret = bounce->error;

	if (!ret && job->count)
		ret = np_job_run(job, job->device->ops->copy);
	job->count = 0;
	bounce->error = 0;
	if (ret)
		return np_fail(err, ret, "cannot copy between a region and host memory: %s",
			       np_strerror(ret));
	return 0;
}

// SPDX-License-Identifier: MIT
#include "service/staging.h"

int np_staging_alloc(struct np_staging *staging, struct netpath_ctx *ctx, u64 size,
		     struct netpath_error *err)
{
	int ret;

	*staging = (struct np_staging){ .job.device = &ctx->transport.device };
	ret = np_region_alloc(&staging->region, staging->job.device, size, NP_FOR_STAGING, err);
	if (ret)
		return ret;
	staging->region->ctx = ctx;
	staging->bytes = (u8 *)np_region_addr(staging->region);
	return 0;
}

void np_staging_free(struct np_staging *staging)
{
	np_job_free(&staging->job);
	np_region_free(staging->region);
	*staging = (struct np_staging){};
}

void np_staging_add(struct np_staging *staging, u64 at, const struct netpath_region *region,
		    u64 offset, u64 length, bool to_region)
{
	if (!staging->error)
		staging->error = np_region_add_copies(&staging->job, region, offset,
						      staging->region->buffers, at, length,
						      to_region);
}

int np_staging_copy(struct np_staging *staging, struct netpath_error *err)
{
	struct np_job *job = &staging->job;
	int ret = staging->error;

	if (!ret && job->count)
		ret = np_job_run(job, job->device->ops->copy);
	job->count = 0;
	staging->error = 0;
	if (ret)
		return np_fail(err, ret, "cannot copy between a region and host memory: %s",
			       np_strerror(ret));
	return 0;
}

// SPDX-License-Identifier: MIT
/*
 * Handing finished chunks back. One that is checksummed is first read where it
 * lies, so that the check covers everything from the source to the destination.
 */
#include "path/lane.h"

struct checksum {
	struct np_job job;
	struct np_copy_ref ref;
	struct np_lane *lane;
	struct np_chunk *chunk;
};

static void hand_back(struct np_lane *lane, struct np_chunk *chunk, int status)
{
	np_result_fail(chunk->result, status);
	np_stream_finish(&lane->stream, chunk);
}

static void checksum_done(struct np_work *work)
{
	struct checksum *sum = container_of(work, struct checksum, job.done);

	np_copy_ref_put(&sum->lane->worker->barrier, &sum->ref);
	sum->chunk->crc = sum->job.crc;
	hand_back(sum->lane, sum->chunk, sum->job.result);
	np_lane_idle(sum->lane);
	np_job_free(&sum->job);
	free(sum);
}

static int add_segment(struct np_job *job, const struct np_segment *segment)
{
	int ret = segment->key ? np_key_status(segment->key) : 0;

	for (u64 done = 0; done < segment->length && !ret;) {
		struct np_extent part = np_region_find(segment->region, segment->offset + done);
		struct np_copy range = {
			.src = part.buffer,
			.src_offset = part.offset,
			.length = min_u64(part.length, segment->length - done),
		};

		ret = np_job_add(job, &range);
		done += range.length;
	}
	return ret;
}

static int start_checksum(struct np_lane *lane, struct np_chunk *chunk)
{
	struct np_device *device = &lane->transport->device;
	struct checksum *sum = calloc(1, sizeof(*sum));
	int ret = sum ? 0 : -ENOMEM;

	for (u32 i = 0; i < chunk->nr_segments && !ret; i++)
		ret = add_segment(&sum->job, &chunk->segments[i]);
	if (ret) {
		if (sum)
			np_job_free(&sum->job);
		free(sum);
		return ret;
	}
	sum->lane = lane;
	sum->chunk = chunk;
	sum->job.device = device;
	sum->job.crc = chunk->crc;
	lane->busy++;
	np_copy_ref_get(&lane->worker->barrier, &sum->ref);
	np_job_submit(&sum->job, device->ops->checksum, &lane->worker->loop, checksum_done);
	return 0;
}

void np_lane_retire(struct np_lane *lane, u64 position)
{
	struct np_chunk *chunk;

	lane->stream.retired = position;
	while ((chunk = np_stream_pop_retired(&lane->stream))) {
		bool check = chunk->checksummed && !chunk->result->status;
		int ret = check ? start_checksum(lane, chunk) : 0;

		if (!check || ret)
			hand_back(lane, chunk, ret);
	}
	np_lane_kick(lane);
}

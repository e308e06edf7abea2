// SPDX-License-Identifier: MIT
#include <sodium.h>

#include "path/lane.h"

/* As much as a socket holds by default. One stalled peer leaves the rest to the others. */
#define LANE_SLOTS (NP_GATHER_SLOTS / 2)

static int make_area(struct np_gather_area *area, struct np_transport *transport,
		     struct netpath_error *err)
{
	u8 pattern[NP_GATHER_PATTERN_SIZE];
	struct netpath_region *region;
	int ret;

	if (area->region)
		return 0;
	ret = np_region_alloc(&region, &transport->device, NP_GATHER_PATTERN_AT + sizeof(pattern),
			      NP_FOR_GATHERING, err);
	if (ret)
		return ret;
	randombytes_buf(pattern, sizeof(pattern));
	ret = np_region_exchange(region, &transport->device, NP_GATHER_PATTERN_AT, pattern,
				 sizeof(pattern), true, err);
	if (ret) {
		np_region_free(region);
		return ret;
	}
	area->region = region;
	area->free = (1ULL << NP_GATHER_SLOTS) - 1;
	return 0;
}

void np_gather_area_free(struct np_gather_area *area)
{
	np_region_free(area->region);
}

int np_gather_init(struct np_gather *gather, struct np_lane *lane, const struct np_link *link,
		   struct netpath_error *err)
{
	struct np_gather_area *area = &lane->worker->gather_area;
	struct np_buffer *buffer;
	struct np_tx_binding *tx;
	int ret;

	pthread_mutex_lock(&area->making);
	ret = make_area(area, lane->transport, err);
	pthread_mutex_unlock(&area->making);
	if (ret)
		return ret;
	buffer = area->region->buffers;
	tx = np_tx_binding_get(buffer, link);
	if (!tx)
		return np_fail_nomem(err);
	if (tx->failure.code)
		return np_fail(err, tx->failure.code, "%s", tx->failure.message);
	*gather = (struct np_gather){ .lane = lane, .tx = tx };
	gather->job.device = buffer->device;
	return 0;
}

void np_gather_free(struct np_gather *gather)
{
	np_job_free(&gather->job);
}

static void gathered(struct np_work *work)
{
	struct np_gather *gather = container_of(work, struct np_gather, job.done);
	struct np_lane *lane = gather->lane;

	np_copy_ref_put(&lane->worker->barrier, &gather->ref);
	lane->io_busy = false;
	np_lane_idle(lane);
	if (gather->job.result)
		np_lane_copy_failed(lane, gather->job.result);
}

/* A lane takes a second slot only while there is a first for every other. */
static bool may_take_slot(const struct np_gather *gather)
{
	const struct np_worker *worker = gather->lane->worker;
	u32 nr_free = __builtin_popcount(worker->gather_area.free);

	if (!gather->held)
		return nr_free;
	return nr_free >= worker->nr_lanes && __builtin_popcount(gather->held) < LANE_SLOTS;
}

bool np_gather_start(struct np_gather *gather, np_piece_filter_fn *wanted, void *data)
{
	struct np_lane *lane = gather->lane;
	struct np_gather_area *area = &lane->worker->gather_area;
	struct np_cursor ahead = lane->stream.cursor;
	struct np_piece piece;

	if (!may_take_slot(gather))
		return gather->held;
	gather->slot = area->free & -area->free;
	gather->offset = __builtin_ctz(gather->slot) * NP_GATHER_SLOT_SIZE;
	gather->job.count = 0;
	while (gather->length < NP_GATHER_SLOT_SIZE &&
	       np_cursor_next(&lane->stream, &ahead, NP_UNLIMITED, &piece) &&
	       wanted(&piece, data)) {
		struct np_copy copy = { piece.buffer, area->region->buffers, piece.offset,
					gather->offset + gather->length,
					min_u64(piece.length,
						NP_GATHER_SLOT_SIZE - gather->length) };

		if (np_job_add(&gather->job, &copy))
			break;
		gather->length += copy.length;
	}
	if (!gather->length)
		return false;

	area->free &= ~gather->slot;
	gather->held |= gather->slot;
	lane->io_busy = true;
	lane->busy++;
	np_copy_ref_get(&lane->worker->barrier, &gather->ref);
	np_job_submit(&gather->job, gather->job.device->ops->copy, &lane->worker->loop, gathered);
	return true;
}

u32 np_gather_sent(struct np_gather *gather, u64 bytes)
{
	gather->offset += bytes;
	gather->length -= bytes;
	return gather->length ? 0 : gather->slot;
}

void np_gather_put(struct np_gather *gather, u32 slots)
{
	if (!slots)
		return;
	gather->held &= ~slots;
	gather->lane->worker->gather_area.free |= slots;
}

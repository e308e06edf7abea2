// SPDX-License-Identifier: MIT
#include <zlib.h>

#include "path/devmem/devmem.h"
#include "path/devmem/prover.h"

/* Memory can change and change back between two samples, but not every time. */
#define MAX_MISMATCHES 8

void np_prover_init(struct np_prover *prover, struct np_lane *lane, const struct np_link *link)
{
	prover->lane = lane;
	prover->link = link;
	prover->job.device = &lane->transport->device;
}

void np_prover_free(struct np_prover *prover)
{
	np_job_free(&prover->job);
}

void np_prover_end(struct np_prover *prover)
{
	struct np_stream *stream = &prover->lane->stream;
	struct np_chunk *held = prover->held;

	if (!prover->tx)
		return;
	prover->tx = NULL;
	prover->held = NULL;
	stream->probe.state = NP_PROBE_IDLE;
	stream->report.proving = false;
	free(prover->host.addr);
	prover->host.addr = NULL;
	np_lane_wake_session(prover->lane);
	if (held)
		np_stream_finish(stream, held);
}

static bool is_withdrawn(const struct np_prover *prover)
{
	const struct netpath_key *key = prover->lane->stream.probe.source.key;

	return !np_lane_is_live(prover->lane) || (key && np_key_status(key)) ||
	       (prover->held && prover->held->result->status);
}

static bool is_telling(const u8 *sample, u32 length)
{
	u32 count = 0;

	for (u32 i = 0; i < length && count < NP_PROOF_BYTES; i++)
		count += sample[i] && sample[i] != UINT8_MAX;
	return count == NP_PROOF_BYTES;
}

static void sampled(struct np_work *work)
{
	struct np_prover *prover = container_of(work, struct np_prover, job.done);
	struct np_lane *lane = prover->lane;
	struct np_probe *probe = &lane->stream.probe;
	const u8 *sample = (u8 *)prover->host.addr;
	u32 crc = crc32_z(0, sample, probe->source.length);
	struct netpath_error err;

	np_copy_ref_put(&lane->worker->barrier, &prover->ref);
	np_lane_idle(lane);
	if (prover->job.result || is_withdrawn(prover) ||
	    !is_telling(sample, probe->source.length) ||
	    (prover->mismatches && crc != probe->crc)) {
		np_prover_end(prover);
	} else if (prover->mismatches == MAX_MISMATCHES) {
		np_devmem_dma_is_lost(prover->link, true, &err);
		np_lane_fall_back(lane, &err);
		np_prover_end(prover);
	} else {
		probe->crc = crc;
		probe->state = NP_PROBE_DUE;
		np_lane_wake_session(lane);
	}
}

static void take_sample(struct np_prover *prover)
{
	struct np_lane *lane = prover->lane;
	const struct np_segment *source = &lane->stream.probe.source;

	prover->job.count = 0;
	if (!prover->host.addr || np_region_add_copies(&prover->job, source->region, source->offset,
						       &prover->host, 0, source->length, false)) {
		np_prover_end(prover);
		return;
	}
	lane->busy++;
	np_copy_ref_get(&lane->worker->barrier, &prover->ref);
	np_job_submit(&prover->job, prover->job.device->ops->copy, &lane->worker->loop, sampled);
}

static void begin(struct np_prover *prover, struct np_tx_binding *tx,
		  const struct np_segment *source)
{
	prover->tx = tx;
	prover->mismatches = 0;
	np_buffer_wrap(&prover->host, malloc(NP_SAMPLE_BYTES), NP_SAMPLE_BYTES);
	prover->lane->stream.probe.source = *source;
	take_sample(prover);
}

void np_prove_with(struct np_prover *prover, struct np_tx_binding *tx,
		   const struct np_segment *source)
{
	prover->lane->stream.report.proving = true;
	begin(prover, tx, source);
}

void np_prove_at_cursor(struct np_prover *prover, struct np_tx_binding *tx)
{
	struct np_stream *stream = &prover->lane->stream;
	struct np_cursor ahead = stream->cursor;
	struct np_segment source;
	struct np_piece piece;

	if (prover->tx || ahead.bytes < prover->sampled_until ||
	    !np_cursor_next(stream, &ahead, NP_SAMPLE_BYTES, &piece) ||
	    piece.type != NP_PIECE_MEMORY || piece.length < NP_PROOF_BYTES ||
	    !np_key_allows_nic_ref(piece.key))
		return;
	source = piece.chunk->segments[stream->cursor.segment];
	source.offset += stream->cursor.within;
	source.length = piece.length;
	prover->sampled_until = ahead.bytes;
	prover->held = stream->cursor.chunk;
	prover->held->held = true;
	begin(prover, tx, &source);
}

void np_prover_pump(struct np_prover *prover)
{
	struct np_probe *probe = &prover->lane->stream.probe;

	if (probe->state != NP_PROBE_OVER)
		return;
	probe->state = NP_PROBE_IDLE;
	if (is_withdrawn(prover) || probe->devmem_bytes != probe->source.length) {
		np_prover_end(prover);
	} else if (probe->intact) {
		prover->tx->proven = true;
		np_prover_end(prover);
	} else {
		prover->mismatches++;
		take_sample(prover);
	}
}

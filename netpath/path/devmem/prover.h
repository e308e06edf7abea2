/* SPDX-License-Identifier: MIT */
/*
 * Proving a TX binding: the memory device reads a sample, and the NIC sends the same
 * range as a probe. The memory is the application's and the peer may see only its own
 * payload, so the sample is of that, and its chunk is held until the proof is over.
 *
 * A proof can end with no result: lost reads give zeros or ones, so a sample of those
 * shows nothing, and neither does one that changes meanwhile.
 */
#ifndef NP_PROVER_H
#define NP_PROVER_H

#include "path/lane.h"

#define NP_SAMPLE_BYTES (4 * KiB)

/* A lane's. It proves one binding at a time. */
struct np_prover {
	struct np_lane *lane;
	const struct np_link *link;
	struct np_tx_binding *tx; /* NULL while idle; gone with its region if the key is */
	struct np_chunk *held; /* or NULL */
	u64 sampled_until; /* in the stream */
	u32 mismatches;
	struct np_job job;
	struct np_copy_ref ref;
	struct np_buffer host; /* for the sample, during a proof */
};

void np_prover_init(struct np_prover *prover, struct np_lane *lane, const struct np_link *link);
void np_prover_free(struct np_prover *prover);

/* Prove @tx with @source, which outlives the lane. The stream takes no payload meanwhile. */
void np_prove_with(struct np_prover *prover, struct np_tx_binding *tx,
		   const struct np_segment *source);

/* Prove @tx with the payload at the lane's cursor, unless the prover is busy. */
void np_prove_at_cursor(struct np_prover *prover, struct np_tx_binding *tx);

/* Act on a probe's answer. If a binding fails, the lane falls back. */
void np_prover_pump(struct np_prover *prover);

/* End the proof, if there is one. Nothing may touch its memory any more. */
void np_prover_end(struct np_prover *prover);

#endif

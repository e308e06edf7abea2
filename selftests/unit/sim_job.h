/* SPDX-License-Identifier: MIT */
/*
 * A transfer with memory of its own at both ends, and the checks of what the
 * library promises about it. Memory that nothing may touch any more is filled
 * with poison: reading it spoils some transfer, and writing it is found later.
 */
#ifndef SIM_JOB_H
#define SIM_JOB_H

#include "unit/sim.h"

struct sim_job_spec {
	enum np_kind kind;
	u64 length;
	u64 max_range; /* ranges have random lengths up to this; 0 for a single one */
	u32 notification_length; /* 0 for none; else at least that of a u32 */
	u32 timeout_ms;
	bool checksummed;
	bool may_inline;
	bool lent;
	int refusal; /* -ENOKEY, -EACCES or -ERANGE: make the key deserve it */
};

struct sim_memory {
	struct netpath_region *region;
	u8 *bytes;
	bool poisoned;
};

struct sim_job {
	struct np_transfer transfer;
	struct sim_job_spec spec;
	struct list_head node;
	struct sim_end *end;
	u32 id;
	struct np_range *ranges;
	u8 *notification;
	struct sim_memory local;
	struct sim_memory remote;
	struct netpath_key *key; /* the job holds a reference */

	bool cancelled;
	bool had_landed; /* when the destination was poisoned */
	bool notified;
	bool completed;
	int status;
};

/* The link frees the job. */
struct sim_job *sim_submit(struct sim_end *end, struct sim_job_spec spec);
void sim_job_cancel(struct sim_job *job);
void sim_job_revoke(struct sim_job *job);
void sim_job_expire(struct sim_job *job);

/* For the link. */
void sim_job_completed(struct sim_job *job, int status);
void sim_job_notified(struct sim_end *initiator, const void *bytes, size_t length, u64 moved);
void sim_job_free(struct sim_job *job);

#endif

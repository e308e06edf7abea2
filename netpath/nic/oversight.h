/* SPDX-License-Identifier: MIT */
/*
 * What BPF adds to a port: the kernel's own count of each lane, and the
 * enforcement of its credit. Lanes work without any of it, so failures are only
 * logged. These block, and are called under the pools' lock.
 */
#ifndef NP_OVERSIGHT_H
#define NP_OVERSIGHT_H

#include "nic/bpf/guard.h"
#include "nic/bpf/loader.h"
#include "nic/bpf/tracer.h"
#include "nic/link.h"

/* One for each context. */
struct np_overseer {
	const struct np_log *log;
	enum np_bpf_level level;
	struct np_tracer *tracer; /* opened with the first port */
};

/* One for each port. */
struct np_oversight {
	struct np_overseer *overseer;
	struct np_guard *guard;
	struct np_guard_grant *grants;
};

/* One for each lane. */
struct np_overseen {
	struct np_guard_grant *grant; /* NULL if the lane is not guarded */
	struct np_guarded guarded;
};

int np_overseer_init(struct np_overseer *overseer, const struct np_log *log,
		     struct netpath_error *err);
void np_overseer_free(struct np_overseer *overseer);

/* Trace every socket of the host from now on. After this, threads may share @overseer. */
void np_overseer_trace_all(struct np_overseer *overseer);

void np_oversight_start(struct np_oversight *oversight, struct np_overseer *overseer,
			const struct np_link *link);
void np_oversight_stop(struct np_oversight *oversight);
void np_oversight_add_queue(struct np_oversight *oversight, u32 queue);

void np_oversight_add_lane(struct np_oversight *oversight, struct np_overseen *lane, int fd,
			   const struct np_connection *connection, u32 queue);
void np_oversight_remove_lane(struct np_oversight *oversight, struct np_overseen *lane);

/* Whether the kernel has dropped payload that lay past the grant. Takes no lock. */
static inline bool np_overseen_overran(const struct np_overseen *lane)
{
	return lane->grant && __atomic_load_n(&lane->grant->overrun, __ATOMIC_RELAXED);
}

#endif

/* SPDX-License-Identifier: MIT */
/*
 * What BPF adds to a NIC: the kernel's own count of each lane, and the
 * enforcement of its credit. Lanes work without any of it, so failures are only
 * logged. These block, and are called under the pools' lock.
 */
#ifndef NP_BPF_STATE_H
#define NP_BPF_STATE_H

#include <pthread.h>

#include "nic/bpf/guard.h"
#include "nic/bpf/support.h"
#include "nic/bpf/tracer.h"
#include "nic/link.h"

/* One for each context. */
struct np_bpf_state {
	const struct np_log *log;
	pthread_mutex_t lock; /* for the first NIC, which settles the rest */
	enum np_bpf_level level;
	struct np_tracer *tracer; /* opened with the first NIC */
};

/* One for each NIC. */
struct np_bpf_nic {
	struct np_bpf_state *bpf_state;
	struct np_guard *guard;
	struct np_guard_grant *grants;
};

/* One for each lane. */
struct np_bpf_flow {
	struct np_guard_grant *grant; /* NULL if the lane is not guarded */
	struct np_guarded guarded;
};

int np_bpf_state_init(struct np_bpf_state *bpf_state, const struct np_log *log,
		      struct netpath_error *err);
void np_bpf_state_free(struct np_bpf_state *bpf_state);

/* Trace every socket of the host from now on. */
void np_bpf_state_trace_all(struct np_bpf_state *bpf_state);

void np_bpf_nic_start(struct np_bpf_nic *bpf_nic, struct np_bpf_state *bpf_state,
		      const struct np_link *link);
void np_bpf_nic_stop(struct np_bpf_nic *bpf_nic);
void np_bpf_nic_add_queue(struct np_bpf_nic *bpf_nic, u32 queue);

void np_bpf_nic_add_lane(struct np_bpf_nic *bpf_nic, struct np_bpf_flow *lane, int fd,
			 const struct np_connection *connection, u32 queue);
void np_bpf_nic_remove_lane(struct np_bpf_nic *bpf_nic, struct np_bpf_flow *lane);

/* Whether the kernel has dropped payload that lay past the grant. Takes no lock. */
static inline bool np_bpf_flow_overran(const struct np_bpf_flow *lane)
{
	return lane->grant && __atomic_load_n(&lane->grant->overrun, __ATOMIC_RELAXED);
}

#endif

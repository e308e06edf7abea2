// SPDX-License-Identifier: MIT
#include "nic/bpf/state.h"

int np_bpf_state_init(struct np_bpf_state *bpf_state, const struct np_log *log,
		      struct netpath_error *err)
{
	*bpf_state = (struct np_bpf_state){ .log = log };
	pthread_mutex_init(&bpf_state->lock, NULL);
	return np_bpf_level(&bpf_state->level, err);
}

void np_bpf_state_free(struct np_bpf_state *bpf_state)
{
	np_tracer_close(bpf_state->tracer);
}

static void start_tracer(struct np_bpf_state *bpf_state, bool every_socket)
{
	struct netpath_error err;

	pthread_mutex_lock(&bpf_state->lock);
	if (bpf_state->level >= NP_BPF_ALL && !bpf_state->tracer &&
	    np_tracer_open(&bpf_state->tracer, every_socket, &err)) {
		np_log(bpf_state->log, NETPATH_LOG_INFO, "tokens are not traced: %s", err.message);
		bpf_state->level = NP_BPF_GUARD;
	}
	pthread_mutex_unlock(&bpf_state->lock);
}

void np_bpf_state_trace_all(struct np_bpf_state *bpf_state)
{
	start_tracer(bpf_state, true);
}

static int start_guard(struct np_bpf_nic *bpf_nic, int ifindex, struct netpath_error *err)
{
	int ret = np_guard_open(&bpf_nic->guard, ifindex, err);

	if (ret)
		return ret;
	bpf_nic->grants = np_grants_map(np_guard_grants_fd(bpf_nic->guard));
	return bpf_nic->grants ? 0 : np_fail_errno(err, "cannot map the guard's grants");
}

void np_bpf_nic_start(struct np_bpf_nic *bpf_nic, struct np_bpf_state *bpf_state,
		      const struct np_link *link)
{
	struct netpath_error err;

	*bpf_nic = (struct np_bpf_nic){ .bpf_state = bpf_state };
	start_tracer(bpf_state, false);
	if (bpf_state->level < NP_BPF_GUARD || !start_guard(bpf_nic, link->ifindex, &err))
		return;
	np_log(bpf_state->log, NETPATH_LOG_INFO, "the kernel does not enforce credit on %s: %s",
	       link->name, err.message);
	np_bpf_nic_stop(bpf_nic);
}

void np_bpf_nic_stop(struct np_bpf_nic *bpf_nic)
{
	np_grants_unmap(bpf_nic->grants);
	np_guard_close(bpf_nic->guard);
	bpf_nic->grants = NULL;
	bpf_nic->guard = NULL;
}

static void warn(const struct np_bpf_nic *bpf_nic, const struct netpath_error *err)
{
	np_log(bpf_nic->bpf_state->log, NETPATH_LOG_WARNING, "%s", err->message);
}

void np_bpf_nic_add_queue(struct np_bpf_nic *bpf_nic, u32 queue)
{
	struct netpath_error err;

	if (bpf_nic->guard && np_guard_add_queue(bpf_nic->guard, queue, &err))
		warn(bpf_nic, &err);
}

void np_bpf_nic_add_lane(struct np_bpf_nic *bpf_nic, struct np_bpf_flow *lane, int fd,
			 const struct np_connection *connection, u32 queue)
{
	struct np_tracer *tracer = bpf_nic->bpf_state->tracer;
	struct netpath_error err;

	lane->grant = NULL;
	if (tracer && np_tracer_add(tracer, fd, &err))
		warn(bpf_nic, &err);
	if (!bpf_nic->guard)
		return;
	if (!np_guard_add_lane(bpf_nic->guard, fd, connection, queue, &lane->guarded, &err))
		lane->grant = &bpf_nic->grants[lane->guarded.slot];
	else if (err.code != -ENOTCONN)
		warn(bpf_nic, &err);
}

void np_bpf_nic_remove_lane(struct np_bpf_nic *bpf_nic, struct np_bpf_flow *lane)
{
	if (lane->grant)
		np_guard_remove_lane(bpf_nic->guard, &lane->guarded);
	lane->grant = NULL;
}

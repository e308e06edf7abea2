// SPDX-License-Identifier: MIT
#include "nic/oversight.h"

int np_overseer_init(struct np_overseer *overseer, const struct np_log *log,
		     struct netpath_error *err)
{
	*overseer = (struct np_overseer){ .log = log };
	return np_bpf_level(&overseer->level, err);
}

void np_overseer_free(struct np_overseer *overseer)
{
	np_tracer_close(overseer->tracer);
}

static void start_tracer(struct np_overseer *overseer, bool every_socket)
{
	struct netpath_error err;

	if (overseer->level < NP_BPF_ALL || overseer->tracer ||
	    !np_tracer_open(&overseer->tracer, every_socket, &err))
		return;
	np_log(overseer->log, NETPATH_LOG_INFO, "tokens are not traced: %s", err.message);
	overseer->level = NP_BPF_GUARD;
}

void np_overseer_trace_all(struct np_overseer *overseer)
{
	start_tracer(overseer, true);
}

static int start_guard(struct np_oversight *oversight, int ifindex, struct netpath_error *err)
{
	int ret = np_guard_open(&oversight->guard, ifindex, err);

	if (ret)
		return ret;
	oversight->grants = np_grants_map(np_guard_grants_fd(oversight->guard));
	return oversight->grants ? 0 : np_fail_errno(err, "cannot map the guard's grants");
}

void np_oversight_start(struct np_oversight *oversight, struct np_overseer *overseer,
			const struct np_link *link)
{
	struct netpath_error err;

	*oversight = (struct np_oversight){ .overseer = overseer };
	start_tracer(overseer, false);
	if (overseer->level < NP_BPF_GUARD || !start_guard(oversight, link->ifindex, &err))
		return;
	np_log(overseer->log, NETPATH_LOG_INFO, "the kernel does not enforce credit on %s: %s",
	       link->name, err.message);
	np_oversight_stop(oversight);
}

void np_oversight_stop(struct np_oversight *oversight)
{
	np_grants_unmap(oversight->grants);
	np_guard_close(oversight->guard);
	oversight->grants = NULL;
	oversight->guard = NULL;
}

static void warn(const struct np_oversight *oversight, const struct netpath_error *err)
{
	np_log(oversight->overseer->log, NETPATH_LOG_WARNING, "%s", err->message);
}

void np_oversight_add_queue(struct np_oversight *oversight, u32 queue)
{
	struct netpath_error err;

	if (oversight->guard && np_guard_add_queue(oversight->guard, queue, &err))
		warn(oversight, &err);
}

void np_oversight_add_lane(struct np_oversight *oversight, struct np_overseen *lane, int fd,
			   const struct np_connection *connection, u32 queue)
{
	struct np_tracer *tracer = oversight->overseer->tracer;
	struct netpath_error err;

	lane->grant = NULL;
	if (tracer && np_tracer_add(tracer, fd, &err))
		warn(oversight, &err);
	if (!oversight->guard)
		return;
	if (!np_guard_add_lane(oversight->guard, fd, connection, queue, &lane->guarded, &err))
		lane->grant = &oversight->grants[lane->guarded.slot];
	else if (err.code != -ENOTCONN)
		warn(oversight, &err);
}

void np_oversight_remove_lane(struct np_oversight *oversight, struct np_overseen *lane)
{
	if (lane->grant)
		np_guard_remove_lane(oversight->guard, &lane->guarded);
	lane->grant = NULL;
}

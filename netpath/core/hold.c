// SPDX-License-Identifier: MIT
/*
 * Transfers that wait for work on the memory device. The wait is not the peer's
 * fault, so they stay out of the session, whose deadlines would run.
 */
#include "core/submission.h"

static void let_go(struct np_submission *submission)
{
	list_del(&submission->held);
	/* The peer is not reported lost while it holds any. */
	np_work_queue(&submission->peer->step);
}

static void release(struct np_dependency *dependency, int result)
{
	struct np_submission *submission =
		container_of(dependency, struct np_submission, dependency);
	struct np_transfer *transfer = &submission->transfer;
	struct netpath_peer *peer = submission->peer;
	struct np_session *session = &peer->session;

	np_peer_lock(peer);
	let_go(submission);
	if (session->over)
		np_transfer_completed(session, transfer, session->error.code,
				      session->error.message);
	else if (atomic_load(&dependency->abandoned))
		np_transfer_completed(session, transfer, -ECANCELED, np_status_text(-ECANCELED));
	else if (result)
		np_transfer_completed(
			session, transfer, result,
			"the GPU work that the transfer waited for has failed; look for a fault in the application's kernels");
	else
		np_session_submit(session, transfer);
	np_peer_unlock(peer);
}

void np_hold(struct netpath_peer *peer, struct np_submission *submission)
{
	submission->peer = peer;
	submission->dependency.open = release;
	list_add_tail(&submission->held, &peer->held);
}

int np_hold_until_ready(struct np_submission *submission, struct netpath_error *err)
{
	struct netpath_peer *peer = submission->peer;
	struct np_device *device = &peer->ctx->transport.device;
	int ret = device->ops->add_dependency(device, &submission->dependency, err);

	if (ret) {
		np_peer_lock(peer);
		let_go(submission);
		np_peer_unlock(peer);
	}
	return ret;
}

bool np_hold_cancel(struct netpath_peer *peer, int64_t id)
{
	struct np_submission *submission;

	list_for_each_entry(submission, &peer->held, held) {
		if (submission->event.public.id == id) {
			atomic_store(&submission->dependency.abandoned, true);
			return true;
		}
	}
	return false;
}

void np_hold_cancel_all(struct netpath_peer *peer)
{
	struct np_submission *submission;

	list_for_each_entry(submission, &peer->held, held)
		atomic_store(&submission->dependency.abandoned, true);
}

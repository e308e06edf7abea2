// SPDX-License-Identifier: MIT
/*
 * The short way for a lone small transfer. Through the workers, its round trip takes four
 * wake-ups, which cost more than the network does. So the submitter sends it, the thread that
 * waits receives the answer, and a worker that gets one request after another polls for the next.
 */
#include <sched.h>

#include "core/submission.h"

/* A round trip in a data centre. Waking a thread on an idle CPU can take half as long. */
#define POLL_NS 50000

/* With others under way, the worker is about to run anyway, and sends them in one call. */
static bool can_send_now(struct netpath_peer *peer, const struct np_transfer *transfer)
{
	bool is_short =
		transfer->fits_inline || transfer->kind == NP_NOTIFY ||
		(transfer->kind == NP_SEND && transfer->notification_length <= NP_MAX_INLINE);

	return is_short && list_empty(&peer->session.initiator.transfers) &&
	       list_empty(&peer->step.node) && np_control_is_idle(&peer->control);
}

/* Whatever this thread cannot finish is the worker's again. */
static void stop_driving(struct netpath_peer *peer)
{
	bool finished = !peer->session.over && !peer->overflowed &&
			np_control_is_idle(&peer->control) && np_control_send_now(&peer->control);

	peer->driven = false;
	if (!finished && !peer->lost)
		np_work_queue(&peer->step);
	np_peer_keep_ticking(peer);
}

void np_peer_submit(struct netpath_peer *peer, struct np_transfer *transfer)
{
	struct netpath_queue *queue = container_of(transfer, struct np_submission, transfer)->queue;

	peer->driven = can_send_now(peer, transfer);
	np_session_submit(&peer->session, transfer);
	if (!peer->driven)
		return;
	np_queue_expect(queue ?: peer->queue, peer, np_now() + POLL_NS);
	stop_driving(peer);
}

void np_peer_await_answer(struct netpath_peer *peer, const struct netpath_queue *queue)
{
	if (np_now() >= queue->expected_until)
		return;
	np_peer_lock(peer);
	np_control_mute(&peer->control, true);
	while (llist_empty(&queue->posted) && np_now() < queue->expected_until) {
		peer->driven = true;
		if (np_control_receive_now(&peer->control)) {
			stop_driving(peer);
			continue;
		}
		peer->driven = false;
		np_peer_unlock(peer);
		/* The other end may need this CPU. */
		sched_yield();
		np_peer_lock(peer);
	}
	np_control_mute(&peer->control, false);
	np_peer_unlock(peer);
}

void np_peer_note_request(struct netpath_peer *peer)
{
	u64 now = np_now();

	if (now - peer->last_request < 2 * POLL_NS)
		peer->poll_until = now + POLL_NS;
	peer->last_request = now;
}

void np_peer_poll_for_request(struct netpath_peer *peer)
{
	if (!peer->poll_until)
		return;
	if (peer->session.over || np_now() >= peer->poll_until) {
		peer->poll_until = 0;
		return;
	}
	np_control_poll(&peer->control);
	peer->worker->loop.yields = peer->control.in.io.result == -EAGAIN;
}

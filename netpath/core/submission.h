/* SPDX-License-Identifier: MIT */
/* A transfer as the API keeps it. */
#ifndef NP_SUBMISSION_H
#define NP_SUBMISSION_H

#include "core/peer.h"

/* One allocation, which becomes the completion event: completing cannot fail. */
struct np_submission {
	struct np_event event;
	struct np_transfer transfer;
	u64 submitted;
	struct netpath_queue *queue; /* NULL for its peer's */

	/* While it waits for the device, on its peer's list of such. */
	struct np_dependency dependency;
	struct netpath_peer *peer;
	struct list_head held;

	struct np_range ranges[]; /* followed by the notification */
};

/*
 * hold.c. The session learns of a held transfer once it may start. Holding has two
 * steps, since the device's driver can block: only the second runs without the
 * peer's lock. If that fails, the submission is the caller's again.
 */
void np_hold(struct netpath_peer *peer, struct np_submission *submission);
int np_hold_until_ready(struct np_submission *submission, struct netpath_error *err);
bool np_hold_cancel(struct netpath_peer *peer, int64_t id);
void np_hold_cancel_all(struct netpath_peer *peer);

#endif

/* SPDX-License-Identifier: MIT */
/*
 * A conversation with one peer: messages, which travel as a stream of
 * notifications, and the completions of its transfers. The peer's events come to
 * the talk's own queue. One thread at a time uses a talk.
 */
#ifndef NP_TALK_H
#define NP_TALK_H

#include "base/bytes.h"
#include "core/queue.h"
#include "session/wire.h"

#define NP_MAX_SERVICE_MESSAGE MiB

struct np_talk {
	struct list_head node; /* its user's */
	struct netpath_ctx *ctx;
	struct netpath_peer *peer;
	struct netpath_queue *queue;
	struct list_head completions;
	struct np_bytes inbox;
	size_t consumed; /* of the inbox */
	struct np_bytes outbox;
	bool lost; /* the peer's last event has been taken */
	struct netpath_error failure; /* once its code is set, nothing more is sent or received */
};

/* Both return NULL if they fail; else the talk owns the peer. */
struct np_talk *np_talk_dial(struct netpath_ctx *ctx, const char *address,
			     struct netpath_error *err);
struct np_talk *np_talk_adopt(struct netpath_peer *peer);

/* Returns once its transfers have ended. */
void np_talk_close(struct np_talk *talk);

/* End the connection. Any thread may call the second, while the talk exists. */
int np_talk_fail(struct np_talk *talk, int code, const char *why);

/* Take in the events that wait. Returns the talk's failure, if it has one. */
int np_talk_poll(struct np_talk *talk, struct netpath_error *err);

/* Start the next message, for the caller to fill in and send. */
struct np_bytes *np_talk_begin(struct np_talk *talk, u8 type);
int np_talk_send(struct np_talk *talk, struct netpath_error *err);

/* An empty notification, which no receive returns. Any thread may send one. */
void np_talk_ping(struct np_talk *talk);

/*
 * -EAGAIN if there was no event at all for @timeout_ms, where -1 is for ever.
 * @message lasts until the next call that takes in events.
 */
int np_talk_receive(struct np_talk *talk, int timeout_ms, struct np_reader *message,
		    struct netpath_error *err);

/* The completion of a transfer with user_data other than 0, for the caller to free. */
struct netpath_event *np_talk_completion(struct np_talk *talk, bool wait);

#endif

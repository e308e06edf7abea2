/* SPDX-License-Identifier: MIT */
/*
 * The control connection: it carries a session's records, on the peer's worker. When it breaks,
 * the session only waits. Getting another, or giving up, is for resume.c.
 */
#ifndef NP_CONTROL_H
#define NP_CONTROL_H

#include "base/loop.h"
#include "session/records.h"

struct np_control_io {
	bool busy;
	struct iovec iov;
	struct np_io io;
};

struct np_control {
	struct np_session *session;
	struct np_work *work; /* the owner's, which calls np_control_pump() */
	struct np_records records;
	int next_fd; /* or -1: for the pump to take, since only the worker can watch it */
	u32 nr_connections;

	bool open;
	bool broken; /* it is closed, or about to be */
	bool shut_down;
	bool read_first; /* the output has let one read go ahead */
	struct np_watch watch;
	struct np_control_io in;
	struct np_control_io out;
	struct np_timer linger;

	bool has_sent; /* since the last tick */
	u32 unacknowledged_ms; /* for how long the ticks have found bytes in the socket */
	u32 silent_ms; /* for how long the other host has not answered, or it has been broken */
	u32 unanswered_ms; /* for how long the other process has acknowledged no message */
	u64 mark; /* what it had acknowledged at the last tick */
	bool hung_up; /* the other end has closed or reset it just now */
	bool was_reset; /* rather than closed in order */
	struct netpath_error loss;
};

int np_control_init(struct np_control *control, struct np_session *session, struct np_work *work);
void np_control_free(struct np_control *control);
/* Takes over @fd, in place of any connection that it has. */
void np_control_take(struct np_control *control, int fd);
/* Whether the socket has taken all that the session has said, and should take more. */
bool np_control_is_idle(const struct np_control *control);
/* If it is idle, on any thread: send the session's output now. False if the loop has to go on. */
bool np_control_send_now(struct np_control *control);
/* Try to receive although no edge has come. The loop's next turn does it. */
void np_control_poll(struct np_control *control);
/* On any thread: have the socket wake the loop for what arrives, or not. */
void np_control_mute(struct np_control *control, bool muted);
/* On any thread: give the session what has arrived. Returns whether there was anything. */
bool np_control_receive_now(struct np_control *control);
/* Move messages; once the session is over, say goodbye and close. */
void np_control_pump(struct np_control *control);

/* To acknowledge records, or to see whether the other host answers. */
bool np_control_needs_ticks(const struct np_control *control);
/* With @ping it makes sure that the other host has something to answer. */
void np_control_tick(struct np_control *control, u32 elapsed_ms, bool ping);

#endif

/* SPDX-License-Identifier: MIT */
/* The control connection: it carries a session's messages in records, on the control loop. */
#ifndef NP_CONTROL_H
#define NP_CONTROL_H

#include "base/loop.h"
#include "session/handshake.h"
#include "session/session.h"

/* One direction. Bytes from @start to @end wait to be sent, or opened. */
struct np_control_buffer {
	struct np_cipher cipher;
	u8 *bytes; /* NP_CIPHER_MAX_RECORD of them */
	size_t start;
	size_t end;
	bool busy;
	struct iovec iov;
	struct np_io io;
};

struct np_control {
	struct np_session *session;
	struct np_work *work; /* the owner's, which calls np_control_pump() */
	bool open;
	bool broken;
	bool shut_down;
	bool read_first; /* the output has let one read go ahead */
	struct np_watch watch;
	struct np_control_buffer in;
	struct np_control_buffer out;
	struct np_timer linger;
};

int np_control_init(struct np_control *control, struct np_session *session, struct np_work *work);
void np_control_free(struct np_control *control);

/* Takes over @fd. */
void np_control_open(struct np_control *control, int fd, const struct np_credentials *credentials);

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

#endif

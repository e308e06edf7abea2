/* SPDX-License-Identifier: MIT */
/* Both ends of a handshake, with a listener that knows one session. */
#ifndef GREETER_H
#define GREETER_H

#include "session/handshake.h"

#define GREETER_LANES 2

struct greeter {
	struct np_handshake connector;
	struct np_handshake listener;
	struct np_secret secrets[2]; /* the connector's, then the listener's */
	struct np_hello hellos[2];
	struct np_credentials session;
	bool full;
	bool claimed[2][GREETER_LANES];
};

/* A NULL secret is none. */
void greeter_init(struct greeter *greeter, const char *connector_secret,
		  const char *listener_secret);
void greeter_start_control(struct greeter *greeter);
void greeter_start_lane(struct greeter *greeter, const struct np_credentials *credentials,
			struct np_lane_name lane);

/* Feed bytes, at most @step at a time, until it is over. Returns how many it took. */
size_t greeter_feed(struct np_handshake *to, const void *bytes, size_t length, size_t step);
void greeter_pass(struct np_handshake *from, struct np_handshake *to, size_t step);

/* Pass greetings until neither end has more to say. Returns whether both succeeded. */
bool greeter_run(struct greeter *greeter, size_t step);

#endif

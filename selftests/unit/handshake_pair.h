/* SPDX-License-Identifier: MIT */
/* Both ends of a handshake, with a listener that knows one session. */
#ifndef HANDSHAKE_PAIR_H
#define HANDSHAKE_PAIR_H

#include "session/handshake.h"

#define PAIR_LANES 2

struct handshake_pair {
	struct np_handshake connector;
	struct np_handshake listener;
	struct np_secret secrets[2]; /* the connector's, then the listener's */
	struct np_hello hellos[2];
	struct np_credentials session;
	bool full;
	bool claimed[2][PAIR_LANES];
};

/* A NULL secret is none. */
void pair_init(struct handshake_pair *pair, const char *connector_secret,
	       const char *listener_secret);
void pair_start_control(struct handshake_pair *pair);
void pair_start_lane(struct handshake_pair *pair, const struct np_credentials *credentials,
		     struct np_lane_name lane);

/* Feed bytes, at most @step at a time, until it is over. Returns how many it took. */
size_t pair_feed(struct np_handshake *to, const void *bytes, size_t length, size_t step);
void pair_pass(struct np_handshake *from, struct np_handshake *to, size_t step);

/* Pass frames until neither end has more to say. Returns whether both succeeded. */
bool pair_run(struct handshake_pair *pair, size_t step);

#endif

/* SPDX-License-Identifier: MIT */
/* Keeping a connection busy with every kind of transfer. */
#ifndef DEBUG_TRAFFIC_H
#define DEBUG_TRAFFIC_H

#include "end.h"

/* @rkey is a window over all of the peer's buffer. */
void traffic_start(struct end *end, u32 rkey);
/* Take what has completed, and submit again what succeeded. Returns how many did. */
u32 traffic_renew(struct end *end);
/* Connect, open a window on each side, and go on until both have seen transfers complete. */
void traffic_between(struct end *connector, struct end *listener);

/* Take all completions; they must need nothing more from us. */
void traffic_drain(struct end *end);
/* Hang up, which must at once complete every command that was taken. */
void traffic_stop(struct end *end);

#endif

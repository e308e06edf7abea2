/* SPDX-License-Identifier: MIT */
/*
 * A peer of version 1, which plays one role of a recording over loopback and requires
 * the other of today's library. It shares no protocol code or constant with that.
 *
 * It lets pass what "How the format grows" in Documentation/wire-format.rst allows.
 * Since nonces differ and greetings may grow, it computes its proofs anew.
 */
#ifndef OLD_PEER_H
#define OLD_PEER_H

#include "abi/recording.h"

#define OLD_PEER_SECRET "the secret of version 1"

struct old_peer {
	enum role role;
	int listener;
	u16 port; /* of whichever end listens */
	int sockets[3]; /* control, and the lanes to and from the listener; 0 until opened */
	bool stale; /* it sends its proofs as they were recorded */
	u8 transcript[32];
	u8 key[32];
	u8 lane[2]; /* the name in the last LANE_HELLO */
	u8 slot[2]; /* of the library's last transfer */
};

void old_peer_listen(struct old_peer *peer);
void old_peer_play(struct old_peer *peer, const char *scene);
/* Close its connections, but go on listening. */
void old_peer_hang_up(struct old_peer *peer);

/* Require that it computes the very proofs that @scene has recorded. */
void old_peer_check_proofs(struct old_peer *peer, const char *scene);

#endif

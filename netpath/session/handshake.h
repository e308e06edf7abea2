/* SPDX-License-Identifier: MIT */
/*
 * The first bytes of every connection, control or lane, as a state machine with
 * no I/O. It never asks for more bytes than belong to it.
 *
 * A control handshake agrees on a key by ephemeral X25519, mixed with the shared
 * secret and with all that was said. Each later connection, be it a lane or a
 * resumed control connection, proves that it has that key.
 *
 * The caller sends @out, then reads np_handshake_wants() bytes to @in and
 * reports them, until the handshake is over.
 */
#ifndef NP_HANDSHAKE_H
#define NP_HANDSHAKE_H

#include "base/address.h"
#include "session/cipher.h"
#include "session/wire.h"

#define NP_SESSION_ID_BYTES 16
#define NP_PREAMBLE_BYTES   16
#define NP_MAX_FRAME_BODY   1024

/* The connector only asks whether it would be admitted, so the listener makes no peer of it. */
#define NP_FEATURE_PROBE (1 << 1)

/* What one end tells the other. */
struct np_hello {
	u64 instance;
	u32 lanes;
	char name[NETPATH_MAX_NAME + 1];
	/* From the listener: where lanes connect. A wildcard means the control address. */
	u32 nr_endpoints;
	union np_address endpoints[NETPATH_MAX_INTERFACES];
	bool advertises; /* from the listener: the endpoints may be private */
	u64 wanted_instance; /* from the connector: the listener's, or 0 for any */
	u64 features; /* NP_FEATURE_PROBE, and see struct np_path */
	u32 nr_interfaces; /* that it has named */
};

struct np_secret {
	bool present;
	u8 key[NP_KEY_BYTES];
};

/* What both ends derive from a control handshake, for its records and its lanes. */
struct np_credentials {
	u8 id[NP_SESSION_ID_BYTES];
	u8 key[NP_KEY_BYTES];
};

/* The index that stands for the control connection, when that is resumed. */
#define NP_CONTROL_INDEX 255

struct np_lane_name {
	bool to_listener; /* the way that its payload goes */
	u8 index;
	u32 generation; /* higher than that of any connection that had the place before */
};

struct np_handshake;

/* What the listening end asks its owner. Failing refuses the connection. */
struct np_handshake_ops {
	int (*admit_peer)(struct np_handshake *handshake, struct netpath_error *err);
	/* The credentials of the live session @id, or NULL. */
	const struct np_credentials *(*find_session)(struct np_handshake *handshake, const u8 *id);
	int (*admit_lane)(struct np_handshake *handshake, struct netpath_error *err);
};

enum np_handshake_state {
	NP_AWAIT_FIRST,
	NP_AWAIT_CHALLENGE,
	NP_AWAIT_PROOF,
	NP_AWAIT_WELCOME,
	NP_AWAIT_LANE_PROOF,
	NP_HANDSHAKE_SUCCEEDED,
	NP_HANDSHAKE_FAILED,
};

struct np_handshake {
	enum np_handshake_state state;
	const struct np_handshake_ops *ops;
	const struct np_secret *secret;
	bool is_lane;
	struct np_hello ours;
	struct np_hello theirs;
	struct np_credentials credentials;
	struct np_lane_name lane;
	u8 transcript[NP_KEY_BYTES]; /* a running hash of both ends' frames */
	u8 ephemeral[NP_KEY_BYTES]; /* our X25519 secret, until theirs has come */
	struct netpath_error error;

	size_t in_length;
	size_t out_length; /* the caller zeroes it once @out is sent */
	u8 in[NP_PREAMBLE_BYTES + NP_MAX_FRAME_BODY];
	u8 out[NP_PREAMBLE_BYTES + NP_MAX_FRAME_BODY];
};

void np_secret_set(struct np_secret *secret, const void *bytes, size_t length);

/* The cipher for one direction of the control connection. Make each only once. */
void np_cipher_init(struct np_cipher *cipher, const struct np_credentials *credentials,
		    bool to_listener);

void np_handshake_listen(struct np_handshake *handshake, const struct np_handshake_ops *ops,
			 const struct np_secret *secret, const struct np_hello *ours);
void np_handshake_connect(struct np_handshake *handshake, const struct np_secret *secret,
			  const struct np_hello *ours);
void np_handshake_connect_lane(struct np_handshake *handshake,
			       const struct np_credentials *credentials, u64 instance,
			       struct np_lane_name lane);

static inline bool np_handshake_is_over(const struct np_handshake *handshake)
{
	return handshake->state >= NP_HANDSHAKE_SUCCEEDED;
}

size_t np_handshake_wants(const struct np_handshake *handshake);
void np_handshake_received(struct np_handshake *handshake, size_t length);

#endif

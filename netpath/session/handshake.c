// SPDX-License-Identifier: MIT
#include <sodium.h>

#include "session/handshake.h"

#define MAGIC	     "netpath"
#define MAGIC_BYTES  sizeof(MAGIC)
#define PUBLIC_BYTES crypto_scalarmult_BYTES
#define NAME_BYTES   6
#define PROOF_BYTES  32

#define FRAME_HAS_SECRET 1

enum frame_type {
	REFUSAL = 1,
	HELLO,
	CHALLENGE,
	PROOF,
	WELCOME,
	LANE_HELLO,
	LANE_PROOF,
};

struct frame {
	u16 oldest; /* the versions that its sender speaks */
	u16 newest;
	u8 type;
	u8 flags;
	struct np_reader body;
};

void np_secret_set(struct np_secret *secret, const void *bytes, size_t length)
{
	secret->present = true;
	crypto_generichash(secret->key, sizeof(secret->key), bytes, length, NULL, 0);
}

/* BLAKE2b, keyed with @key, of a label and some bytes. */
static void derive(u8 *out, size_t size, const u8 *key, const char *label, const void *bytes,
		   size_t length)
{
	crypto_generichash_state state;

	crypto_generichash_init(&state, key, NP_KEY_BYTES, size);
	crypto_generichash_update(&state, (const u8 *)label, strlen(label) + 1);
	crypto_generichash_update(&state, bytes, length);
	crypto_generichash_final(&state, out, size);
}

static void add_to_transcript(struct np_handshake *handshake, const u8 *message, size_t length)
{
	derive(handshake->transcript, NP_KEY_BYTES, handshake->transcript, "frame", message,
	       length);
}

void np_cipher_init(struct np_cipher *cipher, const struct np_credentials *credentials,
		    bool to_listener)
{
	derive(cipher->key, sizeof(cipher->key), credentials->key,
	       to_listener ? "to listener" : "to connector", "", 0);
	cipher->nr_records = 0;
}

static int malformed(struct np_handshake *handshake)
{
	return np_fail(&handshake->error, -EPROTO, "the handshake is malformed");
}

/* Once the transcript has HELLO and CHALLENGE. X25519 refuses a key that would fix its result. */
static int derive_credentials(struct np_handshake *handshake, const u8 *their_public)
{
	struct np_credentials *credentials = &handshake->credentials;
	u8 input[PUBLIC_BYTES + sizeof(handshake->transcript)];

	if (crypto_scalarmult(input, handshake->ephemeral, their_public))
		return malformed(handshake);
	memcpy(input + PUBLIC_BYTES, handshake->transcript, sizeof(handshake->transcript));
	derive(credentials->key, sizeof(credentials->key), handshake->secret->key, "session key",
	       input, sizeof(input));
	derive(credentials->id, sizeof(credentials->id), credentials->key, "session id", "", 0);
	sodium_memzero(input, sizeof(input));
	sodium_memzero(handshake->ephemeral, sizeof(handshake->ephemeral));
	return 0;
}

static void put_proof(struct np_handshake *handshake, u8 **at, const char *label, const void *bytes,
		      size_t length)
{
	derive(*at, PROOF_BYTES, handshake->credentials.key, label, bytes, length);
	*at += PROOF_BYTES;
}

static bool check_proof(struct np_handshake *handshake, struct np_reader *body, const char *label,
			const void *bytes, size_t length)
{
	u8 expected[PROOF_BYTES], given[PROOF_BYTES];

	np_get_into(body, given, sizeof(given));
	derive(expected, sizeof(expected), handshake->credentials.key, label, bytes, length);
	return !sodium_memcmp(expected, given, PROOF_BYTES);
}

static u8 *begin(struct np_handshake *handshake, enum frame_type type)
{
	u8 *at = handshake->out;

	np_put_bytes(&at, MAGIC, MAGIC_BYTES);
	np_put(&at, NP_WIRE_VERSION, 2);
	np_put(&at, NP_WIRE_VERSION, 2);
	np_put(&at, type, 1);
	np_put(&at, handshake->secret && handshake->secret->present ? FRAME_HAS_SECRET : 0, 1);
	return handshake->out + NP_PREAMBLE_BYTES;
}

static void end(struct np_handshake *handshake, const u8 *at, enum np_handshake_state next)
{
	u8 *length = handshake->out + NP_PREAMBLE_BYTES - 2;

	handshake->out_length = at - handshake->out;
	np_put(&length, handshake->out_length - NP_PREAMBLE_BYTES, 2);
	handshake->state = next;
}

static void put_public_key(struct np_handshake *handshake, u8 **at)
{
	randombytes_buf(handshake->ephemeral, sizeof(handshake->ephemeral));
	crypto_scalarmult_base(*at, handshake->ephemeral);
	*at += PUBLIC_BYTES;
}

static void put_hello(u8 **at, const struct np_hello *hello)
{
	np_put(at, hello->features, 8);
	np_put(at, hello->instance, 8);
	np_put(at, hello->lanes, 1);
	np_put_string(at, hello->name);
	np_put(at, hello->nr_endpoints, 1);
	for (u32 i = 0; i < hello->nr_endpoints; i++)
		np_put_address(at, &hello->endpoints[i]);
	np_put(at, hello->advertises, 1);
	np_put(at, hello->wanted_instance, 8);
	np_put(at, hello->nr_interfaces, 1);
}

static int get_hello(struct np_handshake *handshake, struct np_reader *body)
{
	struct np_hello *hello = &handshake->theirs;

	hello->features = np_get(body, 8);
	hello->instance = np_get(body, 8);
	hello->lanes = np_get(body, 1);
	np_get_string(body, hello->name, sizeof(hello->name));
	hello->nr_endpoints = np_get(body, 1);
	if (!hello->lanes || hello->lanes > NETPATH_MAX_LANES ||
	    hello->nr_endpoints > NETPATH_MAX_INTERFACES)
		return np_fail(
			&handshake->error, -EPROTO,
			"the handshake asks for %u lanes and %u addresses; the limits are %d and %d",
			hello->lanes, hello->nr_endpoints, NETPATH_MAX_LANES,
			NETPATH_MAX_INTERFACES);
	for (u32 i = 0; i < hello->nr_endpoints; i++)
		np_get_address(body, &hello->endpoints[i]);
	hello->advertises = np_get(body, 1);
	hello->wanted_instance = np_get(body, 8);
	hello->nr_interfaces = np_get(body, 1);
	return body->bad ? malformed(handshake) : 0;
}

static int wrong_secret(struct np_handshake *handshake)
{
	return np_fail(&handshake->error, -EKEYREJECTED,
		       "the two ends have different secrets; give both the same NETPATH_SECRET");
}

static int check_secret_flag(struct np_handshake *handshake, const struct frame *frame)
{
	bool listening = handshake->ops;

	if (!!(frame->flags & FRAME_HAS_SECRET) == handshake->secret->present)
		return 0;
	return np_fail(
		&handshake->error, -EKEYREJECTED,
		"only the %s end has a secret; give both the same NETPATH_SECRET, or neither",
		handshake->secret->present == listening ? "listening" : "connecting");
}

static int on_hello(struct np_handshake *handshake, struct frame *frame)
{
	const u8 *their_public = np_get_bytes(&frame->body, PUBLIC_BYTES);
	u8 *at;
	int ret;

	ret = check_secret_flag(handshake, frame) ?: get_hello(handshake, &frame->body);
	if (ret)
		return ret;
	at = begin(handshake, CHALLENGE);
	put_public_key(handshake, &at);
	end(handshake, at, NP_AWAIT_PROOF);
	add_to_transcript(handshake, handshake->in, handshake->in_length);
	add_to_transcript(handshake, handshake->out, handshake->out_length);
	return derive_credentials(handshake, their_public);
}

/* The connecting end proves itself first, so a stranger learns nothing to guess against. */
static int on_challenge(struct np_handshake *handshake, struct frame *frame)
{
	const u8 *their_public = np_get_bytes(&frame->body, PUBLIC_BYTES);
	int ret = check_secret_flag(handshake, frame);
	u8 *at;

	if (ret || !their_public)
		return ret ?: malformed(handshake);
	add_to_transcript(handshake, handshake->in, handshake->in_length);
	ret = derive_credentials(handshake, their_public);
	if (ret)
		return ret;
	at = begin(handshake, PROOF);
	put_proof(handshake, &at, "connector", "", 0);
	end(handshake, at, NP_AWAIT_WELCOME);
	return 0;
}

static int on_proof(struct np_handshake *handshake, struct frame *frame)
{
	u8 *proof, *hello, *at;
	int ret;

	if (!check_proof(handshake, &frame->body, "connector", "", 0))
		return wrong_secret(handshake);
	if (handshake->theirs.wanted_instance &&
	    handshake->theirs.wanted_instance != handshake->ours.instance)
		return np_fail(&handshake->error, -ESTALE, "it was meant for another process");
	ret = handshake->ops->admit_peer(handshake, &handshake->error);
	if (ret)
		return ret;
	proof = begin(handshake, WELCOME);
	at = hello = proof + PROOF_BYTES;
	put_hello(&at, &handshake->ours);
	put_proof(handshake, &proof, "listener", hello, at - hello);
	end(handshake, at, NP_HANDSHAKE_SUCCEEDED);
	return 0;
}

static int on_welcome(struct np_handshake *handshake, struct frame *frame)
{
	struct np_reader *body = &frame->body;
	int ret;

	if (body->left < PROOF_BYTES)
		return malformed(handshake);
	if (!check_proof(handshake, body, "listener", body->at + PROOF_BYTES,
			 body->left - PROOF_BYTES))
		return wrong_secret(handshake);
	ret = get_hello(handshake, body);
	if (!ret)
		handshake->state = NP_HANDSHAKE_SUCCEEDED;
	return ret;
}

static int stranger(struct np_handshake *handshake)
{
	return np_fail(&handshake->error, -EKEYREJECTED, "a data connection belongs to no session");
}

static void put_lane_name(u8 *name, struct np_lane_name lane)
{
	np_put(&name, lane.to_listener, 1);
	np_put(&name, lane.index, 1);
	np_put(&name, lane.generation, 4);
}

static int on_lane_hello(struct np_handshake *handshake, struct frame *frame)
{
	const struct np_credentials *credentials;
	u8 id[NP_SESSION_ID_BYTES], name[NAME_BYTES], *at;
	struct np_reader fields = { name, sizeof(name) };
	u64 instance = np_get(&frame->body, 8);
	int ret;

	np_get_into(&frame->body, id, sizeof(id));
	np_get_into(&frame->body, name, sizeof(name));
	if (!frame->body.bad && instance != handshake->ours.instance)
		return np_fail(&handshake->error, -ESTALE,
			       "the connection belongs to a session of another process");
	credentials = handshake->ops->find_session(handshake, id);
	if (!credentials)
		return stranger(handshake);
	handshake->credentials = *credentials;
	if (!check_proof(handshake, &frame->body, "lane connector", name, sizeof(name)))
		return stranger(handshake);

	handshake->is_lane = true;
	handshake->lane.to_listener = np_get(&fields, 1);
	handshake->lane.index = np_get(&fields, 1);
	handshake->lane.generation = np_get(&fields, 4);
	ret = handshake->ops->admit_lane(handshake, &handshake->error);
	if (ret)
		return ret;
	at = begin(handshake, LANE_PROOF);
	put_proof(handshake, &at, "lane listener", name, sizeof(name));
	end(handshake, at, NP_HANDSHAKE_SUCCEEDED);
	return 0;
}

static int on_lane_proof(struct np_handshake *handshake, struct frame *frame)
{
	u8 name[NAME_BYTES];

	put_lane_name(name, handshake->lane);
	if (!check_proof(handshake, &frame->body, "lane listener", name, sizeof(name)))
		return stranger(handshake);
	handshake->state = NP_HANDSHAKE_SUCCEEDED;
	return 0;
}

static const struct {
	enum np_handshake_state state;
	enum frame_type type;
	int (*handle)(struct np_handshake *handshake, struct frame *frame);
} transitions[] = {
	{ NP_AWAIT_FIRST, HELLO, on_hello },
	{ NP_AWAIT_FIRST, LANE_HELLO, on_lane_hello },
	{ NP_AWAIT_CHALLENGE, CHALLENGE, on_challenge },
	{ NP_AWAIT_PROOF, PROOF, on_proof },
	{ NP_AWAIT_WELCOME, WELCOME, on_welcome },
	{ NP_AWAIT_LANE_PROOF, LANE_PROOF, on_lane_proof },
};

static int dispatch(struct np_handshake *handshake, struct frame *frame)
{
	struct netpath_error *err = &handshake->error;

	/* A refusal carries these words to the other end, so they name the ends by role. */
	if (frame->oldest > NP_WIRE_VERSION || frame->newest < NP_WIRE_VERSION)
		return np_fail(
			err, -EPROTONOSUPPORT,
			"the connecting end speaks protocol version %u and the listening end version %u; upgrade the older one",
			handshake->ops ? frame->newest : NP_WIRE_VERSION,
			handshake->ops ? NP_WIRE_VERSION : frame->newest);
	if (frame->type == REFUSAL && !handshake->ops) {
		np_get_error(&frame->body, err);
		return np_fail(err, err->code ?: -EPROTO, "refused by the peer: %s", err->message);
	}
	for (size_t i = 0; i < ARRAY_SIZE(transitions); i++)
		if (transitions[i].state == handshake->state && transitions[i].type == frame->type)
			return transitions[i].handle(handshake, frame);
	return malformed(handshake);
}

/* Returns the length of the body, which @frame points to whether or not it is there. */
static size_t parse_preamble(const struct np_handshake *handshake, struct frame *frame)
{
	struct np_reader reader = { handshake->in + MAGIC_BYTES, NP_PREAMBLE_BYTES - MAGIC_BYTES };

	frame->oldest = np_get(&reader, 2);
	frame->newest = np_get(&reader, 2);
	frame->type = np_get(&reader, 1);
	frame->flags = np_get(&reader, 1);
	frame->body = (struct np_reader){ handshake->in + NP_PREAMBLE_BYTES, np_get(&reader, 2) };
	return frame->body.left;
}

size_t np_handshake_wants(const struct np_handshake *handshake)
{
	struct frame frame;

	if (handshake->in_length < NP_PREAMBLE_BYTES)
		return NP_PREAMBLE_BYTES - handshake->in_length;
	return NP_PREAMBLE_BYTES + parse_preamble(handshake, &frame) - handshake->in_length;
}

static int consume(struct np_handshake *handshake)
{
	struct frame frame;
	int ret;

	if (memcmp(handshake->in, MAGIC, min_u64(handshake->in_length, MAGIC_BYTES)) != 0)
		return np_fail(&handshake->error, -EPROTO,
			       "the other end does not speak netpath's protocol; check the port");
	if (handshake->in_length < NP_PREAMBLE_BYTES)
		return 0;
	if (parse_preamble(handshake, &frame) > NP_MAX_FRAME_BODY)
		return np_fail(&handshake->error, -EPROTO, "a handshake message exceeds %d bytes",
			       NP_MAX_FRAME_BODY);
	if (np_handshake_wants(handshake))
		return 0;
	ret = dispatch(handshake, &frame);
	handshake->in_length = 0;
	return ret;
}

void np_handshake_received(struct np_handshake *handshake, size_t length)
{
	u8 *at;

	handshake->in_length += length;
	if (!consume(handshake))
		return;
	handshake->state = NP_HANDSHAKE_FAILED;
	if (!handshake->ops)
		return;
	at = begin(handshake, REFUSAL);
	np_put_error(&at, &handshake->error);
	end(handshake, at, NP_HANDSHAKE_FAILED);
}

void np_handshake_listen(struct np_handshake *handshake, const struct np_handshake_ops *ops,
			 const struct np_secret *secret, const struct np_hello *ours)
{
	*handshake = (struct np_handshake){
		.state = NP_AWAIT_FIRST, .ops = ops, .secret = secret, .ours = *ours
	};
}

void np_handshake_connect(struct np_handshake *handshake, const struct np_secret *secret,
			  const struct np_hello *ours)
{
	u8 *at;

	*handshake = (struct np_handshake){ .secret = secret, .ours = *ours };
	at = begin(handshake, HELLO);
	put_public_key(handshake, &at);
	put_hello(&at, ours);
	end(handshake, at, NP_AWAIT_CHALLENGE);
	add_to_transcript(handshake, handshake->out, handshake->out_length);
}

void np_handshake_connect_lane(struct np_handshake *handshake,
			       const struct np_credentials *credentials, u64 instance,
			       struct np_lane_name lane)
{
	u8 name[NAME_BYTES], *at;

	put_lane_name(name, lane);
	*handshake =
		(struct np_handshake){ .is_lane = true, .credentials = *credentials, .lane = lane };
	at = begin(handshake, LANE_HELLO);
	np_put(&at, instance, 8);
	np_put_bytes(&at, credentials->id, sizeof(credentials->id));
	np_put_bytes(&at, name, sizeof(name));
	put_proof(handshake, &at, "lane connector", name, sizeof(name));
	end(handshake, at, NP_AWAIT_LANE_PROOF);
}

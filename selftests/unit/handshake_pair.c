// SPDX-License-Identifier: MIT
#include "unit/handshake_pair.h"
#include "unit/sim.h"

static struct handshake_pair *pair_of(struct np_handshake *handshake)
{
	return container_of(handshake, struct handshake_pair, listener);
}

static int admit_peer(struct np_handshake *handshake, struct netpath_error *err)
{
	if (pair_of(handshake)->full)
		return np_fail(err, -EUSERS, "no room");
	pair_of(handshake)->session = handshake->credentials;
	return 0;
}

static const struct np_credentials *find_session(struct np_handshake *handshake, const u8 *id)
{
	const struct np_credentials *session = &pair_of(handshake)->session;

	return memcmp(id, session->id, sizeof(session->id)) != 0 ? NULL : session;
}

static int admit_lane(struct np_handshake *handshake, struct netpath_error *err)
{
	bool *claimed = pair_of(handshake)->claimed[handshake->lane.to_listener];

	if (handshake->lane.index >= PAIR_LANES || claimed[handshake->lane.index])
		return np_fail(err, -EKEYREJECTED, "no such lane");
	claimed[handshake->lane.index] = true;
	return 0;
}

static void start_listener(struct handshake_pair *pair)
{
	static const struct np_handshake_ops ops = { admit_peer, find_session, admit_lane };

	np_handshake_listen(&pair->listener, &ops, &pair->secrets[1], &pair->hellos[1]);
}

void pair_init(struct handshake_pair *pair, const char *connector_secret,
	       const char *listener_secret)
{
	static const u8 ipv4[] = { 192, 0, 2, 2 };

	*pair = (struct handshake_pair){
		.hellos = { { 11, 1, "connector" }, { 22, PAIR_LANES, "listener", 2 } },
	};
	np_address_init(&pair->hellos[1].endpoints[0], AF_INET, ipv4, 7000);
	np_address_init(&pair->hellos[1].endpoints[1], AF_INET6, &in6addr_loopback, 7001);
	if (connector_secret)
		np_secret_set(&pair->secrets[0], connector_secret, strlen(connector_secret));
	if (listener_secret)
		np_secret_set(&pair->secrets[1], listener_secret, strlen(listener_secret));
}

void pair_start_control(struct handshake_pair *pair)
{
	np_handshake_connect(&pair->connector, &pair->secrets[0], &pair->hellos[0]);
	start_listener(pair);
}

void pair_start_lane(struct handshake_pair *pair, const struct np_credentials *credentials,
		     struct np_lane_name lane)
{
	np_handshake_connect_lane(&pair->connector, credentials, pair->hellos[1].instance, lane);
	start_listener(pair);
}

size_t pair_feed(struct np_handshake *to, const void *bytes, size_t length, size_t step)
{
	size_t used = 0;

	while (used < length && !np_handshake_is_over(to)) {
		size_t wanted = np_handshake_wants(to);
		size_t count = min_u64(min_u64(wanted, step), length - used);

		sim_check(wanted && wanted <= sizeof(to->in) - to->in_length,
			  "a handshake asks for %zu bytes", wanted);
		memcpy(to->in + to->in_length, (const u8 *)bytes + used, count);
		np_handshake_received(to, count);
		sim_check(to->out_length <= sizeof(to->out), "a frame overran its buffer");
		used += count;
	}
	return used;
}

void pair_pass(struct np_handshake *from, struct np_handshake *to, size_t step)
{
	pair_feed(to, from->out, from->out_length, step);
	from->out_length = 0;
}

bool pair_run(struct handshake_pair *pair, size_t step)
{
	struct np_handshake *connector = &pair->connector, *listener = &pair->listener;

	while (connector->out_length || listener->out_length) {
		pair_pass(connector, listener, step);
		pair_pass(listener, connector, step);
	}
	return connector->state == NP_HANDSHAKE_SUCCEEDED &&
	       listener->state == NP_HANDSHAKE_SUCCEEDED;
}

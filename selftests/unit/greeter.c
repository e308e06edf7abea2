// SPDX-License-Identifier: MIT
#include "unit/greeter.h"
#include "unit/sim.h"

static struct greeter *greeter_of(struct np_handshake *handshake)
{
	return container_of(handshake, struct greeter, listener);
}

static int admit_peer(struct np_handshake *handshake, struct netpath_error *err)
{
	if (greeter_of(handshake)->full)
		return np_fail(err, -EUSERS, "no room");
	greeter_of(handshake)->session = handshake->credentials;
	return 0;
}

static const struct np_credentials *find_session(struct np_handshake *handshake, const u8 *id)
{
	const struct np_credentials *session = &greeter_of(handshake)->session;

	return memcmp(id, session->id, sizeof(session->id)) != 0 ? NULL : session;
}

static int admit_lane(struct np_handshake *handshake, struct netpath_error *err)
{
	bool *claimed = greeter_of(handshake)->claimed[handshake->lane.to_listener];

	if (handshake->lane.index >= GREETER_LANES || claimed[handshake->lane.index])
		return np_fail(err, -EKEYREJECTED, "no such lane");
	claimed[handshake->lane.index] = true;
	return 0;
}

static void start_listener(struct greeter *greeter)
{
	static const struct np_handshake_ops ops = { admit_peer, find_session, admit_lane };

	np_handshake_listen(&greeter->listener, &ops, &greeter->secrets[1], &greeter->hellos[1]);
}

void greeter_init(struct greeter *greeter, const char *connector_secret,
		  const char *listener_secret)
{
	static const u8 ipv4[] = { 192, 0, 2, 2 };

	*greeter = (struct greeter){
		.hellos = { { 11, 1, "connector" }, { 22, GREETER_LANES, "listener", 2 } },
	};
	np_address_init(&greeter->hellos[1].endpoints[0], AF_INET, ipv4, 7000);
	np_address_init(&greeter->hellos[1].endpoints[1], AF_INET6, &in6addr_loopback, 7001);
	if (connector_secret)
		np_secret_set(&greeter->secrets[0], connector_secret, strlen(connector_secret));
	if (listener_secret)
		np_secret_set(&greeter->secrets[1], listener_secret, strlen(listener_secret));
}

void greeter_start_control(struct greeter *greeter)
{
	np_handshake_connect(&greeter->connector, &greeter->secrets[0], &greeter->hellos[0]);
	start_listener(greeter);
}

void greeter_start_lane(struct greeter *greeter, const struct np_credentials *credentials,
			struct np_lane_name lane)
{
	np_handshake_connect_lane(&greeter->connector, credentials, lane);
	start_listener(greeter);
}

size_t greeter_feed(struct np_handshake *to, const void *bytes, size_t length, size_t step)
{
	size_t used = 0;

	while (used < length && !np_handshake_is_over(to)) {
		size_t wanted = np_handshake_wants(to);
		size_t count = min_u64(min_u64(wanted, step), length - used);

		sim_check(wanted && wanted <= sizeof(to->in) - to->in_length,
			  "a handshake asks for %zu bytes", wanted);
		memcpy(to->in + to->in_length, (const u8 *)bytes + used, count);
		np_handshake_received(to, count);
		sim_check(to->out_length <= sizeof(to->out), "a greeting overran its buffer");
		used += count;
	}
	return used;
}

void greeter_pass(struct np_handshake *from, struct np_handshake *to, size_t step)
{
	greeter_feed(to, from->out, from->out_length, step);
	from->out_length = 0;
}

bool greeter_run(struct greeter *greeter, size_t step)
{
	struct np_handshake *connector = &greeter->connector, *listener = &greeter->listener;

	while (connector->out_length || listener->out_length) {
		greeter_pass(connector, listener, step);
		greeter_pass(listener, connector, step);
	}
	return connector->state == NP_HANDSHAKE_SUCCEEDED &&
	       listener->state == NP_HANDSHAKE_SUCCEEDED;
}

// SPDX-License-Identifier: MIT
/*
 * Notifications. The receiver need not have loaded the sender's metadata, and a peer's name is
 * too short for an agent's. So each starts with the length of the sender's name in four bytes,
 * little-endian, and that name.
 */
#include "nixl/engine.h"

extern "C" {
#include "base/codec.h"
}

/* That wait for an application which does not take them. One more always fits. */
#define MAX_UNREAD_BYTES GiB

namespace netpath
{

using namespace std::chrono_literals;

static constexpr auto RECONNECT_WAIT = 500ms;

std::string Engine::sign(const std::string &notification) const
{
	uint32_t length = htole32(name.size());

	if (sizeof(length) + name.size() + notification.size() > NETPATH_MAX_MESSAGE)
		throw Failure{
			-EMSGSIZE,
			"a notification and its agent's name exceed 1 GiB; write the bytes to registered memory instead"
		};
	return std::string(reinterpret_cast<char *>(&length), sizeof(length))
		.append(name)
		.append(notification);
}

/*
 * NIXL cannot report a later failure, so a lost agent must first answer again. Only the call that
 * starts a new connection waits for that, so that heartbeats to a silent one hold nobody up.
 */
void Engine::notify(const std::string &agent_name, const std::string &notification)
{
	std::string message = sign(notification);
	Guard guard(lock);
	netpath_error err;

	if (agent_name == name)
		return deliver(name, notification);

	std::shared_ptr<Agent> agent = find_agent(agent_name);
	const Route route = { host, agent->address };
	auto deadline = Clock::now() + (agent->peers.contains(route) ? 0ms : RECONNECT_WAIT);
	netpath_peer *peer = agent->lost ? reach(agent, guard, deadline) : peer_for(agent, route);

	if (netpath_send(peer, message.data(), message.size(), nullptr, &err) < 0)
		throw explain(peer, err.code, err.message);
	connections.at(peer).notifications++;
}

void Engine::notification_sent(netpath_peer *peer, const std::optional<Failure> &failure)
{
	Connection &connection = connections.at(peer);

	/* All that were on their way fail together. */
	if (--connection.notifications)
		return;
	if (failure)
		log.report(
			{ failure->code, "notifications may have been lost " + failure->reason });
	if (connection.agent->removed)
		netpath_peer_disconnect(peer);
}

void Engine::deliver(std::string_view agent, std::string_view notification)
{
	if (unread_bytes >= MAX_UNREAD_BYTES)
		throw Failure{ -ENOBUFS, "1 GiB of notifications is unread, so one from agent " +
						 in_quotes(agent) +
						 " is refused; take them sooner" };
	unread.emplace_back(agent, notification);
	unread_bytes += sizeof(unread.back()) + agent.size() + notification.size();
}

void Engine::notification_came(netpath_peer *peer, const void *bytes, size_t length)
try {
	np_reader reader = { static_cast<const u8 *>(bytes), length };
	size_t name_length = np_get(&reader, sizeof(uint32_t));
	const void *sender = np_get_bytes(&reader, name_length);

	if (reader.bad || !name_length)
		throw Failure{ -EPROTO, "a peer that is no NIXL agent has sent a notification" };
	deliver({ static_cast<const char *>(sender), name_length },
		{ reinterpret_cast<const char *>(reader.at), reader.left });
} catch (const Failure &failure) {
	/* So that the sender learns of it. */
	log.report(failure);
	netpath_peer_disconnect(peer);
}

void Engine::take_notifications(NixlNotifications &taken)
{
	Guard guard(lock);

	taken.insert(taken.end(), std::move_iterator(unread.begin()),
		     std::move_iterator(unread.end()));
	unread.clear();
	unread_bytes = 0;
}

} /* namespace netpath */

// SPDX-License-Identifier: MIT
/* An engine's contexts and their events, and its connections to other agents. */
#include <algorithm>

#include "nixl/engine.h"

extern "C" {
#include "base/fork.h"
#include "base/socket.h"
#include "base/thread.h"
}

/* Leads an agent's address. It stands for the formats of memory and notifications too. */
#define FORMAT '\1'

/* A host's ranks and GPUs share their settings, so each takes the first free port of these. */
#define NR_PORTS 256

namespace netpath
{

/* The library waits a second for a port that is taken, which would add up over many ranks. */
static bool is_taken(uint16_t port)
{
	int fd = np_fd_own(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
	sockaddr_in any = { AF_INET, htons(port) };
	bool taken;

	if (fd < 0)
		return false;
	np_socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	taken = bind(fd, reinterpret_cast<sockaddr *>(&any), sizeof(any)) && errno == EADDRINUSE;
	np_close(fd);
	return taken;
}

static void listen(netpath_ctx *ctx, np_host_port address)
{
	int last = address.port ? std::min(address.port + NR_PORTS - 1, UINT16_MAX) : 0, ret;
	char text[NETPATH_MAX_BLOB];
	netpath_error err;

	do {
		while (address.port < last && is_taken(address.port))
			address.port++;
		np_host_port_format(&address, text, sizeof(text));
		ret = netpath_listen(ctx, text, &err);
	} while (ret == -EADDRINUSE && address.port++ < last);
	if (ret == -EACCES && strstr(err.message, "NETPATH_CTX_NO_AUTH"))
		throw Failure{
			ret,
			"anyone could connect to " + in_quotes(address.host) +
				"; give all agents the same NETPATH_SECRET, or opt out with NETPATH_NIXL_NO_AUTH=1"
		};
	check(ret, err);
}

Context &Engine::open_context(const std::string &memory)
{
	netpath_ctx_opts opts = settings.opts;
	char text[NETPATH_MAX_BLOB];
	Guard guard(contexts_lock);
	Context made = { this };
	netpath_error err;
	netpath_ctx *ctx;
	int length;

	if (contexts.contains(memory))
		return contexts.at(memory);
	/* Host memory cannot be bound to a NIC, and stacks register a little beside the GPU's. */
	if (memory == "host" && opts.path == NETPATH_PATH_DEVMEM)
		opts.path = NETPATH_PATH_TCP;
	opts.memory = memory.c_str();
	opts.max_unread = NETPATH_MAX_MESSAGE;
	opts.log_data = this;
	opts.log = [](void *engine, netpath_log_level level, const char *message) {
		static_cast<Engine *>(engine)->log.write(level, message);
	};
	check(netpath_ctx_create(&opts, &ctx, &err), err);
	made.ctx.reset(ctx);

	listen(ctx, settings.address);
	length = netpath_address_export(ctx, text, sizeof(text));
	if (length < 0)
		throw Failure{ length,
			       "this host has no address for " + in_quotes(settings.address.host) +
				       "; bring an interface up, or set NETPATH_NIXL_ADDRESS" };
	made.address.assign(text, length);
	if (netpath_address_text(ctx, 0, text, sizeof(text)) > 0)
		log.write(NETPATH_LOG_INFO, (memory + " memory is served at " + text).c_str());

	Context &context = contexts[memory] = std::move(made);

	if (np_thread_start(&context.thread, take_events, &context, &err)) {
		contexts.erase(memory);
		throw Failure{ err.code, err.message };
	}
	return context;
}

Engine::Engine(const nixlBackendInitParams &init)
    : name(init.agent), log(name), settings(*init.params), may_sleep(!init.locking)
{
	host = &open_context("host");
}

Engine::~Engine()
{
	Guard guard(lock);

	/* Notifications that were accepted should not be lost. */
	changed.wait_for(guard, PATIENCE, [this] {
		return std::ranges::none_of(connections,
					    [](auto &each) { return each.second.notifications; });
	});
	stopping = true;
	guard.unlock();
	for (auto &[memory, context] : contexts) {
		netpath_queue_wake(netpath_ctx_queue(context.ctx.get()));
		pthread_join(context.thread, nullptr);
	}
	/* That frees their peers, keys and regions. */
	contexts.clear();
}

void *Engine::take_events(void *data)
{
	const Context &context = *static_cast<Context *>(data);
	netpath_queue *queue = netpath_ctx_queue(context.ctx.get());
	Engine &engine = *context.engine;
	netpath_event *events[64];

	pthread_setname_np(pthread_self(), "netpath-nixl");
	for (bool stopping = false; !stopping;) {
		int count = netpath_queue_poll(queue, events, std::size(events), -1);
		Guard guard(engine.lock);

		for (int i = 0; i < count; i++) {
			engine.handle_event(*events[i]);
			netpath_event_free(events[i]);
		}
		stopping = engine.stopping;
		guard.unlock();
		engine.changed.notify_all();
	}
	return nullptr;
}

void Engine::handle_event(const netpath_event &event)
try {
	switch (event.type) {
	case NETPATH_EVENT_COMPLETION:
		return completed(event);
	case NETPATH_EVENT_NOTIFICATION:
		return notification_came(event.peer, event.notification, event.notification_length);
	case NETPATH_EVENT_MESSAGE:
		return notification_came(event.peer, event.message, event.message_length);
	case NETPATH_EVENT_PEER_CONNECTED:
		connections.at(event.peer).established = true;
		return connections.at(event.peer).agent->lost.reset();
	case NETPATH_EVENT_PEER_LOST:
		return peer_lost(event);
	default:
		return;
	}
} catch (const std::bad_alloc &) {
	log.write(NETPATH_LOG_WARNING, "out of memory, so a peer is disconnected");
	netpath_peer_disconnect(event.peer);
}

std::string Engine::export_address() const
{
	return FORMAT + host->address;
}

/* Nothing connects yet, since many agents are added only so that they can start transfers. */
void Engine::add_agent(const std::string &agent, std::string_view exported)
{
	Guard guard(lock);

	if (!exported.starts_with(FORMAT))
		throw Failure{
			-EPROTONOSUPPORT,
			"agent " + in_quotes(agent) +
				" has another release of netpath; upgrade both ends together"
		};
	drop_agent(agent);
	agents[agent] = std::make_shared<Agent>(Agent{ agent, std::string(exported.substr(1)) });
}

void Engine::remove_agent(const std::string &agent)
{
	Guard guard(lock);

	drop_agent(agent);
}

/* A connection stays until it has delivered the notifications that were accepted for it. */
void Engine::drop_agent(const std::string &agent)
{
	auto node = agents.extract(agent);

	if (!node)
		return;
	node.mapped()->removed = true;
	for (Request *request : active)
		if (request->agent == node.mapped())
			cancel(*request, { -ENOENT, "agent " + in_quotes(agent) +
							    " was removed during a transfer" });
	for (const auto &[route, peer] : node.mapped()->peers)
		if (!connections.at(peer).notifications)
			netpath_peer_disconnect(peer);
}

std::shared_ptr<Agent> Engine::find_agent(const std::string &agent)
{
	if (!agents.contains(agent))
		throw Failure{ -ENOENT,
			       "agent " + in_quotes(agent) +
				       " is unknown; load its metadata, with its connection info" };
	return agents.at(agent);
}

netpath_peer *Engine::peer_for(const std::shared_ptr<Agent> &agent, const Route &route)
{
	const auto &[context, address] = route;
	netpath_peer *peer;
	netpath_error err;

	if (auto found = agent->peers.find(route); found != agent->peers.end())
		return found->second;
	check(netpath_connect_blob(context->ctx.get(), address.data(), address.size(), &peer, &err),
	      err);
	connections[peer] = { agent };
	return agent->peers[route] = peer;
}

/* Returns an established connection between the host contexts. */
netpath_peer *Engine::reach(const std::shared_ptr<Agent> &agent, Guard &guard,
			    Clock::time_point deadline)
{
	const Route route = { host, agent->address };
	auto is_open = [&] { return agent->peers.contains(route); };
	auto is_established = [&] {
		return is_open() && connections.at(agent->peers.at(route)).established;
	};

	peer_for(agent, route);
	changed.wait_until(guard, deadline, [&] { return !is_open() || is_established(); });
	if (!is_established())
		throw agent->lost.value_or(
			Failure{ -ENOTCONN, "to agent " + in_quotes(agent->name) +
						    ": there is no connection" });
	return agent->peers.at(route);
}

/* The library's timeout ends the wait. */
void Engine::connect(const std::string &agent)
{
	Guard guard(lock);

	if (agent != name)
		reach(find_agent(agent), guard, never());
}

/* The library's reason for a failure on one of our connections, with what it does not know. */
Failure Engine::explain(netpath_peer *peer, int code, const char *reason)
{
	const Connection &connection = connections.at(peer);
	netpath_peer_info info = { sizeof(info) };
	std::string text;

	/* The library's advice for these is of no use to NIXL's users. */
	if (code == -ECONNREFUSED)
		reason = "nothing listens there; if the agent has restarted, load its new metadata";
	if (code == -ENOKEY || code == -EKEYREVOKED)
		reason =
			"it has deregistered that memory; remove the agent, and load its new metadata";

	netpath_peer_get_info(peer, &info);
	text = "to agent " + in_quotes(connection.agent->name) + " at " + in_quotes(info.address) +
	       ": " + reason;
	if (!connection.established && code != -EKEYREJECTED &&
	    std::string_view(info.address).starts_with("127."))
		text += "; if it is on another host, give all agents the same NETPATH_SECRET, without which they listen only on loopback";
	return { code, text };
}

/* The next transfer or notification connects again. */
void Engine::retire(netpath_peer *peer, const Failure &why)
{
	const Connection &connection = connections.at(peer);

	if (std::erase_if(connection.agent->peers,
			  [peer](auto &each) { return each.second == peer; }))
		connection.agent->lost = why;
	netpath_peer_disconnect(peer);
}

void Engine::completed(const netpath_event &event)
{
	std::optional<Failure> failure;

	if (event.status)
		failure = explain(event.peer, event.status, event.reason);
	/* A lost peer's last event comes later, and whoever sees the failure may try again at once. */
	if (failure &&
	    (failure->status() == NIXL_ERR_REMOTE_DISCONNECT || failure->code == -EKEYREJECTED))
		retire(event.peer, *failure);

	if (event.user_data)
		end_part(*reinterpret_cast<Part *>(event.user_data), failure);
	else
		notification_sent(event.peer, failure);
}

void Engine::peer_lost(const netpath_event &event)
{
	if (connections.contains(event.peer)) {
		Failure failure = explain(event.peer, event.status ?: -ENOTCONN, event.reason);

		retire(event.peer, failure);
		end_unsent_parts(event.peer, failure);
		connections.erase(event.peer);
	}
	if (event.status)
		log.write(NETPATH_LOG_INFO, event.reason);
	netpath_peer_close(event.peer);
}

} /* namespace netpath */

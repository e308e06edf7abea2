/* SPDX-License-Identifier: MIT */
/*
 * One NIXL agent's use of the library.
 *
 * A context has one memory device, so there is one for host memory, and one for each GPU from its
 * first registration on. NIXL asks for an agent's address before any memory is registered. So that
 * is the host context's, and each registration carries the address of its own context beside its
 * key. A transfer becomes one of the library's for each pair of contexts that it touches.
 *
 * NIXL's lists keep pointing at memory that has been deregistered, and at agents that have been
 * removed. So it gets numbers that are never used again, and no pointers.
 */
#ifndef NP_NIXL_ENGINE_H
#define NP_NIXL_ENGINE_H

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <set>

#include "nixl/settings.h"

namespace netpath
{

using Clock = std::chrono::steady_clock;
using Guard = std::unique_lock<std::mutex>;
using MemoryId = uintptr_t;

/* Not time_point::max(), which overflows where libstdc++ waits by the system clock. */
inline Clock::time_point never()
{
	return Clock::now() + std::chrono::years(100);
}

inline MemoryId id_of(const nixlBackendMD *memory)
{
	return reinterpret_cast<MemoryId>(memory);
}

/* For a silent agent, where our caller has the GIL and so stops its whole process. */
constexpr std::chrono::seconds PATIENCE(2);

class Engine;

template <auto destroy> struct Deleter {
	template <class Object> void operator()(Object *object) const
	{
		destroy(object);
	}
};

/* It lasts as long as its engine. Its thread takes its events, also while NIXL makes no call. */
struct Context {
	Engine *engine;
	std::unique_ptr<netpath_ctx, Deleter<netpath_ctx_destroy>> ctx;
	std::string address; /* a blob */
	pthread_t thread;
};

/* One of our contexts, and the address of another agent's. */
using Route = std::pair<Context *, std::string>;

struct Agent {
	std::string name;
	std::string address; /* of its host context */
	std::map<Route, netpath_peer *> peers;
	std::optional<Failure> lost; /* from the loss of a connection until the next is made */
	bool removed = false;
};

/* A peer that we have connected to. It is closed with its last event. */
struct Connection {
	std::shared_ptr<Agent> agent;
	bool established = false;
	size_t notifications = 0; /* of no transfer, and still on their way */
};

/* Equal registrations share one, since NIXL's peers refuse a range that has two keys. */
struct Memory {
	using Range = std::tuple<nixl_mem_t, uintptr_t, size_t>;

	Context *context;
	nixl_mem_t type;
	uintptr_t address;
	size_t length;
	netpath_region *region;
	netpath_key *key;
	size_t registrations = 1;
};

struct RemoteMemory {
	std::string context; /* its address */
	uintptr_t address;
	std::unique_ptr<netpath_remote_key, Deleter<netpath_remote_key_free>> key;
};

struct Request;

/* One of the library's transfers, whose user_data points here. */
struct Part {
	Request *request;
	std::vector<netpath_desc> descs;
	netpath_peer *peer = nullptr; /* while it is in flight */
	int64_t id = 0;
};

/* A range of a transfer to the agent itself. */
struct Copy {
	const Memory *from, *to;
	uint64_t from_offset, to_offset, length;
};

/* What NIXL's handle points to. It is active from a post until nothing touches its memory. */
struct Request {
	nixl_xfer_op_t operation;
	std::shared_ptr<Agent> agent; /* or none, for the agent itself */
	std::map<Route, Part> parts;
	std::vector<Copy> copies;
	std::set<MemoryId> uses; /* all that those two point to */

	/* A notification that cannot go with the data follows it, as a message. */
	std::optional<std::string> notification;
	Part message = { this };

	size_t in_flight = 0;
	std::optional<Failure> failure; /* the first */
	Clock::time_point first_poll, last_poll; /* of polls that came without a pause */
};

/* Any thread can call any function. They throw Failure. */
class Engine
{
public:
	/* peers.cpp */
	explicit Engine(const nixlBackendInitParams &init);
	~Engine();
	std::string export_address() const;
	void add_agent(const std::string &agent, std::string_view exported);
	void remove_agent(const std::string &agent);
	void connect(const std::string &agent);

	/* memory.cpp */
	MemoryId register_memory(const nixlBasicDesc &desc, nixl_mem_t type);
	void deregister_memory(MemoryId id);
	std::string export_memory(MemoryId id);
	MemoryId import_memory(const nixlBlobDesc &desc);
	void forget_memory(MemoryId id);

	/* transfer.cpp */
	Request *prepare(nixl_xfer_op_t operation, const NixlDescs &local, const NixlDescs &remote,
			 const std::string &agent);
	bool post(Request &request, const std::string *notification); /* true once it is done */
	bool poll(Request &request);
	void release(Request *request);

	/* notify.cpp */
	void notify(const std::string &agent, const std::string &notification);
	void take_notifications(NixlNotifications &taken);

	const std::string name;
	const Log log;
	const Settings settings;

private:
	Context &open_context(const std::string &memory);
	static void *take_events(void *context);

	/* The rest need @lock. */
	void wait(Guard &guard, auto condition)
	{
		/* A plain wait() would need GCC 12's libstdc++, which RHEL 9 lacks. */
		changed.wait_until(guard, never(), condition);
	}

	void handle_event(const netpath_event &event);
	std::shared_ptr<Agent> find_agent(const std::string &agent);
	netpath_peer *peer_for(const std::shared_ptr<Agent> &agent, const Route &route);
	netpath_peer *reach(const std::shared_ptr<Agent> &agent, Guard &guard,
			    Clock::time_point deadline);
	void retire(netpath_peer *peer, const Failure &why);
	void completed(const netpath_event &event);
	void peer_lost(const netpath_event &event);
	void drop_agent(const std::string &agent);
	Failure explain(netpath_peer *peer, int code, const char *reason);

	MemoryId find_target(const nixlMetaDesc &desc, nixl_mem_t type);

	void plan_parts(Request &request, const NixlDescs &local, const NixlDescs &remote);
	void plan_copies(Request &request, const NixlDescs &local, const NixlDescs &remote);
	void run_copies(Request &request, Guard &guard);
	void start(Part &part, const Route &route, netpath_transfer_opts &opts, auto submit);
	void start_parts(Request &request, std::optional<std::string> notification);
	void end_part(Part &part, const std::optional<Failure> &failure);
	void end_unsent_parts(netpath_peer *peer, const Failure &why);
	void advance(Request &request);
	void cancel(Request &request, const Failure &why);
	void stop(const std::function<bool(const Request *)> &chosen, const Failure &why,
		  Guard &guard);
	bool outcome(Request &request);

	std::string sign(const std::string &notification) const;
	void deliver(std::string_view agent, std::string_view notification);
	void notification_came(netpath_peer *peer, const void *bytes, size_t length);
	void notification_sent(netpath_peer *peer, const std::optional<Failure> &failure);

	const bool may_sleep; /* NIXL holds no lock for which other threads would wait */

	std::mutex contexts_lock; /* apart from @lock, since a new context may restart a NIC */
	std::map<std::string, Context> contexts; /* by memory device */
	Context *host;

	/* Guards what follows, with all that it points to. The library's locks nest inside. */
	std::mutex lock;
	std::condition_variable changed;
	bool stopping = false;
	std::map<std::string, std::shared_ptr<Agent>> agents;
	std::map<netpath_peer *, Connection> connections;
	MemoryId last_id = 0;
	std::map<MemoryId, Memory> memories;
	std::map<Memory::Range, MemoryId> ranges;
	std::map<MemoryId, RemoteMemory> remote_memories;
	std::set<Request *> active;
	NixlNotifications unread;
	size_t unread_bytes = 0;
};

} /* namespace netpath */

#endif

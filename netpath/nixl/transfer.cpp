// SPDX-License-Identifier: MIT
/* Preparing, posting, polling and releasing transfers. */
#include <algorithm>
#include <utility>

#include "nixl/engine.h"

namespace netpath
{

using namespace std::chrono_literals;

/*
 * NIXL has no call that waits, so its users poll, and take a CPU from the workers. Polls that
 * are less than PAUSE apart come from a loop that does little else. They yield, and after SPIN
 * each sleeps until an event comes, for up to NAP.
 */
static constexpr auto PAUSE = 20us, SPIN = 100us, NAP = 1000us;

/* Of host memory, for a copy from GPU to GPU within the agent. */
static constexpr uint64_t BOUNCE_BYTES = 4 * MiB;

static Failure stale_list()
{
	return {
		-ENOENT,
		"memory was deregistered, or its agent removed, after a transfer's lists were prepared; prepare them again"
	};
}

/* Neighbours mostly share their memory, so only a change costs a look-up. */
void Engine::plan_parts(Request &request, const NixlDescs &local, const NixlDescs &remote)
{
	const RemoteMemory *theirs = nullptr;
	const Memory *ours = nullptr;
	Part *part = nullptr;

	for (size_t i = 0; i < local.descs.size(); i++) {
		const nixlMetaDesc &here = local.descs[i], &there = remote.descs[i];

		if (!i || here.memory != local.descs[i - 1].memory ||
		    there.memory != remote.descs[i - 1].memory) {
			if (!memories.contains(id_of(here.memory)) ||
			    !remote_memories.contains(id_of(there.memory)))
				throw stale_list();
			ours = &memories.at(id_of(here.memory));
			theirs = &remote_memories.at(id_of(there.memory));
			request.uses.insert({ id_of(here.memory), id_of(there.memory) });
			part = &request.parts[{ ours->context, theirs->context }];
			part->request = &request;
		}
		part->descs.push_back({ ours->region, here.address - ours->address,
					theirs->key.get(), there.address - theirs->address,
					here.length });
	}
}

void Engine::plan_copies(Request &request, const NixlDescs &local, const NixlDescs &remote)
{
	for (size_t i = 0; i < local.descs.size(); i++) {
		const nixlMetaDesc &here = local.descs[i], &there = remote.descs[i];
		MemoryId target = find_target(there, remote.type);

		if (!memories.contains(id_of(here.memory)))
			throw stale_list();

		const Memory *from = &memories.at(id_of(here.memory)), *to = &memories.at(target);
		Copy copy = { from, to, here.address - from->address, there.address - to->address,
			      here.length };

		if (request.operation == NIXL_READ) {
			std::swap(copy.from, copy.to);
			std::swap(copy.from_offset, copy.to_offset);
		}
		if (copy.length)
			request.copies.push_back(copy);
		request.uses.insert({ id_of(here.memory), target });
	}
}

/* NIXL has checked that the lists match, and that each range lies in its memory. */
Request *Engine::prepare(nixl_xfer_op_t operation, const NixlDescs &local, const NixlDescs &remote,
			 const std::string &agent)
{
	auto request = std::make_unique<Request>();
	Guard guard(lock);

	request->operation = operation;
	if (agent == name) {
		plan_copies(*request, local, remote);
	} else {
		request->agent = find_agent(agent);
		plan_parts(*request, local, remote);
	}
	return request.release();
}

static char *host_address(const Memory *memory, uint64_t offset)
{
	return static_cast<char *>(netpath_region_host_address(memory->region)) + offset;
}

static int run_copy(const Copy &copy, std::vector<char> &bounce, netpath_error *err)
{
	const auto &[from, to, from_offset, to_offset, length] = copy;
	int ret = 0;

	if (from->type == DRAM_SEG && to->type == DRAM_SEG) {
		memmove(host_address(to, to_offset), host_address(from, from_offset), length);
		return 0;
	}
	if (from->type == DRAM_SEG)
		return netpath_region_put(to->region, to_offset, host_address(from, from_offset),
					  length, err);
	if (to->type == DRAM_SEG)
		return netpath_region_get(from->region, from_offset, host_address(to, to_offset),
					  length, err);
	for (uint64_t done = 0; done < length && !ret; done += bounce.size()) {
		uint64_t step = std::min(length - done, bounce.size());

		ret = netpath_region_get(from->region, from_offset + done, bounce.data(), step,
					 err);
		ret = ret   ?:
			      netpath_region_put(to->region, to_offset + done, bounce.data(), step,
						 err);
	}
	return ret;
}

/* No path leads from a NIC back to itself, so the caller's thread copies. */
void Engine::run_copies(Request &request, Guard &guard)
{
	std::vector<char> bounce;
	netpath_error err;
	int ret = 0;

	for (const Copy &copy : request.copies)
		if (copy.from->type == VRAM_SEG && copy.to->type == VRAM_SEG)
			bounce.resize(std::clamp(copy.length, bounce.size(), BOUNCE_BYTES));

	active.insert(&request);
	guard.unlock();
	for (const Copy &copy : request.copies)
		ret = ret ?: run_copy(copy, bounce, &err);
	guard.lock();
	active.erase(&request);
	changed.notify_all();
	check(ret, err);
}

/* The library can send a short notification with the data, which saves it a round trip. */
void Engine::start_parts(Request &request, std::optional<std::string> notification)
{
	auto submit = request.operation == NIXL_READ ? netpath_read : netpath_write;
	netpath_transfer_opts opts = { sizeof(opts) };

	request.notification.reset();
	if (notification && request.parts.size() == 1 &&
	    notification->size() <= NETPATH_MAX_NOTIFICATION) {
		opts.notification = notification->data();
		opts.notification_length = notification->size();
	} else {
		request.notification = std::move(notification);
	}

	active.insert(&request);
	for (auto &[route, part] : request.parts)
		start(part, route, opts,
		      [&, descs = &part.descs](netpath_peer *peer, netpath_error *err) {
			      return submit(peer, descs->data(), descs->size(), &opts, err);
		      });
	advance(request);
}

/* A failure is the request's, whose other parts may be in flight. */
void Engine::start(Part &part, const Route &route, netpath_transfer_opts &opts, auto submit)
try {
	Request &request = *part.request;
	netpath_error err;

	if (request.failure)
		return;

	netpath_peer *peer = peer_for(request.agent, route);

	opts.user_data = reinterpret_cast<uintptr_t>(&part);
	part.id = submit(peer, &err);
	/* The peer's last event will tell why it is lost, and end the part. */
	if (part.id < 0 && part.id != -ENOTCONN)
		throw explain(peer, err.code, err.message);
	part.peer = peer;
	request.in_flight++;
} catch (const Failure &failure) {
	cancel(*part.request, failure);
}

/* Once no part is in flight, the notification follows, and then the request ends. */
void Engine::advance(Request &request)
{
	netpath_transfer_opts opts = { sizeof(opts) };

	if (!request.in_flight && request.notification) {
		std::string message = *std::exchange(request.notification, std::nullopt);

		start(request.message, { host, request.agent->address }, opts,
		      [&](netpath_peer *peer, netpath_error *err) {
			      return netpath_send(peer, message.data(), message.size(), &opts, err);
		      });
	}
	if (!request.in_flight)
		active.erase(&request);
}

void Engine::end_part(Part &part, const std::optional<Failure> &failure)
{
	part.peer = nullptr;
	part.request->in_flight--;
	if (failure)
		cancel(*part.request, *failure);
	advance(*part.request);
}

static void for_each_in_flight(Request &request, auto action)
{
	for (auto &[route, part] : request.parts)
		if (part.peer)
			action(part);
	if (request.message.peer)
		action(request.message);
}

/* All that the library had accepted for a lost peer has completed by now. */
void Engine::end_unsent_parts(netpath_peer *peer, const Failure &why)
{
	for (Request *request : std::set(active))
		for_each_in_flight(*request, [&](Part &part) {
			if (part.peer == peer)
				end_part(part, why);
		});
}

/* It stays active until each part has completed. */
void Engine::cancel(Request &request, const Failure &why)
{
	if (request.failure)
		return;
	request.failure = why;
	for_each_in_flight(request, [](const Part &part) { netpath_cancel(part.peer, part.id); });
}

bool Engine::outcome(Request &request)
{
	if (active.contains(&request))
		return false;
	if (!request.failure)
		return true;
	/* NIXL would take a disconnect for news of the agent that now has that name. */
	if (request.agent && request.agent->removed)
		request.failure->code = -ENOENT;
	throw Failure(*request.failure);
}

bool Engine::post(Request &request, const std::string *notification)
{
	std::optional<std::string> signed_notification;

	if (notification)
		signed_notification = sign(*notification);

	Guard guard(lock);

	if (active.contains(&request))
		throw Failure{ -EBUSY, "a transfer was posted again before it had ended" };
	if (request.agent && request.agent->removed)
		throw stale_list();
	for (MemoryId id : request.uses)
		if (!memories.contains(id) && !remote_memories.contains(id))
			throw stale_list();

	request.failure.reset();
	request.last_poll = {};
	if (request.agent)
		start_parts(request, std::move(signed_notification));
	else
		run_copies(request, guard);
	if (!request.agent && !request.failure && notification)
		deliver(name, *notification);
	return outcome(request);
}

bool Engine::poll(Request &request)
{
	Guard guard(lock);
	Clock::time_point now = Clock::now();

	if (now - request.last_poll > PAUSE || !may_sleep || !active.contains(&request)) {
		request.first_poll = now;
	} else if (now - request.first_poll > SPIN) {
		changed.wait_for(guard, NAP);
	} else {
		guard.unlock();
		sched_yield();
		guard.lock();
	}
	request.last_poll = Clock::now();
	return outcome(request);
}

/*
 * Returns once the chosen requests touch no memory. A cancellation needs the other end's answer,
 * so a connection that does not give one in time is closed.
 */
void Engine::stop(const std::function<bool(const Request *)> &chosen, const Failure &why,
		  Guard &guard)
{
	auto stopped = [&] { return std::ranges::none_of(active, chosen); };

	for (Request *request : active)
		if (chosen(request))
			cancel(*request, why);
	if (changed.wait_for(guard, PATIENCE, stopped))
		return;

	for (Request *request : active) {
		if (!chosen(request) || !request->agent)
			continue;
		log.report(
			{ -ETIMEDOUT,
			  "agent " + in_quotes(request->agent->name) +
				  " has not answered a cancellation within 2 s, and is disconnected" });
		for_each_in_flight(*request,
				   [](const Part &part) { netpath_peer_disconnect(part.peer); });
	}
	wait(guard, stopped);
}

void Engine::release(Request *request)
{
	Guard guard(lock);

	if (active.contains(request))
		stop([request](const Request *each) { return each == request; },
		     { -ECANCELED, "the transfer was released" }, guard);
	guard.unlock();
	delete request;
}

} /* namespace netpath */

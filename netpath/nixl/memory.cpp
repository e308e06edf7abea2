// SPDX-License-Identifier: MIT
/*
 * Registered memory, ours and other agents'. It is exported as the length of its key in two
 * bytes, little-endian, then the key, and then the address of its context.
 */
#include "nixl/engine.h"

extern "C" {
#include "base/codec.h"
}

namespace netpath
{

/* The descriptor's device is no help: LMCache puts the tensor-parallel rank there. */
static std::string device_of(const nixlBasicDesc &desc, nixl_mem_t type)
{
	netpath_error err;

	if (type != DRAM_SEG && type != VRAM_SEG)
		throw Failure{ -EOPNOTSUPP, "only DRAM and VRAM can be registered" };
	if (type == DRAM_SEG || !desc.length)
		return "host";
	return "cuda:" + std::to_string(check(netpath_gpu_of(desc.address, &err), err));
}

MemoryId Engine::register_memory(const nixlBasicDesc &desc, nixl_mem_t type)
{
	const Memory::Range range = { type, desc.address, desc.length };
	Guard guard(lock);

	if (auto found = ranges.find(range); found != ranges.end()) {
		memories.at(found->second).registrations++;
		return found->second;
	}
	guard.unlock();

	Memory memory = { &open_context(device_of(desc, type)), type, desc.address, desc.length };
	netpath_ctx *ctx = memory.context->ctx.get();
	netpath_error err;
	int ret;

	if (memory.context == host)
		ret = netpath_region_register(ctx, reinterpret_cast<void *>(desc.address),
					      desc.length, &memory.region, &err);
	else
		ret = netpath_region_register_device(ctx, desc.address, desc.length, &memory.region,
						     &err);
	check(ret, err);
	ret = netpath_key_create(memory.region, NETPATH_KEY_READ | NETPATH_KEY_WRITE, nullptr,
				 &memory.key, &err);
	if (ret)
		netpath_region_destroy(memory.region, nullptr);
	check(ret, err);

	guard.lock();
	memories[++last_id] = memory;
	return ranges[range] = last_id;
}

/* NIXL ignores a refusal, and its caller then frees the memory. So this must end all use of it. */
void Engine::deregister_memory(MemoryId id)
{
	Guard guard(lock);

	if (--memories.at(id).registrations)
		return;

	/* Copies that are under way still point to it. */
	auto node = memories.extract(id);
	const Memory &memory = node.mapped();

	ranges.erase({ memory.type, memory.address, memory.length });
	stop([id](const Request *request) { return request->uses.contains(id); },
	     { -ECANCELED, "memory was deregistered during a transfer" }, guard);
	guard.unlock();
	netpath_key_revoke(memory.key);
	netpath_region_destroy(memory.region, nullptr);
}

/* Older releases of NIXL go on naming an agent's own memory by a registration that has ended. */
MemoryId Engine::find_target(const nixlMetaDesc &desc, nixl_mem_t type)
{
	if (memories.contains(id_of(desc.memory)))
		return id_of(desc.memory);
	for (const auto &[id, memory] : memories)
		if (memory.type == type &&
		    np_range_ok(desc.address - memory.address, desc.length, memory.length))
			return id;
	throw Failure{ -ENOENT,
		       "a list names memory that has been deregistered; register it again" };
}

std::string Engine::export_memory(MemoryId id)
{
	char key[NETPATH_MAX_BLOB];
	Guard guard(lock);
	const Memory &memory = memories.at(id);
	int length = netpath_key_export(memory.key, key, sizeof(key));

	return std::string{ char(length), char(length >> 8) }.append(key, length) +
	       memory.context->address;
}

MemoryId Engine::import_memory(const nixlBlobDesc &desc)
{
	np_reader reader = { reinterpret_cast<const u8 *>(desc.blob.data()), desc.blob.size() };
	size_t length = np_get(&reader, 2);
	const void *exported = np_get_bytes(&reader, length);
	RemoteMemory memory = { .address = desc.address };
	netpath_remote_key *key;
	netpath_error err;

	if (reader.bad || !reader.left)
		throw Failure{ -EINVAL, "the metadata is damaged; get it again from its agent" };
	memory.context.assign(reader.at, reader.at + reader.left);
	check(netpath_remote_key_import(exported, length, &key, &err), err);
	memory.key.reset(key);

	Guard guard(lock);

	remote_memories[++last_id] = std::move(memory);
	return last_id;
}

/* Transfers in flight have no more need of it. The agent's own memory stays. */
void Engine::forget_memory(MemoryId id)
{
	Guard guard(lock);

	remote_memories.erase(id);
}

} /* namespace netpath */

// SPDX-License-Identifier: MIT
/* Where NIXL calls in: the plug-in's table, and a back end with NIXL's virtual table. */
#include "nixl/engine.h"
#include "nixl/release.h"

extern "C" {
#include "base/fork.h"
}

namespace netpath
{

/* Runs @call, and lets no exception into NIXL. */
static nixl_status_t guarded(const Log &log, auto call)
try {
	if constexpr (std::is_void_v<decltype(call())>)
		call();
	else if (!call())
		return NIXL_IN_PROG;
	return NIXL_SUCCESS;
} catch (const Failure &failure) {
	return log.report(failure);
} catch (const std::exception &error) {
	return log.report({ -EIO, error.what() });
}

static std::vector<nixl_mem_t> memory_types()
{
	return { DRAM_SEG, VRAM_SEG };
}

static Request *request_of(nixlBackendReqH *handle)
{
	return reinterpret_cast<Request *>(handle);
}

/* The order of the virtual functions is NIXL's, and @fields must be the first member. */
class Backend
{
public:
	explicit Backend(const nixlBackendInitParams &init)
	    : fields{ .backend = init.backend, .agent = init.agent },
	      engine(std::make_unique<Engine>(init)), generation(np_fork_generation())
	{
		fields.params = engine->settings.shown();
	}

	/* A forked child has none of the engine's threads, and may have its locks taken. */
	virtual ~Backend()
	{
		if (inherited())
			(void)engine.release();
	}

	virtual bool supportsRemote() const
	{
		return true;
	}

	virtual bool supportsLocal() const
	{
		return true;
	}

	virtual bool supportsNotif() const
	{
		return true;
	}

	virtual std::vector<nixl_mem_t> getSupportedMems() const
	{
		return memory_types();
	}

	virtual nixl_status_t registerMem(const nixlBlobDesc &desc, const nixl_mem_t &type,
					  nixlBackendMD *&memory)
	{
		return run([&] {
			memory = reinterpret_cast<nixlBackendMD *>(
				engine->register_memory(desc, type));
		});
	}

	virtual nixl_status_t deregisterMem(nixlBackendMD *memory)
	{
		return clean_up([&] { engine->deregister_memory(id_of(memory)); });
	}

	virtual nixl_status_t connect(const std::string &agent)
	{
		return run([&] { engine->connect(agent); });
	}

	virtual nixl_status_t disconnect(const std::string &agent)
	{
		return clean_up([&] { engine->remove_agent(agent); });
	}

	virtual nixl_status_t unloadMD(nixlBackendMD *memory)
	{
		return clean_up([&] { engine->forget_memory(id_of(memory)); });
	}

	virtual nixl_status_t prepXfer(const nixl_xfer_op_t &operation, const NixlDescs &local,
				       const NixlDescs &remote, const std::string &agent,
				       nixlBackendReqH *&handle,
				       const nixlBackendOptionalArgs *) const
	{
		return run([&] {
			handle = reinterpret_cast<nixlBackendReqH *>(
				engine->prepare(operation, local, remote, agent));
		});
	}

	virtual nixl_status_t postXfer(const nixl_xfer_op_t &, const NixlDescs &, const NixlDescs &,
				       const std::string &, nixlBackendReqH *&handle,
				       const nixlBackendOptionalArgs *args) const
	{
		const std::string *notification = args && args->notifies ? &args->notification :
									   nullptr;

		return run([&] { return engine->post(*request_of(handle), notification); });
	}

	virtual nixl_status_t checkXfer(nixlBackendReqH *handle) const
	{
		return run([&] { return engine->poll(*request_of(handle)); });
	}

	virtual nixl_status_t releaseReqH(nixlBackendReqH *handle) const
	{
		return clean_up([&] { engine->release(request_of(handle)); });
	}

	/* Views are for transfers that a GPU's kernel starts. */
	virtual nixl_status_t prepMemView(const nixlDescList<nixlRemoteMetaDesc> &, void *&,
					  const nixlBackendOptionalArgs *) const
	{
		return NIXL_ERR_NOT_SUPPORTED;
	}

	virtual nixl_status_t prepMemView(const NixlDescs &, void *&,
					  const nixlBackendOptionalArgs *) const
	{
		return NIXL_ERR_NOT_SUPPORTED;
	}

	virtual void releaseMemView(void *) const
	{
	}

	virtual nixl_status_t getPublicData(const nixlBackendMD *memory,
					    std::string &exported) const
	{
		return run([&] { exported = engine->export_memory(id_of(memory)); });
	}

	virtual nixl_status_t getConnInfo(std::string &exported) const
	{
		return run([&] { exported = engine->export_address(); });
	}

	virtual nixl_status_t loadRemoteConnInfo(const std::string &agent,
						 const std::string &exported)
	{
		return run([&] { engine->add_agent(agent, exported); });
	}

	virtual nixl_status_t loadRemoteMD(const nixlBlobDesc &desc, const nixl_mem_t &,
					   const std::string &, nixlBackendMD *&memory)
	{
		return run([&] {
			memory = reinterpret_cast<nixlBackendMD *>(engine->import_memory(desc));
		});
	}

	virtual nixl_status_t loadLocalMD(nixlBackendMD *memory, nixlBackendMD *&target)
	{
		target = memory;
		return NIXL_SUCCESS;
	}

	virtual nixl_status_t getNotifs(NixlNotifications &taken)
	{
		return run([&] { engine->take_notifications(taken); });
	}

	virtual nixl_status_t genNotif(const std::string &agent,
				       const std::string &notification) const
	{
		return run([&] { engine->notify(agent, notification); });
	}

	virtual nixl_status_t queryMem(const nixlDescList<nixlBlobDesc> &,
				       std::vector<std::optional<NixlParams>> &) const
	{
		return NIXL_ERR_NOT_SUPPORTED;
	}

	virtual nixl_status_t estimateXferCost(const nixl_xfer_op_t &, const NixlDescs &,
					       const NixlDescs &, const std::string &,
					       nixlBackendReqH *const &,
					       std::chrono::microseconds &,
					       std::chrono::microseconds &, nixl_cost_t &,
					       const nixlAgentOptionalArgs *) const
	{
		return NIXL_ERR_NOT_SUPPORTED;
	}

private:
	bool inherited() const
	{
		return generation != np_fork_generation();
	}

	nixl_status_t run(auto call) const
	{
		if (inherited())
			return engine->log.report(
				{ -EPERM,
				  "an agent does not survive fork(); create one in the child" });
		return guarded(engine->log, call);
	}

	/* So that a child's exit does no harm. */
	nixl_status_t clean_up(auto call) const
	{
		return inherited() ? NIXL_SUCCESS : guarded(engine->log, call);
	}

	NixlEngineFields fields;
	std::unique_ptr<Engine> engine;
	const unsigned int generation;
};

static Backend *create(const nixlBackendInitParams *init)
{
	Backend *backend = nullptr;

	guarded(Log(init->agent), [&] { backend = new Backend(*init); });
	return backend;
}

static const NixlPlugin<Backend> plugin = {
	.api_version = NIXL_API_VERSION,
	.create = create,
	.destroy = [](Backend *backend) { delete backend; },
	.name = [] { return "NETPATH"; },
	.version = netpath_version,
	.default_params = Settings::names,
	.memory_types = memory_types,
};

/* A NIXL that we do not know gets no table, since even that may have another layout. */
extern "C" __attribute__((visibility("default"))) const void *nixl_plugin_init()
{
	return guarded(Log(), check_nixl_release) == NIXL_SUCCESS ? &plugin : nullptr;
}

extern "C" __attribute__((visibility("default"))) void nixl_plugin_fini()
{
}

} /* namespace netpath */

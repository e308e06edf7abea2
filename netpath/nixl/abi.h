/* SPDX-License-Identifier: MIT */
/*
 * What a plug-in must know of NIXL's C++ interface, whose headers no package has. The names are
 * NIXL's, so that a test can compare the symbols of our virtual table with those of a wheel.
 * Structs that only NIXL creates stop after the last member that we read.
 */
#ifndef NP_NIXL_ABI_H
#define NP_NIXL_ABI_H

#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

/* The layout has changed before while this stayed 1, so only the release tells. */
#define NIXL_API_VERSION 1

/* The releases that have this layout. "make test-nixl-releases" tries each. */
#define NIXL_RELEASES "1.0.0 1.0.1 1.1.0 1.2.0 1.3.0 1.3.1 1.3.2 1.4.0 1.4.1 1.5.0 1.5.1 1.5.2"

enum nixl_mem_t : int {
	DRAM_SEG,
	VRAM_SEG,
};

enum nixl_xfer_op_t : int {
	NIXL_READ,
	NIXL_WRITE,
};

enum nixl_status_t : int {
	NIXL_IN_PROG = 1,
	NIXL_SUCCESS = 0,
	NIXL_ERR_INVALID_PARAM = -2,
	NIXL_ERR_BACKEND = -3,
	NIXL_ERR_NOT_FOUND = -4,
	NIXL_ERR_MISMATCH = -5,
	NIXL_ERR_NOT_ALLOWED = -6,
	NIXL_ERR_NOT_SUPPORTED = -9,
	NIXL_ERR_REMOTE_DISCONNECT = -10, /* makes NIXL forget the agent */
	NIXL_ERR_CANCELED = -11,
};

/* NIXL hands these back, and never looks inside. */
struct nixlBackendMD;
struct nixlBackendReqH;

/* Only for calls that we do not support. */
struct nixlAgentOptionalArgs;
struct nixlRemoteMetaDesc;
enum class nixl_cost_t;

struct nixlBasicDesc {
	uintptr_t address;
	size_t length;
	uint64_t device;
};

struct nixlBlobDesc : nixlBasicDesc {
	std::string blob;
};

struct nixlMetaDesc : nixlBasicDesc {
	nixlBackendMD *memory;
};

template <class Desc> struct nixlDescList {
	const void *virtual_table;
	nixl_mem_t type;
	std::vector<Desc> descs;
};

using NixlDescs = nixlDescList<nixlMetaDesc>;
using NixlParams = std::unordered_map<std::string, std::string>;
using NixlNotifications = std::vector<std::pair<std::string, std::string>>; /* agent, bytes */

struct nixlBackendOptionalArgs {
	std::string notification;
	bool notifies;
};

struct nixlBackendInitParams {
	std::string agent;
	std::string backend;
	const NixlParams *params;
	bool wants_progress_thread;
	uint64_t progress_delay_us;
	int locking; /* 0 if the agent holds no lock around its calls */
};

/* What follows an engine's virtual table. NIXL's inline functions read it in place. */
struct NixlEngineFields {
	std::string backend;
	NixlParams params;
	std::vector<char> telemetry_events; /* stays empty, so its type does not matter */
	std::mutex telemetry_lock;
	bool failed;
	std::string agent;
	bool has_telemetry;
};

/* What nixl_plugin_init() returns. */
template <class Engine> struct NixlPlugin {
	int api_version;
	Engine *(*create)(const nixlBackendInitParams *init);
	void (*destroy)(Engine *engine);
	const char *(*name)();
	const char *(*version)();
	NixlParams (*default_params)();
	std::vector<nixl_mem_t> (*memory_types)();
};

#endif

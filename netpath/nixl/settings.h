/* SPDX-License-Identifier: MIT */
/* An agent's settings, from NIXL's parameters or else the environment. */
#ifndef NP_NIXL_SETTINGS_H
#define NP_NIXL_SETTINGS_H

#include "nixl/log.h"

extern "C" {
#include "base/address.h"
}

namespace netpath
{

class Settings
{
public:
	/* Each name with an empty value, which means the default. */
	static NixlParams names();

	explicit Settings(const NixlParams &params);
	Settings(const Settings &) = delete;

	/* What has been set, for NIXL to show. That leaves the secret out. */
	NixlParams shown() const;

	netpath_ctx_opts opts = {}; /* its strings are in @values */
	np_host_port address = {};

private:
	[[noreturn]] void refuse(const char *name, const std::string &wanted) const;
	const char *text(const char *name) const;
	uint64_t number(const char *name, bool (*parse)(const char *, u64 *), uint64_t limit,
			const char *wanted) const;
	void read_path();
	void read_timeout();
	void read_access();

	NixlParams values;
};

} /* namespace netpath */

#endif

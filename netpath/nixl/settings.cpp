// SPDX-License-Identifier: MIT
#include <cmath>

#include "nixl/settings.h"

extern "C" {
#include "base/parse.h"
#include "base/secret_text.h"
}

#define MAX_TIMEOUT_SECONDS 86400

namespace netpath
{

static const struct Setting {
	const char *name;
	const char *variable;
} table[] = {
	{ "address", "NETPATH_NIXL_ADDRESS" },
	{ "advertise", "NETPATH_NIXL_ADVERTISE" },
	{ "interfaces", "NETPATH_NIXL_INTERFACES" },
	{ "path", "NETPATH_NIXL_PATH" },
	{ "secret", nullptr }, /* the library has variables for it */
	{ "no_auth", "NETPATH_NIXL_NO_AUTH" },
	{ "timeout", "NETPATH_NIXL_TIMEOUT" },
	{ "lanes", "NETPATH_NIXL_LANES" },
	{ "queues", "NETPATH_NIXL_QUEUES" },
	{ "pool_size", "NETPATH_NIXL_POOL_SIZE" },
	{ "traffic_class", "NETPATH_NIXL_TRAFFIC_CLASS" },
};

NixlParams Settings::names()
{
	NixlParams params;

	for (const Setting &setting : table)
		params[setting.name] = "";
	return params;
}

static std::string trimmed(std::string_view given)
{
	const char *start = given.data();
	size_t length = np_trim(&start, given.size());

	return { start, length };
}

static void check_names(const NixlParams &params)
{
	const NixlParams known = Settings::names();
	std::string list;

	for (const Setting &setting : table)
		list.append(list.empty() ? "" : ", ").append(setting.name);
	for (const auto &[name, value] : params) {
		if (!known.contains(name))
			throw Failure{ -EINVAL, "there is no parameter " + quoted(name) +
							"; netpath's are " + list };
		if (value.find('\0') != value.npos)
			throw Failure{ -EINVAL, "the parameter " + name +
							" has a zero byte; write it as text" };
	}
}

Settings::Settings(const NixlParams &params)
{
	check_names(params);
	for (const auto &[name, variable] : table) {
		std::string value = params.contains(name) ? params.at(name) : "";

		/* A secret of only white space must reach the library, which refuses it. */
		if (variable)
			value = trimmed(value);
		if (variable && value.empty())
			value = trimmed(secure_getenv(variable) ?: "");
		if (!value.empty())
			values[name] = value;
	}

	opts.size = sizeof(opts);
	opts.interfaces = text("interfaces");
	opts.lanes = number("lanes", np_parse_count, UINT32_MAX, "a whole number");
	opts.queues = number("queues", np_parse_count, UINT32_MAX, "a whole number");
	opts.traffic_class = number("traffic_class", np_parse_count, UINT32_MAX, "a whole number");
	opts.pool_size = number("pool_size", np_parse_size, UINT64_MAX, "a size such as 256M");
	read_path();
	read_timeout();
	read_access();
}

NixlParams Settings::shown() const
{
	NixlParams params = values;

	params.erase("secret");
	return params;
}

void Settings::refuse(const char *name, const std::string &wanted) const
{
	const Setting *setting = table;

	while (strcmp(setting->name, name) != 0)
		setting++;
	throw Failure{ -EINVAL, std::string(name) + " (" + setting->variable + ") must be " +
					wanted + ", not " + quoted(text(name)) };
}

const char *Settings::text(const char *name) const
{
	return values.contains(name) ? values.at(name).c_str() : nullptr;
}

uint64_t Settings::number(const char *name, bool (*parse)(const char *, u64 *), uint64_t limit,
			  const char *wanted) const
{
	u64 value = 0;

	if (text(name) && (!parse(text(name), &value) || value > limit))
		refuse(name, wanted);
	return value;
}

void Settings::read_path()
{
	if (!text("path"))
		return;
	for (netpath_path path :
	     { NETPATH_PATH_AUTO, NETPATH_PATH_TCP, NETPATH_PATH_DEVMEM, NETPATH_PATH_RDMA }) {
		opts.path = path;
		if (!strcasecmp(text("path"), netpath_path_name(path)))
			return;
	}
	refuse("path", "auto, devmem, tcp or rdma");
}

void Settings::read_timeout()
{
	double seconds;

	if (!text("timeout"))
		return;
	if (!np_parse_duration(text("timeout"), &seconds) || !seconds ||
	    seconds > MAX_TIMEOUT_SECONDS)
		refuse("timeout", "a time above 0 and up to a day, such as 30 or 500ms");
	opts.timeout_ms = std::ceil(seconds * 1000);
}

static bool has_secret(const char *given)
{
	np_secret_text secret;
	netpath_error err;
	int ret = np_secret_text_read(&secret, given, &err);
	bool found = secret.length;

	explicit_bzero(&secret, sizeof(secret));
	check(ret, err);
	return found;
}

/* Who can reach this agent, and where. */
void Settings::read_access()
{
	np_host_port advertised;
	bool no_auth = false;
	netpath_error err;

	if (text("no_auth") && !np_parse_switch(text("no_auth"), &no_auth))
		refuse("no_auth", "true or false");
	opts.flags = no_auth ? NETPATH_CTX_NO_AUTH : 0;
	opts.secret = text("secret");

	opts.advertise = text("advertise");
	if (opts.advertise) {
		check(np_host_port_parse_advertised(&advertised, opts.advertise, &err), err);
		if (advertised.port)
			refuse("advertise", "a host alone, since each GPU has a port of its own");
	}

	if (!text("address")) {
		bool open = no_auth || has_secret(opts.secret);

		values["address"] = open ? "0.0.0.0" : "127.0.0.1";
	}
	if (!np_host_port_parse_loosely(&address, text("address")))
		refuse("address", "HOST, HOST:PORT or [IPv6]:PORT");
}

} /* namespace netpath */

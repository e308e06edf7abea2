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

static const char *const NAMES[] = { "address", "advertise", "interfaces",   "path",
				     "secret",	"no_auth",   "timeout",	     "lanes",
				     "queues",	"pool_size", "traffic_class" };

static std::string variable_for(std::string_view name)
{
	std::string variable = "NETPATH_NIXL_";

	/* Not toupper(), which follows the locale. */
	for (char letter : name)
		variable += letter == '_' ? letter : char(letter - 'a' + 'A');
	return variable;
}

NixlParams Settings::names()
{
	NixlParams params;

	for (const char *name : NAMES)
		params[name] = "";
	return params;
}

static std::string_view trimmed(std::string_view given)
{
	const char *start = given.data();
	size_t length = np_trim(&start, given.size());

	return { start, length };
}

static void check_names(const NixlParams &params)
{
	const NixlParams known = Settings::names();
	std::string list;

	for (const char *name : NAMES)
		list.append(list.empty() ? "" : ", ").append(name);
	for (const auto &[name, value] : params) {
		if (!known.contains(name))
			throw Failure{ -EINVAL, "there is no parameter " + in_quotes(name) +
							"; netpath's are " + list };
		if (value.find('\0') != value.npos)
			throw Failure{ -EINVAL, "the parameter " + name +
							" has a zero byte; write it as text" };
	}
}

Settings::Settings(const NixlParams &params)
{
	check_names(params);
	for (const std::string name : NAMES) {
		const char *variable = secure_getenv(variable_for(name).c_str()) ?: "";

		/* A secret of only white space must reach the library, which refuses it. */
		for (std::string_view given :
		     { params.contains(name) ? params.at(name).c_str() : "", variable })
			if (std::string value(name == "secret" ? given : trimmed(given));
			    !value.empty())
				values.try_emplace(name, value);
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
	throw Failure{ -EINVAL, std::string(name) + " (" + variable_for(name) + ") must be " +
					wanted + ", not " + in_quotes(text(name)) };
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
	bool no_auth = false, secret;
	netpath_error err;

	if (text("no_auth") && !np_parse_switch(text("no_auth"), &no_auth))
		refuse("no_auth", "true or false");
	opts.flags = no_auth ? NETPATH_CTX_NO_AUTH : 0;
	opts.secret = text("secret");
	secret = has_secret(opts.secret);
	if (secret && no_auth)
		throw Failure{
			-EINVAL,
			"a secret and no_auth (NETPATH_NIXL_NO_AUTH) exclude each other; unset one"
		};

	opts.advertise = text("advertise");
	if (opts.advertise) {
		check(np_host_port_parse_advertised(&advertised, opts.advertise, &err), err);
		if (advertised.port)
			refuse("advertise", "a host alone, since each GPU has a port of its own");
	}

	values.try_emplace("address", secret || no_auth ? "0.0.0.0" : "127.0.0.1");
	/* The resolver would take a bare port for an IPv4 address. */
	if (!np_host_port_parse_loosely(&address, text("address")) ||
	    !address.host[strspn(address.host, "0123456789")])
		refuse("address", "HOST, HOST:PORT or [IPv6]:PORT");
}

} /* namespace netpath */

// SPDX-License-Identifier: MIT
#include <cstdio>

#include "nixl/log.h"

extern "C" {
#include "base/error.h"
}

namespace netpath
{

std::string in_quotes(std::string_view text)
{
	char shown[80];

	np_copy_printable(shown, sizeof(shown), text.data(), text.size());
	return std::string("'") + shown + (text.size() < sizeof(shown) ? "'" : "...'");
}

static int read_threshold()
{
	const char *level = secure_getenv("NIXL_LOG_LEVEL") ?: "";

	if (!strcasecmp(level, "TRACE") || !strcasecmp(level, "DEBUG"))
		return NETPATH_LOG_DEBUG;
	if (!strcasecmp(level, "INFO"))
		return NETPATH_LOG_INFO;
	if (!strcasecmp(level, "ERROR") || !strcasecmp(level, "FATAL"))
		return NETPATH_LOG_WARNING - 1;
	return NETPATH_LOG_WARNING;
}

Log::Log() : prefix("netpath"), threshold(read_threshold())
{
}

Log::Log(std::string_view agent) : Log()
{
	prefix += ": agent " + in_quotes(agent);
}

void Log::write(netpath_log_level level, const char *message) const
{
	if (int(level) <= threshold)
		fprintf(stderr, "%s: %s\n", prefix.c_str(), message);
}

nixl_status_t Log::report(const Failure &failure) const
{
	fprintf(stderr, "%s: %s\n", prefix.c_str(), failure.reason.c_str());
	return failure.status();
}

nixl_status_t Failure::status() const
{
	switch (-code) {
	case EINVAL:
	case EFAULT:
	case ERANGE:
	case E2BIG:
	case EMSGSIZE:
		return NIXL_ERR_INVALID_PARAM;
	case ENOENT:
	case ENOKEY:
	case EKEYREVOKED:
		return NIXL_ERR_NOT_FOUND;
	case EPROTONOSUPPORT:
		return NIXL_ERR_MISMATCH;
	case EPERM:
	case EACCES:
	case EKEYREJECTED:
		return NIXL_ERR_NOT_ALLOWED;
	case EOPNOTSUPP:
		return NIXL_ERR_NOT_SUPPORTED;
	case ECONNABORTED:
	case ECONNREFUSED:
	case ECONNRESET:
	case EHOSTUNREACH:
	case ENETDOWN:
	case ENETUNREACH:
	case ENOTCONN:
	case EPIPE:
	case ESHUTDOWN:
	case ESTALE:
	case ETIMEDOUT:
		return NIXL_ERR_REMOTE_DISCONNECT;
	case ECANCELED:
		return NIXL_ERR_CANCELED;
	default:
		return NIXL_ERR_BACKEND;
	}
}

} /* namespace netpath */

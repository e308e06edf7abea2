/* SPDX-License-Identifier: MIT */
/* Failures and the log. NIXL's calls return only a code, so each reason goes to stderr. */
#ifndef NP_NIXL_LOG_H
#define NP_NIXL_LOG_H

#include <string>
#include <string_view>

#include <netpath.h>

#include "nixl/abi.h"

namespace netpath
{

/* Thrown anywhere, and caught where NIXL has called in. */
struct Failure {
	int code; /* a negative errno */
	std::string reason;

	nixl_status_t status() const;
};

/* Passes on what a call of the library returned, or throws its reason. */
template <class Result> Result check(Result ret, const netpath_error &err)
{
	if (ret < 0)
		throw Failure{ int(ret), err.message };
	return ret;
}

/* Text from outside, cut short and made printable. */
std::string in_quotes(std::string_view text);

/* Follows NIXL_LOG_LEVEL. It takes no lock, so the library's threads can call it. */
class Log
{
public:
	Log();
	explicit Log(std::string_view agent);

	void write(netpath_log_level level, const char *message) const;
	/* Logs it at any level, and returns its status. */
	nixl_status_t report(const Failure &failure) const;

private:
	std::string prefix;
	int threshold;
};

} /* namespace netpath */

#endif

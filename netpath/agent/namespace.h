/* SPDX-License-Identifier: MIT */
/* Network namespaces, by the cookies that journals are named after. */
#ifndef NP_AGENT_NAMESPACE_H
#define NP_AGENT_NAMESPACE_H

#include "base/util.h"

/* That of this process's network namespace, or 0. */
u64 namespace_cookie(void);

/* Whether the kernel vouches that nothing keeps that network namespace in use. */
bool namespace_is_gone(u64 cookie);

#endif

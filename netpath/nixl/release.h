/* SPDX-License-Identifier: MIT */
#ifndef NP_NIXL_RELEASE_H
#define NP_NIXL_RELEASE_H

namespace netpath
{

/* Throws Failure unless this process has loaded NIXL, and only in a release that abi.h lists. */
void check_nixl_release();

} /* namespace netpath */

#endif

// SPDX-License-Identifier: MIT
/* Choosing a port's steward. */
#include "path/direct.h"

int np_steward_open(struct np_steward **steward, struct np_overseer *overseer,
		    const struct np_link *link, bool may_restart, struct netpath_error *err)
{
	return np_direct_open(steward, overseer, link, may_restart, err);
}

/* SPDX-License-Identifier: MIT */
#ifndef NP_CAPABILITY_H
#define NP_CAPABILITY_H

#include <linux/capability.h>
#include <stdbool.h>

/* Whether this thread has @capability, in its own user namespace. */
bool np_capable(int capability);

#endif

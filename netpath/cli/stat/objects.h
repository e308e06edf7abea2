/* SPDX-License-Identifier: MIT */
/* Finding other processes' BPF objects, none of which is pinned, by their ids. */
#ifndef NP_STAT_OBJECTS_H
#define NP_STAT_OBJECTS_H

#include "base/error.h"

/* Whether this process may. No effect. */
int objects_check_access(struct netpath_error *err);

/* Opens map @id if it is called @name and has values of @value_size. Else -ENOENT or -EPROTO. */
int objects_open_map(u32 id, const char *name, size_t value_size);

/* For -EPROTO from the above. */
int objects_other_release(const char *what, struct netpath_error *err);

#endif

/* SPDX-License-Identifier: MIT */
/* Size-prefixed structs, which let callers and the library be of different releases. */
#ifndef NP_SIZED_H
#define NP_SIZED_H

#include "base/error.h"

/* Copy the caller's size-prefixed options, from any release, into ours. */
int np_opts_read(void *ours, size_t size, const void *theirs, struct netpath_error *err);

/* Copy as much of our size-prefixed struct as the caller's has room for. */
int np_sized_write(void *theirs, const void *ours, size_t size);
/* The same, for a call that can say why it failed. */
int np_sized_deliver(void *theirs, const void *ours, size_t size, struct netpath_error *err);

#endif

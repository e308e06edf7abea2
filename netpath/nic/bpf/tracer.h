/* SPDX-License-Identifier: MIT */
/* The tracing of devmem tokens; see bpf/tokens.bpf.c. These block. */
#ifndef NP_TRACER_H
#define NP_TRACER_H

#include "bpf/tokens.h"
#include "base/error.h"

struct np_tracer;

/* It follows @every_socket of the host, or else those that are added. */
int np_tracer_open(struct np_tracer **tracer, bool every_socket, struct netpath_error *err);
/* Takes NULL. */
void np_tracer_close(struct np_tracer *tracer);

/* A socket's counts go when it does. */
int np_tracer_add(struct np_tracer *tracer, int fd, struct netpath_error *err);

#endif

/* SPDX-License-Identifier: MIT */
/* Whether this build, this process and its settings allow the programs in bpf/. */
#ifndef NP_BPF_SUPPORT_H
#define NP_BPF_SUPPORT_H

#include "base/error.h"

/* How much the library loads: NETPATH_BPF is "off", "guard" or, the default, "all". */
enum np_bpf_level {
	NP_BPF_OFF,
	NP_BPF_GUARD, /* all but the tracing of tokens, which is host-wide and needs BTF */
	NP_BPF_ALL,
};

int np_bpf_level(enum np_bpf_level *level, struct netpath_error *err);
/* Fails, for whoever reports what is missing, if NETPATH_BPF allows less than @needed. */
int np_bpf_check_level(enum np_bpf_level needed, struct netpath_error *err);

/* Without them, libbpf may also be too old to return the errors that we expect. */
int np_bpf_check_built(struct netpath_error *err);

/* Whether networking programs, or tracing programs, could be loaded. No effect. */
int np_bpf_check_networking(struct netpath_error *err);
int np_bpf_check_tracing(struct netpath_error *err);

#endif

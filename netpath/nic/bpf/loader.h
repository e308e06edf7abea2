/* SPDX-License-Identifier: MIT */
/* What the users of the programs in bpf/ have in common. All of it blocks. */
#ifndef NP_BPF_LOADER_H
#define NP_BPF_LOADER_H

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "base/error.h"
#include "base/fork.h"

/* How much the library loads: NETPATH_BPF is "off", "guard" or, the default, "all". */
enum np_bpf_level {
	NP_BPF_OFF,
	NP_BPF_GUARD, /* all but the tracing of tokens, which is host-wide and needs BTF */
	NP_BPF_ALL,
};

int np_bpf_level(enum np_bpf_level *level, struct netpath_error *err);
/* Fails, for whoever reports what is missing, if NETPATH_BPF allows less than @needed. */
int np_bpf_check_level(enum np_bpf_level needed, struct netpath_error *err);

/* Whether networking programs, or tracing programs, could be loaded. No effect. */
int np_bpf_check_networking(struct netpath_error *err);
int np_bpf_check_tracing(struct netpath_error *err);

/*
 * Call @load, which returns a negative errno on failure, while libbpf's messages
 * go into @err instead of to stderr. @what completes "cannot load ...". Forks are
 * blocked meanwhile, and @load ends with np_bpf_own().
 */
int np_bpf_load(int (*load)(void *data), void *data, const char *what, struct netpath_error *err);

/* Keep the descriptors and mappings of a loaded @skeleton from forked children. */
void np_bpf_own(const struct bpf_object_skeleton *skeleton);
void np_bpf_disown(const struct bpf_object_skeleton *skeleton);

/* Destroy @bpf, a struct NAME_bpf or NULL. */
#define np_bpf_destroy(name, bpf)                       \
	do {                                            \
		np_fork_block();                        \
		if (bpf)                                \
			np_bpf_disown((bpf)->skeleton); \
		name##_bpf__destroy(bpf);               \
		np_fork_unblock();                      \
	} while (0)

/* Returns a link that runs @program at the ingress of a NIC, @first or else last. */
int np_bpf_attach_ingress(const struct bpf_program *program, int ifindex, bool first,
			  struct netpath_error *err);

#endif

/* SPDX-License-Identifier: MIT */
/* The programs and maps of one file of bpf/, loaded. No forked child inherits them. Blocks. */
#ifndef NP_BPF_OBJECT_H
#define NP_BPF_OBJECT_H

#include <bpf/bpf.h>

#include "base/error.h"

struct np_bpf;

struct np_bpf_spec {
	const char *name; /* of bpf/NAME.bpf.c */
	const char *what; /* completes "cannot load ..." */
	const void *config; /* for its section .rodata.config, or NULL */
	size_t config_size;
	const char *without; /* a program that is not to be loaded, or NULL */
	bool attach; /* each program, where its section says */
};

int np_bpf_open(struct np_bpf **bpf, const struct np_bpf_spec *spec, struct netpath_error *err);
/* Takes NULL. */
void np_bpf_close(struct np_bpf *bpf);

/* Descriptors that @bpf owns; negative for what was not loaded. */
int np_bpf_map(const struct np_bpf *bpf, const char *name);
int np_bpf_program(const struct np_bpf *bpf, const char *name);

/* Returns a link that runs @program at the ingress of a NIC, @first or else last. */
int np_bpf_attach_ingress(const struct np_bpf *bpf, const char *program, int ifindex, bool first,
			  struct netpath_error *err);

#endif

/* SPDX-License-Identifier: (GPL-2.0 OR MIT) */
/* The frame that sequence.bpf.c is run on. */
#ifndef NP_BPF_SEQUENCE_H
#define NP_BPF_SEQUENCE_H

#include "guard.h"

struct np_sequence_question {
	__u8 link_header[16]; /* zero; the kernel parses one */
	struct np_flow flow;
};

#endif

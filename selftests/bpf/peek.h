/* SPDX-License-Identifier: MIT */
/* What the kernel holds about steering, read without the library's bookkeeping. */
#ifndef PEEK_H
#define PEEK_H

#include "bpf/guard.h"
#include "bpf/select.h"
#include "base/util.h"

/* Ignore the maps that exist now: those of earlier cases can take a moment to go. */
void peek_start(void);

/* These return whether there is a selector, and whether a guard has the socket @fd. */
bool peek_selection(struct np_selection *selection);
bool peek_guarded_lane(int fd, struct np_guard_lane *lane);

/* The queue of the one ntuple rule that matches the ports of @fd, in this namespace. */
u32 peek_rule_queue(int fd);

#endif

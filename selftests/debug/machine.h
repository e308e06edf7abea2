/* SPDX-License-Identifier: MIT */
/* The VM around a test: its namespaces, its modules, and what they hold. */
#ifndef DEBUG_MACHINE_H
#define DEBUG_MACHINE_H

#include <sys/types.h>

#include "check.h"
#include "rdma/endpoints.h"

enum side {
	SIDE_A,
	SIDE_B,
	SIDES
};

/* Move the calling thread to that side's network namespace. */
void enter(enum side side);
struct dmaplane_rdma_addr address_of(enum side side, int family, u16 port);

/* Run a command in the VM's first namespace. It must succeed. */
void shell(const char *command);
/*
 * The kernel logs much of the bad input and the failed allocations that it meets. Until
 * this process, not a child of it, exits, only a splat fails the VM's run.
 */
void expect_messages(void);

/* Negative if the module is not loaded. */
int64_t users_of(const char *module);
bool is_loaded(const char *module);
/* Without modprobe, which is slow here, and which this kernel does not need. */
int load(const char *module);
int unload(const char *module);
/* Load dmaplane, or bind its provider, if a test has left it otherwise. */
void restore_dmaplane(void);
/* @action is "bind" or "unbind". */
int provider_do(const char *action);
/* The provider is not bound again when dmaplane is next loaded. */
void provider_forget(void);

/* The kernel thread of channel @id. */
pid_t worker_of(u32 id);
/* Wait until no byte is charged, the BAR is free, and nothing holds the modules. */
void check_all_released(void);

#endif

/* SPDX-License-Identifier: MIT */
/*
 * Which host writes a block device. No lock spans the hosts of an NVMe-oF namespace,
 * so the writer names itself in the head of the catalog, and a thread of its changes
 * the pulse, a sector of the device, to show that it lives.
 *
 * The writer trusts a look at the head for a second, and then looks again before it
 * writes. So whoever replaces a writer waits for that long before it writes itself.
 */
#ifndef NP_LEASE_H
#define NP_LEASE_H

#include <limits.h>
#include <pthread.h>

#include "disk/log.h"

/* Where the holder lies in the settings of the catalog. */
#define NP_HOLDER_AT 16

/* All zeros if there is none. The first release recorded only the name. */
struct np_holder {
	char name[HOST_NAME_MAX + 1];
	u64 token; /* random, for one open */
	u64 machine; /* outlasts a reboot; clones of one image may share it */
	u64 attachment; /* this device, on this boot of the kernel */
};

struct np_lease {
	struct np_file *device;
	const struct np_disk_log_kind *kind;
	u64 pulse_at;
	struct np_holder self;
	bool contested; /* the last holder may only be stalled */
	atomic_bool held;
	atomic_bool lost; /* for good */
	_Atomic u64 trusted_until;
	pthread_t thread;
	int stop; /* an eventfd, while it is held */
};

/* The last sector before the blocks. */
static inline u64 np_pulse_at(u64 data_start)
{
	return data_start - NP_SECTOR;
}

void np_lease_init(struct np_lease *lease, struct np_file *device,
		   const struct np_disk_log_kind *kind);
/* Whether the holder that @log names, if any, may be replaced. Only reads; can take seconds. */
int np_lease_ask(struct np_lease *lease, const struct np_disk_log *log, u64 data_start,
		 bool take_over, struct netpath_error *err);
/* Both commit @log. After a failure of the first, the lease is not held. */
int np_lease_take(struct np_lease *lease, struct np_disk_log *log, u64 data_start,
		  struct netpath_error *err);
void np_lease_release(struct np_lease *lease, struct np_disk_log *log);

/*
 * -ESTALE once another host has taken over; 0 if the lease is not held, as in a
 * directory. The second never trusts an earlier look. Any thread may call them.
 */
int np_lease_check(struct np_lease *lease, struct netpath_error *err);
int np_lease_renew(struct np_lease *lease, struct netpath_error *err);

#endif

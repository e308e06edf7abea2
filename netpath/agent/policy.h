/* SPDX-License-Identifier: MIT */
/* Who may use the agent, and how much each user may hold. Any thread may call these. */
#ifndef NP_AGENT_POLICY_H
#define NP_AGENT_POLICY_H

#include <pthread.h>
#include <sys/socket.h>

#include "base/error.h"
#include "base/list.h"

#define POLICY_MAX_IDS 64

enum resource {
	CONNECTIONS,
	QUEUES,
	RULES,
	NR_RESOURCES,
};

struct id_set {
	u32 count;
	u32 ids[POLICY_MAX_IDS];
};

struct policy {
	struct id_set users;
	struct id_set groups;
	u32 limits[NR_RESOURCES];

	pthread_mutex_t lock; /* guards @accounts, and nests inside all others */
	struct list_head accounts;
};

/* With the default limits, and only root allowed. */
void policy_init(struct policy *policy);

/* Whether the process at the other end of @fd, who is @peer, is allowed. */
int policy_admit(const struct policy *policy, int fd, const struct ucred *peer,
		 struct netpath_error *err);

int policy_charge(struct policy *policy, uid_t uid, enum resource resource,
		  struct netpath_error *err);
void policy_refund(struct policy *policy, uid_t uid, enum resource resource, u32 count);

#endif

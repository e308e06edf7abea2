// SPDX-License-Identifier: MIT
#include "agent/policy.h"

/* Exists while its user holds anything. */
struct account {
	struct list_head node;
	uid_t uid;
	u32 held[NR_RESOURCES];
};

static const char *const resource_names[NR_RESOURCES] = { "connections", "queues", "rules" };

void policy_init(struct policy *policy)
{
	*policy = (struct policy){ .limits = { [CONNECTIONS] = 64, [QUEUES] = 16, [RULES] = 256 } };
	pthread_mutex_init(&policy->lock, NULL);
	list_init(&policy->accounts);
}

static bool has_id(const struct id_set *set, u32 id)
{
	for (u32 i = 0; i < set->count; i++)
		if (set->ids[i] == id)
			return true;
	return false;
}

static bool is_in_further_group(const struct id_set *allowed, int fd)
{
	socklen_t size = 0;
	bool found = false;
	gid_t *groups;

	/* With no room, this only tells the size. */
	getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size);
	groups = size ? malloc(size) : NULL;
	if (groups && !getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &size))
		for (size_t i = 0; i < size / sizeof(*groups); i++)
			found |= has_id(allowed, groups[i]);
	free(groups);
	return found;
}

int policy_admit(const struct policy *policy, int fd, const struct ucred *peer,
		 struct netpath_error *err)
{
	if (!peer->uid || has_id(&policy->users, peer->uid) || has_id(&policy->groups, peer->gid) ||
	    is_in_further_group(&policy->groups, fd))
		return 0;
	return np_fail(
		err, -EACCES,
		"the agent does not serve user %u; start it with --allow-user %u, or with --allow-group",
		peer->uid, peer->uid);
}

static struct account *find_account(struct policy *policy, uid_t uid)
{
	struct account *account;

	list_for_each_entry(account, &policy->accounts, node)
		if (account->uid == uid)
			return account;
	return NULL;
}

static int charge(struct policy *policy, uid_t uid, enum resource resource,
		  struct netpath_error *err)
{
	struct account *account = find_account(policy, uid);

	if (!account) {
		account = calloc(1, sizeof(*account));
		if (!account)
			return np_fail_nomem(err);
		account->uid = uid;
		list_add_tail(&account->node, &policy->accounts);
	}
	if (account->held[resource] == policy->limits[resource])
		return np_fail(
			err, -EDQUOT,
			"user %u has all the %s that the agent allows (%u); use fewer, or start it with a higher --max-%s",
			uid, resource_names[resource], policy->limits[resource],
			resource_names[resource]);
	account->held[resource]++;
	return 0;
}

int policy_charge(struct policy *policy, uid_t uid, enum resource resource,
		  struct netpath_error *err)
{
	int ret;

	pthread_mutex_lock(&policy->lock);
	ret = charge(policy, uid, resource, err);
	pthread_mutex_unlock(&policy->lock);
	return ret;
}

void policy_refund(struct policy *policy, uid_t uid, enum resource resource, u32 count)
{
	static const u32 nothing[NR_RESOURCES];
	struct account *account;

	pthread_mutex_lock(&policy->lock);
	account = find_account(policy, uid);
	if (account)
		account->held[resource] -= count;
	if (account && !memcmp(account->held, nothing, sizeof(nothing))) {
		list_del(&account->node);
		free(account);
	}
	pthread_mutex_unlock(&policy->lock);
}

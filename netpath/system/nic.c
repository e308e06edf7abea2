// SPDX-License-Identifier: MIT
#include "system/nic.h"
#include "system/nic_settings.h"

/* A killed process's locks can go a moment before its bindings do. */
#define UNBIND_WAIT (2 * NSEC_PER_SEC)

int np_nic_check_rx(const struct np_link *link, struct netpath_error *err)
{
	int ret = np_probe_rx(link, err);

	if (ret)
		return ret;
	if (!link->up)
		return np_fail(err, -ENETDOWN, "%s is down; bring it up with 'ip link set %s up'",
			       link->name, link->name);
	return link->has_xdp ? np_explain_xdp(link, err) : np_check_offloads(link, false, err);
}

int np_nic_check_tx(const struct np_link *link, struct netpath_error *err)
{
	return np_probe_tx(link, err) ?: np_check_offloads(link, true, err);
}

/* Returns whether the queue is leased, which outlasts the agent that arranged it. */
static bool wait_until_unbound(struct np_nic *nic, u32 queue)
{
	u64 deadline = np_now() + UNBIND_WAIT;
	struct np_queues queues;

	while (!np_rx_queues(nic->ethtool.link.ifindex, &queues) && queues.taken[queue] &&
	       !queues.leased[queue] && np_retry_until(deadline))
		;
	return queues.leased[queue];
}

static int delete_rule(struct np_nic *nic, const struct np_rule *rule, struct netpath_error *err)
{
	int ret = np_rule_delete(&nic->ethtool, rule);

	if (ret)
		return np_fail(err, ret, "cannot delete an ntuple rule of %s: %s",
			       nic->ethtool.link.name, np_strerror(ret));
	return 0;
}

/* Drops the queue's lock, which the caller holds. What fails stays journalled. */
static int release_queue(struct np_nic *nic, u32 queue, struct netpath_error *err)
{
	struct np_journal *journal = &nic->journal;
	int ret = 0;

	for (u32 i = journal->record.nr_rules; !ret && i--;) {
		if (journal->rules[i].queue != queue)
			continue;
		ret = delete_rule(nic, &journal->rules[i], err);
		if (!ret)
			np_journal_drop_rule(journal, i);
	}
	/* A container could bind its leased queue, so RSS must keep the host's traffic off it. */
	if (!ret)
		journal->record.claimed[queue] = wait_until_unbound(nic, queue);
	nic->ours[queue] = false;
	np_journal_drop_queue(journal, queue);
	return ret;
}

/* Release the queues of dead processes, and ours too if we are @leaving. */
static int release_queues(struct np_nic *nic, bool leaving, struct netpath_error *err)
{
	struct np_journal *journal = &nic->journal;
	bool released = false;
	int ret = 0;

	for (u32 queue = 0; queue < NP_MAX_QUEUES; queue++) {
		if (!journal->record.claimed[queue])
			continue;
		if (nic->ours[queue] ? leaving : np_journal_hold_queue(journal, queue)) {
			ret = release_queue(nic, queue, err);
			if (ret)
				return ret;
			released = true;
		}
	}
	/* A newcomer keeps the settings, to spare the NIC two restarts. */
	if (leaving && !np_record_has_claims(&journal->record))
		ret = np_settings_restore(&nic->ethtool, journal, err);
	else if (released)
		ret = np_settings_spread_rss(&nic->ethtool, journal, err);

	/* A NIC that is gone needs no undoing. */
	if (ret == -ENODEV && !np_record_has_claims(&journal->record)) {
		journal->record.changed = 0;
		ret = 0;
	}
	return np_journal_save(journal, ret ? NULL : err) ?: ret;
}

static int lock_and_release(struct np_nic *nic, bool leaving, struct netpath_error *err)
{
	int ret = np_journal_lock(&nic->journal, err);

	if (ret)
		return ret;
	ret = release_queues(nic, leaving, err);
	np_journal_unlock(&nic->journal);
	return ret;
}

int np_nic_open(struct np_nic *nic, const struct np_link *link, bool may_restart,
		struct netpath_error *err)
{
	int ret;

	memset(nic, 0, sizeof(*nic));
	nic->may_restart = may_restart;
	ret = np_ethtool_open(&nic->ethtool, link, err);
	if (ret)
		return ret;
	ret = np_journal_open(&nic->journal, &nic->ethtool, err);
	if (ret)
		goto err_close_ethtool;
	ret = lock_and_release(nic, false, err);
	if (ret)
		goto err_close_journal;
	return 0;

err_close_journal:
	np_journal_close(&nic->journal);
err_close_ethtool:
	np_ethtool_close(&nic->ethtool);
	return ret;
}

int np_nic_close(struct np_nic *nic, struct netpath_error *err)
{
	int ret = lock_and_release(nic, true, err);

	np_journal_close(&nic->journal);
	np_ethtool_close(&nic->ethtool);
	return ret;
}

static int choose_queue(struct np_nic *nic, u32 *queue, struct netpath_error *err)
{
	const char *name = nic->ethtool.link.name;
	struct np_queues queues;
	int ret;

	ret = np_rx_queues(nic->ethtool.link.ifindex, &queues);
	if (ret)
		return np_fail(err, ret, "cannot list the queues of %s: %s", name,
			       np_strerror(ret));
	np_rules_targets(&nic->ethtool, queues.taken, queues.count);

	/* Queue 0 gets what the NIC cannot classify, so it stays the host's. */
	for (u32 at = queues.count; at-- > 1;) {
		if ((*queue != NP_ANY_QUEUE && *queue != at) || queues.taken[at] ||
		    nic->journal.record.claimed[at] || !np_journal_hold_queue(&nic->journal, at))
			continue;
		*queue = at;
		return 0;
	}
	if (*queue != NP_ANY_QUEUE)
		return np_fail(
			err, -EBUSY,
			"receive queue %u of %s is not free; choose one from 1 to %u that has no binding or rule",
			*queue, name, queues.count - 1);
	return np_fail(
		err, -EBUSY,
		"%s has no free receive queue among its %u; use fewer queues, or add some with 'ethtool -L %s combined N'",
		name, queues.count, name);
}

static int check_steering(struct np_nic *nic, struct netpath_error *err)
{
	const char *name = nic->ethtool.link.name;
	struct np_feature ntuple;
	int ret = np_feature_get(&nic->ethtool, NP_FEATURE_NTUPLE, &ntuple, err);

	if (ret || ntuple.active)
		return ret;
	if (ntuple.changeable)
		return np_fail(
			err, -EOPNOTSUPP,
			"flow steering is off on %s; turn it on with 'ethtool -K %s ntuple on'",
			name, name);
	return np_fail(err, -EOPNOTSUPP,
		       "%s cannot steer flows with ntuple rules; use another NIC, or the tcp path",
		       name);
}

static int claim_queue(struct np_nic *nic, u32 *queue, struct netpath_error *err)
{
	struct np_journal *journal = &nic->journal;
	bool first = !np_record_has_claims(&journal->record);
	int ret;

	ret = choose_queue(nic, queue, err);
	if (ret)
		return ret;
	/* From here on, closing the NIC undoes whatever succeeded. */
	nic->ours[*queue] = true;
	journal->record.claimed[*queue] = true;
	ret = np_journal_save(journal, err);
	if (!ret && first && nic->may_restart)
		ret = np_settings_apply(&nic->ethtool, journal, err);
	if (!ret)
		ret = check_steering(nic, err);
	return ret ?: np_settings_spread_rss(&nic->ethtool, journal, err);
}

int np_nic_claim_queue(struct np_nic *nic, u32 *queue, struct netpath_error *err)
{
	int ret = np_journal_lock(&nic->journal, err);

	if (ret)
		return ret;
	ret = claim_queue(nic, queue, err);
	np_journal_unlock(&nic->journal);
	return ret;
}

int np_nic_force_split(struct np_nic *nic, struct netpath_error *err)
{
	int ret = np_journal_lock(&nic->journal, err);

	if (ret)
		return ret;
	ret = np_settings_force_split(&nic->ethtool, &nic->journal, err);
	np_journal_unlock(&nic->journal);
	return ret;
}

int np_nic_bind(struct np_nic *nic, struct np_binding *binding, u32 queue, int dmabuf,
		u32 page_size, struct netpath_error *err)
{
	const struct np_link *link = &nic->ethtool.link;
	int ret = np_bind_rx(binding, link, queue, dmabuf, page_size, err);

	if (ret != NP_SPLIT_NOT_EXPLICIT || !nic->may_restart)
		return ret;
	return np_nic_force_split(nic, err) ?:
		       np_bind_rx(binding, link, queue, dmabuf, page_size, err);
}

static int steer(struct np_nic *nic, struct np_rule *rule, struct netpath_error *err)
{
	struct np_journal *journal = &nic->journal;
	u32 index = journal->record.nr_rules;
	int ret;

	rule->location = NP_RULE_NOWHERE;
	if (np_journal_add_rule(journal, rule))
		return np_fail_nomem(err);
	ret = np_journal_save(journal, err) ?: np_rule_add(&nic->ethtool, rule, err);
	if (ret)
		np_journal_drop_rule(journal, index);
	else
		journal->rules[index].location = rule->location;
	/* If this fails, the earlier entry still lets the rule be found. */
	np_journal_save(journal, NULL);
	return ret;
}

int np_nic_steer(struct np_nic *nic, struct np_rule *rule, struct netpath_error *err)
{
	int ret = np_journal_lock(&nic->journal, err);

	if (ret)
		return ret;
	ret = steer(nic, rule, err);
	np_journal_unlock(&nic->journal);
	return ret;
}

static int unsteer(struct np_nic *nic, struct np_rule *rule, struct netpath_error *err)
{
	struct np_journal *journal = &nic->journal;
	int ret = delete_rule(nic, rule, err);

	if (ret)
		return ret;
	for (u32 i = journal->record.nr_rules; i--;)
		if (!memcmp(&journal->rules[i], rule, offsetof(struct np_rule, location)))
			np_journal_drop_rule(journal, i);
	rule->location = NP_RULE_NOWHERE;
	return np_journal_save(journal, err);
}

int np_nic_unsteer(struct np_nic *nic, struct np_rule *rule, struct netpath_error *err)
{
	int ret = np_journal_lock(&nic->journal, err);

	if (ret)
		return ret;
	ret = unsteer(nic, rule, err);
	np_journal_unlock(&nic->journal);
	return ret;
}

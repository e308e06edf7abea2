// SPDX-License-Identifier: MIT
#include "nic/nic.h"
#include "nic/nic_reset.h"
#include "nic/nic_settings.h"

/* A killed process's locks can go a moment before its bindings do. */
#define UNBIND_WAIT (2 * NSEC_PER_SEC)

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
	bool released = false, idle;
	int ret = 0;

	np_rss_accept_changes(nic);
	for (u32 queue = 0; queue < NP_MAX_QUEUES; queue++) {
		if (!journal->record.claimed[queue])
			continue;
		if (nic->ours[queue] ? leaving : np_journal_hold_queue(journal, queue)) {
			ret = release_queue(nic, queue, err);
			if (ret)
				return ret;
			released |= !journal->reserved[queue];
		}
	}
	/* A newcomer keeps the settings, to spare the NIC two restarts. */
	idle = leaving && !np_record_has_claims(&journal->record) && !np_journal_is_set_up(journal);
	if (released || idle)
		ret = np_rss_return_queues(nic, err);
	if (!ret && idle && nic->may_restart)
		ret = np_settings_restore(nic, err);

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
	nic->driver = np_driver_find(&nic->ethtool);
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
	int ret;

	np_reset_watch_stop(nic);
	ret = lock_and_release(nic, true, err);
	np_journal_close(&nic->journal);
	np_ethtool_close(&nic->ethtool);
	return ret;
}

/* Marks as taken, too, the queues that a rule leads to. */
static int list_queues(struct np_nic *nic, struct np_queues *queues, struct netpath_error *err)
{
	int ret = np_rx_queues(nic->ethtool.link.ifindex, queues);

	if (ret)
		return np_fail(err, ret, "cannot list the queues of %s: %s", nic->ethtool.link.name,
			       np_strerror(ret));
	np_rules_targets(&nic->ethtool, queues->taken, queues->count);
	/* It gets what the NIC cannot classify, so it stays the host's. */
	queues->taken[0] = true;
	return 0;
}

static int no_free_queue(struct np_nic *nic, u32 count, u32 missing, struct netpath_error *err)
{
	char advice[NP_ADVICE_TEXT];

	return np_fail(err, -EBUSY, "%s has too few free receive queues among its %u; %s",
		       nic->ethtool.link.name, count,
		       np_advise_queues(&nic->ethtool, missing, advice));
}

/* The last free queue that is @among those given, or any if that is NULL; 0 if there is none. */
static u32 last_free(struct np_nic *nic, const struct np_queues *queues, const bool *among)
{
	for (u32 at = queues->count; at--;)
		if (!queues->taken[at] && !nic->journal.record.claimed[at] && (!among || among[at]))
			return at;
	return 0;
}

/* One that needs no change to RSS, if that matters or 'netpath setup' has provided for it. */
static u32 choose_queue(struct np_nic *nic, const struct np_queues *queues)
{
	u32 queue = last_free(nic, queues, nic->journal.reserved);
	bool avoided[NP_MAX_QUEUES];
	struct np_rss rss;

	if (!queue && !np_rss_may_change(nic) && !np_rss_get(&nic->ethtool, &rss, NULL)) {
		for (u32 at = 0; at < queues->count; at++)
			avoided[at] = !np_rss_uses(&rss, at);
		queue = last_free(nic, queues, avoided);
	}
	return queue ?: last_free(nic, queues, NULL);
}

static int claim_queue(struct np_nic *nic, u32 *queue, struct netpath_error *err)
{
	struct np_journal *journal = &nic->journal;
	struct np_queues queues;
	int ret;

	ret = list_queues(nic, &queues, err);
	if (ret)
		return ret;
	if (*queue == NP_ANY_QUEUE) {
		*queue = choose_queue(nic, &queues);
		if (!*queue)
			return no_free_queue(nic, queues.count, 1, err);
	}
	if (*queue >= queues.count || queues.taken[*queue] || journal->record.claimed[*queue] ||
	    !np_journal_hold_queue(journal, *queue))
		return np_fail(
			err, -EBUSY,
			"receive queue %u of %s is not free; choose one from 1 to %u that has no binding or rule",
			*queue, nic->ethtool.link.name, queues.count - 1);

	/* From here on, closing the NIC undoes whatever succeeds. */
	nic->ours[*queue] = true;
	journal->record.claimed[*queue] = true;
	return np_journal_save(journal, err);
}

static int check_bind_is_harmless(struct np_nic *nic, struct netpath_error *err)
{
	const char *name = nic->ethtool.link.name;
	u32 used, size;

	if (nic->driver->bind_interrupts)
		return np_fail(
			err, -EBUSY,
			"binding a queue would interrupt all traffic of %s, which --no-nic-restart forbids; drop that option, or use the tcp path",
			name);
	if (nic->driver->bind_interrupts_rules && !np_rules_count(&nic->ethtool, &used, &size) &&
	    used)
		return np_fail(
			err, -EBUSY,
			"binding a queue would interrupt the flows that the ntuple rules of %s steer, which --no-nic-restart forbids; drop that option, or start all receivers before they have peers",
			name);
	return 0;
}

int np_nic_claim_queue(struct np_nic *nic, u32 *queue, struct netpath_error *err)
{
	int ret = nic->may_restart ? 0 : check_bind_is_harmless(nic, err);

	if (!ret)
		ret = np_journal_lock(&nic->journal, err);
	if (ret)
		return ret;
	ret = claim_queue(nic, queue, err);
	np_journal_unlock(&nic->journal);
	return ret;
}

static int prepare(struct np_nic *nic, struct netpath_error *err)
{
	int ret = np_settings_apply(nic, err) ?: np_rss_avoid_queues(nic, err);

	return ret < 0 ? ret : 0;
}

static int run_locked(struct np_nic *nic, int (*step)(struct np_nic *, struct netpath_error *),
		      struct netpath_error *err)
{
	int ret = np_journal_lock(&nic->journal, err);

	if (ret)
		return ret;
	ret = step(nic, err);
	np_journal_unlock(&nic->journal);
	return ret;
}

int np_nic_prepare(struct np_nic *nic, struct netpath_error *err)
{
	int ret = nic->driver->reset_clears_rss ? np_reset_watch_start(nic, err) : 0;

	return ret ?: run_locked(nic, prepare, err);
}

int np_nic_force_split(struct np_nic *nic, struct netpath_error *err)
{
	return run_locked(nic, np_settings_force_split, err);
}

int np_nic_bind(struct np_nic *nic, struct np_binding *binding, u32 queue, int dmabuf,
		u32 page_size, struct netpath_error *err)
{
	const struct np_link *link = &nic->ethtool.link;
	int ret;

	ret = np_nic_prepare(nic, err);
	if (ret)
		return ret;
	ret = np_bind_rx(binding, link, queue, dmabuf, page_size, err);
	if (ret == NP_SPLIT_NOT_EXPLICIT && nic->may_restart) {
		ret = np_nic_force_split(nic, err);
		if (ret)
			return ret;
		ret = np_bind_rx(binding, link, queue, dmabuf, page_size, err);
	}
	/* Spare the NIC the restarts of another attempt, by any process. */
	if (ret == -EOPNOTSUPP && !page_size && !np_rx_is_certain(&nic->ethtool))
		np_journal_mark_unable(&nic->journal);
	return ret;
}

void np_nic_unbind(struct np_nic *nic, struct np_binding *bindings, u32 count)
{
	/* So that one leaver does not lower a link that it raised under another's feet. */
	bool locked = !np_journal_lock(&nic->journal, NULL);

	np_unbind_rx(&nic->ethtool, bindings, count);
	if (locked)
		np_journal_unlock(&nic->journal);
}

/* The last @count queues that are free, or netpath's own. */
static int choose_reserved(struct np_nic *nic, u32 count, bool chosen[NP_MAX_QUEUES],
			   struct netpath_error *err)
{
	struct np_queues queues = {};
	int ret = count ? list_queues(nic, &queues, err) : 0;

	if (ret)
		return ret;
	for (u32 at = NP_MAX_QUEUES; at--;) {
		chosen[at] = count && at < queues.count &&
			     (!queues.taken[at] || nic->journal.record.claimed[at]);
		count -= chosen[at];
	}
	return count ? no_free_queue(nic, queues.count, count, err) : 0;
}

int np_nic_check_reserve(struct np_nic *nic, u32 count, struct netpath_error *err)
{
	bool chosen[NP_MAX_QUEUES];

	return choose_reserved(nic, count, chosen, err);
}

static int reserve(struct np_nic *nic, u32 count, struct netpath_error *err)
{
	struct np_journal *journal = &nic->journal;
	bool chosen[NP_MAX_QUEUES], gave_back = false;
	int ret;

	ret = choose_reserved(nic, count, chosen, err);
	if (ret)
		return ret;
	np_rss_accept_changes(nic);
	for (u32 at = 0; at < NP_MAX_QUEUES; at++) {
		gave_back |= journal->reserved[at] && !chosen[at];
		journal->reserved[at] = chosen[at];
	}
	ret = gave_back ? np_rss_return_queues(nic, err) : 0;
	if (!ret && np_journal_is_set_up(journal))
		ret = prepare(nic, err);
	return ret ?: np_journal_save(journal, err) ?: np_journal_save_setup(journal, err);
}

int np_nic_reserve(struct np_nic *nic, u32 count, struct netpath_error *err)
{
	int ret = np_journal_lock(&nic->journal, err);

	if (ret)
		return ret;
	ret = reserve(nic, count, err);
	np_journal_unlock(&nic->journal);
	return ret;
}

static int steer(struct np_nic *nic, struct np_rule *rule, struct netpath_error *err)
{
	struct np_journal *journal = &nic->journal;
	u32 index = journal->record.nr_rules;
	int ret;

	__atomic_store_n(&nic->was_reset, false, __ATOMIC_RELAXED);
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

int np_nic_check_rule(struct np_nic *nic, const struct np_rule *rule, struct netpath_error *err)
{
	const char *name = nic->ethtool.link.name;

	if (np_rule_present(&nic->ethtool, rule))
		return 0;
	/* A reset takes the RSS table with it, which the watch may have seen first. */
	if (run_locked(nic, np_rss_avoid_queues, NULL) > 0 ||
	    __atomic_load_n(&nic->was_reset, __ATOMIC_RELAXED))
		return np_fail(
			err, -ENOLINK,
			"%s was reset and lost the steering rule of a lane, so its payload arrives in host memory; connect again, and see 'dmesg' for the cause",
			name);
	return np_fail(
		err, -ENOLINK,
		"the steering rule of a lane was deleted from %s, so its payload arrives in host memory; look in 'dmesg' for a reset of the NIC, or for a program that changes ntuple rules",
		name);
}

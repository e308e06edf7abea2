// SPDX-License-Identifier: MIT
#include "nic/nic_settings.h"

static int announce(struct np_nic *nic, enum np_change change, struct netpath_error *err)
{
	nic->journal.record.changed |= change;
	return np_journal_save(&nic->journal, err);
}

static int enable_feature(struct np_nic *nic, const char *name, enum np_change change,
			  struct netpath_error *err)
{
	struct np_feature feature;
	int ret = np_feature_get(&nic->ethtool, name, &feature, err);

	if (ret || feature.active || !feature.changeable)
		return ret;
	return announce(nic, change, err) ?: np_feature_set(&nic->ethtool, name, true, err);
}

static int enable_split(struct np_nic *nic, const struct np_rings *found, struct netpath_error *err)
{
	struct np_record *record = &nic->journal.record;

	if (!(record->changed & NP_CHANGED_SPLIT))
		record->split = found->split;
	return announce(nic, NP_CHANGED_SPLIT, err) ?:
		       np_rings_set_split(&nic->ethtool, NP_TCP_DATA_SPLIT_ENABLED, err);
}

int np_settings_force_split(struct np_nic *nic, struct netpath_error *err)
{
	struct np_rings rings;

	return np_rings_get(&nic->ethtool, &rings, err) ?: enable_split(nic, &rings, err);
}

/* A bind tells if the split or its threshold is amiss, but nothing would tell of this. */
static int check_ntuple_is_on(struct np_nic *nic, struct netpath_error *err)
{
	const char *name = nic->ethtool.link.name;
	struct np_feature ntuple;
	int ret = np_feature_get(&nic->ethtool, NP_FEATURE_NTUPLE, &ntuple, err);

	if (ret || ntuple.active || nic->driver->rules_ignore_ntuple)
		return ret;
	return np_fail(err, -EBUSY, "flow steering is off on %s; " NP_ADVISE_SETUP, name, name);
}

int np_settings_apply(struct np_nic *nic, struct netpath_error *err)
{
	struct np_rings rings;
	int ret;

	if (!nic->may_restart)
		return check_ntuple_is_on(nic, err);

	/* Before the features, which can change what the driver says of the split. */
	ret = np_rings_get(&nic->ethtool, &rings, err);
	if (!ret && !nic->driver->rules_ignore_ntuple)
		ret = enable_feature(nic, NP_FEATURE_NTUPLE, NP_CHANGED_NTUPLE, err);
	/* mlx5 splits headers only with hardware GRO, and every NIC gains from it. */
	if (!ret)
		ret = enable_feature(nic, NP_FEATURE_HW_GRO, NP_CHANGED_HW_GRO, err);
	if (!ret && rings.split != NP_TCP_DATA_SPLIT_ENABLED)
		ret = enable_split(nic, &rings, err);
	/* gve has no threshold, and refuses even to set it to zero. */
	if (ret || !rings.threshold)
		return ret;
	nic->journal.record.threshold = rings.threshold;
	return announce(nic, NP_CHANGED_THRESHOLD, err) ?:
		       np_rings_set_threshold(&nic->ethtool, 0, err);
}

/* We know only what split did, not whether the driver or a user had chosen that. */
static int restore_split(const struct np_ethtool *ethtool, u32 found, struct netpath_error *err)
{
	struct np_rings now;
	int ret = np_rings_get(ethtool, &now, err);

	if (ret || now.split == found)
		return ret;
	return np_rings_set_split(ethtool, found, err);
}

/* Turning ntuple off would delete them. Ours are gone by now. */
static bool others_have_rules(const struct np_ethtool *ethtool)
{
	u32 used, size;

	return !np_rules_count(ethtool, &used, &size) && used;
}

int np_settings_restore(struct np_nic *nic, struct netpath_error *err)
{
	const struct np_ethtool *ethtool = &nic->ethtool;
	struct np_record *record = &nic->journal.record;
	int ret = 0;

	if (record->changed & NP_CHANGED_THRESHOLD)
		ret = np_rings_set_threshold(ethtool, record->threshold, err);
	if (!ret && record->changed & NP_CHANGED_SPLIT) {
		ret = np_rings_set_split(ethtool, NP_TCP_DATA_SPLIT_UNKNOWN, err);
		/* Some drivers take only on and off. */
		if (ret)
			ret = np_rings_set_split(ethtool, record->split, err);
	}
	if (!ret && record->changed & NP_CHANGED_HW_GRO)
		ret = np_feature_set(ethtool, NP_FEATURE_HW_GRO, false, err);
	if (!ret && record->changed & NP_CHANGED_NTUPLE && !others_have_rules(ethtool))
		ret = np_feature_set(ethtool, NP_FEATURE_NTUPLE, false, err);
	if (!ret && record->changed & NP_CHANGED_SPLIT)
		ret = restore_split(ethtool, record->split, err);
	if (!ret)
		record->changed &= NP_CHANGED_RSS;
	return ret;
}

static bool is_set_aside(const struct np_journal *journal, u32 queue)
{
	return queue < NP_MAX_QUEUES &&
	       (journal->record.claimed[queue] || journal->reserved[queue]);
}

/* Deal those queues' entries out, in the proportions of the rest. Returns how many. */
static u32 deal_out(const struct np_journal *journal, struct np_rss *rss)
{
	u32 nr_spare = 0, moved = 0;
	struct np_rss spare;

	for (u32 i = 0; i < rss->size; i++)
		if (!is_set_aside(journal, rss->queue[i]))
			spare.queue[nr_spare++] = rss->queue[i];
	for (u32 i = 0; i < rss->size; i++)
		if (is_set_aside(journal, rss->queue[i]))
			rss->queue[i] = nr_spare ? spare.queue[moved++ % nr_spare] : 0;
	return rss->size - nr_spare;
}

/*
 * A gve that keeps the table itself can still name queues that 'ethtool -L' has removed. The
 * kernel then takes the table for the default one, and refuses to be given it back.
 */
static void drop_stale_entries(struct np_rss *rss, u32 nr_queues)
{
	bool stale = false;

	for (u32 i = 0; nr_queues && i < rss->size; i++)
		stale |= rss->queue[i] >= nr_queues;
	for (u32 i = 0; stale && i < rss->size; i++)
		rss->queue[i] = i % nr_queues;
}

/* Whether @now is the recorded table, but for the entries that we have dealt out. */
static bool is_our_table(const struct np_nic *nic, const struct np_rss *now)
{
	const struct np_rss *found = &nic->journal.record.rss;

	/* The kernel may have resized it, by repeating it or by folding it. */
	for (u32 i = 0; found->size && i < now->size; i++) {
		u32 queue = found->queue[i % found->size];

		/* Where a write restarts the NIC, a queue's last user may have left it out. */
		if (now->queue[i] != queue && !is_set_aside(&nic->journal, queue) &&
		    !(nic->driver->rss_interrupts && !np_rss_uses(now, queue)))
			return false;
	}
	return true;
}

void np_rss_accept_changes(struct np_nic *nic)
{
	struct np_record *record = &nic->journal.record;
	struct np_rss now;

	if (record->changed & NP_CHANGED_RSS && !np_rss_get(&nic->ethtool, &now, NULL) &&
	    !is_our_table(nic, &now))
		record->changed &= ~NP_CHANGED_RSS;
}

int np_rss_avoid_queues(struct np_nic *nic, struct netpath_error *err)
{
	struct np_record *record = &nic->journal.record;
	const char *name = nic->ethtool.link.name;
	struct np_queues queues;
	struct np_rss rss;
	int ret;

	ret = np_rss_get(&nic->ethtool, &rss, err);
	if (ret)
		return ret;
	if (!(record->changed & NP_CHANGED_RSS) || !is_our_table(nic, &rss)) {
		record->changed &= ~NP_CHANGED_RSS;
		np_rx_queues(nic->ethtool.link.ifindex, &queues);
		drop_stale_entries(&rss, queues.count);
		record->nr_queues = queues.count;
		record->rss = rss;
	}
	if (!deal_out(&nic->journal, &rss))
		return false;
	if (!np_rss_may_change(nic))
		return np_fail(
			err, -EBUSY,
			"moving other traffic off a queue would restart %s, which --no-nic-restart forbids; " NP_ADVISE_SETUP,
			name, name);
	return announce(nic, NP_CHANGED_RSS, err) ?: np_rss_set(&nic->ethtool, &rss, err) ?: true;
}

static bool was_default(const struct np_record *record)
{
	bool is_default = record->nr_queues;

	for (u32 i = 0; is_default && i < record->rss.size; i++)
		is_default = record->rss.queue[i] == i % record->nr_queues;
	return is_default;
}

int np_rss_return_queues(struct np_nic *nic, struct netpath_error *err)
{
	struct np_record *record = &nic->journal.record;
	struct np_rss wanted = record->rss, now;
	int ret;

	if (!(record->changed & NP_CHANGED_RSS) || !np_rss_may_change(nic))
		return 0;
	if (deal_out(&nic->journal, &wanted)) {
		ret = np_rss_get(&nic->ethtool, &now, err);
		for (u32 i = 0; !ret && i < wanted.size; i++)
			if (!np_rss_uses(&now, wanted.queue[i]))
				return np_rss_set(&nic->ethtool, &wanted, err);
		return ret;
	}

	/* Writing the default table by hand would stop it following the channels. */
	if (was_default(record))
		wanted.size = 0;
	ret = np_rss_set(&nic->ethtool, &wanted, err);
	if (!ret)
		record->changed &= ~NP_CHANGED_RSS;
	return ret;
}

/* SPDX-License-Identifier: MIT */
/*
 * What netpath's processes have changed on one NIC, kept under /run so that
 * whoever comes last can undo it, even after a process was killed.
 *
 * Two files are named after the network namespace's cookie and the ifindex.
 * NAME.journal holds the record below and is replaced whole. NAME.lock is
 * never written: byte 0 is locked while the journal is read or changed, and
 * byte 1 + N for as long as a process uses queue N. The kernel drops a dead
 * process's locks, which is how its queues are recognised.
 *
 * Beside them can stand one of two marks, which anyone may look for. NAME.setup is
 * from 'netpath setup', and has a byte for each queue, which is 1 if that is
 * reserved. NAME.unable is empty, and says that the driver has refused a bind.
 */
#ifndef NP_JOURNAL_H
#define NP_JOURNAL_H

#include "nic/netdev.h"
#include "nic/ntuple.h"

#define NP_JOURNAL_DIR	"/run/netpath"
#define NP_JOURNAL_PATH 64 /* without the suffix */

#define NP_MARK_SET_UP "setup"
#define NP_MARK_UNABLE "unable"

enum np_change {
	NP_CHANGED_NTUPLE = 1 << 0, /* was off */
	NP_CHANGED_HW_GRO = 1 << 1, /* was off */
	NP_CHANGED_SPLIT = 1 << 2,
	NP_CHANGED_THRESHOLD = 1 << 3,
	NP_CHANGED_RSS = 1 << 4,
};

/* The file's contents, followed by @nr_rules of struct np_rule. */
struct np_record {
	u32 version;
	u32 changed;
	u32 nr_rules;
	/* These four as they were found. */
	u32 nr_queues;
	u32 split;
	u32 threshold;
	struct np_rss rss;
	bool claimed[NP_MAX_QUEUES];
};

static inline bool np_record_has_claims(const struct np_record *record)
{
	return memchr(record->claimed, true, sizeof(record->claimed));
}

struct np_journal {
	char path[NP_JOURNAL_PATH];
	int lock_fd;
	bool was_locked;
	/* Valid while the journal is locked. */
	struct np_record record;
	struct np_rule *rules;
	size_t capacity;
	bool reserved[NP_MAX_QUEUES];
};

static inline bool np_journal_is_set_up(const struct np_journal *journal)
{
	return memchr(journal->reserved, true, sizeof(journal->reserved));
}

int np_journal_open(struct np_journal *journal, const struct np_ethtool *nic,
		    struct netpath_error *err);
void np_journal_close(struct np_journal *journal);

/* Lock and read. An absent journal reads as an empty record. */
int np_journal_lock(struct np_journal *journal, struct netpath_error *err);
void np_journal_unlock(struct np_journal *journal);

/* Read BASE.journal with no lock, creating nothing. The caller frees journal->rules. */
int np_journal_peek(struct np_journal *journal, const char *base);

/* Write the record, or remove the file if there is nothing to undo. */
int np_journal_save(struct np_journal *journal, struct netpath_error *err);

/* Write journal->reserved, or remove that mark if no queue is. Either clears the other mark. */
int np_journal_save_setup(struct np_journal *journal, struct netpath_error *err);
void np_journal_mark_unable(struct np_journal *journal);
bool np_journal_has_mark(const struct np_ethtool *nic, const char *mark);

int np_journal_add_rule(struct np_journal *journal, const struct np_rule *rule);
void np_journal_drop_rule(struct np_journal *journal, u32 index);

/* Mark @queue as in use by this open journal; false if a live one has it. */
bool np_journal_hold_queue(struct np_journal *journal, u32 queue);
void np_journal_drop_queue(struct np_journal *journal, u32 queue);

#endif

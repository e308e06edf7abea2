/* SPDX-License-Identifier: MIT */
/*
 * A log of checksummed records, as Documentation/formats.rst describes it.
 *
 * Its head says where the committed records lie. So what follows them is a torn
 * tail that nobody was promised, and whatever is wrong among them is damage.
 * One thread at a time uses a log.
 */
#ifndef NP_DISK_LOG_H
#define NP_DISK_LOG_H

#include "disk/file.h"

#define NP_HEAD_BYTES	 (2 * NP_SECTOR)
#define NP_RECORD_HEADER 64ULL
#define NP_LOG_SETTINGS	 128

struct np_disk_log_kind {
	char magic[8];
	const char *name; /* "a store" */
	const char *if_ruined; /* what the user can do */
	u32 max_payload;
	u32 later_versions; /* how many it has after version 1 */
};

/* A range of records. Rewriting the log starts a new generation elsewhere in the file. */
struct np_disk_log_range {
	u64 generation;
	u64 start;
	u64 end;
	u64 nr_records;
};

struct np_disk_log {
	struct np_file *file;
	const struct np_disk_log_kind *kind;
	u64 limit; /* no record ends beyond it */
	u64 version; /* saved by each commit; its user raises it when the log needs that */
	u64 commits;
	struct np_disk_log_range committed;
	struct np_disk_log_range pending; /* what the next commit makes current */
	u8 settings[NP_LOG_SETTINGS]; /* its user's; saved by each commit */
	u8 committed_settings[NP_LOG_SETTINGS];
	bool frees_later; /* its user's: a rewrite leaves the old records to np_disk_log_trim() */
	bool degraded; /* one of two copies of something is damaged */
	bool broken; /* nobody knows what the head says, so nothing may be written */
};

struct np_disk_record {
	u64 offset;
	u64 number;
	u64 checksum;
	u32 type;
	u32 length; /* of the payload */
	bool has_twin; /* a second copy follows */
};

/* Starts out zeroed. */
struct np_disk_log_cursor {
	u64 offset;
	u64 number; /* of the record that is due */
	u64 lost; /* records that the last step found missing */
};

/* The bytes that a record takes on disk, and in the buffers passed below. */
static inline u64 np_record_size(u64 payload)
{
	return np_whole_sectors(NP_RECORD_HEADER + payload);
}

/* Both only read. A new log reaches the disk with its first commit. */
void np_disk_log_create(struct np_disk_log *log, struct np_file *file,
			const struct np_disk_log_kind *kind);
int np_disk_log_load(struct np_disk_log *log, struct np_file *file,
		     const struct np_disk_log_kind *kind, struct netpath_error *err);

/* Whether another process has committed since this one last looked, or rewritten the log. */
bool np_disk_log_was_committed(const struct np_disk_log *log);
bool np_disk_log_was_rewritten(const struct np_disk_log *log);

/* Find the next committed record with a sound header. Returns 1, 0 at the end, or an error. */
int np_disk_log_next(struct np_disk_log *log, struct np_disk_log_cursor *cursor,
		     struct np_disk_record *record, struct netpath_error *err);
/* Whether a committed record with a sound header starts just there. */
bool np_disk_log_peek(struct np_disk_log *log, u64 offset, struct np_disk_record *record);
/* The payload then lies NP_RECORD_HEADER bytes into @buffer. -EBADMSG if it is damaged. */
int np_disk_log_read(struct np_disk_log *log, const struct np_disk_record *record, u8 *buffer,
		     struct netpath_error *err);

/* Write the payload that lies in @buffer. The caller sets type, length and has_twin. */
int np_disk_log_append(struct np_disk_log *log, struct np_disk_record *record, u8 *buffer,
		       struct netpath_error *err);
/* Let the appends up to the next commit, of at most @bytes, replace all records. */
void np_disk_log_rewrite(struct np_disk_log *log, u64 bytes);
/* Make the appends and the settings durable, all or none. After a failure they are forgotten. */
int np_disk_log_commit(struct np_disk_log *log, struct netpath_error *err);
/* Forget the appends, or a torn tail. */
void np_disk_log_abort(struct np_disk_log *log);
/* With no appends pending, free @bytes of old records, from *@cursor on. False once none are left. */
bool np_disk_log_trim(struct np_disk_log *log, u64 *cursor, u64 bytes);

static inline u64 np_disk_log_bytes(const struct np_disk_log *log)
{
	return log->committed.end - log->committed.start;
}

#endif

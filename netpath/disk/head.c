// SPDX-License-Identifier: MIT
/* The head of a log, whose change is what commits. */
#include <sodium.h>

#include "base/codec.h"
#include "disk/log.h"

/* Within the smallest sector that a device writes whole. Fixed for all versions. */
#define HEAD_CHECKED 504
#define MAX_OFFSET   (1ULL << 62)

static void start_generation(struct np_disk_log_range *range, u64 offset)
{
	*range = (struct np_disk_log_range){ .start = offset, .end = offset };
	randombytes_buf(&range->generation, sizeof(range->generation));
}

void np_disk_log_create(struct np_disk_log *log, struct np_file *file,
			const struct np_disk_log_kind *kind)
{
	*log = (struct np_disk_log){ .file = file, .kind = kind, .limit = MAX_OFFSET };
	log->version = 1;
	start_generation(&log->committed, NP_HEAD_BYTES);
	log->pending = log->committed;
}

static int parse_head(struct np_disk_log *log, const u8 *sector)
{
	struct np_reader checksum = { sector + HEAD_CHECKED, 8 }, head = { sector, HEAD_CHECKED };
	struct np_disk_log_range *range = &log->committed;

	if (memcmp(np_get_bytes(&head, 8), log->kind->magic, 8) != 0)
		return -EMEDIUMTYPE;
	if (np_get(&checksum, 8) != np_checksum(sector, HEAD_CHECKED, 0))
		return -EBADMSG;
	log->version = np_get(&head, 8);
	if (log->version - 1 > log->kind->later_versions)
		return -EPROTONOSUPPORT;
	log->commits = np_get(&head, 8);
	range->generation = np_get(&head, 8);
	range->start = np_get(&head, 8);
	range->end = np_get(&head, 8);
	range->nr_records = np_get(&head, 8);
	np_get_into(&head, log->settings, sizeof(log->settings));
	memcpy(log->committed_settings, log->settings, NP_LOG_SETTINGS);
	log->pending = *range;
	if (range->start < NP_HEAD_BYTES || range->start > range->end || range->end > MAX_OFFSET ||
	    (range->start | range->end) % NP_SECTOR)
		return -EBADMSG;
	return 0;
}

static int explain(const struct np_disk_log *log, int first, int second, struct netpath_error *err)
{
	const char *name = log->file->name, *kind = log->kind->name;

	if (first == -EPROTONOSUPPORT || second == -EPROTONOSUPPORT)
		return np_fail(err, -EPROTONOSUPPORT,
			       "%s is %s in a format newer than version %u; upgrade netpath", name,
			       kind, 1 + log->kind->later_versions);
	if (first == -EBADMSG || second == -EBADMSG)
		return np_fail(err, -EBADMSG,
			       "%s is damaged: neither copy of its head is sound; %s", name,
			       log->kind->if_ruined);
	return np_fail(err, -EMEDIUMTYPE, "%s is not %s, and was left alone; check the name", name,
		       kind);
}

int np_disk_log_load(struct np_disk_log *log, struct np_file *file,
		     const struct np_disk_log_kind *kind, struct netpath_error *err)
{
	_Alignas(NP_SECTOR) u8 sectors[NP_HEAD_BYTES];
	struct np_disk_log twin = { .file = file, .kind = kind, .limit = MAX_OFFSET };
	int first, second, ret;

	*log = twin;
	ret = np_file_read(file, sectors, sizeof(sectors), 0);
	if (ret)
		return np_file_fail(file, ret, "read", err);
	first = parse_head(log, sectors);
	second = parse_head(&twin, sectors + NP_SECTOR);
	if ((first && second) || first == -EPROTONOSUPPORT || second == -EPROTONOSUPPORT)
		return explain(log, first, second, err);
	if (first || (!second && twin.commits > log->commits))
		*log = twin;
	log->degraded = first || second;
	return 0;
}

bool np_disk_log_was_committed(const struct np_disk_log *log)
{
	struct np_disk_log now;

	return !np_disk_log_load(&now, log->file, log->kind, NULL) &&
	       (now.commits != log->commits ||
		now.committed.generation != log->committed.generation);
}

bool np_disk_log_was_rewritten(const struct np_disk_log *log)
{
	struct np_disk_log now;

	return !np_disk_log_load(&now, log->file, log->kind, NULL) &&
	       now.committed.generation != log->committed.generation;
}

static int write_head(struct np_disk_log *log)
{
	_Alignas(NP_SECTOR) u8 sectors[NP_HEAD_BYTES] = {};
	u8 *at = sectors;

	np_put_bytes(&at, log->kind->magic, 8);
	np_put(&at, log->version, 8);
	np_put(&at, log->commits + 1, 8);
	np_put(&at, log->pending.generation, 8);
	np_put(&at, log->pending.start, 8);
	np_put(&at, log->pending.end, 8);
	np_put(&at, log->pending.nr_records, 8);
	np_put_bytes(&at, log->settings, sizeof(log->settings));
	at = sectors + HEAD_CHECKED;
	np_put(&at, np_checksum(sectors, HEAD_CHECKED, 0), 8);
	memcpy(sectors + NP_SECTOR, sectors, NP_SECTOR);
	return np_file_write(log->file, sectors, sizeof(sectors), 0) ?: np_file_sync(log->file);
}

void np_disk_log_rewrite(struct np_disk_log *log, u64 bytes)
{
	bool fits_in_front = NP_HEAD_BYTES + bytes <= log->committed.start;

	start_generation(&log->pending, fits_in_front ? NP_HEAD_BYTES : log->committed.end);
}

void np_disk_log_abort(struct np_disk_log *log)
{
	log->pending = log->committed;
	if (log->broken)
		return;
	np_file_shorten(log->file, log->committed.end);
	np_file_discard(log->file, NP_HEAD_BYTES, log->committed.start - NP_HEAD_BYTES);
}

bool np_disk_log_trim(struct np_disk_log *log, u64 *cursor, u64 bytes)
{
	u64 size = np_file_size(log->file), from = max_u64(*cursor, NP_HEAD_BYTES);

	if (log->broken || log->file->is_device)
		return false;
	if (size > log->committed.end) {
		np_file_shorten(log->file, size - min_u64(bytes, size - log->committed.end));
		return np_file_size(log->file) < size;
	}
	*cursor = min_u64(from + bytes, log->committed.start);
	np_file_discard(log->file, from, *cursor - min_u64(from, *cursor));
	return *cursor < log->committed.start;
}

int np_disk_log_commit(struct np_disk_log *log, struct netpath_error *err)
{
	bool rewritten = log->pending.generation != log->committed.generation;
	int ret = log->broken ? -EIO : np_file_sync(log->file);

	if (!ret) {
		ret = write_head(log);
		log->broken = ret;
	}
	if (!ret) {
		log->commits++;
		log->committed = log->pending;
		memcpy(log->committed_settings, log->settings, NP_LOG_SETTINGS);
	} else {
		memcpy(log->settings, log->committed_settings, NP_LOG_SETTINGS);
	}
	/* After a rewrite, this frees the old records. */
	if (ret || (rewritten && !log->frees_later))
		np_disk_log_abort(log);
	return ret ? np_file_fail(log->file, ret, "write", err) : 0;
}

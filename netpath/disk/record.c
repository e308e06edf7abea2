// SPDX-License-Identifier: MIT
/* The records of a log. */
#include "base/codec.h"
#include "disk/log.h"

#define HEADER_CHECKED (NP_RECORD_HEADER - 8)
#define FLAG_HAS_TWIN  1

static void put_header(u8 *buffer, u64 generation, const struct np_disk_record *record)
{
	u8 *at = memset(buffer, 0, NP_RECORD_HEADER);

	np_put(&at, generation, 8);
	np_put(&at, record->number, 8);
	np_put(&at, record->checksum, 8);
	np_put(&at, record->type, 4);
	np_put(&at, record->length, 4);
	np_put(&at, record->has_twin ? FLAG_HAS_TWIN : 0, 4);
	at = buffer + HEADER_CHECKED;
	np_put(&at, np_checksum(buffer, HEADER_CHECKED, record->offset), 8);
}

/* Generation and offset keep old or misplaced records, and payload, from passing. */
static bool parse_header(const struct np_disk_log *log, const u8 *buffer, u64 offset,
			 struct np_disk_record *record)
{
	struct np_reader header = { buffer, HEADER_CHECKED };
	struct np_reader checksum = { buffer + HEADER_CHECKED, 8 };

	if (np_get(&header, 8) != log->committed.generation ||
	    np_get(&checksum, 8) != np_checksum(buffer, HEADER_CHECKED, offset))
		return false;
	record->offset = offset;
	record->number = np_get(&header, 8);
	record->checksum = np_get(&header, 8);
	record->type = np_get(&header, 4);
	record->length = np_get(&header, 4);
	record->has_twin = np_get(&header, 4) & FLAG_HAS_TWIN;
	return record->length <= log->kind->max_payload;
}

int np_disk_log_next(struct np_disk_log *log, struct np_disk_log_cursor *cursor,
		     struct np_disk_record *record, struct netpath_error *err)
{
	const struct np_disk_log_range *range = &log->committed;
	u64 end = min_u64(range->end, np_file_size(log->file));
	_Alignas(NP_SECTOR) u8 sector[NP_SECTOR];

	for (u64 at = cursor->offset ?: range->start; at < end; at += NP_SECTOR) {
		int ret = np_file_read(log->file, sector, sizeof(sector), at);

		if (ret)
			return np_file_fail(log->file, ret, "read", err);
		if (!parse_header(log, sector, at, record) || record->number < cursor->number ||
		    record->number >= range->nr_records) {
			log->degraded = true;
			continue;
		}
		cursor->lost = record->number - cursor->number;
		cursor->number = record->number + 1;
		cursor->offset = at + np_record_size(record->length) * (1 + record->has_twin);
		return 1;
	}
	log->degraded |= end < range->end;
	cursor->lost = range->nr_records - cursor->number;
	return 0;
}

bool np_disk_log_peek(struct np_disk_log *log, u64 offset, struct np_disk_record *record)
{
	_Alignas(NP_SECTOR) u8 sector[NP_SECTOR];

	return offset < log->committed.end &&
	       !np_file_read(log->file, sector, sizeof(sector), offset) &&
	       parse_header(log, sector, offset, record);
}

static int read_copy(struct np_disk_log *log, const struct np_disk_record *record, u64 offset,
		     u8 *buffer)
{
	int ret = np_file_read(log->file, buffer, np_record_size(record->length), offset);

	if (!ret && np_checksum(buffer + NP_RECORD_HEADER, record->length, 0) != record->checksum)
		return -EBADMSG;
	return ret;
}

int np_disk_log_read(struct np_disk_log *log, const struct np_disk_record *record, u8 *buffer,
		     struct netpath_error *err)
{
	int ret = read_copy(log, record, record->offset, buffer);

	if (ret && record->has_twin) {
		log->degraded = true;
		ret = read_copy(log, record, record->offset + np_record_size(record->length),
				buffer);
	}
	if (ret == -EBADMSG)
		return np_fail(err, ret,
			       "%s is damaged: the record at byte %llu fails its checksum",
			       log->file->name, record->offset);
	return ret ? np_file_fail(log->file, ret, "read", err) : 0;
}

static int write_copy(struct np_disk_log *log, const struct np_disk_record *record, u8 *buffer)
{
	put_header(buffer, log->pending.generation, record);
	return np_file_write(log->file, buffer, np_record_size(record->length), record->offset);
}

int np_disk_log_append(struct np_disk_log *log, struct np_disk_record *record, u8 *buffer,
		       struct netpath_error *err)
{
	u64 size = np_record_size(record->length), used = NP_RECORD_HEADER + record->length;
	u64 limit = log->pending.start < log->committed.start ? log->committed.start : log->limit;
	u64 end = log->pending.end + size * (1 + record->has_twin);
	struct np_disk_record twin;
	int ret;

	if (log->broken)
		return np_fail(err, -EIO,
			       "a write to %s has failed; check the disk and open it again",
			       log->file->name);
	record->offset = log->pending.end;
	record->number = log->pending.nr_records;
	record->checksum = np_checksum(buffer + NP_RECORD_HEADER, record->length, 0);
	memset(buffer + used, 0, size - used);
	twin = *record;
	twin.offset += size;
	twin.has_twin = false;

	ret = end > limit ? -ENOSPC : write_copy(log, record, buffer);
	if (!ret && record->has_twin)
		ret = write_copy(log, &twin, buffer);
	if (ret)
		return np_file_fail(log->file, ret, "write", err);
	log->pending.end = end;
	log->pending.nr_records++;
	return 0;
}

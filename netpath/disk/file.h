/* SPDX-License-Identifier: MIT */
/*
 * A file or a block device, read and written in whole sectors, past the page cache
 * where that works. Offsets, lengths and buffers are all multiples of NP_SECTOR.
 */
#ifndef NP_FILE_H
#define NP_FILE_H

#include <stdatomic.h>

#include "base/error.h"

#define NP_SECTOR 4096ULL

enum np_file_mode {
	NP_FILE_READ,
	NP_FILE_WRITE, /* exclusive among writers */
	NP_FILE_WRITE_NOW, /* the same, with no wait for a writer that is on its way out */
	NP_FILE_CREATE, /* as NP_FILE_WRITE, and made if need be */
};

struct np_file {
	int fd; /* -1 if it is not open */
	bool is_device;
	bool in_memory;
	atomic_bool direct;
	u64 size; /* when it was opened */
	struct {
		atomic_uint nr_threads;
		_Atomic u64 since; /* the disk last answered, or was idle */
	} waiting[2]; /* for reads, and for writes */
	char name[200]; /* for messages */
};

/* A NULL @path makes a file in memory. Close the file even if this fails. */
int np_file_open(struct np_file *file, const char *path, enum np_file_mode mode,
		 struct netpath_error *err);
void np_file_close(struct np_file *file);

u64 np_file_size(const struct np_file *file);
/* What it takes of its file system, which holes do not. */
u64 np_file_usage(const struct np_file *file);
bool np_file_was_removed(const struct np_file *file);

/* Make the name of a new file or directory durable. */
void np_sync_parent(const char *path);

/* Past the end of a file there are zeros, which no checksum accepts. */
int np_file_read(struct np_file *file, void *buffer, u64 length, u64 offset);
int np_file_write(struct np_file *file, const void *buffer, u64 length, u64 offset);
int np_file_sync(struct np_file *file);

/* Around any other wait for the disk. */
void np_file_begin_wait(struct np_file *file, bool write);
void np_file_end_wait(struct np_file *file, bool write);
/* For how long the disk has answered no read, or no write, while one waited. Any thread. */
u64 np_file_stalled_ms(const struct np_file *file);

/* Give space back to the file system, as far as it can take it. */
void np_file_discard(struct np_file *file, u64 offset, u64 length);
void np_file_shorten(struct np_file *file, u64 size);

/* Explain @code from one of the above; @verb is "read" or "write". */
int np_file_fail(const struct np_file *file, int code, const char *verb, struct netpath_error *err);

/* To the log of @ctx, for trouble with a disk that no call reports. */
void np_disk_warn(const struct netpath_ctx *ctx, const char *format, ...) NP_PRINTF(2, 3);

/* XXH3, 64 bits. */
u64 np_checksum(const void *bytes, size_t length, u64 seed);

static inline u64 np_whole_sectors(u64 bytes)
{
	return round_up_u64(bytes, NP_SECTOR);
}

#endif

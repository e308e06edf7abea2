/* SPDX-License-Identifier: MIT */
/*
 * A stream is what a lane carries: the payload of announced chunks, in order,
 * with nothing in between. The session appends chunks; a path moves the cursor
 * over them and retires them. There is no I/O here.
 */
#ifndef NP_STREAM_H
#define NP_STREAM_H

#include "base/shared_stats.h"
#include "memory/key.h"
#include "nic/budget.h"

#define NP_UNLIMITED (~0ULL)

/* One end's account of one transfer. */
struct np_result {
	int status; /* the first failure */
	u64 bytes;
	u64 devmem_bytes;
	u64 bounced_bytes;
};

/* A range of a region: the initiator's own, or one that @key admits a peer to. */
struct np_segment {
	struct netpath_region *region;
	struct netpath_key *key;
	u64 offset;
	u32 length;
};

struct np_chunk {
	struct list_head node;
	struct np_result *result;
	/* A write's source is sent whole even after a failure; see np_cursor_next(). */
	bool must_send;
	bool checksummed;
	bool is_probe; /* not payload, and of no transfer */
	bool held; /* it is finished only by a second chunk_done(), which its holder makes */
	u32 crc; /* the seed, then the result */
	u32 length;
	u64 end; /* in its stream */
	u32 nr_segments;
	struct np_segment segments[];
};

struct np_cursor {
	struct np_chunk *chunk; /* NULL at the end of what is announced */
	u32 segment;
	u32 within;
	u64 bytes;
	u64 credit; /* used so far: the bytes, plus a charge for each chunk and segment */
};

enum np_piece_type {
	NP_PIECE_MEMORY,
	NP_PIECE_LENT,
	NP_PIECE_VOID, /* of a failed transfer: discard it, or send zeros for it */
};

/* A run of stream bytes that lies in one buffer. */
struct np_piece {
	enum np_piece_type type;
	struct np_buffer *buffer;
	u64 offset; /* in the buffer, or under the key if it is lent */
	u64 length;
	const struct netpath_key *key;
	struct np_result *result;
	const struct np_chunk *chunk;
};

enum np_probe_state {
	NP_PROBE_IDLE,
	NP_PROBE_DUE, /* set by a sender's path, with @source and @crc */
	NP_PROBE_SENT,
	NP_PROBE_OVER, /* set by the session, with @intact and @result; the path then resets it */
};

/* Bytes whose CRC the receiver checks, and which it then discards. */
struct np_probe {
	enum np_probe_state state;
	struct np_segment source;
	u32 crc;
	bool intact;
	struct np_result result;
};

/* This many bytes do not come right by chance. */
#define NP_PROOF_BYTES 16

struct np_stream;

struct np_stream_ops {
	/* The cursor moved, or pages were given back. */
	void (*progress)(struct np_stream *stream);
	/* The path is through with @chunk, which is no longer on the stream. */
	void (*chunk_done)(struct np_stream *stream, struct np_chunk *chunk);
};

struct np_stream {
	const struct np_stream_ops *ops;
	void *owner;
	struct list_head chunks;
	struct np_cursor cursor;
	u64 announced; /* bytes */
	u64 retired; /* bytes that have landed, or whose source is free again */
	u32 mss; /* sets the charges; 0 if there are none */
	u64 demand; /* the credit that all announced chunks need */
	u64 limit; /* the credit granted */
	u64 *granted_bytes; /* receiving only, or NULL: where the kernel reads the grant */
	u64 *credit_stat; /* or NULL: where 'netpath stat' reads what is left of it */
	struct np_share share; /* receiving only */
	/* It takes no payload yet. A receiver's path gets probes for as long as it says so. */
	bool proving;
	struct np_probe probe;
	const struct netpath_error *stall_cause; /* or NULL: what to report if a stall lasts */
};

void np_stream_init(struct np_stream *stream);
void np_stream_append(struct np_stream *stream, struct np_chunk *chunk);

/*
 * Move @cursor, the stream's own or a copy to look ahead with, over the next
 * piece of at most @max bytes. False at the end of the announcements or the
 * credit. This is where keys are checked again.
 */
bool np_cursor_next(const struct np_stream *stream, struct np_cursor *cursor, u64 max,
		    struct np_piece *piece);

void np_cursor_skip(const struct np_stream *stream, struct np_cursor *cursor, u64 bytes);

/*
 * For a cursor that is kept ahead of the stream's own: if it had reached the end,
 * find the chunks announced since. Returns whether it has any.
 */
bool np_cursor_resume(const struct np_stream *stream, struct np_cursor *cursor);

static inline void np_result_add(struct np_result *result, u64 bytes, bool devmem, bool bounced)
{
	result->bytes += bytes;
	result->devmem_bytes += devmem ? bytes : 0;
	result->bounced_bytes += bounced ? bytes : 0;
}

static inline void np_result_fail(struct np_result *result, int status)
{
	result->status = result->status ?: status;
}

/*
 * Move the stream's cursor over @bytes that a look ahead covered, and count them.
 * Returns how many were payload.
 */
u64 np_stream_advance(struct np_stream *stream, u64 bytes, bool devmem, bool bounced);

/* Take off the first chunk if it lies wholly below stream->retired. */
struct np_chunk *np_stream_pop_retired(struct np_stream *stream);

/* Hand back every chunk, failed with @status. Nothing may touch their memory any more. */
void np_stream_abandon(struct np_stream *stream, int status);

static inline void np_stream_show_credit(const struct np_stream *stream)
{
	if (stream->credit_stat)
		np_stat_set(stream->credit_stat, stream->limit == NP_UNLIMITED ?
							 NP_STAT_NONE :
							 stream->limit - stream->cursor.credit);
}

static inline u64 np_stream_backlog(const struct np_stream *stream)
{
	return stream->announced - stream->cursor.bytes;
}

/* At least this much of the backlog will come without another grant. */
static inline u64 np_stream_assured(const struct np_stream *stream)
{
	u64 ungranted = stream->demand - min_u64(stream->demand, stream->limit);

	return np_stream_backlog(stream) - min_u64(np_stream_backlog(stream), ungranted);
}

#endif

/* SPDX-License-Identifier: MIT */
/*
 * A stream is what a lane carries: the payload of chunks, in order, with nothing in between.
 * The session commits chunks to it; a path moves the cursor over them and hands them back.
 *
 * The two can run on different workers, and share no lock. Chunks cross on lock-free lists,
 * and positions and credit as single words that each have one writer. The path takes in a
 * batch with np_stream_pull(), and gives one out with np_stream_publish(). There is no I/O here.
 */
#ifndef NP_STREAM_H
#define NP_STREAM_H

#include "base/llist.h"
#include "base/shared_stats.h"
#include "memory/key.h"
#include "nic/budget.h"

/* After this long without a chunk, a sender gives back a lane's spare credit. */
#define NP_IDLE_MS 2000

#define NP_UNLIMITED (~0ULL)

/* Up to this size, what counts for a transfer is its latency. */
#define NP_SMALL_TRANSFER (64 * KiB)

/* One end's account of one transfer. Paths touch only @status. */
struct np_result {
	atomic_int status; /* the first failure */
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
	/* The session's, also while a path has the chunk. */
	struct np_session_lane *lane; /* or NULL: the one that it is committed to */
	struct list_head in_lane;
	struct list_head in_operation; /* once it is sent, and only kept for sending again */
	bool on_path;
	bool was_lost; /* with a lane */

	struct list_head node;
	struct np_result *result;
	/* A write's source is sent whole even after a failure; see np_cursor_next(). */
	bool must_send;
	bool checksummed;
	bool is_probe; /* not payload, and of no transfer */
	bool held; /* it goes back only with a second np_stream_finish(), by its holder */
	bool abandoned; /* its path stopped before it was through with it */
	u32 number; /* in its transfer */
	u32 crc; /* the seed, then the result */
	u32 length;
	u32 landed_before; /* on a lane that was lost */
	u32 moved;
	u32 devmem_bytes;
	u32 bounced_bytes;
	u64 end; /* in its stream */
	u32 nr_segments;
	struct np_segment segments[];
};

struct np_cursor {
	struct np_chunk *chunk; /* NULL at the end of what is committed */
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
	struct np_chunk *chunk;
};

enum np_probe_state {
	NP_PROBE_IDLE,
	NP_PROBE_DUE, /* set by a sender's path, with @source and @crc */
	NP_PROBE_SENT,
	NP_PROBE_OVER, /* set by the session, with the result; the path then resets it */
};

/* Bytes whose CRC the receiver checks, and which it then discards. */
struct np_probe {
	_Atomic enum np_probe_state state; /* says whose the rest is */
	struct np_segment source;
	u32 crc;
	bool intact;
	u32 devmem_bytes;
};

/* This many bytes do not come right by chance. */
#define NP_PROOF_BYTES 16

/* What the session writes. */
struct np_stream_terms {
	struct llist_head committed;
	atomic_uint mss; /* sending: set before the first chunk */
	_Atomic u64 limit; /* sending */
	_Atomic u64 expected; /* receiving: bytes that wait at the sender, and may come this way */
	_Atomic u64 released; /* receiving: credit that the sender has given back */
	atomic_uint nr_ticks; /* receiving: pages that other lanes held may be free by now */
	atomic_uint nr_siblings; /* receiving: the peer's lanes in this pool */
	/* If the cursor is still here, the other end has done its part long ago. */
	_Atomic u64 overdue_at;
};

/* What the path writes. */
struct np_stream_report {
	struct llist_head finished;
	_Atomic u64 moved;
	_Atomic u64 retired;
	_Atomic u64 granted; /* receiving: all credit so far, released or not */
	/* It takes no payload yet. A receiver's path gets probes for as long as it says so. */
	atomic_bool proving;
	/* Or NULL: what to report if a stall lasts. What it points to never changes. */
	const struct netpath_error *_Atomic stall_cause;
};

/* What a grant depends on. While none of it changes, there is no new one. */
struct np_credit_inputs {
	u64 used;
	u64 demand;
	u64 expected;
	u64 released;
	u32 held;
	u32 nr_ticks;
};

struct np_stream {
	/* Fixed before the session sees it. */
	bool sends;
	bool pipelined; /* its path prepares chunks ahead of the cursor, so it always needs some */
	u32 depth; /* how many chunks its path can copy at once, or 0 */

	struct np_stream_terms terms;
	struct np_stream_report report;
	struct np_probe probe;

	/* The rest is the path's, but for what @share got on joining, which is fixed too. */
	struct list_head chunks;
	struct np_cursor cursor;
	u64 committed; /* bytes */
	u64 retired; /* bytes that have landed, or whose source is free again */
	u32 mss; /* sets the charges; 0 if there are none */
	u64 demand; /* the credit that all those chunks need */
	u64 limit; /* the credit granted, less what was released */
	bool has_news; /* for the session, beyond positions and credit */
	u64 *credit_stat; /* or NULL: where 'netpath stat' reads what is left of the credit */

	/* Receiving only. */
	struct np_share share;
	u64 released;
	u64 burst; /* the most bytes that were due at once, since the last release */
	struct np_credit_inputs reviewed;
	u64 small_end; /* of the last chunk that a small transfer began with */
	u64 *granted_bytes; /* or NULL: where the kernel reads the grant */
};

/*
 * Small ranges make small packets, each of which can hold a page. A chunk may
 * end in one, and so may every eighth segment, since a segment takes two of the
 * 17 fragments of a packet. So they cost credit beyond their bytes.
 */
static inline u64 np_segment_charge(u32 mss, u32 index)
{
	return mss / 8 + (index ? 0 : mss);
}

static inline u64 np_chunk_credit(const struct np_chunk *chunk, u32 mss)
{
	return chunk->length + mss + (u64)chunk->nr_segments * np_segment_charge(mss, 1);
}

void np_stream_init(struct np_stream *stream, bool sends);

/* The rest is for the path. */

/* Take in the chunks and terms that the session has given since the last time. */
void np_stream_pull(struct np_stream *stream);

/* Grant what credit is due, and show the session all. Returns whether to wake it. */
bool np_stream_publish(struct np_stream *stream);

/* Hand back @chunk, which is no longer on the stream. It is the session's from now on. */
void np_stream_finish(struct np_stream *stream, struct np_chunk *chunk);

/*
 * Move @cursor, the stream's own or a copy to look ahead with, over the next
 * piece of at most @max bytes. False at the end of the chunks or the
 * credit. This is where keys are checked again.
 */
bool np_cursor_next(const struct np_stream *stream, struct np_cursor *cursor, u64 max,
		    struct np_piece *piece);

void np_cursor_skip(const struct np_stream *stream, struct np_cursor *cursor, u64 bytes);

/*
 * For a cursor that is kept ahead of the stream's own: if it had reached the end,
 * find the chunks committed since. Returns whether it has any.
 */
bool np_cursor_resume(const struct np_stream *stream, struct np_cursor *cursor);

static inline void np_result_fail(struct np_result *result, int status)
{
	int none = 0;

	if (status)
		atomic_compare_exchange_strong(&result->status, &none, status);
}

static inline void np_chunk_count(struct np_chunk *chunk, u32 bytes, bool devmem, bool bounced)
{
	chunk->moved += bytes;
	chunk->devmem_bytes += devmem ? bytes : 0;
	chunk->bounced_bytes += bounced ? bytes : 0;
}

/*
 * Move the stream's cursor over @bytes that a look ahead covered, and count them.
 * Returns how many were payload.
 */
u64 np_stream_advance(struct np_stream *stream, u64 bytes, bool devmem, bool bounced);

/* Take off the first chunk if it lies wholly below stream->retired. */
struct np_chunk *np_stream_pop_retired(struct np_stream *stream);

/* Hand back every chunk. Nothing may touch their memory any more. */
void np_stream_abandon(struct np_stream *stream);

/* Unless the path itself is what holds the stream up, its connection is dead. */
static inline bool np_stream_is_overdue(const struct np_stream *stream)
{
	return stream->terms.overdue_at == stream->cursor.bytes && !stream->report.stall_cause;
}

static inline void np_stream_show_credit(const struct np_stream *stream)
{
	if (stream->credit_stat)
		np_stat_set(stream->credit_stat, stream->limit == NP_UNLIMITED ?
							 NP_STAT_NONE :
							 stream->limit - stream->cursor.credit);
}

static inline u64 np_stream_backlog(const struct np_stream *stream)
{
	return stream->committed - stream->cursor.bytes;
}

/* What is left of the credit would not start another chunk. */
static inline bool np_stream_is_out_of_credit(const struct np_stream *stream)
{
	return stream->limit - stream->cursor.credit <= np_segment_charge(stream->mss, 0);
}

/* At least this much of the backlog will come without another grant. */
static inline u64 np_stream_assured(const struct np_stream *stream)
{
	u64 ungranted = stream->demand - min_u64(stream->demand, stream->limit);

	return np_stream_backlog(stream) - min_u64(np_stream_backlog(stream), ungranted);
}

#endif

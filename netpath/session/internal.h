/* SPDX-License-Identifier: MIT */
/*
 * What the parts of the session call in each other.
 *
 * A handler of a message returns NULL, or what is wrong with the message. A
 * function that puts a message has NP_MAX_MESSAGE bytes of room, and returns
 * whether it had anything to say.
 */
#ifndef NP_SESSION_INTERNAL_H
#define NP_SESSION_INTERNAL_H

#include "session/session.h"

#define NP_NO_MEMORY "there is no memory for it"

typedef const char *np_handler(struct np_session *session, struct np_message *message);

static inline struct np_operation *np_operation_of(const struct np_chunk *chunk)
{
	return container_of(chunk->result, struct np_operation, result);
}

static inline u64 np_read_window(const struct np_session *session)
{
	return (u64)NP_WINDOW * session->nr_lanes;
}

/* The lane that @message is about, or NULL if it is malformed. Read its body first. */
static inline struct np_session_lane *np_message_lane(struct np_session *session,
						      const struct np_message *message,
						      enum np_direction direction)
{
	if (message->body.bad || message->slot >= session->nr_lanes)
		return NULL;
	return &session->lanes[direction][message->slot];
}

/* session.c */
void np_operation_urge(struct np_session *session, struct np_operation *op);

/* chunk.c */
void np_operation_init(struct np_operation *op);
/* The peer has shown that all its chunks have landed. */
void np_operation_forget_sent(struct np_operation *op);
struct np_chunk *np_chunk_new(struct np_operation *op, u32 capacity);
/* Frees the chunk, and lets its transfer move on. */
void np_chunk_finish(struct np_session *session, struct np_chunk *chunk);
/* Its path has handed it back. */
void np_chunk_returned(struct np_session_lane *lane, struct np_chunk *chunk);
/* Free the sent chunks that have landed. */
void np_chunks_confirm(struct np_session_lane *lane);
/* It has not landed, and is unfinished again. */
void np_chunk_orphan(struct np_session_lane *lane, struct np_chunk *chunk);
struct np_chunk *np_chunk_adopt(struct np_session_lane *lost);
/* The session is over: finish those that no path has. */
void np_chunks_abort(struct np_session *session);

/* failover.c */
np_handler np_on_lane_abort, np_on_lane_closed, np_on_resend, np_on_stalled;
bool np_failover_put(struct np_session_lane *lane, u8 **at);
bool np_failover_put_resend(struct np_session *session, u8 **at);
/* One that is up, and has not lost its last chunks. */
bool np_failover_has_sound_lane(const struct np_session *session, enum np_direction direction);
void np_failover_tick(struct np_session_lane *lane, u32 elapsed_ms);

/* rate.c */
/* Receiving: bring lane->landed and the rate up to date. */
void np_rate_measure(struct np_session_lane *lane);
void np_rate_tick(struct np_session_lane *lane);
bool np_rate_is_low(const struct np_session_lane *lane);
/* Sending: whether @length more bytes would land only after the other lanes have done all. */
bool np_rate_would_lag(const struct np_session_lane *lane, u64 length);

/* lane.c */
np_handler np_on_want_lanes, np_on_lane_ready;
void np_session_lane_reset(struct np_session_lane *lane);
bool np_lanes_put(struct np_session *session, u8 **at);
/* The lane that should get the next chunk of a class, or NULL if all have enough to do. */
struct np_session_lane *np_session_lane_pick(struct np_session *session, u32 size_class);
struct np_session_lane *np_session_lane_pick_to_resend(struct np_session *session);
/* The lane that the peer commits a chunk of @nr_ranges to, if it may. */
const char *np_session_lane_admit(struct np_session *session, u32 index, u32 nr_ranges,
				  struct np_session_lane **lane);
bool np_session_lane_has_room(const struct np_session_lane *lane, u32 nr_ranges);
/* The chunk is the path's from now on. */
void np_session_lane_commit(struct np_session_lane *lane, struct np_chunk *chunk);
/* The same, for the lane that was picked for @size_class. */
void np_session_lane_send(struct np_session_lane *lane, struct np_chunk *chunk, u32 size_class);
void np_session_lane_apply_terms(struct np_session_lane *lane);

/* Whether a lane for sending can take payload. */
static inline bool np_session_lane_is_open(const struct np_session_lane *lane)
{
	return lane->ready && lane->stream && !lane->closing && !lane->probe_wanted &&
	       !lane->stream->report.proving;
}

/* probe.c */
np_handler np_on_probe, np_on_probed;
bool np_probe_put(struct np_session_lane *lane, u8 **at);
bool np_probe_put_answer(struct np_session_lane *lane, u8 **at);
/* The path is through with the probe's chunk, which this frees. */
void np_probe_retired(struct np_session_lane *lane, struct np_chunk *chunk);
void np_probe_free(struct np_session_lane *lane);

/* credit.c. The first two run on the path's side. */
void np_credit_pull(struct np_stream *stream);
bool np_credit_grant(struct np_stream *stream);
np_handler np_on_credit, np_on_backlog, np_on_release;
void np_credit_count_siblings(struct np_session *session);
/* What is on its way to the receiving lanes has changed. */
void np_credit_expect(struct np_session *session);
bool np_credit_put(struct np_session_lane *lane, u8 **at);
bool np_credit_put_backlog(struct np_session *session, u8 **at);
bool np_credit_is_hoarded(const struct np_session_lane *lane);
bool np_credit_put_release(struct np_session_lane *lane, u8 **at);

/* initiator.c */
np_handler np_on_read_data, np_on_read_skip, np_on_stop, np_on_done;
void np_initiator_init(struct np_initiator *initiator);
bool np_initiator_put_urgent(struct np_session *session, struct np_operation *op, u8 **at);
void np_initiator_advance(struct np_session *session, struct np_operation *op);
void np_initiator_abort(struct np_session *session);

/* announce.c */
void np_announce_enqueue(struct np_session *session, struct np_transfer *transfer);
/* Announce no more of it. */
void np_announce_dequeue(struct np_session *session, struct np_transfer *transfer);
bool np_announce_put(struct np_session *session, u32 queue, u8 **at);

/* message.c */
np_handler np_on_message, np_on_message_more, np_on_message_ack;
/* Whether the next one waits for the peer to free others. */
bool np_messages_are_blocked(const struct np_messages *messages);
bool np_messages_put(struct np_session *session, u8 **at);
bool np_messages_put_ack(struct np_session *session, u8 **at);

/* target.c */
np_handler np_on_write, np_on_write_inline, np_on_read, np_on_end, np_on_cancel;
bool np_target_put_urgent(struct np_session *session, struct np_operation *op, u8 **at);
bool np_target_put_reply(struct np_session *session, u32 size_class, u8 **at);
void np_target_advance(struct np_session *session, struct np_operation *op);
/* One of its chunks has to be sent again, or has been confirmed. */
void np_target_reopen(struct np_session *session, struct np_operation *op);
void np_target_confirmed(struct np_session *session, struct np_operation *op);
void np_target_abort(struct np_session *session);
void np_target_free(struct np_session *session);

#endif

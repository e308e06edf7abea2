/* SPDX-License-Identifier: MIT */
/*
 * A session: the transfers, credits and deadlines of one peer, as a state
 * machine with no I/O. Its owner feeds it the control connection's bytes and a
 * clock tick, pulls its output, and gives it streams for the paths to work on.
 *
 * Output is pulled, never queued. What is urgent therefore overtakes the
 * announcements that have not been pulled yet, and a peer that stops reading
 * cannot make the session grow.
 *
 * Either end can be the initiator of a transfer; the other is its target.
 */
#ifndef NP_SESSION_H
#define NP_SESSION_H

#include "session/stream.h"
#include "session/wire.h"

enum np_direction {
	NP_TX,
	NP_RX
};

enum np_kind {
	NP_WRITE,
	NP_READ,
	NP_NOTIFY,
	NP_SEND
};

/* What the two ends of a transfer have in common. */
struct np_operation {
	struct np_result result;
	struct list_head urgent; /* while it has a message to send */
	bool remote; /* the peer initiated it */
	bool checksummed;
	u16 slot;
	u32 nr_chunks; /* unfinished */
	struct list_head sent; /* finished chunks that the receiver has not confirmed */
	u32 next_number;
	u64 digest; /* the sum of its chunks' checksums */
};

struct np_range {
	struct netpath_region *region;
	u64 local_offset;
	u64 key;
	u64 remote_offset;
	u64 length;
};

/* The initiator's end. Its submitter zeroes it and fills in the first group. */
struct np_transfer {
	enum np_kind kind;
	bool checksummed;
	bool fits_inline;
	u32 timeout_ms;
	u64 tag; /* of a message */
	const void *notification; /* or the message; NULL if there is none */
	size_t notification_length;
	const struct np_range *ranges; /* none is empty */
	size_t nr_ranges;
	u64 length;

	struct np_operation op;
	struct list_head node; /* on the session's transfers */
	struct list_head queued; /* while it has more to announce */
	struct list_head asked; /* chunks of a read that have not been answered */
	u64 uncut; /* bytes that are in no chunk yet */
	u32 size_class;
	size_t next_range;
	u64 within;
	bool opened; /* the target knows of it */
	bool ended; /* END or CANCEL has gone out */
	bool stopped; /* the target has refused it */
	bool cancel_sent;
	bool answered; /* with @remote_status */
	int remote_status;
};

struct np_session;
struct np_session_lane;

struct np_session_ops {
	/* np_session_output() has something. */
	void (*wake)(struct np_session *session);
	/* A stream's path should pull. */
	void (*kick)(struct np_session *session, struct np_stream *stream);
	/* The connecting end should open the lanes of @direction. Asked once. */
	void (*open_lanes)(struct np_session *session, enum np_direction direction);
	/* The lane is lost. Its owner must stop its path, if it has one, and then detach it. */
	void (*close_lane)(struct np_session_lane *lane);
	/* Both ends have closed it, so the connecting end should open its next generation. */
	void (*lane_closed)(struct np_session_lane *lane, bool was_ready, u64 lost_bytes);
	u64 (*now)(struct np_session *session); /* in nanoseconds */
	/* Exactly once for each submitted transfer, which is the submitter's again. */
	void (*complete)(struct np_session *session, struct np_transfer *transfer, int status,
			 const char *reason);
	/* @moved is the direction of its payload. A failure goes back to the initiator. */
	int (*notify)(struct np_session *session, const void *bytes, size_t length,
		      const struct np_result *result, enum np_direction moved);
	/* @allocation, from malloc(), has @message_headroom bytes and then the message. */
	void (*message)(struct np_session *session, void *allocation, size_t length, u64 tag);
	size_t message_headroom;
	/* Payload went over the control connection. */
	void (*inlined)(struct np_session *session, enum np_direction direction, u64 bytes);
	/* The session is over. Its owner must now detach every stream. */
	void (*failed)(struct np_session *session);
};

/* The steps of closing a lane that is lost; see failover.c. */
enum np_closing {
	NP_LOST = 1 << 0,
	NP_ABORT_SENT = 1 << 1,
	NP_ABORT_HEARD = 1 << 2,
	NP_DETACHED = 1 << 3,
	NP_CLOSED_SENT = 1 << 4,
	NP_CLOSED_HEARD = 1 << 5,
};

enum np_stall_notice {
	NP_NOTICE_NONE,
	NP_NOTICE_DUE,
	NP_NOTICE_SENT,
	NP_NOTICE_ANSWERED,
};

/* The session's side of one lane. */
struct np_session_lane {
	struct np_session *session;
	enum np_direction direction;
	u16 index;
	u32 generation; /* how often it was lost, or failed to open */
	u32 nr_setbacks; /* times that it was lost with chunks, since it last finished one */
	struct netpath_error *loss; /* see np_session_lane_loss() */
	struct list_head orphans; /* its earlier generations' chunks that are yet to be resent */

	/* From here on, all is of this generation. */
	struct np_stream *stream; /* NULL unless attached */
	u32 closing;
	struct list_head chunks; /* in order; a sender keeps them until they have landed */
	bool ready; /* LANE_READY has come in, or has gone out */
	bool report_due; /* receiving: a CREDIT is due, to show progress */
	bool probe_wanted; /* sending: the receiver has a pool to prove, or the link is in doubt */
	struct np_flight *probe; /* or NULL: the one that has not been answered */
	u32 mss; /* the terms of the stream */
	u32 allowance; /* sending: credit that it keeps when idle */
	u64 limit; /* as the last CREDIT had it */
	u64 released;
	u64 committed; /* bytes */
	u64 demand; /* the credit that those need */
	u64 bulk_end; /* sending: of the last chunk that is not of the smallest size class */
	u64 weight_committed;
	u64 weight_retired; /* at the receiver */
	u64 weight_reported;
	u64 weight_finished; /* at this end */
	u64 landed; /* bytes, as far as this end knows */
	u64 landed_reported;

	u32 rate; /* kB/s while it has chunks, as the receiver measures it; 0 if unknown */
	u64 busy_since; /* receiving: or 0 */
	u64 sample_ns;
	u64 sample_from;
	u64 warm_ns;

	enum np_stall_notice notice; /* sending: of this stall */
	u64 sent_there; /* receiving: what the last STALLED said */
	u32 overdue_ms;
	u64 mark; /* progress at the last tick */
	u32 stalled_ms;
	u32 idle_ms; /* sending: since it last had a chunk */
};

/* Transfers wait only behind others of their own kind and of similar size. */
#define NP_SIZE_CLASSES 5
#define NP_QUEUES	(2 * NP_SIZE_CLASSES + 1)

/* The queues take turns with each other, with those of replies to reads, and with messages. */
#define NP_REPLIES  NP_QUEUES
#define NP_MESSAGES (NP_REPLIES + NP_SIZE_CLASSES)
#define NP_TURNS    (NP_MESSAGES + 1)

struct np_initiator {
	struct list_head transfers;
	struct list_head queues[NP_QUEUES];
	struct np_transfer *slots[NP_MAX_TRANSFERS];
	u16 free_slots[NP_MAX_TRANSFERS];
	u32 nr_free_slots;
	u64 reads_weight; /* of chunks that were asked for but not yet answered */
	u64 bulk_reads_weight; /* the part that is not of the smallest size class */
	u64 reads_bytes;
};

struct np_target {
	struct np_request *slots[NP_MAX_TRANSFERS];
	u32 nr_requests; /* that have not been answered */
	struct list_head replies[NP_SIZE_CLASSES]; /* requests with chunks to answer */
	u64 replies_weight;
};

/* Costs are NP_MESSAGE_COST(), summed from the start of the session. */
struct np_messages {
	struct list_head unsent; /* the first may have begun */
	struct list_head unacknowledged;
	u64 nr_acknowledged;
	u64 cost_sent;
	u64 cost_taken_there;
	u64 mark; /* that, at the last tick */
	u32 stalled_ms;

	u8 *partial; /* the allocation of the one that is arriving, or NULL */
	size_t length;
	size_t received;
	u64 tag;
	u64 nr_delivered;
	u64 cost_received;
	u64 cost_taken;
	u64 cost_reported;
	bool ack_due;
};

enum np_lanes_state {
	NP_LANES_UNNEEDED,
	NP_LANES_NEEDED,
	NP_LANES_ASKED
};

struct np_session {
	const struct np_session_ops *ops;
	struct np_keys *keys;
	u64 id; /* what a key's only_peer names */
	u32 timeout_ms;
	bool connector;
	u32 nr_lanes; /* 0 until it has started */

	struct np_session_lane lanes[2][NETPATH_MAX_LANES];
	enum np_lanes_state lanes_state[2];
	struct np_initiator initiator;
	struct np_target target;
	struct np_messages messages;
	struct list_head urgent;
	u8 turns[NP_TURNS]; /* who announces next; the longest unserved comes first */
	u32 last_lane;
	bool lacks_lane; /* since the last tick, something has found none open to send on */
	u64 orphans_weight[2];
	u32 nr_resending; /* chunks that were lost, and have not landed since */
	u64 nr_confirmed;
	const struct np_session_lane *last_lost;
	u32 nr_probes;
	u32 hurried_ms; /* small transfers are about, so lanes are kept short for this long */

	/* Payload that waits for a lane. */
	u64 backlog;
	u64 backlog_told; /* what the peer takes it to be */
	u64 their_backlog;

	/* Its owner keeps these two current. */
	u32 round_trip_ms;
	const struct netpath_error *stall_cause; /* or NULL: what to report if a stall lasts */

	u64 activity; /* messages of transfers, and lane progress */
	u64 mark;
	u32 stalled_ms;
	u64 opening_mark; /* the same for the lanes that it waits to send on */
	u32 opening_stalled_ms;

	bool over;
	bool orderly; /* one end closed it on purpose */
	bool bye_due;
	struct netpath_error error; /* what its transfers fail with */
};

void np_session_init(struct np_session *session, const struct np_session_ops *ops,
		     struct np_keys *keys, u64 id, u32 timeout_ms, bool connector);

/* The handshake is done. Transfers may have been submitted before. */
void np_session_start(struct np_session *session, u32 nr_lanes);

/* End it, telling the peer why if @tell. Only the first call counts. */
void np_session_fail(struct np_session *session, const struct netpath_error *err, bool tell);
void np_session_close(struct np_session *session);

/* Once it is over and has no stream: free the answers that were never pulled. */
void np_session_free(struct np_session *session);

/* Consumes whole messages, and returns how many bytes they took. */
size_t np_session_input(struct np_session *session, const u8 *bytes, size_t length);

/* @capacity is at least NP_MAX_MESSAGE. Returns how many bytes it wrote. */
size_t np_session_output(struct np_session *session, u8 *bytes, size_t capacity);

/* A lane can carry payload. Before it is detached, its stream must be abandoned. */
void np_session_attach(struct np_session *session, enum np_direction direction, u32 index,
		       struct np_stream *stream);
void np_session_detach(struct np_session *session, enum np_direction direction, u32 index);

/* Its connection has failed, or could not be made. Only the first call of a generation counts. */
void np_session_lane_lose(struct np_session_lane *lane, const struct netpath_error *why);
/* Why it was last lost. */
const struct netpath_error *np_session_lane_loss(const struct np_session_lane *lane);
/* Its path has published. @finished is what the owner has taken from the stream's report. */
void np_session_update(struct np_session *session, enum np_direction direction, u32 index,
		       struct list_head *finished);

/* Whether it waits for the peer, so that its deadline runs. */
bool np_session_is_busy(const struct np_session *session);
/* For that deadline, to show the peer its progress, to watch a lane, or to give back credit. */
bool np_session_needs_ticks(const struct np_session *session);
void np_session_tick(struct np_session *session, u32 elapsed_ms);

/* The application has taken a message of @length bytes, which makes room for more. */
void np_session_message_taken(struct np_session *session, size_t length);

/* Only while the session is not over. */
void np_session_submit(struct np_session *session, struct np_transfer *transfer);
void np_session_cancel(struct np_session *session, struct np_transfer *transfer);

/* What a wait that decides on a failover gets in addition, on a long path. */
static inline u32 np_session_allowance_ms(const struct np_session *session)
{
	return 4 * session->round_trip_ms;
}

#endif

/* SPDX-License-Identifier: MIT */
/*
 * A peer: a session, with the connections that carry it. One worker runs it, and that
 * worker's lock is the peer's. Its lanes may run on others.
 *
 * References are held by the application's handle and by each event about it. Its last event,
 * which is made in advance, holds one from the start. That is posted only once all its
 * connections and lanes are gone, so none of those needs a reference, and no worker frees it.
 */
#ifndef NP_PEER_H
#define NP_PEER_H

#include "core/context.h"
#include "core/control.h"
#include "path/lane.h"
#include "session/session.h"

struct np_lane_slot {
	struct netpath_peer *peer;
	enum np_direction direction;
	u32 index;
	struct np_session_lane *state;
	bool claimed; /* each generation connects once */
	struct np_lane *lane;
	bool ready;
	struct llist_head lent; /* events from the lane's worker, not posted yet */

	bool down; /* it has been lost, and is not back */
	/* At the connecting end. */
	struct np_timer redial;
	u32 pause_ms;
	u32 nr_refusals;
	u32 nr_moves;
};

/* What the lanes of one direction came to; it outlives them. */
struct np_path_report {
	enum netpath_path path;
	char reason[NETPATH_MAX_TEXT];
};

struct np_route {
	union np_address address;
	int ifindex; /* 0: whichever routes there */
};

struct np_resume {
	u32 generation; /* of the control connection */
	/* At the connecting end. */
	u32 nr_routes;
	u32 next_route;
	u32 nr_tries;
	u32 attempts; /* a bit for each route that is being tried */
	u32 refusals; /* the same for those where nobody knew the session */
	u32 broken_ms;
	struct np_timer timer;
	u32 watch_ms;
	u64 mark; /* the session's activity at the last tick */
};

struct netpath_peer {
	struct netpath_ctx *ctx;
	struct np_worker *worker;
	struct netpath_queue *_Atomic queue; /* where its events go */
	struct list_head node; /* under the transport's lock */
	atomic_uint references;
	bool connected;
	bool lost;
	struct np_session session;
	struct list_head held; /* transfers that wait for the memory device */
	struct np_control control;
	struct np_resume resume;
	struct np_work step; /* runs everything below */
	bool driven; /* an application's thread takes the session's output, so @step need not */
	u64 last_request; /* when a small transfer last came from the peer */
	u64 poll_until; /* the worker looks for the next one until then */

	struct np_host_port name;
	struct np_connecting *connecting; /* until the first connection is made or has failed */
	union np_address address;
	struct np_hello theirs;
	struct np_credentials credentials;
	struct list_head pending;

	struct np_lane_slot slots[2][NETPATH_MAX_LANES];
	u32 nr_lanes; /* that have not stopped */
	struct np_path_report paths[2];
	u32 rx_page_size;

	struct np_timer tick;
	u64 last_tick;

	/* Made in advance, so that reporting cannot fail. */
	struct np_event *connected_event;
	struct np_event *lost_event;
	_Atomic u64 unread_bytes;
	bool overflowed; /* a notification found no room, so its next step fails it */
};

/* peer.c. The first three are called with no lock held. */
struct netpath_peer *np_peer_new(struct netpath_ctx *ctx, struct netpath_queue *queue,
				 bool connector);
void np_peer_free(struct netpath_peer *peer);
void np_peer_put(struct netpath_peer *peer);
/* The control connection @fd, which the peer takes over, has passed @handshake. */
void np_peer_established(struct netpath_peer *peer, int fd, const struct np_handshake *handshake);
void np_peer_keep_ticking(struct netpath_peer *peer);
void np_peer_count_resumption(struct netpath_peer *peer);

/* latency.c */
/* np_session_submit(), except that a lone short message goes out on the caller's thread. */
void np_peer_submit(struct netpath_peer *peer, struct np_transfer *transfer);
/* With no lock held: receive for the peer until @queue has an event, or for a moment. */
void np_peer_await_answer(struct netpath_peer *peer, const struct netpath_queue *queue);
/* A small transfer has come from it. */
void np_peer_note_request(struct netpath_peer *peer);
/* From its step: whether to look for the next without sleeping. */
void np_peer_poll_for_request(struct netpath_peer *peer);

/* connect.c */
void np_connect_step(struct netpath_peer *peer);
/* For the listener to start. The session gets no ticks meanwhile. */
bool np_connect_is_waiting(const struct netpath_peer *peer);

/* route.c. Any @index will do: they repeat. */
u32 np_peer_nr_routes(const struct netpath_peer *peer);
union np_address np_peer_endpoint(const struct netpath_peer *peer, u32 index);
struct np_route np_peer_route(const struct netpath_peer *peer, u32 index);

/* dial.c */
struct np_pending_conn;
/* Start a connection that joins the session under @name. */
int np_dial(struct netpath_peer *peer, const struct np_route *route, struct np_lane_name name,
	    void (*done)(struct np_pending_conn *conn, int fd), void *owner);
void np_dial_init(struct np_lane_slot *slot);
void np_dial_lanes(struct netpath_peer *peer, enum np_direction direction);
void np_dial_again(struct np_lane_slot *slot, bool was_ready);

/* resume.c */
void np_resume_init(struct netpath_peer *peer);
/* @fd is the control connection from now on. The first has generation 0. */
void np_resume_take(struct netpath_peer *peer, int fd, u32 generation);
void np_resume_step(struct netpath_peer *peer);
/* What an application needs to tell a peer that is on its way back from a dead one. */
void np_resume_describe(const struct netpath_peer *peer, struct netpath_peer_stats *stats);
bool np_resume_needs_ticks(const struct netpath_peer *peer);
void np_resume_tick(struct netpath_peer *peer, u32 elapsed_ms);

/* peer_lanes.c */
/* Takes over @fd, which is closed if the lane has moved on from @generation. */
void np_peer_add_lane(struct np_lane_slot *slot, u32 generation, int fd, struct np_worker *worker);
/* Two of the session's callbacks. */
void np_peer_close_lane(struct np_session_lane *lane);
void np_peer_lane_closed(struct np_session_lane *lane, bool was_ready, u64 lost_bytes);
bool np_peer_has_live_lane(const struct netpath_peer *peer);
void np_peer_stop_lanes(struct netpath_peer *peer);
void np_peer_tick_lanes(struct netpath_peer *peer);
enum netpath_path np_peer_path(struct netpath_peer *peer, enum np_direction direction);

/* transfer.c: the session's callbacks */
void np_transfer_completed(struct np_session *session, struct np_transfer *transfer, int status,
			   const char *reason);
int np_transfer_notified(struct np_session *session, const void *bytes, size_t length,
			 const struct np_result *result, enum np_direction moved);

void np_message_received(struct np_session *session, void *allocation, size_t length, u64 tag);

static inline struct netpath_peer *np_peer_get(struct netpath_peer *peer)
{
	peer->references++;
	return peer;
}

static inline void np_peer_lock(struct netpath_peer *peer)
{
	np_worker_lock(peer->worker);
}

static inline void np_peer_unlock(struct netpath_peer *peer)
{
	np_worker_unlock(peer->worker);
}

static inline struct netpath_peer *np_peer_of(struct np_session *session)
{
	return container_of(session, struct netpath_peer, session);
}

#endif

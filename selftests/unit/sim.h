/* SPDX-License-Identifier: MIT */
/*
 * Sessions without sockets. A link joins two ends, each on a node, by a control
 * pipe each way and by lanes that really move bytes. Nothing happens until the
 * test takes a step, so the test chooses every delay and every order.
 *
 * The simulation aborts when it sees a guarantee broken.
 */
#ifndef SIM_H
#define SIM_H

#include "session/records.h"

#define SIM_PAGE_SIZE  4096
#define SIM_TIMEOUT_MS 1000

#define sim_check(condition, ...) ((condition) ? (void)0 : sim_fail(__VA_ARGS__))

/* What a context shares among its peers. */
struct sim_node {
	struct np_keys keys;
	struct np_budget budget; /* with no pages, its lanes need no credit */
	u32 pages_out; /* under packets that are in flight or held */
};

struct sim_lane {
	struct np_stream stream;
	struct sim_end *end;
	struct sim_lane *far;
	enum np_direction direction;
	u32 index;
	u32 generation;
	bool wanted; /* the connecting end should dial it */
	bool connected;
	bool dead; /* nothing gets through, and nobody is told */
	bool stops;
	bool attached;
	bool stopped;
	bool kicked; /* its path should pull and publish */
	bool published; /* its session should look */
	bool may_send;
	bool frozen; /* it takes no steps */
	u64 credit_used; /* counted apart from the stream's own count */
	u64 wire_bytes;
	struct list_head wire; /* packets on their way to it */
	struct list_head placing;
	struct list_head loans;
	struct list_head summing; /* retired chunks that await their checksum */
};

struct sim_end {
	struct np_session session;
	struct np_records records; /* if the link is resumable */
	struct sim_link *link;
	struct sim_node *node;
	struct sim_end *peer;
	bool woken;
	bool hung_up;
	bool hoards; /* it keeps what it is lent */
	u8 *pipe; /* output that the peer has not consumed */
	size_t pipe_capacity;
	size_t pipe_length;
	size_t pipe_delivered;
	struct sim_lane lanes[2][NETPATH_MAX_LANES];
	struct list_head jobs;
	u32 nr_jobs;
	u32 nr_unfinished;
	u32 last_notified;
	u32 nr_failovers;
};

struct sim_link {
	struct sim_end ends[2]; /* the first one connected */
	u32 nr_lanes;
	u32 mss;
	u64 now;
	bool resumable; /* its pipes carry records, and not bare messages */
	bool noisy; /* it corrupts some checksummed payload */
	bool forged; /* an end got messages that its peer never sent */
};

/* sim_util.c */

_Noreturn void sim_fail(const char *format, ...) NP_PRINTF(1, 2);
void *sim_alloc(size_t size);
void sim_seed(u64 seed);
u64 sim_below(u64 bound);
/* From 1 to @max, with every order of magnitude about as likely. */
u64 sim_size(u64 max);
/* Make libsodium count from 1 instead, so that a fuzzer can find key ids and nonces. */
void sim_count_instead_of_random(void);

static inline bool sim_one_in(u64 odds)
{
	return !sim_below(odds);
}

/* sim_link.c. Steps return whether they did anything. */

void sim_node_init(struct sim_node *node, u32 pages);
void sim_node_free(struct sim_node *node);

struct sim_link *sim_link_new(struct sim_node *connector, struct sim_node *listener, u32 nr_lanes,
			      u32 mss);
void sim_link_start(struct sim_link *link);
/* Before it starts. */
void sim_link_make_resumable(struct sim_link *link);
/* Lose all that is in the pipes, and go on as over a new connection. */
void sim_link_resume(struct sim_link *link);
/* Take every step once; or until none is left. */
bool sim_link_step(struct sim_link *link);
bool sim_link_settle(struct sim_link *link);
void sim_link_tick(struct sim_link *link, u32 elapsed_ms);
/* Closes it, and checks that all has completed and nothing is left. */
void sim_link_free(struct sim_link *link);

bool sim_pull(struct sim_end *end, size_t capacity);
/* Hand the peer up to @max more bytes of what @end has said. */
bool sim_deliver(struct sim_end *end, size_t max);
bool sim_end_step_lanes(struct sim_end *end);
/* As if its process had died: some of its last words are lost. */
void sim_kill(struct sim_end *end);
/* Hand @end a message, with the body from @body to @body_end, that its peer did not send. */
void sim_forge(struct sim_end *end, u8 type, u8 flags, u16 slot, const u8 *body,
	       const u8 *body_end);

/* sim_lane.c */

/* Where fragments that are lent under @key are copied to. */
static inline u8 *sim_consumer_of(const struct netpath_key *key)
{
	return (u8 *)(uintptr_t)key->user_data; /* NOLINT(performance-no-int-to-ptr) */
}

#define SIM_LANE_STEPS 12

void sim_lane_init(struct sim_end *end, enum np_direction direction, u32 index);
bool sim_lane_step(struct sim_lane *lane, u32 step);
/* Its connection, or the try to make one, fails: so that this end knows, or in silence. */
void sim_lane_break(struct sim_lane *lane);
void sim_lane_silence(struct sim_lane *lane);
/* Finish the copies and checksums that have started, as revoking a key does. */
void sim_lane_barrier(struct sim_lane *lane);

#endif

/* SPDX-License-Identifier: MIT */
/*
 * Two commands talking to each other in notifications. Each is a remark: a
 * type, two numbers and some bytes.
 */
#ifndef NP_DIALOGUE_H
#define NP_DIALOGUE_H

#include <stdio.h>

#include "cli/json.h"
#include "cli/options.h"

#define REMARK_HEADER 17
#define REMARK_BYTES  NETPATH_MAX_TEXT

/* On the wire: append only. */
enum remark_type {
	REMARK_PING = 1,
	REMARK_ERROR,
	REMARK_FILE_OFFER,
	REMARK_FILE_WINDOW,
	REMARK_FILE_BLOCK,
	REMARK_FILE_SLOT_FREE,
	REMARK_FILE_END,
	REMARK_FILE_SAVED,
	REMARK_BENCH = 32, /* the benchmark numbers its own from here */
};

struct remark {
	int type;
	u64 first;
	u64 second;
	size_t length;
	u8 bytes[REMARK_BYTES];
};

struct dialogue {
	struct netpath_ctx *ctx;
	struct netpath_peer *peer; /* NULL until someone opens the dialogue */
	u64 last_heard;
	u64 unfinished; /* remarks and transfers that have not completed */
	int64_t ping; /* the id of the last one */
	u64 completed; /* transfers whose user_data is not 0 */
	u64 user_data; /* of the last of those */
	bool failed_remotely;
};

/* Returns the length of the notification that it wrote. */
size_t remark_encode(const struct remark *remark, u8 notification[REMARK_HEADER + REMARK_BYTES]);

int dialogue_say(struct dialogue *dialogue, const struct remark *remark, struct netpath_error *err);

/* Count a transfer that was submitted as @id, or explain why it was not. */
int dialogue_track(struct dialogue *dialogue, int64_t id, struct netpath_error *err);

/* Wait for the first peer that says @opening, and turn the others away. */
int dialogue_accept(struct dialogue *dialogue, int opening, struct remark *remark,
		    struct netpath_error *err);

/*
 * Handle at most one event, waiting up to @timeout_ms for it. remark->type is 0
 * unless it was a remark. Fails on a failed transfer or remark, a lost peer, an error
 * from the peer, or a signal. Pings a silent peer, so that its deadline runs.
 */
int dialogue_step(struct dialogue *dialogue, int timeout_ms, struct remark *remark,
		  struct netpath_error *err);

/* Step until the next remark, which must be of @type. */
int dialogue_expect(struct dialogue *dialogue, int type, struct remark *remark,
		    struct netpath_error *err);
int dialogue_out_of_turn(struct dialogue *dialogue, struct netpath_error *err);

/*
 * Tell the peer of @failure, if not NULL, and wait until it has heard everything.
 * A peer that misses the last remark still waits for it, and so fails when we hang up.
 */
void dialogue_finish(struct dialogue *dialogue, const struct netpath_error *failure);

/* What a command reports about a run. */
struct outcome {
	bool sent;
	u64 bytes;
	double seconds;
	struct netpath_ctx_stats stats;
	struct netpath_peer_info peer;
};

void outcome_collect(struct outcome *outcome, struct dialogue *dialogue, bool sent, u64 bytes,
		     u64 elapsed_ns);
/* Leave out what the context had already counted when @before was read. */
void outcome_exclude(struct outcome *outcome, const struct netpath_ctx_stats *before);
/* The members that every command's JSON object has; and the same in two lines of text. */
void outcome_json(const struct outcome *outcome, struct json *json);
void outcome_print(const struct outcome *outcome, FILE *to);
/* One or the other, for a command that has nothing to add. */
void outcome_report(const struct outcome *outcome, bool as_json, FILE *text);

#endif

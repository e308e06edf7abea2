/* SPDX-License-Identifier: MIT */
#ifndef NP_OUTCOME_H
#define NP_OUTCOME_H

#include <stdio.h>

#include "cli/json.h"
#include "cli/rpc.h"

/* What a command reports about a run. */
struct outcome {
	bool sent;
	u64 bytes;
	bool directory;
	u64 files; /* in that directory */
	double seconds;
	struct netpath_ctx_stats stats;
	struct netpath_peer_info peer;
};

void outcome_collect(struct outcome *outcome, struct cli_rpc *rpc, bool sent, u64 bytes,
		     u64 elapsed_ns);
/* Leave out what the context had already counted when @before was read. */
void outcome_exclude(struct outcome *outcome, const struct netpath_ctx_stats *before);
/* The members that every command's JSON object has; and the same in two lines of text. */
void outcome_json(const struct outcome *outcome, struct json *json);
void outcome_print(const struct outcome *outcome, FILE *to);
/* One or the other, for send and recv. */
void outcome_report(const struct outcome *outcome, bool as_json, FILE *text);

#endif

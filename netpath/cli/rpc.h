/* SPDX-License-Identifier: MIT */
/*
 * The RPC connection between two commands: one peer, on the context's own queue. It turns
 * away other peers, notices signals and silence, and passes a failure on to the other end.
 */
#ifndef NP_CLI_RPC_H
#define NP_CLI_RPC_H

#include "base/codec.h"
#include "cli/options.h"

/* The tags of messages. They start far from those of a store, which may be met by mistake. */
enum {
	TAG_NONE,
	TAG_NOTIFICATION, /* never sent: stands for a transfer's notification */
	TAG_ERROR = 0x1000, /* with the reason as text */
	TAG_FILE = 0x1100, /* each command numbers its own from here */
	TAG_BENCH = 0x1200,
};

/* Its body is valid until the connection is next polled. */
struct cli_message {
	u64 tag;
	struct np_reader body;
};

struct cli_rpc {
	struct netpath_ctx *ctx;
	struct netpath_peer *peer; /* NULL until one connects or is accepted */
	struct netpath_event *event; /* the last one, which holds a message's body */
	u64 last_heard;
	u64 unfinished; /* messages and transfers that have not completed */
	int64_t last_sent; /* the id of the last message, until it completes */
	u64 completed; /* transfers whose user_data is not 0 */
	u64 user_data; /* of the last of those */
	bool failed_remotely;
};

int cli_rpc_send(struct cli_rpc *rpc, u64 tag, const void *body, size_t length,
		 struct netpath_error *err);

/* Count a transfer that was submitted as @id, or explain why it was not. */
int cli_rpc_track(struct cli_rpc *rpc, int64_t id, struct netpath_error *err);

/* Wait for the first peer that sends @tag, and turn the others away. */
int cli_rpc_accept(struct cli_rpc *rpc, u64 tag, struct np_reader *body, struct netpath_error *err);

/*
 * Handle at most one event, waiting up to @timeout_ms for it. The tag is TAG_NONE unless it
 * was a message or a notification. Fails on a failed transfer, a lost peer, an error from the
 * peer, or a signal. Pings a silent peer, so that its deadline runs.
 */
int cli_rpc_poll(struct cli_rpc *rpc, int timeout_ms, struct cli_message *message,
		 struct netpath_error *err);

/* Poll until the next message, which must have @tag. @body may be NULL. */
int cli_rpc_expect(struct cli_rpc *rpc, u64 tag, struct np_reader *body, struct netpath_error *err);
int cli_rpc_unexpected(struct cli_rpc *rpc, struct netpath_error *err);

/* Tell the peer of @failure, if not NULL, wait until it has every message, and destroy @ctx. */
void cli_rpc_close(struct cli_rpc *rpc, const struct netpath_error *failure);

#endif

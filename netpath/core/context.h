/* SPDX-License-Identifier: MIT */
/* The context. Its transport's lock guards everything that can change. */
#ifndef NP_CONTEXT_H
#define NP_CONTEXT_H

#include "base/sized.h"
#include "core/queue.h"
#include "memory/key.h"
#include "path/path.h"
#include "session/handshake.h"

struct netpath_ctx {
	struct np_transport transport;
	struct np_hello hello;
	struct np_secret secret;
	bool no_auth;
	bool trust_imports;
	u32 timeout_ms;
	u64 max_unread; /* 0: the default, and a peer that exceeds it stays */

	struct netpath_queue queue;
	struct list_head queues; /* the others */
	struct np_keys keys;
	struct list_head regions;
	struct np_listener *listener;
	struct list_head pending; /* accepted connections in their handshake, oldest first */
	u32 nr_pending;
	struct list_head peers;
	u32 nr_live_peers; /* not yet reported lost */
	u32 nr_accepted_peers; /* not yet freed */
	u64 next_peer_id;
	int64_t next_transfer_id;
	bool closing;
	pthread_cond_t quieter; /* a peer, pending connection or listener has gone */
};

static inline void np_lock(struct netpath_ctx *ctx)
{
	pthread_mutex_lock(&ctx->transport.lock);
}

static inline void np_unlock(struct netpath_ctx *ctx)
{
	pthread_mutex_unlock(&ctx->transport.lock);
}

#define np_ctx_lock   np_lock
#define np_ctx_unlock np_unlock

/* Find the secret in the options, the environment or a file. */
int np_secret_load(struct np_secret *secret, const char *given, struct netpath_error *err);

/* Without a secret, the other end of the control connection @fd must be our user's or root's. */
int np_check_user(const struct netpath_ctx *ctx, int fd, bool listening, struct netpath_error *err);

#endif

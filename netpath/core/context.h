/* SPDX-License-Identifier: MIT */
/*
 * The context. Its locks, from the outermost: @listen_lock or @keys_lock; the listener's;
 * a worker's; a queue's; the transport's. Payload takes only a worker's own.
 */
#ifndef NP_CONTEXT_H
#define NP_CONTEXT_H

#include "base/sized.h"
#include "core/queue.h"
#include "memory/key.h"
#include "path/path.h"
#include "session/handshake.h"

struct netpath_ctx {
	unsigned int generation; /* np_fork_generation() of its process */
	struct np_transport transport;
	struct np_hello hello;
	struct np_secret secret;
	bool no_auth;
	bool trust_imports;
	u32 timeout_ms;
	u32 connect_wait_ms;
	struct np_host_port advertised; /* or an empty host */
	u64 max_unread; /* 0: the default, and a peer that exceeds it stays */

	struct netpath_queue queue;
	_Atomic int64_t next_transfer_id;
	_Atomic u64 refused;

	pthread_mutex_t keys_lock; /* among those who change the table */
	struct np_keys keys;
	pthread_mutex_t listen_lock;
	struct np_listener *listener;

	/* Under the transport's lock. */
	struct list_head queues; /* the others */
	struct list_head regions;
	struct list_head peers;
	u32 nr_live_peers; /* not yet reported lost */
	u32 nr_accepted_peers; /* not yet freed */
	u64 next_peer_id;
	pthread_cond_t peer_lost;
};

static inline void np_ctx_lock(struct netpath_ctx *ctx)
{
	pthread_mutex_lock(&ctx->transport.lock);
}

static inline void np_ctx_unlock(struct netpath_ctx *ctx)
{
	pthread_mutex_unlock(&ctx->transport.lock);
}

/* Find the secret in the options, the environment or a file. */
int np_secret_load(struct np_secret *secret, const char *given, struct netpath_error *err);

/* Without a secret, the other end of the control connection @fd must be our user's or root's. */
int np_check_user(const struct netpath_ctx *ctx, int fd, bool listening, struct netpath_error *err);

#endif

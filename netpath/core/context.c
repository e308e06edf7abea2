// SPDX-License-Identifier: MIT
#include <sodium.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/interrupt.h"
#include "base/thread.h"
#include "core/defaults.h"
#include "core/listener.h"
#include "core/peer.h"

#define DEFAULT_TIMEOUT_MS 30000
#define MAX_POOL_SIZE	   (MiB * MiB)

#define CTX_FLAGS                                                                   \
	(NETPATH_CTX_NO_AUTH | NETPATH_CTX_SEND_ONLY | NETPATH_CTX_NO_NIC_RESTART | \
	 NETPATH_CTX_NO_IO_URING | NETPATH_CTX_TRUST_IMPORTS)

const char *netpath_version(void)
{
	return NP_VERSION;
}

const char *netpath_path_name(enum netpath_path path)
{
	const struct np_path *found = np_path_find(path);

	return found ? found->name : NULL;
}

static int at_most(u64 value, u64 limit, const char *what, struct netpath_error *err)
{
	if (value <= limit)
		return 0;
	return np_fail(err, -EINVAL, "%llu %s are too many; the limit is %llu", value, what, limit);
}

static int check_opts(const struct netpath_ctx_opts *opts, struct netpath_error *err)
{
	u32 page = opts->rx_page_size;

	if (opts->flags & ~CTX_FLAGS || !netpath_path_name(opts->path))
		return np_fail(err, -EINVAL, "a flag or the path is unknown to this library");
	if (opts->flags & NETPATH_CTX_NO_AUTH && opts->secret)
		return np_fail(err, -EINVAL, "a secret and NETPATH_CTX_NO_AUTH exclude each other");
	if (page && (page & (page - 1) || page < sysconf(_SC_PAGESIZE)))
		return np_fail(
			err, -EINVAL,
			"a receive page cannot have %u bytes; use a power of two from %ld up", page,
			sysconf(_SC_PAGESIZE));
	if (opts->traffic_class > UINT8_MAX)
		return np_fail(
			err, -EINVAL,
			"%u is not a traffic class; use one up to 255, which is the DSCP times 4 plus the ECN bits",
			opts->traffic_class);
	if (opts->traffic_class && opts->path != NETPATH_PATH_RDMA)
		return np_fail(
			err, -EINVAL,
			"only the rdma path has a traffic class; choose that path, or set none");
	if (opts->nr_pool_fds && !opts->pool_fds)
		return np_fail(err, -EINVAL, "nr_pool_fds is set, but pool_fds is NULL");
	if (at_most(opts->name ? strlen(opts->name) : 0, NETPATH_MAX_NAME, "bytes of name", err) ||
	    at_most(opts->lanes, NETPATH_MAX_LANES, "lanes", err) ||
	    at_most(opts->queues, NP_MAX_POOLS, "queues", err) ||
	    at_most(opts->workers, NP_MAX_WORKERS, "workers", err) ||
	    at_most(opts->pool_size, MAX_POOL_SIZE, "bytes of pool", err) ||
	    at_most(opts->nr_pool_fds, (u64)NP_MAX_POOLS * NETPATH_MAX_INTERFACES, "pools", err))
		return -EINVAL;
	return 0;
}

static int complete_opts(struct netpath_ctx_opts *opts, struct np_transport *transport,
			 struct netpath_error *err)
{
	struct np_machine machine;
	int ret = np_transport_add_interfaces(transport, opts->interfaces, err);

	if (ret)
		return ret;
	np_machine_probe(&machine, opts, transport);
	np_defaults_fill(opts, &machine);
	opts->memory = opts->memory ?: "host";
	opts->timeout_ms = opts->timeout_ms ?: DEFAULT_TIMEOUT_MS;
	return 0;
}

static void describe_self(struct np_hello *hello, const struct netpath_ctx_opts *opts)
{
	char host[48] = "";

	randombytes_buf(&hello->instance, sizeof(hello->instance));
	hello->instance |= 1; /* 0 stands for any */
	hello->lanes = opts->lanes;
	hello->advertises = opts->advertise;
	hello->features = np_path_find(opts->path)->feature;
	gethostname(host, sizeof(host) - 1);
	if (opts->name)
		snprintf(hello->name, sizeof(hello->name), "%s", opts->name);
	else
		snprintf(hello->name, sizeof(hello->name), "%s:%d", host, getpid());
}

static void open_shared_stats(struct np_transport *transport)
{
	struct netpath_error err;

	if (np_shared_stats_open(&transport->shared_stats, &err))
		np_log(&transport->log, NETPATH_LOG_INFO,
		       "'netpath stat' will not show this context: %s", err.message);
}

static int start(struct netpath_ctx *ctx, const struct netpath_ctx_opts *opts,
		 struct netpath_error *err)
{
	int ret;

	if (np_without_fork(sodium_init()) < 0)
		return np_fail(err, -EIO,
			       "libsodium cannot start; the system has no random source");
	ctx->generation = np_fork_generation();
	if (opts->advertise &&
	    np_host_port_parse_advertised(&ctx->advertised, opts->advertise, err))
		return -EINVAL;
	describe_self(&ctx->hello, opts);
	ctx->hello.nr_interfaces = ctx->transport.nr_interfaces;
	ctx->no_auth = opts->flags & NETPATH_CTX_NO_AUTH;
	ctx->trust_imports = opts->flags & NETPATH_CTX_TRUST_IMPORTS;
	ctx->timeout_ms = opts->timeout_ms;
	ctx->connect_wait_ms = opts->connect_wait_ms;
	ctx->max_unread = opts->max_unread;
	ctx->transport.pools.ctx = ctx;
	list_init(&ctx->regions);
	list_init(&ctx->peers);
	list_init(&ctx->queues);
	pthread_mutex_init(&ctx->keys_lock, NULL);
	pthread_mutex_init(&ctx->listen_lock, NULL);
	np_cond_init(&ctx->peer_lost);

	ret = ctx->no_auth ? 0 : np_secret_load(&ctx->secret, opts->secret, err);
	if (ret)
		return ret;
	np_queue_init(&ctx->queue, ctx);
	/* So that netpath_event_fd() cannot fail. */
	ret = np_queue_open_fd(&ctx->queue, err) ?: np_transport_start(&ctx->transport, opts, err);
	if (ret)
		np_queue_free(&ctx->queue);
	else
		open_shared_stats(&ctx->transport);
	return ret;
}

static void free_ctx(struct netpath_ctx *ctx)
{
	sodium_memzero(&ctx->secret, sizeof(ctx->secret));
	free(ctx);
}

int netpath_ctx_create(const struct netpath_ctx_opts *given, struct netpath_ctx **made,
		       struct netpath_error *err)
{
	struct netpath_ctx_opts opts;
	struct netpath_ctx *ctx;
	int ret;

	ret = np_opts_read(&opts, sizeof(opts), given, err) ?: check_opts(&opts, err);
	if (ret)
		return ret;
	ctx = calloc(1, sizeof(*ctx));
	if (!ctx)
		return np_fail_nomem(err);
	ret = complete_opts(&opts, &ctx->transport, err) ?: start(ctx, &opts, err);
	if (ret) {
		free_ctx(ctx);
		return ret;
	}

	for (u32 i = 0; i < ctx->transport.nr_interfaces && !ret; i++)
		ret = np_path_prepare(&ctx->transport, &ctx->transport.interfaces[i].link, err);
	/* The auto path takes any failure for a reason to use tcp. */
	ret = ret ?: np_interrupted(err);
	if (ret)
		netpath_ctx_destroy(ctx);
	else
		*made = ctx;
	return ret;
}

/* Afterwards nothing is left for the threads to do. */
static void quiesce(struct netpath_ctx *ctx)
{
	struct netpath_peer *peer;

	np_listener_close(ctx);
	/* With the listener gone, only the application's threads change the list. */
	list_for_each_entry(peer, &ctx->peers, node)
		netpath_peer_disconnect(peer);
	np_ctx_lock(ctx);
	while (ctx->nr_live_peers)
		pthread_cond_wait(&ctx->peer_lost, &ctx->transport.lock);
	np_ctx_unlock(ctx);
	/* Unread events can hold loans, and those hold lanes. */
	np_queue_discard(&ctx->queue);
	while (!list_empty(&ctx->queues))
		netpath_queue_destroy(list_first(&ctx->queues, struct netpath_queue, node), NULL);
	np_lanes_wait(&ctx->transport);
}

void netpath_ctx_destroy(struct netpath_ctx *ctx)
{
	struct netpath_region *region;
	struct netpath_peer *peer;

	if (!ctx || ctx->generation != np_fork_generation())
		return;
	/* It may be waiting for an agent that has stopped. */
	ctx->transport.service.interrupt = np_interrupt_flag();
	quiesce(ctx);
	while ((peer = list_pop(&ctx->peers, struct netpath_peer, node)))
		np_peer_free(peer);
	np_keys_free(&ctx->keys);
	while ((region = list_pop(&ctx->regions, struct netpath_region, node))) {
		np_tx_nics_remove_region(&ctx->transport.tx_nics, region);
		np_region_free(region);
	}
	np_transport_stop(&ctx->transport);
	np_shared_stats_close(&ctx->transport.shared_stats);
	np_queue_free(&ctx->queue);
	free_ctx(ctx);
}

int netpath_ctx_get_stats(struct netpath_ctx *ctx, struct netpath_ctx_stats *result)
{
	struct netpath_ctx_stats stats = { .refused = ctx->refused };

	np_transport_sum_stats(&ctx->transport, &stats);
	return np_sized_write(result, &stats, sizeof(stats));
}

int netpath_ctx_get_info(const struct netpath_ctx *ctx, struct netpath_ctx_info *result)
{
	struct netpath_ctx_info info = {
		.timeout_ms = ctx->timeout_ms,
		.lanes = ctx->hello.lanes,
		.workers = ctx->transport.nr_workers,
		.connect_wait_ms = ctx->connect_wait_ms,
	};

	return np_sized_write(result, &info, sizeof(info));
}

void netpath_ctx_log(const struct netpath_ctx *ctx, enum netpath_log_level level,
		     const char *message)
{
	np_log(&ctx->transport.log, level, "%s", message);
}

// SPDX-License-Identifier: MIT
/* The sink that is a standby. Pages go from the regions straight into its window. */
#include <sodium.h>

#include "base/address.h"
#include "base/thread.h"
#include "checkpoint/checkpointer.h"

/*
 * The heart is a thread that runs from the first connection on. It sends heartbeats, and
 * connects again between checkpoints, or a standby that restarts would find this end dead.
 */
struct np_primary {
	struct netpath_ctx *ctx;
	u64 id;
	bool has_heart;
	pthread_t heart;

	/* Guards this group, and all use of the connection apart from pings. */
	pthread_mutex_t rpc_lock;
	struct netpath_remote_key *window;
	u64 log; /* the id of the last log that took a checkpoint of ours, or 0 */
	bool writing;
	bool in_transaction; /* the rest of the checkpoint needs this connection */
	struct netpath_error replaced; /* once its code is set, it connects no more */

	/* Guards the rest, and nests inside @rpc_lock. Changing the next two takes both. */
	pthread_mutex_t lock;
	struct np_rpc *rpc;
	u32 silence_ms;
	pthread_cond_t changed;
	bool attaching;
	bool stopping;

	struct netpath_desc descs[NP_PACK_RANGES];
	u8 ranges[NP_PACK_RANGES * NP_RANGE_BYTES];
	char address[];
};

int np_primary_new(struct netpath_ctx *ctx, const char *address, struct np_primary **made,
		   struct netpath_error *err)
{
	struct np_host_port parsed;
	struct np_primary *primary;
	int ret = np_host_port_parse(&parsed, address, err);

	if (ret)
		return ret;
	primary = calloc(1, sizeof(*primary) + strlen(address) + 1);
	if (!primary)
		return np_fail_nomem(err);
	pthread_mutex_init(&primary->lock, NULL);
	pthread_mutex_init(&primary->rpc_lock, NULL);
	pthread_cond_init(&primary->changed, NULL);
	primary->ctx = ctx;
	randombytes_buf(&primary->id, sizeof(primary->id));
	primary->id |= NP_PRIMARY_BIT;
	memcpy(primary->address, address, strlen(address) + 1);
	*made = primary;
	return 0;
}

static void hang_up(struct np_primary *primary)
{
	struct np_rpc *rpc = primary->rpc;

	pthread_mutex_lock(&primary->lock);
	primary->rpc = NULL;
	primary->attaching = false;
	pthread_mutex_unlock(&primary->lock);
	np_rpc_close(rpc);
	netpath_remote_key_free(primary->window);
	primary->window = NULL;
}

/* Send the request that was begun. It hangs up if the connection has failed, or is of no more use. */
static int request(struct np_primary *primary, struct np_reader *reply, struct netpath_error *err)
{
	struct netpath_error why;
	int ret = np_request(primary->rpc, reply, &why);
	bool lost = reply->bad;

	if (!ret)
		return 0;
	if (ret == -EBUSY && !lost && reply->left && np_get(reply, 1)) {
		ret = -EIDRM;
		np_error_set(&primary->replaced, ret, "at the standby at %s: %s", primary->address,
			     why.message);
	}
	if (lost || primary->replaced.code)
		hang_up(primary);
	return np_fail(err, ret, "%s standby at %s: %s", lost ? "lost the" : "at the",
		       primary->address, why.message);
}

static int dial(struct np_primary *primary, u32 timeout_ms, struct netpath_error *err)
{
	struct netpath_error why;
	struct np_rpc *rpc = np_rpc_connect(primary->ctx, primary->address, &why);

	pthread_mutex_lock(&primary->lock);
	primary->rpc = rpc;
	primary->attaching = rpc;
	if (rpc && primary->stopping)
		netpath_peer_disconnect(rpc->peer);
	pthread_mutex_unlock(&primary->lock);
	if (rpc && !np_service_greet(rpc, &np_standby_service, timeout_ms, &why))
		return 0;
	hang_up(primary);
	return np_fail(err, why.code < 0 ? why.code : -EIO, "no standby at %s: %s",
		       primary->address, why.message);
}

static int attach(struct np_primary *primary, u32 timeout_ms, struct netpath_error *err)
{
	struct np_bytes *message;
	struct np_reader reply;
	u64 silence_ms;
	int ret;

	if (primary->replaced.code)
		return np_fail(err, primary->replaced.code, "%s", primary->replaced.message);
	ret = dial(primary, timeout_ms, err);
	if (ret)
		return ret;
	message = np_rpc_begin(primary->rpc, NP_STANDBY_ATTACH);
	np_bytes_put(message, primary->id, 8);
	np_bytes_put(message, primary->log, 8);
	ret = request(primary, &reply, err);
	if (ret)
		goto err_hang_up;
	silence_ms = np_get(&reply, 4);
	primary->window = np_get_key(&reply);
	if (reply.bad || silence_ms < NP_MIN_SILENCE_MS || silence_ms > INT32_MAX) {
		ret = np_malformed(primary->rpc, err);
		goto err_hang_up;
	}
	pthread_mutex_lock(&primary->lock);
	primary->silence_ms = silence_ms;
	primary->attaching = false;
	pthread_cond_signal(&primary->changed);
	pthread_mutex_unlock(&primary->lock);
	return 0;

err_hang_up:
	hang_up(primary);
	return ret;
}

/* In short attempts, since TCP's pauses between SYNs soon exceed a standby's patience. */
static void attach_again(struct np_primary *primary)
{
	if (!primary->rpc && primary->log)
		attach(primary, primary->silence_ms + NP_RETURN_MS / 2, NULL);
}

static void stay_connected(struct np_primary *primary)
{
	if (pthread_mutex_trylock(&primary->rpc_lock))
		return;
	if (!primary->in_transaction) {
		/* This also takes the completions of the pings. */
		if (primary->rpc && np_rpc_poll(primary->rpc, NULL))
			hang_up(primary);
		attach_again(primary);
	}
	pthread_mutex_unlock(&primary->rpc_lock);
}

static void *heartbeat_run(void *data)
{
	struct np_primary *primary = data;

	pthread_setname_np(pthread_self(), "netpath-heart");
	pthread_mutex_lock(&primary->lock);
	while (!primary->stopping) {
		struct timespec next =
			np_timespec(np_now() + np_beat_ms(primary->silence_ms) * NSEC_PER_MSEC);

		if (primary->rpc && !primary->attaching)
			np_rpc_ping(primary->rpc);
		pthread_cond_clockwait(&primary->changed, &primary->lock, CLOCK_MONOTONIC, &next);
		pthread_mutex_unlock(&primary->lock);
		stay_connected(primary);
		pthread_mutex_lock(&primary->lock);
	}
	pthread_mutex_unlock(&primary->lock);
	return NULL;
}

static void stop_heart(struct np_primary *primary)
{
	pthread_mutex_lock(&primary->lock);
	primary->stopping = true;
	if (primary->attaching)
		netpath_peer_disconnect(primary->rpc->peer);
	pthread_cond_signal(&primary->changed);
	pthread_mutex_unlock(&primary->lock);
	pthread_join(primary->heart, NULL);
}

void np_primary_free(struct np_primary *primary)
{
	struct np_rpc_message reply;

	if (primary && primary->has_heart)
		stop_heart(primary);
	if (primary && primary->rpc) {
		/* Closing could overtake the message. */
		np_rpc_begin(primary->rpc, NP_STANDBY_LEAVE);
		if (!np_rpc_send(primary->rpc, NULL))
			np_rpc_receive(primary->rpc, (int)primary->silence_ms, &reply, NULL);
		hang_up(primary);
	}
	free(primary);
}

static int try_begin(struct netpath_checkpointer *checkpointer, const struct np_stamp *stamp,
		     struct netpath_error *err)
{
	struct np_primary *primary = checkpointer->primary;
	int ret = primary->rpc ? 0 : attach(primary, np_patience_ms(primary->ctx), err);
	u8 encoded[NP_STAMP_BYTES], *at = encoded;
	struct np_bytes *message;
	struct np_reader reply;

	if (!ret && !primary->has_heart)
		ret = np_thread_start(&primary->heart, heartbeat_run, primary, err);
	if (ret)
		return ret;
	primary->has_heart = true;
	np_stamp_put(&at, stamp);
	message = np_rpc_begin(primary->rpc, NP_STANDBY_BEGIN);
	np_bytes_append(message, encoded, sizeof(encoded));
	if (!stamp->parent)
		np_layout_put(message, &checkpointer->layout);
	ret = request(primary, &reply, err);
	if (!ret)
		primary->log = np_get(&reply, 8);
	return ret;
}

static int standby_begin(struct netpath_checkpointer *checkpointer, const struct np_stamp *stamp,
			 struct netpath_error *err)
{
	struct np_primary *primary = checkpointer->primary;
	bool was_connected;
	int ret;

	pthread_mutex_lock(&primary->rpc_lock);
	was_connected = primary->rpc;
	ret = try_begin(checkpointer, stamp, err);
	/* The standby may have restarted since the last heartbeat. */
	if (ret && ret != -ETIMEDOUT && was_connected && !primary->rpc)
		ret = try_begin(checkpointer, stamp, err);
	primary->in_transaction = !ret;
	pthread_mutex_unlock(&primary->rpc_lock);
	return ret;
}

/* Send the request that was begun under @rpc_lock, and let go of that. */
static int finish_step(struct np_primary *primary, bool is_last, struct netpath_error *err)
{
	struct np_reader reply;
	int ret = request(primary, &reply, err);

	/* A takeover ends the connection too, and only the next one tells of it. */
	if (ret && ret != -ETIMEDOUT)
		attach_again(primary);
	if (primary->replaced.code)
		ret = np_fail(err, primary->replaced.code, "%s", primary->replaced.message);
	primary->in_transaction = !ret && !is_last;
	pthread_mutex_unlock(&primary->rpc_lock);
	return ret;
}

static void write_done(void *data, const struct netpath_event *event)
{
	struct np_primary *primary = data;

	if (event->type != NETPATH_EVENT_COMPLETION)
		return;
	primary->writing = false;
	if (event->status)
		np_rpc_fail(primary->rpc, event->status, event->reason);
}

/* A failure becomes the connection's, which the next request reports. */
static void write_pages(struct netpath_checkpointer *checkpointer)
{
	struct netpath_transfer_opts opts = { .size = sizeof(opts), .user_data = 1 };
	struct np_primary *primary = checkpointer->primary;
	const struct np_pack *pack = &checkpointer->pack;
	u64 at = NP_RECORD_HEADER;
	struct netpath_error why;

	for (u32 i = 0; i < pack->count; at += pack->ranges[i++].length)
		primary->descs[i] =
			(struct netpath_desc){ checkpointer->tracked[pack->ranges[i].region].region,
					       pack->ranges[i].offset, primary->window, at,
					       pack->ranges[i].length };
	if (netpath_write(primary->rpc->peer, primary->descs, pack->count, &opts, &why) < 0) {
		np_rpc_fail_to_start(primary->rpc, &why);
		return;
	}
	primary->rpc->handle = write_done;
	primary->rpc->data = primary;
	primary->writing = true;
	while (primary->writing)
		np_rpc_wait(primary->rpc, -1);
}

static int standby_pages(struct netpath_checkpointer *checkpointer, struct netpath_error *err)
{
	struct np_primary *primary = checkpointer->primary;
	u8 *at = primary->ranges;

	np_pack_put(&at, &checkpointer->pack);
	pthread_mutex_lock(&primary->rpc_lock);
	write_pages(checkpointer);
	np_bytes_append(np_rpc_begin(primary->rpc, NP_STANDBY_PAGES), primary->ranges,
			at - primary->ranges);
	return finish_step(primary, false, err);
}

static int standby_commit(struct netpath_checkpointer *checkpointer, struct netpath_error *err)
{
	pthread_mutex_lock(&checkpointer->primary->rpc_lock);
	np_rpc_begin(checkpointer->primary->rpc, NP_STANDBY_COMMIT);
	return finish_step(checkpointer->primary, true, err);
}

const struct np_sink_ops np_standby_sink = { standby_begin, standby_pages, standby_commit };

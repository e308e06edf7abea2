// SPDX-License-Identifier: MIT
/*
 * The sink that is a standby. Pages go from the regions straight into the slots of its window.
 *
 * No request waits for the answer to the one before, so a checkpoint takes one round trip
 * beyond the time of its bytes. The exception is a BEGIN that follows no success on the same
 * connection. It may well be refused, and its answer names the log, without which this
 * primary would never learn that it was replaced there.
 */
#include <sodium.h>

#include "base/address.h"
#include "base/thread.h"
#include "checkpoint/checkpointer.h"

/* Each slot's PAGES, and a BEGIN, a GROW and a COMMIT. */
#define MAX_UNANSWERED (NP_MAX_SLOTS + 3)
/* One on its way, one being written to the log, and one whose answer is on its way. */
#define MIN_SLOTS 3

struct slot {
	struct netpath_remote_key *key;
	bool busy; /* until its PAGES is answered */
};

struct unanswered {
	enum np_standby_request type;
	u32 slot;
};

/* What lasts as long as a connection. */
struct link {
	struct slot slots[NP_MAX_SLOTS];
	u32 nr_slots;
	bool growing;
	bool took_more; /* than one slot, in this checkpoint */
	u64 last_needed; /* when the last such checkpoint ended */
	struct np_window window;
	struct unanswered unanswered[MAX_UNANSWERED]; /* a ring */
	u32 oldest;
	u32 nr_unanswered;
	u32 nr_writing;
	bool in_step; /* its last checkpoint was committed */
};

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
	struct link link;
	u64 log; /* the id of the last log that took a checkpoint of ours, or 0 */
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
	np_cond_init(&primary->changed);
	primary->ctx = ctx;
	randombytes_buf(&primary->id, sizeof(primary->id));
	primary->id |= NP_PRIMARY_BIT;
	memcpy(primary->address, address, strlen(address) + 1);
	*made = primary;
	return 0;
}

static void drop_slots(struct link *link, u32 kept)
{
	while (link->nr_slots > kept)
		netpath_remote_key_free(link->slots[--link->nr_slots].key);
}

static void hang_up(struct np_primary *primary)
{
	struct np_rpc *rpc = primary->rpc;

	pthread_mutex_lock(&primary->lock);
	primary->rpc = NULL;
	primary->attaching = false;
	pthread_mutex_unlock(&primary->lock);
	np_rpc_close(rpc);
	drop_slots(&primary->link, 0);
	primary->link = (struct link){};
}

/* The next answer. It hangs up if the connection has failed, or is of no more use. */
static int await_reply(struct np_primary *primary, struct np_reader *reply,
		       struct netpath_error *err)
{
	struct netpath_error why;
	int ret = np_await_reply(primary->rpc, reply, &why);
	bool lost = reply->bad;

	if (!ret)
		return 0;
	if (ret == -EIDRM && !lost)
		np_error_set(&primary->replaced, ret, "at the standby at %s: %s", primary->address,
			     why.message);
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

static void pages_written(void *data, const struct netpath_event *event)
{
	struct np_primary *primary = data;

	if (event->type != NETPATH_EVENT_COMPLETION)
		return;
	primary->link.nr_writing--;
	/* Hanging up fails the writes that are left. */
	if (event->status && primary->rpc)
		np_rpc_fail(primary->rpc, event->status, event->reason);
}

static void add_slots(struct link *link, struct np_reader *reply)
{
	u64 count = np_get(reply, 4);

	reply->bad |= count > NP_MAX_SLOTS - link->nr_slots;
	while (count-- && !reply->bad)
		link->slots[link->nr_slots++] = (struct slot){ np_get_key(reply) };
}

static int primary_attach(struct np_primary *primary, u32 timeout_ms, struct netpath_error *err)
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
	np_rpc_send(primary->rpc, NULL);
	ret = await_reply(primary, &reply, err);
	if (ret)
		goto err_hang_up;
	silence_ms = np_get(&reply, 4);
	add_slots(&primary->link, &reply);
	if (reply.bad || !primary->link.nr_slots || silence_ms < NP_MIN_SILENCE_MS ||
	    silence_ms > INT32_MAX) {
		ret = np_malformed(primary->rpc, err);
		goto err_hang_up;
	}
	primary->link.window.floor = MIN_SLOTS * NP_PACK_BYTES;
	primary->rpc->handle = pages_written;
	primary->rpc->data = primary;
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
		primary_attach(primary, primary->silence_ms + NP_RETURN_MS / 2, NULL);
}

/* It has no answer, since a heart that waits for a busy standby would be taken for dead. */
static void shrink_if_idle(struct np_primary *primary)
{
	struct link *link = &primary->link;

	if (link->nr_slots <= 1 || np_now() - link->last_needed < NP_WINDOW_IDLE_MS * NSEC_PER_MSEC)
		return;
	drop_slots(link, 1);
	np_window_reset(&link->window);
	np_rpc_begin(primary->rpc, NP_STANDBY_SHRINK);
	np_rpc_send(primary->rpc, NULL);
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
		shrink_if_idle(primary);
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
		pthread_cond_timedwait(&primary->changed, &primary->lock, &next);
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

/* Send the request that was begun. If that fails, waiting for its answer says so. */
static void send_request(struct np_primary *primary, u32 slot)
{
	struct link *link = &primary->link;

	link->unanswered[(link->oldest + link->nr_unanswered++) % MAX_UNANSWERED] =
		(struct unanswered){ primary->rpc->type, slot };
	np_rpc_send(primary->rpc, NULL);
}

static int take_answer(struct netpath_checkpointer *checkpointer, struct netpath_error *err)
{
	struct np_primary *primary = checkpointer->primary;
	struct link *link = &primary->link;
	struct unanswered request = link->unanswered[link->oldest];
	struct np_reader reply;
	int ret;

	link->oldest = (link->oldest + 1) % MAX_UNANSWERED;
	link->nr_unanswered--;
	ret = await_reply(primary, &reply, err);
	if (request.type == NP_STANDBY_PAGES)
		link->slots[request.slot].busy = false;
	if (request.type == NP_STANDBY_GROW)
		link->growing = false;
	if (ret)
		return ret;
	if (request.type == NP_STANDBY_BEGIN) {
		primary->log = np_get(&reply, 8) ?: primary->log;
		checkpointer->begun = true;
	} else if (request.type == NP_STANDBY_PAGES) {
		np_window_deliver(&link->window, NP_PACK_BYTES, primary->rpc->round_trip, np_now());
	} else if (request.type == NP_STANDBY_GROW) {
		add_slots(link, &reply);
	}
	if (!reply.bad)
		return 0;
	ret = np_malformed(primary->rpc, err);
	hang_up(primary);
	return ret;
}

static void send_begin(struct netpath_checkpointer *checkpointer, const struct np_stamp *stamp)
{
	struct np_bytes *message = np_rpc_begin(checkpointer->primary->rpc, NP_STANDBY_BEGIN);
	u8 encoded[NP_STAMP_BYTES], *at = encoded;

	np_stamp_put(&at, stamp);
	np_bytes_append(message, encoded, sizeof(encoded));
	if (!stamp->parent)
		np_layout_put(message, &checkpointer->layout);
	send_request(checkpointer->primary, 0);
}

static int begin_and_wait(struct netpath_checkpointer *checkpointer, const struct np_stamp *stamp,
			  struct netpath_error *err)
{
	struct np_primary *primary = checkpointer->primary;
	int ret = primary->rpc ? 0 :
				 primary_attach(primary, np_first_patience_ms(primary->ctx), err);

	if (!ret && !primary->has_heart)
		ret = np_thread_start(&primary->heart, heartbeat_run, primary, err);
	if (ret)
		return ret;
	primary->has_heart = true;
	send_begin(checkpointer, stamp);
	return take_answer(checkpointer, err);
}

static int standby_begin(struct netpath_checkpointer *checkpointer, const struct np_stamp *stamp,
			 struct netpath_error *err)
{
	struct np_primary *primary = checkpointer->primary;
	/* The heart holds it while it connects. */
	int ret = np_lock_interruptibly(&primary->rpc_lock, err);
	bool was_connected;

	if (ret)
		return ret;
	was_connected = primary->rpc;
	if (primary->link.in_step)
		send_begin(checkpointer, stamp);
	else
		ret = begin_and_wait(checkpointer, stamp, err);
	/* The standby may have restarted since the last heartbeat. */
	if (ret && ret != -ETIMEDOUT && was_connected && !primary->rpc)
		ret = begin_and_wait(checkpointer, stamp, err);
	primary->in_transaction = !ret;
	pthread_mutex_unlock(&primary->rpc_lock);
	return ret;
}

/* Wait for all that is under way. @ret is the failure so far, and the first one counts. */
static int end_transaction(struct netpath_checkpointer *checkpointer, int ret,
			   struct netpath_error *err)
{
	struct np_primary *primary = checkpointer->primary;
	struct link *link = &primary->link;

	while (link->nr_unanswered) {
		int status = take_answer(checkpointer, ret ? NULL : err);

		ret = ret ?: status;
	}
	while (link->nr_writing)
		np_rpc_wait(primary->rpc, -1);
	link->in_step = !ret;
	primary->in_transaction = false;
	if (link->took_more)
		link->last_needed = np_now();
	link->took_more = false;
	/* A takeover ends the connection too, and only the next one tells of it. */
	if (ret && ret != -ETIMEDOUT && checkpointer->begun)
		attach_again(primary);
	if (primary->replaced.code)
		return np_fail(err, primary->replaced.code, "%s", primary->replaced.message);
	return ret && ret != -ETIMEDOUT && ret != -EINTR && !checkpointer->begun ? -ERESTART : ret;
}

static void grow(struct np_primary *primary)
{
	struct link *link = &primary->link;
	u64 wanted = np_window_bytes(&link->window, primary->rpc->round_trip) / NP_PACK_BYTES;

	link->took_more = true;
	if (link->growing || wanted <= link->nr_slots)
		return;
	link->growing = true;
	np_bytes_put(np_rpc_begin(primary->rpc, NP_STANDBY_GROW), wanted - link->nr_slots, 4);
	send_request(primary, 0);
}

/* The first that is free, since that one is most likely in the standby's cache. */
static int take_slot(struct netpath_checkpointer *checkpointer, u32 *slot,
		     struct netpath_error *err)
{
	struct np_primary *primary = checkpointer->primary;
	struct link *link = &primary->link;
	int ret = 0;

	np_rpc_poll(primary->rpc, NULL);
	while (!ret) {
		for (*slot = 0; *slot < link->nr_slots && link->slots[*slot].busy;)
			++*slot;
		if (*slot < link->nr_slots && !(link->nr_unanswered && primary->rpc->nr_waiting)) {
			link->slots[*slot].busy = true;
			break;
		}
		ret = take_answer(checkpointer, err);
	}
	return ret;
}

/* The write's notification tells the standby that the slot is full. */
static void send_pages(struct netpath_checkpointer *checkpointer, u32 slot)
{
	const u32 notification = htole32(slot);
	const struct netpath_transfer_opts opts = { .size = sizeof(opts),
						    .user_data = 1,
						    .notification = &notification,
						    .notification_length = sizeof(notification) };
	struct np_primary *primary = checkpointer->primary;
	const struct np_pack *pack = &checkpointer->pack;
	u8 *end = primary->ranges;
	u64 at = NP_RECORD_HEADER;
	struct netpath_error why;
	struct np_bytes *message;

	for (u32 i = 0; i < pack->count; at += pack->ranges[i++].length)
		primary->descs[i] =
			(struct netpath_desc){ checkpointer->tracked[pack->ranges[i].region].region,
					       pack->ranges[i].offset,
					       primary->link.slots[slot].key, at,
					       pack->ranges[i].length };
	if (netpath_write(primary->rpc->peer, primary->descs, pack->count, &opts, &why) < 0)
		np_rpc_fail_to_start(primary->rpc, &why);
	else
		primary->link.nr_writing++;
	np_pack_put(&end, pack);
	message = np_rpc_begin(primary->rpc, NP_STANDBY_PAGES);
	np_bytes_put(message, slot, 4);
	np_bytes_append(message, primary->ranges, end - primary->ranges);
	send_request(primary, slot);
}

static int standby_pages(struct netpath_checkpointer *checkpointer, bool more,
			 struct netpath_error *err)
{
	struct np_primary *primary = checkpointer->primary;
	u32 slot;
	int ret;

	pthread_mutex_lock(&primary->rpc_lock);
	if (more)
		grow(primary);
	ret = take_slot(checkpointer, &slot, err);
	if (ret)
		ret = end_transaction(checkpointer, ret, err);
	else
		send_pages(checkpointer, slot);
	pthread_mutex_unlock(&primary->rpc_lock);
	return ret;
}

static int standby_commit(struct netpath_checkpointer *checkpointer, struct netpath_error *err)
{
	struct np_primary *primary = checkpointer->primary;
	int ret;

	pthread_mutex_lock(&primary->rpc_lock);
	np_rpc_begin(primary->rpc, NP_STANDBY_COMMIT);
	send_request(primary, 0);
	ret = end_transaction(checkpointer, 0, err);
	pthread_mutex_unlock(&primary->rpc_lock);
	return ret;
}

const struct np_sink_ops np_standby_sink = { standby_begin, standby_pages, standby_commit };

// SPDX-License-Identifier: MIT
/*
 * A standby: decides which primary may write to its log, and appends that one's checkpoints.
 *
 * A primary becomes the log's holder with the first BEGIN that the log accepts, and learns
 * the log's id from the reply. Whoever knows that id and is not the holder was replaced.
 */
#include "checkpoint/checkpointer.h"

#define OCCUPIED "the standby has another primary; give each its own"

const struct np_service np_standby_service = { "standby", 2 };

struct slot {
	struct netpath_region *bounce;
	struct netpath_key *key;
	bool full; /* a write has landed since its last PAGES */
};

/* One primary's connection. Nothing that it sends is trusted. */
struct np_primary_conn {
	struct netpath_checkpointer *checkpointer;
	struct np_rpc *rpc;
	u64 primary;
	u64 log; /* the id of the last log that it held, or 0 */
	bool followed; /* by the watchdog, now or earlier */
	struct slot slots[NP_MAX_SLOTS];
	u32 nr_slots;
	struct np_pack pack;
};

/* Under the checkpointer's lock, as is all that handles a request. */
static int judge(const struct np_primary_conn *conn, struct netpath_error *err)
{
	const struct np_checkpoint_log *log = conn->checkpointer->log;
	const struct np_tenure *tenure = &log->tenure;
	bool has_lost_log = conn->log && tenure->holder && tenure->holder != conn->primary;

	if (has_lost_log && conn->log == tenure->log)
		return np_fail(err, -EIDRM,
			       "%s has taken over from this primary; stop this process",
			       tenure->holder == NP_HOLDER_LOCAL ? "the standby" : "another");
	if (!conn->checkpointer->standby.serving)
		return np_fail(err, -EBUSY, "the standby is taking over, and takes no primary");
	if (has_lost_log && log->count)
		return np_fail(
			err, -EBUSY,
			"its log has another's checkpoints, and this primary wrote to another log; check the address, or stop this process");
	return 0;
}

static int check_room(const struct np_primary_conn *conn, struct netpath_error *err)
{
	const struct netpath_peer *present =
		np_watchdog_peer(&conn->checkpointer->standby.watchdog);

	if (present == (conn->followed ? conn->rpc->peer : NULL))
		return 0;
	return np_fail(err, -EBUSY, OCCUPIED);
}

static int follow(struct np_primary_conn *conn, struct netpath_error *err)
{
	if (!conn->followed)
		conn->followed = np_watchdog_follow(&conn->checkpointer->standby.watchdog,
						    conn->rpc->peer, conn->primary, true);
	return conn->followed ? 0 : np_fail(err, -EBUSY, OCCUPIED);
}

/* A primary that connects again may have nothing to commit, and is watched all the same. */
static int welcome_back(struct np_primary_conn *conn, struct netpath_error *err)
{
	struct netpath_checkpointer *checkpointer = conn->checkpointer;
	int ret;

	/* Without the lock, which a busy disk can hold for longer than it is expected. */
	conn->followed = np_watchdog_follow(&checkpointer->standby.watchdog, conn->rpc->peer,
					    conn->primary, false);
	if (conn->followed || !conn->log)
		return 0;
	pthread_mutex_lock(&checkpointer->lock);
	ret = judge(conn, err);
	if (!ret && !checkpointer->log->count)
		ret = follow(conn, err);
	pthread_mutex_unlock(&checkpointer->lock);
	return ret;
}

static int add_slot(struct np_primary_conn *conn, struct netpath_error *err)
{
	/* The record's header and ranges are put together around the pages. */
	const struct netpath_range pages = { NP_RECORD_HEADER, NP_PACK_BYTES };
	const struct netpath_key_opts opts = {
		.size = sizeof(opts), .peer = conn->rpc->peer, .ranges = &pages, .nr_ranges = 1
	};
	struct slot slot = {};
	int ret = netpath_bounce_alloc(conn->rpc->ctx, NP_PACK_BUFFER, &slot.bounce, err);

	if (ret)
		return ret;
	ret = netpath_key_create(slot.bounce, NETPATH_KEY_WRITE, &opts, &slot.key, err);
	if (ret)
		netpath_bounce_free(slot.bounce, NULL);
	else
		conn->slots[conn->nr_slots++] = slot;
	return ret;
}

static void drop_slots(struct np_primary_conn *conn, u32 kept)
{
	while (conn->nr_slots > kept) {
		struct slot *slot = &conn->slots[--conn->nr_slots];

		netpath_key_revoke(slot->key);
		netpath_bounce_free(slot->bounce, NULL);
	}
}

static void put_slots(struct np_bytes *reply, const struct np_primary_conn *conn, u32 first)
{
	np_bytes_put(reply, conn->nr_slots - first, 4);
	for (u32 i = first; i < conn->nr_slots; i++)
		np_put_key(reply, conn->slots[i].key);
}

/* By as many as there is memory for. Only the primary that is watched gets any. */
static int grow(struct np_primary_conn *conn, struct np_reader *request, struct netpath_error *err)
{
	u64 count = np_get(request, 4);
	u32 first = conn->nr_slots;

	if (request->bad || count > NP_MAX_SLOTS - first)
		return np_malformed(conn->rpc, err);
	while (conn->followed && count-- && !add_slot(conn, NULL))
		;
	put_slots(np_reply_begin(conn->rpc, 0, NULL), conn, first);
	return np_rpc_send(conn->rpc, err);
}

static void slot_filled(void *data, const struct netpath_event *event)
{
	struct np_reader body = { event->notification, event->notification_length };
	struct np_primary_conn *conn = data;
	u64 slot = np_get(&body, 4);

	if (body.bad || slot >= conn->nr_slots)
		np_rpc_fail(conn->rpc, -EPROTO, "the primary reports a write to no slot");
	else
		conn->slots[slot].full = true;
}

/* PAGES can overtake its bytes. NULL if the connection has failed. */
static u8 *await_slot(struct np_primary_conn *conn, struct np_reader *request)
{
	u64 slot = np_get(request, 4);

	if (request->bad || slot >= conn->nr_slots) {
		np_malformed(conn->rpc, NULL);
		return NULL;
	}
	while (!conn->slots[slot].full && !conn->rpc->failure.code)
		np_rpc_wait(conn->rpc, -1);
	if (!conn->slots[slot].full)
		return NULL;
	conn->slots[slot].full = false;
	return netpath_region_host_address(conn->slots[slot].bounce);
}

static int standby_attach(struct np_primary_conn *conn, struct netpath_error *err)
{
	struct np_rpc_message request;
	struct np_bytes *reply;
	int ret = np_rpc_receive(conn->rpc, -1, &request, err);

	if (ret)
		return ret;
	conn->primary = np_get(&request.body, 8);
	conn->log = np_get(&request.body, 8);
	if (request.type != NP_STANDBY_ATTACH || request.body.bad ||
	    !(conn->primary & NP_PRIMARY_BIT))
		return np_malformed(conn->rpc, err);
	ret = add_slot(conn, err) ?: welcome_back(conn, err);
	reply = np_reply_begin(conn->rpc, ret, err);
	if (!ret) {
		np_bytes_put(reply, conn->checkpointer->standby.watchdog.silence_ms, 4);
		put_slots(reply, conn, 0);
	}
	np_rpc_send(conn->rpc, NULL);
	/* Closing could overtake the refusal, so that is left to the peer. */
	if (ret)
		np_rpc_receive(conn->rpc, -1, &request, NULL);
	return ret;
}

/* A primary that is refused here has changed nothing, and is not watched. */
static int admit(struct np_primary_conn *conn, const struct np_stamp *stamp,
		 const struct np_layout *layout, struct netpath_error *err)
{
	struct np_checkpoint_log *log = conn->checkpointer->log;
	bool holds = log->tenure.holder == conn->primary;
	int ret;

	ret = judge(conn, err) ?: check_room(conn, err);
	/* It may write again what it got no answer for, but nothing of its predecessors'. */
	if (!ret)
		ret = np_transaction_check(log, stamp, layout,
					   holds ? log->tenure.since : NP_REPLACE_NONE, err);
	ret = ret ?: follow(conn, err);
	if (ret)
		return ret;
	np_transaction_abort(log);
	if (!holds)
		ret = np_checkpoint_log_hand_over(log, conn->primary, stamp->epoch, err);
	if (!ret)
		conn->log = log->tenure.log;
	return ret;
}

static int begin(struct np_primary_conn *conn, struct np_reader *request, struct netpath_error *err)
{
	struct np_checkpoint_log *log = conn->checkpointer->log;
	struct np_layout layout = {};
	struct np_stamp stamp;
	int ret;

	/* If this is refused, the pages behind it must not join another checkpoint. */
	if (conn->checkpointer->standby.writer == conn)
		np_transaction_abort(log);
	np_stamp_get(request, &stamp);
	if ((!stamp.parent && np_layout_get(request, &layout)) || request->bad)
		ret = np_fail_nomem(err);
	else
		ret = admit(conn, &stamp, &layout, err);
	if (!ret) {
		conn->checkpointer->standby.writer = conn;
		ret = np_transaction_begin(log, &stamp, &layout, err);
	}
	free(layout.regions);
	return ret;
}

/* The result means nothing if the request is bad. */
static int carry_out(struct np_primary_conn *conn, u64 type, struct np_reader *request, u8 *pages,
		     struct netpath_error *err)
{
	struct np_checkpoint_log *log = conn->checkpointer->log;
	const struct np_checkpoint *transaction = &log->transaction;
	int ret;

	if (type == NP_STANDBY_BEGIN)
		return begin(conn, request, err);
	ret = judge(conn, err);
	if (ret)
		return ret;
	/* The primary sends on until it has the answer to a step that failed. */
	if (!log->in_transaction || conn->checkpointer->standby.writer != conn)
		return np_fail(err, -EINVAL, "no checkpoint of this primary is under way");
	if (type == NP_STANDBY_PAGES) {
		np_pack_get(request, &conn->pack, transaction->layout);
		return request->bad ? 0 : np_transaction_pages(log, &conn->pack, pages, err);
	}
	request->bad |= !transaction->stamp.parent &&
			transaction->bytes != transaction->layout->bytes;
	return request->bad ? 0 : np_transaction_commit(log, err);
}

static int answer(struct np_primary_conn *conn, u64 type, struct np_reader *request,
		  struct netpath_error *err)
{
	struct netpath_checkpointer *checkpointer = conn->checkpointer;
	struct netpath_error why;
	u8 *pages = NULL;
	int status, ret;

	if (type == NP_STANDBY_GROW)
		return grow(conn, request, err);
	if (type == NP_STANDBY_SHRINK) {
		drop_slots(conn, 1);
		return 0;
	}
	if (type < NP_STANDBY_BEGIN || type > NP_STANDBY_COMMIT) {
		np_reply_unknown(conn->rpc);
		return np_rpc_send(conn->rpc, err);
	}
	if (type == NP_STANDBY_PAGES && !(pages = await_slot(conn, request)))
		return np_rpc_poll(conn->rpc, err);
	if (type == NP_STANDBY_BEGIN && !conn->followed)
		np_watchdog_await_turn(&checkpointer->standby.watchdog, conn->primary);
	pthread_mutex_lock(&checkpointer->lock);
	status = carry_out(conn, type, request, pages, &why);
	if (request->bad) {
		ret = np_malformed(conn->rpc, err);
	} else {
		struct np_bytes *reply = np_reply_begin(conn->rpc, status, &why);

		if (!status && type == NP_STANDBY_BEGIN)
			np_bytes_put(reply, conn->log, 8);
		ret = np_rpc_send(conn->rpc, err);
	}
	/* The primary does not wait for this. */
	if (!ret && !status && type == NP_STANDBY_COMMIT)
		np_checkpoint_log_tidy(checkpointer->log);
	pthread_mutex_unlock(&checkpointer->lock);
	return ret;
}

/* Returns whether the primary was alive when the connection ended, and will want another. */
static bool converse(struct np_primary_conn *conn, struct netpath_error *cause)
{
	struct np_rpc_message request;

	while (!np_rpc_receive(conn->rpc, -1, &request, cause)) {
		if (request.type == NP_STANDBY_LEAVE) {
			np_error_set(cause, -ESHUTDOWN, "the primary has closed its checkpointer");
			return false;
		}
		if (answer(conn, request.type, &request.body, cause))
			break;
	}
	np_rpc_shutdown(conn->rpc);
	/* It gives up on a standby that is paused. */
	return conn->rpc->orderly || cause->code == -ETIMEDOUT;
}

static void serve_primary(struct np_rpc *rpc, void *data)
{
	struct np_primary_conn *conn = calloc(1, sizeof(*conn));
	struct netpath_checkpointer *checkpointer = data;
	struct np_standby *standby = &checkpointer->standby;
	struct netpath_error cause;
	bool may_return;

	if (!conn)
		return;
	conn->checkpointer = checkpointer;
	conn->rpc = rpc;
	rpc->max_message = NP_LAYOUT_BYTES;
	rpc->handle = slot_filled;
	rpc->data = conn;
	may_return = !standby_attach(conn, &cause) && converse(conn, &cause);

	pthread_mutex_lock(&checkpointer->lock);
	if (standby->writer == conn) {
		np_transaction_abort(checkpointer->log);
		standby->writer = NULL;
	}
	pthread_mutex_unlock(&checkpointer->lock);
	np_watchdog_lose(&standby->watchdog, rpc->peer, &cause, may_return);

	/* First, so that revoking does not wait for a write that will never end. */
	np_rpc_shutdown(rpc);
	drop_slots(conn, 0);
	free(conn);
}

static int start(struct netpath_checkpointer *checkpointer, const char *address,
		 struct netpath_error *err)
{
	struct np_standby *standby = &checkpointer->standby;
	int ret;

	if (standby->server)
		return np_fail(err, -EALREADY, "the checkpointer is serving already");
	ret = np_checkpoint_log_check_writable(checkpointer->log, err) ?:
		      np_watchdog_start(&standby->watchdog, checkpointer->log->tenure.holder, err);
	if (ret)
		return ret;
	ret = np_rpc_server_start(checkpointer->ctx, address, &np_standby_service, serve_primary,
				  checkpointer, &standby->server, err);
	if (ret < 0) {
		np_watchdog_stop(&standby->watchdog);
		return ret;
	}
	standby->serving = true;
	/* What a primary adds is not this handle's to replace. */
	checkpointer->has_restored = false;
	checkpointer->base = 0;
	return ret;
}

int netpath_checkpoint_serve(struct netpath_checkpointer *checkpointer, const char *address,
			     struct netpath_error *err)
{
	int ret = np_checkpointer_check_local(checkpointer, err);

	if (ret)
		return ret;
	np_standby_reap(checkpointer);
	ret = np_lock_interruptibly(&checkpointer->lock, err);
	if (ret)
		return ret;
	ret = start(checkpointer, address, err);
	pthread_mutex_unlock(&checkpointer->lock);
	return ret;
}

void np_standby_stop(struct netpath_checkpointer *checkpointer)
{
	struct np_standby *standby = &checkpointer->standby;

	if (!standby->serving)
		return;
	standby->serving = false;
	np_watchdog_stop(&standby->watchdog);
	np_rpc_server_yield(standby->server);
	np_transaction_abort(checkpointer->log);
}

int np_standby_take_over(struct netpath_checkpointer *checkpointer, struct netpath_error *err)
{
	struct np_checkpoint_log *log = checkpointer->log;
	int ret;

	/* A log that has never been a standby's stays at version 1. */
	if (log->tenure.holder == NP_HOLDER_LOCAL ||
	    (!log->tenure.holder && !checkpointer->standby.server))
		return 0;
	ret = np_checkpoint_log_hand_over(log, NP_HOLDER_LOCAL, NP_REPLACE_NONE, err);
	/* It connects again, and so learns of this even if it commits only when we are gone. */
	if (!ret)
		np_watchdog_disconnect(&checkpointer->standby.watchdog);
	return ret;
}

void np_standby_reap(struct netpath_checkpointer *checkpointer)
{
	struct np_standby *standby = &checkpointer->standby;
	struct np_rpc_server *stopped = NULL;

	pthread_mutex_lock(&checkpointer->lock);
	if (!standby->serving) {
		stopped = standby->server;
		standby->server = NULL;
	}
	pthread_mutex_unlock(&checkpointer->lock);
	np_rpc_server_stop(stopped);
	np_rpc_server_free(stopped);
}

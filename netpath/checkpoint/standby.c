// SPDX-License-Identifier: MIT
/* A standby: appends one primary's checkpoints to its log, and notices when it is gone. */
#include "checkpoint/checkpointer.h"

/* How long a new primary waits for the old one to be found gone. */
#define SUCCESSION_MS 1000

const struct np_service np_standby_service = { "standby", 1 };

/* One primary's connection. Nothing that it sends is trusted. */
struct visit {
	struct netpath_checkpointer *checkpointer;
	struct np_talk *talk;
	struct np_staging window;
	struct netpath_key *key;
	struct np_pack pack;
};

static void set_state(struct np_standby *standby, enum np_standby_state state,
		      const struct netpath_error *cause)
{
	pthread_mutex_lock(&standby->lock);
	if (standby->state != NP_NOT_SERVING || state == NP_NO_PRIMARY_YET)
		standby->state = state;
	if (cause)
		standby->cause = *cause;
	pthread_cond_broadcast(&standby->changed);
	pthread_mutex_unlock(&standby->lock);
}

/* Under the standby's lock. False once @deadline has passed. */
static bool wait_until(struct np_standby *standby, u64 deadline)
{
	struct timespec until = np_timespec(deadline);

	return !pthread_cond_clockwait(&standby->changed, &standby->lock, CLOCK_MONOTONIC, &until);
}

static int take_place(struct np_standby *standby, struct netpath_error *err)
{
	u64 deadline = np_now() + SUCCESSION_MS * NSEC_PER_MSEC;
	bool is_free;

	pthread_mutex_lock(&standby->lock);
	while (standby->state == NP_PRIMARY_PRESENT && wait_until(standby, deadline))
		;
	is_free = standby->state == NP_NO_PRIMARY_YET || standby->state == NP_PRIMARY_GONE;
	if (is_free)
		standby->state = NP_PRIMARY_PRESENT;
	pthread_mutex_unlock(&standby->lock);
	return is_free ? 0 :
			 np_fail(err, -EBUSY, "the standby has another primary; give each its own");
}

static int attach(struct visit *visit)
{
	struct netpath_key_opts opts = { .size = sizeof(opts), .peer = visit->talk->peer };
	struct np_standby *standby = &visit->checkpointer->standby;
	struct np_reader request;
	struct netpath_error why;
	struct np_bytes *reply;
	int ret = np_talk_receive(visit->talk, -1, &request, NULL);

	if (ret || np_get(&request, 1) != NP_STANDBY_ATTACH)
		return ret ?: np_malformed(visit->talk, NULL);
	ret = np_staging_alloc(&visit->window, visit->talk->ctx, NP_PACK_BUFFER, &why);
	if (!ret)
		ret = netpath_key_create(visit->window.region, NETPATH_KEY_WRITE, &opts,
					 &visit->key, &why);
	ret = ret ?: take_place(standby, &why);
	reply = np_reply_begin(visit->talk, ret, &why);
	if (!ret) {
		np_bytes_put(reply, standby->silence_ms, 4);
		np_put_key(reply, visit->key);
	}
	np_talk_send(visit->talk, NULL);
	/* Closing could overtake the refusal, so that is left to the peer. */
	if (ret)
		np_talk_receive(visit->talk, -1, &request, NULL);
	return ret;
}

static int begin(struct np_history *history, struct np_reader *request, struct netpath_error *err)
{
	struct np_layout layout = {};
	struct np_stamp stamp;
	bool may_rewind;

	np_draft_abort(history);
	np_stamp_get(request, &stamp);
	may_rewind = np_get(request, 1);
	if ((!stamp.parent && np_layout_get(request, &layout)) || request->bad) {
		free(layout.regions);
		return np_fail_nomem(err);
	}
	return np_draft_begin(history, &stamp, &layout, may_rewind, err);
}

/* Under the checkpointer's lock. The result means nothing if the request is bad. */
static int carry_out(struct visit *visit, u64 type, struct np_reader *request,
		     struct netpath_error *err)
{
	struct np_history *history = visit->checkpointer->history;
	const struct np_point *draft = &history->draft;

	if (!visit->checkpointer->standby.server)
		return np_fail(err, -EBUSY, "it has taken over; stop this process");
	if (type == NP_STANDBY_BEGIN)
		return begin(history, request, err);
	request->bad |= !history->drafting;
	if (request->bad)
		return 0;
	if (type == NP_STANDBY_PAGES) {
		np_pack_get(request, &visit->pack, draft->layout);
		return request->bad ?
			       0 :
			       np_draft_pages(history, &visit->pack, visit->window.bytes, err);
	}
	request->bad |= !draft->stamp.parent && draft->bytes != draft->layout->bytes;
	return request->bad ? 0 : np_draft_commit(history, err);
}

static int answer(struct visit *visit, u64 type, struct np_reader *request,
		  struct netpath_error *err)
{
	struct netpath_checkpointer *checkpointer = visit->checkpointer;
	struct netpath_error why;
	int status, ret;

	if (type < NP_STANDBY_BEGIN || type > NP_STANDBY_COMMIT) {
		np_reply_unknown(visit->talk);
		return np_talk_send(visit->talk, err);
	}
	pthread_mutex_lock(&checkpointer->lock);
	status = carry_out(visit, type, request, &why);
	if (request->bad) {
		ret = np_malformed(visit->talk, err);
	} else {
		np_reply_begin(visit->talk, status, &why);
		ret = np_talk_send(visit->talk, err);
	}
	/* The primary does not wait for this. */
	if (!ret && !status && type == NP_STANDBY_COMMIT)
		np_history_tidy(checkpointer->history);
	pthread_mutex_unlock(&checkpointer->lock);
	return ret;
}

/* In several waits, so that a stall of this process counts only as one of them. */
static int receive(struct visit *visit, struct np_reader *request, struct netpath_error *err)
{
	u32 silence_ms = visit->checkpointer->standby.silence_ms;
	u64 heard = visit->talk->heard;

	for (int quiet = 0; quiet < NP_BEATS_PER_SILENCE;) {
		int ret = np_talk_receive(visit->talk, (int)(silence_ms / NP_BEATS_PER_SILENCE),
					  request, err);

		if (ret != -EAGAIN)
			return ret;
		quiet = visit->talk->heard == heard ? quiet + 1 : 1;
		heard = visit->talk->heard;
	}
	return np_fail(err, -ETIMEDOUT, "the primary has been silent for %u ms", silence_ms);
}

static void follow(struct visit *visit, struct netpath_error *cause)
{
	struct np_reader request;

	while (!receive(visit, &request, cause)) {
		u64 type = np_get(&request, 1);

		if (type == NP_STANDBY_LEAVE) {
			np_error_set(cause, -ESHUTDOWN, "the primary has closed its checkpointer");
			return;
		}
		if (answer(visit, type, &request, cause))
			return;
	}
}

static void serve_primary(struct np_talk *talk, void *data)
{
	struct visit *visit = calloc(1, sizeof(*visit));
	struct netpath_checkpointer *checkpointer = data;
	struct netpath_error cause;

	if (!visit)
		return;
	visit->checkpointer = checkpointer;
	visit->talk = talk;
	if (!attach(visit)) {
		follow(visit, &cause);
		pthread_mutex_lock(&checkpointer->lock);
		np_draft_abort(checkpointer->history);
		pthread_mutex_unlock(&checkpointer->lock);
		set_state(&checkpointer->standby, NP_PRIMARY_GONE, &cause);
	}
	/* First, so that revoking does not wait for a write that will never end. */
	np_peer_disconnect(talk->peer);
	netpath_key_revoke(visit->key);
	np_staging_free(&visit->window);
	free(visit);
}

int netpath_checkpoint_serve(struct netpath_checkpointer *checkpointer, const char *address,
			     struct netpath_error *err)
{
	struct np_standby *standby = &checkpointer->standby;
	int ret = np_checkpoint_check_local(checkpointer, err);

	if (ret)
		return ret;
	np_standby_reap(checkpointer);
	pthread_mutex_lock(&checkpointer->lock);
	ret = standby->server || standby->stopped ?
		      np_fail(err, -EALREADY, "the checkpointer is serving already") :
		      np_history_check_writable(checkpointer->history, err);
	if (!ret) {
		set_state(standby, NP_NO_PRIMARY_YET, NULL);
		ret = np_server_start(checkpointer->ctx, address, &np_standby_service,
				      serve_primary, checkpointer, &standby->server, err);
		if (ret < 0)
			set_state(standby, NP_NOT_SERVING, NULL);
	}
	pthread_mutex_unlock(&checkpointer->lock);
	return ret;
}

void np_standby_stop(struct netpath_checkpointer *checkpointer)
{
	struct np_standby *standby = &checkpointer->standby;

	pthread_mutex_lock(&checkpointer->lock);
	if (standby->server) {
		set_state(standby, NP_NOT_SERVING, NULL);
		np_server_stop(standby->server);
		np_draft_abort(checkpointer->history);
		standby->stopped = standby->server;
		standby->server = NULL;
	}
	pthread_mutex_unlock(&checkpointer->lock);
}

void np_standby_reap(struct netpath_checkpointer *checkpointer)
{
	struct np_server *stopped;

	pthread_mutex_lock(&checkpointer->lock);
	stopped = checkpointer->standby.stopped;
	checkpointer->standby.stopped = NULL;
	pthread_mutex_unlock(&checkpointer->lock);
	np_server_free(stopped);
}

int netpath_checkpoint_wait(struct netpath_checkpointer *checkpointer, int timeout_ms,
			    struct netpath_error *cause)
{
	u64 deadline = timeout_ms < 0 ? INT64_MAX : np_now() + timeout_ms * NSEC_PER_MSEC;
	struct np_standby *standby = &checkpointer->standby;
	int ret = -EAGAIN;

	pthread_mutex_lock(&standby->lock);
	while (standby->state != NP_NOT_SERVING && standby->state != NP_PRIMARY_GONE &&
	       wait_until(standby, deadline))
		;
	if (standby->state == NP_NOT_SERVING)
		ret = np_fail(cause, -ENOTCONN, "the checkpointer is no standby; serve first");
	if (standby->state == NP_PRIMARY_GONE)
		ret = 0;
	if (!ret && cause)
		*cause = standby->cause;
	pthread_mutex_unlock(&standby->lock);
	return ret;
}

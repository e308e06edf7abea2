// SPDX-License-Identifier: MIT
/* The sink that is a standby. Pages go from the regions straight into its window. */
#include "checkpoint/checkpointer.h"
#include "system/thread.h"

struct np_primary {
	/* For stopping the heart, which is the thread that sends heartbeats. */
	pthread_mutex_t lock;
	pthread_cond_t stopped;
	bool stopping;

	/* These are set while the heart beats. */
	struct np_talk *talk;
	struct netpath_remote_key *window;
	u32 silence_ms;
	pthread_t heart;

	/* Guards the talk, apart from pings. Nests inside the lock. */
	pthread_mutex_t talking;
	struct netpath_desc descs[NP_PACK_RUNS];
	u8 runs[NP_PACK_RUNS * NP_RUN_BYTES];
	char address[];
};

int np_primary_new(const char *address, struct np_primary **made, struct netpath_error *err)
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
	pthread_mutex_init(&primary->talking, NULL);
	pthread_cond_init(&primary->stopped, NULL);
	memcpy(primary->address, address, strlen(address) + 1);
	*made = primary;
	return 0;
}

static void *beat(void *data)
{
	struct np_primary *primary = data;
	u64 period = primary->silence_ms * NSEC_PER_MSEC / NP_BEATS_PER_SILENCE;

	pthread_setname_np(pthread_self(), "netpath-heart");
	pthread_mutex_lock(&primary->lock);
	while (!primary->stopping) {
		struct timespec next = np_timespec(np_now() + period);

		np_talk_ping(primary->talk);
		/* Or the completions of the pings pile up between checkpoints. */
		if (!pthread_mutex_trylock(&primary->talking)) {
			primary->stopping = np_talk_poll(primary->talk, NULL);
			pthread_mutex_unlock(&primary->talking);
		}
		pthread_cond_clockwait(&primary->stopped, &primary->lock, CLOCK_MONOTONIC, &next);
	}
	pthread_mutex_unlock(&primary->lock);
	return NULL;
}

static void hang_up(struct np_primary *primary)
{
	np_talk_close(primary->talk);
	netpath_remote_key_free(primary->window);
	primary->talk = NULL;
	primary->window = NULL;
}

static void stop_heart(struct np_primary *primary)
{
	pthread_mutex_lock(&primary->lock);
	primary->stopping = true;
	pthread_cond_signal(&primary->stopped);
	pthread_mutex_unlock(&primary->lock);
	pthread_join(primary->heart, NULL);
	primary->stopping = false;
}

void np_primary_free(struct np_primary *primary)
{
	struct np_reader reply;

	if (primary && primary->talk) {
		stop_heart(primary);
		/* Closing could overtake the message. */
		np_talk_begin(primary->talk, NP_STANDBY_LEAVE);
		if (!np_talk_send(primary->talk, NULL))
			np_talk_receive(primary->talk, (int)primary->silence_ms, &reply, NULL);
		hang_up(primary);
	}
	free(primary);
}

static int attach(struct np_primary *primary, struct netpath_ctx *ctx, struct netpath_error *err)
{
	struct np_reader reply;
	int ret =
		np_service_connect(ctx, primary->address, &np_standby_service, &primary->talk, err);

	if (ret)
		return ret;
	np_talk_begin(primary->talk, NP_STANDBY_ATTACH);
	ret = np_request(primary->talk, &reply, err);
	if (!ret) {
		primary->silence_ms = np_get(&reply, 4);
		primary->window = np_get_key(&reply);
		if (reply.bad || primary->silence_ms < NP_MIN_SILENCE_MS ||
		    primary->silence_ms > INT32_MAX)
			ret = np_malformed(primary->talk, err);
	}
	ret = ret ?: np_thread_start(&primary->heart, beat, primary, err);
	if (ret)
		hang_up(primary);
	return ret;
}

/* Send the request that was begun under @talking, and let go of that. */
static int finish_step(struct np_primary *primary, struct netpath_error *err)
{
	struct netpath_error why;
	struct np_reader reply;
	int ret = np_request(primary->talk, &reply, &why);

	pthread_mutex_unlock(&primary->talking);
	if (!ret)
		return 0;
	if (reply.bad) {
		stop_heart(primary);
		hang_up(primary);
	}
	return np_fail(err, ret, "%s standby at %s: %s", reply.bad ? "lost the" : "at the",
		       primary->address, why.message);
}

static int try_begin(struct netpath_checkpointer *checkpointer, const struct np_stamp *stamp,
		     struct netpath_error *err)
{
	struct np_primary *primary = checkpointer->primary;
	int ret = primary->talk ? 0 : attach(primary, checkpointer->ctx, err);
	u8 encoded[NP_STAMP_BYTES], *at = encoded;
	struct np_bytes *request;

	if (ret)
		return ret;
	np_stamp_put(&at, stamp);
	pthread_mutex_lock(&primary->talking);
	request = np_talk_begin(primary->talk, NP_STANDBY_BEGIN);
	np_bytes_append(request, encoded, sizeof(encoded));
	np_bytes_put(request, checkpointer->owns_log, 1);
	if (!stamp->parent)
		np_layout_put(request, &checkpointer->layout);
	return finish_step(primary, err);
}

static int standby_begin(struct netpath_checkpointer *checkpointer, const struct np_stamp *stamp,
			 struct netpath_error *err)
{
	bool was_connected = checkpointer->primary->talk;
	int ret = try_begin(checkpointer, stamp, err);

	/* The standby may have restarted since the last checkpoint. */
	if (ret && ret != -ETIMEDOUT && was_connected && !checkpointer->primary->talk)
		ret = try_begin(checkpointer, stamp, err);
	return ret;
}

/* A failure becomes the talk's, which the next request reports. */
static void write_pages(struct netpath_checkpointer *checkpointer)
{
	struct netpath_transfer_opts opts = { .size = sizeof(opts), .user_data = 1 };
	struct np_primary *primary = checkpointer->primary;
	const struct np_pack *pack = &checkpointer->pack;
	struct netpath_event *completion;
	u64 at = NP_RECORD_HEADER;
	struct netpath_error why;

	for (u32 i = 0; i < pack->count; at += pack->runs[i++].length)
		primary->descs[i] =
			(struct netpath_desc){ checkpointer->tracked[pack->runs[i].region].region,
					       pack->runs[i].offset, primary->window, at,
					       pack->runs[i].length };
	if (netpath_write(primary->talk->peer, primary->descs, pack->count, &opts, &why) < 0) {
		np_talk_fail(primary->talk, why.code, why.message);
		return;
	}
	completion = np_talk_completion(primary->talk, true);
	if (completion && completion->status)
		np_talk_fail(primary->talk, completion->status, completion->reason);
	netpath_event_free(completion);
}

static int standby_pages(struct netpath_checkpointer *checkpointer, struct netpath_error *err)
{
	struct np_primary *primary = checkpointer->primary;
	u8 *at = primary->runs;

	np_pack_put(&at, &checkpointer->pack);
	pthread_mutex_lock(&primary->talking);
	write_pages(checkpointer);
	np_bytes_append(np_talk_begin(primary->talk, NP_STANDBY_PAGES), primary->runs,
			at - primary->runs);
	return finish_step(primary, err);
}

static int standby_commit(struct netpath_checkpointer *checkpointer, struct netpath_error *err)
{
	pthread_mutex_lock(&checkpointer->primary->talking);
	np_talk_begin(checkpointer->primary->talk, NP_STANDBY_COMMIT);
	return finish_step(checkpointer->primary, err);
}

const struct np_sink_ops np_standby_sink = { standby_begin, standby_pages, standby_commit };

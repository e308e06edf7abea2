// SPDX-License-Identifier: MIT
/*
 * Carrying out an order: read its feed chunk by chunk, from one parent after another.
 *
 * A parent's application may change its regions at any time after its own receive. So a relayed
 * chunk counts only if it has the checksum that it had when it reached the parent, and only then
 * is it passed on. The same checksums show whether the regions still hold the base of a delta.
 */
#include "base/interrupt.h"
#include "broadcast/subscriber.h"
#include "rpc/window.h"

/* Giving up on a parent costs little. */
#define PARENT_SILENCE_MS 1000
#define MIN_IN_FLIGHT	  4 /* chunks */

/* From one parent, which may be the publisher. */
struct np_reads {
	struct np_source *source;
	struct np_intake *intake;
	struct np_feed *feed;
	struct np_rpc *rpc;
	const struct np_remote_keyring *keys;
	bool relayed;
	size_t nr_offered; /* chunks that the parent has */
	size_t nr_started;
	u64 in_flight; /* bytes */
	struct np_window window;
	struct netpath_error failure; /* the first */
	u64 *expected; /* a relay's checksum of each chunk */
	struct netpath_desc descs[NP_CHUNK_PICKS];
};

static int tell_publisher(struct np_source *source, u64 type, u64 offer, u64 feed,
			  struct netpath_error *err)
{
	struct np_bytes *message = np_rpc_begin(source->rpc, type);

	np_bytes_put(message, offer, 8);
	np_bytes_put(message, feed, 8);
	return np_rpc_send(source->rpc, err);
}

static void make_ready(struct netpath_subscriber *subscriber, struct np_feed *feed, u64 checksum)
{
	pthread_mutex_lock(&subscriber->lock);
	feed->chunks[feed->nr_ready++].checksum = checksum;
	np_relays_wake(subscriber);
	pthread_mutex_unlock(&subscriber->lock);
}

void np_reads_complete(void *data, const struct netpath_event *event)
{
	struct np_reads *reads = data;
	struct np_feed_chunk *chunk;

	if (event->type != NETPATH_EVENT_COMPLETION)
		return;
	chunk = &reads->feed->chunks[event->user_data - 1];
	chunk->landed = !event->status;
	reads->in_flight -= chunk->bytes;
	np_window_deliver(&reads->window, chunk->bytes, reads->rpc->round_trip, np_now());
	if (event->status && !reads->failure.code)
		np_error_set(&reads->failure, event->status, "%s", event->reason);
}

static void start_read(struct np_reads *reads)
{
	struct netpath_region *const *regions = reads->source->subscriber->holding.regions;
	struct netpath_transfer_opts opts = { .size = sizeof(opts) };
	struct np_feed_chunk *chunk = &reads->feed->chunks[reads->nr_started];
	const struct netpath_pick *pick = reads->feed->picks + chunk->first;
	struct netpath_remote_key *const *keys = reads->keys->keys;

	for (u32 i = 0; i < chunk->count; i++, pick++)
		reads->descs[i] =
			(struct netpath_desc){ regions[pick->region], pick->offset,
					       keys[reads->relayed ? pick->region : pick->source],
					       reads->relayed ? pick->offset : pick->source_offset,
					       pick->length };
	chunk->landed = false;
	opts.user_data = ++reads->nr_started;
	if (netpath_read(reads->rpc->peer, reads->descs, chunk->count, &opts, &reads->failure) < 0)
		return;
	reads->in_flight += chunk->bytes;
	reads->intake->receipt.touched = 1;
}

static void fill_window(struct np_reads *reads)
{
	u64 window = np_window_bytes(&reads->window, reads->rpc->round_trip);

	while (!reads->failure.code && reads->nr_started < reads->nr_offered &&
	       reads->in_flight < window)
		start_read(reads);
}

/* Returns only an error that no other parent would mend. */
static int accept_landed(struct np_reads *reads, struct netpath_error *err)
{
	struct netpath_subscriber *subscriber = reads->source->subscriber;
	struct netpath_receipt *receipt = &reads->intake->receipt;
	struct np_feed *feed = reads->feed;

	while (feed->nr_ready < reads->nr_started && feed->chunks[feed->nr_ready].landed) {
		size_t index = feed->nr_ready;
		u64 checksum;
		int ret;

		ret = np_feed_checksum(feed, index, subscriber->holding.regions, &checksum, err);
		if (ret)
			return ret;
		if (reads->relayed && checksum != reads->expected[index]) {
			np_error_set(&reads->failure, -EBADMSG, "it has changed what it received");
			break;
		}
		receipt->bytes += feed->chunks[index].bytes;
		receipt->relayed_bytes += reads->relayed ? feed->chunks[index].bytes : 0;
		make_ready(subscriber, feed, checksum);
	}
	return 0;
}

static void take_messages(struct np_reads *reads)
{
	struct np_rpc_message message;

	while (reads->rpc->nr_waiting && !np_rpc_receive(reads->rpc, 0, &message, NULL)) {
		if (!reads->relayed)
			np_source_take_offer(reads->source, &message);
		else if (message.type != NP_BROADCAST_HAVE ||
			 message.body.left / 8 > reads->feed->nr_chunks - reads->nr_offered)
			np_malformed(reads->rpc, NULL);
		else
			while (message.body.left >= 8)
				reads->expected[reads->nr_offered++] = np_get(&message.body, 8);
	}
}

/* A publisher whose messages lie unread would in the end give this subscriber up. */
static void listen_to_publisher(struct np_source *source)
{
	struct np_rpc_message message;

	while (!np_rpc_receive(source->rpc, 0, &message, NULL))
		np_source_take_offer(source, &message);
}

/* Until the feed is whole, or the parent has failed. No read is in flight afterwards. */
static int read_chunks(struct np_reads *reads, struct netpath_error *err)
{
	struct np_feed *feed = reads->feed;
	struct np_rpc *rpc = reads->rpc;
	struct np_pulse pulse = {};
	u64 next_tick = 0;
	int ret = 0;

	reads->nr_started = feed->nr_ready;
	reads->window = (struct np_window){ .floor = (u64)MIN_IN_FLIGHT * feed->chunk_bytes };
	for (;;) {
		take_messages(reads);
		fill_window(reads);
		ret = np_interrupted(err) ?: accept_landed(reads, err);
		if (ret || reads->failure.code || rpc->failure.code ||
		    feed->nr_ready == feed->nr_chunks)
			break;
		np_rpc_wait(rpc, NP_BROADCAST_TICK_MS);
		if (!reads->relayed || np_now() < next_tick)
			continue;
		next_tick = np_now() + NP_BROADCAST_TICK_MS * NSEC_PER_MSEC;
		listen_to_publisher(reads->source);
		if (np_pulse_has_stopped(&pulse, rpc, PARENT_SILENCE_MS))
			np_rpc_fail(rpc, -ETIMEDOUT, "it has fallen silent");
	}
	if (reads->relayed)
		np_rpc_shutdown(rpc);
	while (reads->in_flight)
		np_rpc_await(rpc);
	if (!reads->failure.code)
		reads->failure = rpc->failure;
	return ret;
}

static int read_from_publisher(struct np_reads *reads, struct netpath_error *err)
{
	struct np_source *source = reads->source;
	int ret;

	reads->rpc = source->rpc;
	reads->keys = &reads->intake->offer->keys;
	reads->nr_offered = reads->feed->nr_chunks;
	source->reads = reads;
	ret = read_chunks(reads, err);
	source->reads = NULL;
	return ret;
}

static int follow(struct np_reads *reads, u64 parent, struct np_remote_keyring *keys)
{
	struct netpath_error *why = &reads->failure;
	struct np_rpc *rpc = reads->rpc;
	struct np_pulse pulse = {};
	struct np_bytes *request;
	struct np_reader reply;

	/* Its handshake and the greeting take five round trips. */
	if (np_service_greet(
		    rpc, &np_subscriber_service,
		    PARENT_SILENCE_MS + 10 * reads->source->rpc->round_trip / NSEC_PER_MSEC, why))
		return why->code;
	rpc->max_message = NETPATH_MAX_MESSAGE;
	request = np_rpc_begin(rpc, NP_BROADCAST_FOLLOW);
	np_bytes_put(request, parent, 8);
	np_bytes_put(request, reads->intake->id, 8);
	np_bytes_put(request, reads->feed->id, 8);
	np_bytes_put(request, reads->feed->nr_ready, 8);
	np_rpc_send(rpc, NULL);
	while (!rpc->nr_waiting && !rpc->failure.code)
		if (!np_rpc_wait(rpc, NP_BROADCAST_TICK_MS) &&
		    np_pulse_has_stopped(&pulse, rpc, PARENT_SILENCE_MS))
			np_rpc_fail(rpc, -ETIMEDOUT, "it has fallen silent");
	if (np_await_reply(rpc, &reply, why))
		return why->code;
	np_remote_keyring_get(&reply, keys);
	np_rpc_release(rpc);
	for (size_t i = 0; i < reads->feed->nr_picks; i++)
		reply.bad |= reads->feed->picks[i].region >= keys->count;
	return reply.bad ? np_malformed(rpc, why) : 0;
}

static int read_from_relay(struct np_reads *reads, u64 parent, const char *address,
			   struct netpath_error *err)
{
	struct netpath_ctx *ctx = reads->source->subscriber->ctx;
	struct np_remote_keyring keys = {};
	int ret = 0;

	reads->rpc = np_rpc_connect(ctx, address, &reads->failure);
	if (reads->rpc && !follow(reads, parent, &keys)) {
		reads->rpc->handle = np_reads_complete;
		reads->rpc->data = reads;
		reads->keys = &keys;
		reads->nr_offered = reads->feed->nr_ready;
		ret = read_chunks(reads, err);
	}
	np_rpc_close(reads->rpc);
	np_remote_keyring_free(&keys);
	if (!ret && reads->feed->nr_ready < reads->feed->nr_chunks) {
		np_error_set(&reads->failure, reads->failure.code,
			     "left the relay at %s for another: %s", address,
			     reads->failure.message);
		netpath_ctx_log(ctx, NETPATH_LOG_INFO, reads->failure.message);
	}
	return ret;
}

static int join(struct np_reads *reads, u64 *parent, char *address, struct netpath_error *err)
{
	struct np_source *source = reads->source;
	struct np_rpc_message message;
	int ret;

	ret = tell_publisher(source, NP_BROADCAST_JOIN, reads->intake->id, reads->feed->id, err);
	while (!ret) {
		while (!source->rpc->nr_waiting && !source->rpc->failure.code)
			np_rpc_await(source->rpc);
		ret = np_rpc_receive(source->rpc, 0, &message, err);
		if (!ret && message.type == NP_BROADCAST_PARENT) {
			*parent = np_get(&message.body, 8);
			np_copy_printable(address, NETPATH_MAX_BLOB, message.body.at,
					  message.body.left);
			return 0;
		}
		if (!ret)
			np_source_take_offer(source, &message);
	}
	return ret == -EINTR ? ret : np_fail(err, ret, "lost the publisher: %s", err->message);
}

static int read_feed(struct np_source *source, struct np_intake *intake, struct np_feed *feed,
		     struct netpath_error *err)
{
	struct np_reads *reads = calloc(1, sizeof(*reads));
	u64 *expected = calloc(feed->nr_chunks + 1, sizeof(*expected));
	struct netpath_error publisher_failure = {};
	int ret = reads && expected ? 0 : np_fail_nomem(err);

	while (!ret && feed->nr_ready < feed->nr_chunks) {
		char address[NETPATH_MAX_BLOB];
		u64 parent = NP_PARENT_NONE;

		*reads = (struct np_reads){ source, intake, feed, .expected = expected };
		ret = np_interrupted(err) ?: join(reads, &parent, address, err);
		if (ret)
			break;
		reads->relayed = parent > NP_PARENT_PUBLISHER;
		if (reads->relayed) {
			ret = read_from_relay(reads, parent, address, err);
		} else if (parent == NP_PARENT_NONE) {
			ret = np_fail(
				err, -ESTALE,
				"the publisher has stopped waiting, and no subscriber has the bytes any more");
		} else if (publisher_failure.code) {
			ret = np_fail(err, publisher_failure.code,
				      "cannot read from the publisher: %s",
				      publisher_failure.message);
		} else {
			/* It may only have stopped waiting, and then names a relay. */
			ret = read_from_publisher(reads, err);
			publisher_failure = reads->failure;
		}
	}
	free(expected);
	free(reads);
	return ret;
}

static int read_delta(struct np_source *source, struct np_intake *intake, struct netpath_error *err)
{
	struct netpath_subscriber *subscriber = source->subscriber;
	struct np_feed *whole = &intake->whole, delta = {};
	int ret;

	ret = np_feed_init_delta(&delta, whole, &intake->offer->keys, intake->offer->changed, err);
	pthread_mutex_lock(&subscriber->lock);
	intake->delta = delta;
	pthread_mutex_unlock(&subscriber->lock);
	intake->receipt.delta = 1;
	ret = ret ?: read_feed(source, intake, &intake->delta, err);

	/* For the next delta, and for subscribers that lack the base. */
	while (!ret && whole->nr_ready < whole->nr_chunks) {
		u64 checksum;

		ret = np_interrupted(err) ?:
			      np_feed_checksum(whole, whole->nr_ready, subscriber->holding.regions,
					       &checksum, err);
		if (!ret)
			make_ready(subscriber, whole, checksum);
	}
	return ret;
}

int np_intake_run(struct np_source *source, struct np_intake *intake, struct netpath_error *err)
{
	int ret;

	ret = tell_publisher(source, NP_BROADCAST_BEGIN, intake->id, 0, err);
	/* The base has the same picks, so it fits these regions too. */
	if (!ret && intake->base)
		ret = np_feed_is_held(intake->base, source->subscriber->holding.regions, err);
	if (ret < 0)
		return ret;
	return ret ? read_delta(source, intake, err) :
		     read_feed(source, intake, &intake->whole, err);
}

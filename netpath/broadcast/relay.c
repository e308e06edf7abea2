// SPDX-License-Identifier: MIT
/* A parent's side of a chain: it hands out its keys, and names each chunk that it has. */
#include "broadcast/subscriber.h"

#define HAVE_CHUNKS 65536

struct relay {
	struct list_head node;
	struct np_rpc *rpc;
	u64 offer;
	u64 feed;
	size_t next; /* the first chunk that the child has not heard of */
};

void np_relays_wake(struct netpath_subscriber *subscriber)
{
	struct relay *relay;

	list_for_each_entry(relay, &subscriber->relays, node)
		netpath_queue_wake(relay->rpc->queue);
}

/* Under either lock, and valid no longer. */
static const struct np_feed *find_feed(const struct np_holding *holding, const struct relay *relay)
{
	for (size_t i = 0; i < holding->nr_intakes; i++) {
		const struct np_intake *intake = &holding->intakes[i];

		if (intake->id != relay->offer || (intake->finished && intake->failure.code))
			continue;
		if (intake->delta.id == relay->feed)
			return &intake->delta;
		if (intake->whole.id == relay->feed)
			return &intake->whole;
	}
	return NULL;
}

static void announce(struct relay *relay, const struct np_feed *feed)
{
	while (relay->next < feed->nr_ready) {
		struct np_bytes *message = np_rpc_begin(relay->rpc, NP_BROADCAST_HAVE);
		size_t end = min_u64(feed->nr_ready, relay->next + HAVE_CHUNKS);

		while (relay->next < end)
			np_bytes_put(message, feed->chunks[relay->next++].checksum, 8);
		np_rpc_send(relay->rpc, NULL);
	}
}

/*
 * The child finds a changed chunk only by overwriting its own regions, which may hold a version
 * that it still wants. During a receive there is no need to look, and no lock to be had.
 */
static bool is_unchanged(struct netpath_subscriber *subscriber, const struct relay *relay)
{
	const struct np_feed *feed;
	int ret;

	if (pthread_mutex_trylock(&subscriber->call_lock))
		return true;
	feed = find_feed(&subscriber->holding, relay);
	ret = feed ? np_feed_is_held(feed, subscriber->holding.regions, NULL) : 0;
	pthread_mutex_unlock(&subscriber->call_lock);
	return ret > 0;
}

void np_relay_run(struct netpath_subscriber *subscriber, struct np_rpc *rpc,
		  struct np_reader *request)
{
	const struct np_holding *holding = &subscriber->holding;
	struct relay relay = { .rpc = rpc };
	u64 parent = np_get(request, 8);
	const struct np_feed *feed;

	relay.offer = np_get(request, 8);
	relay.feed = np_get(request, 8);
	relay.next = np_get(request, 8);
	/* An address such as 127.0.0.1 can have led the child to the wrong subscriber. */
	if (request->bad || !relay.feed || parent != subscriber->id ||
	    !is_unchanged(subscriber, &relay))
		return;

	pthread_mutex_lock(&subscriber->lock);
	list_add_tail(&relay.node, &subscriber->relays);
	if (find_feed(holding, &relay)) {
		np_bytes_append(np_reply_begin(rpc, 0, NULL), holding->ring.exported.data,
				holding->ring.exported.length);
		np_rpc_send(rpc, NULL);
	}
	/* The child hangs up once it has all, and takes our hanging up for a refusal. */
	while (!rpc->failure.code && (feed = find_feed(holding, &relay))) {
		announce(&relay, feed);
		pthread_mutex_unlock(&subscriber->lock);
		np_rpc_wait(rpc, -1);
		pthread_mutex_lock(&subscriber->lock);
	}
	list_del(&relay.node);
	pthread_cond_broadcast(&subscriber->changed);
	pthread_mutex_unlock(&subscriber->lock);
}

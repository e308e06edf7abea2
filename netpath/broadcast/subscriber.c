// SPDX-License-Identifier: MIT
/* The public calls on a subscriber, and the offers of its publishers. */
#include "base/fork.h"
#include "base/interrupt.h"
#include "base/sized.h"
#include "base/thread.h"
#include "broadcast/subscriber.h"

/* For an answer to arrive, and for children to finish. */
#define LINGER_MS 1000

/* With the lock. False once @deadline has passed, or the caller is interrupted. */
static bool wait_until(struct netpath_subscriber *subscriber, u64 deadline)
{
	u64 now = np_now();
	struct timespec until =
		np_timespec(min_u64(deadline, now + NP_INTERRUPT_SLICE_MS * NSEC_PER_MSEC));

	if (now >= deadline || np_interrupted(NULL))
		return false;
	pthread_cond_timedwait(&subscriber->changed, &subscriber->lock, &until);
	return true;
}

static void put_offer(struct np_offer *offer)
{
	if (!offer || --offer->references)
		return;
	np_remote_keyring_free(&offer->keys);
	free(offer->changed);
	free(offer);
}

static void parse_delta(struct np_reader *body, struct np_offer *offer)
{
	u64 nr_pages = 0;

	offer->base = np_get(body, 8);
	if (body->bad || !offer->base)
		return;
	for (size_t i = 0; i < offer->keys.count && nr_pages <= 8 * body->left; i++)
		nr_pages += np_pages_of(netpath_remote_key_length(offer->keys.keys[i]));
	body->bad |= DIV_ROUND_UP(nr_pages, 8) != body->left;
	offer->changed = malloc(body->left + 1);
	if (offer->changed)
		memcpy(offer->changed, body->at, body->left);
	else
		offer->base = 0;
}

void np_source_take_offer(struct np_source *source, struct np_rpc_message *message)
{
	struct netpath_subscriber *subscriber = source->subscriber;
	struct np_reader *body = &message->body;
	u64 id = np_get(body, 8), length = np_get(body, 4);
	const void *description = np_get_bytes(body, length);
	struct netpath_offer *untold;
	struct np_offer *offer;

	if (message->type != NP_BROADCAST_OFFER || !id || body->bad) {
		np_malformed(source->rpc, NULL);
		return;
	}
	offer = malloc(sizeof(*offer));
	untold = malloc(sizeof(*untold) + length);
	if (!offer || !untold) {
		np_rpc_fail(source->rpc, -ENOMEM, "out of memory");
		free(offer);
		goto out_free;
	}
	*offer = (struct np_offer){ .references = 1, .id = id };
	*untold = (struct netpath_offer){ sizeof(*untold), id,
					  memcpy(untold + 1, description, length), length };
	np_remote_keyring_get(body, &offer->keys);
	parse_delta(body, offer);
	np_rpc_release(source->rpc);
	if (body->bad) {
		np_malformed(source->rpc, NULL);
		put_offer(offer);
		goto out_free;
	}

	pthread_mutex_lock(&subscriber->lock);
	put_offer(source->offer);
	free(source->untold);
	source->offer = offer;
	source->untold = untold;
	source->arrival = ++subscriber->nr_offers;
	pthread_cond_broadcast(&subscriber->changed);
	pthread_mutex_unlock(&subscriber->lock);
	return;

out_free:
	free(untold);
}

static void source_complete(void *data, const struct netpath_event *event)
{
	struct np_source *source = data;

	if (event->user_data == NP_ANSWER_SENT) {
		pthread_mutex_lock(&source->subscriber->lock);
		source->nr_answers--;
		pthread_cond_broadcast(&source->subscriber->changed);
		pthread_mutex_unlock(&source->subscriber->lock);
	} else if (source->reads) {
		np_reads_complete(source->reads, event);
	}
}

/* With the lock, on any thread. @whole is the feed that a confirmation offers to relay. */
static void send_answer(struct np_source *source, u64 offer, u64 whole, const char *refusal)
{
	const struct netpath_transfer_opts opts = { .size = sizeof(opts),
						    .user_data = NP_ANSWER_SENT,
						    .tag = NP_BROADCAST_ANSWER };
	u8 body[2 * sizeof(u64) + NETPATH_MAX_TEXT], *at = body;

	np_put(&at, offer, 8);
	np_put(&at, refusal ? 0 : whole, 8);
	if (refusal)
		np_put_bytes(&at, refusal, strnlen(refusal, NETPATH_MAX_TEXT));
	source->nr_answers += netpath_send(source->rpc->peer, body, at - body, &opts, NULL) > 0;
}

/* Called with the lock, which it drops meanwhile. */
static void carry_out(struct np_source *source, struct np_intake *intake)
{
	struct netpath_subscriber *subscriber = source->subscriber;
	struct netpath_error why;
	int ret;

	pthread_mutex_unlock(&subscriber->lock);
	netpath_interrupt_on(&subscriber->cancelled);
	ret = np_intake_run(source, intake, &why);
	netpath_interrupt_on(NULL);
	pthread_mutex_lock(&subscriber->lock);
	if (ret) {
		np_error_set(&intake->failure, ret, "%s", why.message);
		send_answer(source, intake->id, 0, why.message);
	}
	intake->finished = true;
	source->intake = NULL;
	np_relays_wake(subscriber);
	pthread_cond_broadcast(&subscriber->changed);
}

static void serve_publisher(struct netpath_subscriber *subscriber, struct np_rpc *rpc)
{
	struct np_source source = { .subscriber = subscriber, .rpc = rpc };
	struct np_rpc_message message;

	rpc->max_message = NETPATH_MAX_MESSAGE;
	rpc->handle = source_complete;
	rpc->data = &source;
	np_bytes_put(np_reply_begin(rpc, 0, NULL), subscriber->id, 8);
	np_rpc_send(rpc, NULL);

	pthread_mutex_lock(&subscriber->lock);
	list_add_tail(&source.node, &subscriber->sources);
	while (source.intake || !rpc->failure.code) {
		if (source.intake) {
			carry_out(&source, source.intake);
			continue;
		}
		pthread_mutex_unlock(&subscriber->lock);
		if (!rpc->nr_waiting)
			np_rpc_await(rpc);
		else if (!np_rpc_receive(rpc, 0, &message, NULL))
			np_source_take_offer(&source, &message);
		pthread_mutex_lock(&subscriber->lock);
	}
	list_del(&source.node);
	put_offer(source.offer);
	free(source.untold);
	pthread_cond_broadcast(&subscriber->changed);
	pthread_mutex_unlock(&subscriber->lock);
	rpc->handle = NULL;
}

static void serve(struct np_rpc *rpc, void *subscriber)
{
	struct np_rpc_message first;

	if (np_rpc_receive(rpc, np_patience_ms(rpc->ctx), &first, NULL))
		return;
	if (first.type == NP_BROADCAST_ATTACH)
		serve_publisher(subscriber, rpc);
	else if (first.type == NP_BROADCAST_FOLLOW)
		np_relay_run(subscriber, rpc, &first.body);
}

int netpath_subscriber_create(struct netpath_ctx *ctx, const char *address,
			      struct netpath_subscriber **made, struct netpath_error *err)
{
	struct netpath_subscriber *subscriber = calloc(1, sizeof(*subscriber));
	int ret;

	if (!subscriber)
		return np_fail_nomem(err);
	subscriber->ctx = ctx;
	subscriber->generation = np_fork_generation();
	subscriber->id = np_broadcast_new_id();
	pthread_mutex_init(&subscriber->call_lock, NULL);
	pthread_mutex_init(&subscriber->lock, NULL);
	np_cond_init(&subscriber->changed);
	list_init(&subscriber->sources);
	list_init(&subscriber->relays);
	ret = np_rpc_server_start(ctx, address, &np_subscriber_service, serve, subscriber,
				  &subscriber->server, err);
	if (ret < 0)
		free(subscriber);
	else
		*made = subscriber;
	return ret;
}

void netpath_subscriber_destroy(struct netpath_subscriber *subscriber)
{
	if (!subscriber || subscriber->generation != np_fork_generation())
		return;
	netpath_subscriber_release(subscriber);
	np_rpc_server_stop(subscriber->server);
	np_rpc_server_free(subscriber->server);
	free(subscriber);
}

int netpath_subscriber_poll(struct netpath_subscriber *subscriber, int timeout_ms,
			    struct netpath_offer **offer, struct netpath_error *err)
{
	u64 deadline = timeout_ms < 0 ? UINT64_MAX : np_now() + timeout_ms * NSEC_PER_MSEC;
	struct np_source *source, *oldest = NULL;

	pthread_mutex_lock(&subscriber->lock);
	do {
		list_for_each_entry(source, &subscriber->sources, node)
			if (source->untold && (!oldest || source->arrival < oldest->arrival))
				oldest = source;
	} while (!oldest && wait_until(subscriber, deadline));
	if (oldest) {
		*offer = oldest->untold;
		oldest->untold = NULL;
	}
	pthread_mutex_unlock(&subscriber->lock);
	return oldest ? 0 : np_interrupted(err) ?: np_fail(err, -EAGAIN, "no offer has come");
}

static void free_holding(struct np_holding *holding)
{
	np_keyring_revoke(&holding->ring);
	for (size_t i = 0; i < holding->nr_intakes; i++) {
		np_feed_free(&holding->intakes[i].whole);
		np_feed_free(&holding->intakes[i].delta);
	}
	free(holding->intakes);
	free(holding->regions);
}

/* With both locks. Returns the old one, to be freed without the inner. */
static struct np_holding replace_holding(struct netpath_subscriber *subscriber,
					 struct np_holding holding)
{
	struct np_holding old = subscriber->holding;

	subscriber->holding = holding;
	np_relays_wake(subscriber);
	return old;
}

/* Free the holding even if this fails. */
static int prepare(struct netpath_subscriber *subscriber, struct np_holding *holding,
		   struct netpath_region *const *regions, size_t nr_regions,
		   const struct netpath_order *orders, size_t nr_orders, struct netpath_error *err)
{
	int ret = 0;

	if (!nr_orders || !orders)
		return np_fail(err, -EINVAL, "there is no order; name an offer");
	for (size_t i = 0; i < nr_orders && !ret; i++)
		ret = np_check_picks(subscriber->ctx, regions, nr_regions, orders[i].picks,
				     orders[i].nr_picks, err);
	ret = ret   ?:
		      np_keyring_create(&holding->ring, regions, nr_regions, NETPATH_KEY_READ, NULL,
					err);
	if (ret)
		return ret;
	holding->regions = calloc(nr_regions + 1, sizeof(struct netpath_region *));
	holding->intakes = calloc(nr_orders, sizeof(*holding->intakes));
	if (!holding->regions || !holding->intakes)
		return np_fail_nomem(err);
	for (size_t i = 0; i < nr_regions; i++)
		holding->regions[i] = regions[i];
	for (const struct netpath_order *order = orders; order < orders + nr_orders && !ret;
	     order++) {
		struct np_intake *intake = &holding->intakes[holding->nr_intakes++];

		intake->id = order->offer;
		ret = np_feed_init(&intake->whole, order->picks, order->nr_picks, regions, err);
	}
	return ret;
}

static struct np_source *find_source(struct netpath_subscriber *subscriber, u64 offer)
{
	struct np_source *source, *newest = NULL;

	list_for_each_entry(source, &subscriber->sources, node)
		if (source->offer && source->offer->id == offer)
			newest = source;
	return newest;
}

static const struct np_intake *find_intake(const struct np_holding *holding, u64 offer)
{
	for (size_t i = 0; i < holding->nr_intakes; i++)
		if (holding->intakes[i].id == offer)
			return &holding->intakes[i];
	return NULL;
}

static int check_offers(struct netpath_subscriber *subscriber, const struct np_holding *holding,
			struct netpath_error *err)
{
	for (size_t i = 0; i < holding->nr_intakes; i++) {
		const struct np_intake *intake = &holding->intakes[i];
		const struct np_source *source = find_source(subscriber, intake->id);
		const struct netpath_pick *pick = intake->whole.picks;

		if (!source)
			return np_fail(err, -ESTALE,
				       "the offer was replaced, or its publisher is gone");
		if (find_intake(holding, intake->id) != intake)
			return np_fail(err, -EINVAL, "two orders name one offer; join their picks");
		for (size_t left = intake->whole.nr_picks; left--; pick++)
			if (!np_remote_keyring_covers(&source->offer->keys, pick->source,
						      pick->source_offset, pick->length))
				return np_fail(err, -ERANGE, "a pick lies outside what is offered");
	}
	return 0;
}

/* With both locks: have the sources carry out the holding's intakes, and wait for them. */
static int run_intakes(struct netpath_subscriber *subscriber, const struct np_holding *old,
		       struct netpath_receipt *receipt, struct netpath_error *err)
{
	struct np_intake *const first = subscriber->holding.intakes;
	struct np_intake *const end = first + subscriber->holding.nr_intakes;
	int ret = 0;

	__atomic_store_n(&subscriber->cancelled, 0, __ATOMIC_RELAXED);
	for (struct np_intake *intake = first; intake < end; intake++) {
		struct np_source *source = find_source(subscriber, intake->id);
		const struct np_intake *before = find_intake(old, source->offer->base);

		if (before && before->whole.id == intake->whole.id)
			intake->base = &before->whole;
		intake->offer = source->offer;
		intake->offer->references++;
		source->intake = intake;
		netpath_queue_wake(source->rpc->queue);
	}

	receipt->delta = 1;
	for (struct np_intake *intake = first; intake < end; intake++) {
		while (!intake->finished && wait_until(subscriber, UINT64_MAX))
			;
		if (!intake->finished)
			__atomic_store_n(&subscriber->cancelled, 1, __ATOMIC_RELAXED);
		while (!intake->finished)
			pthread_cond_wait(&subscriber->changed, &subscriber->lock);
		put_offer(intake->offer);
		receipt->bytes += intake->receipt.bytes;
		receipt->relayed_bytes += intake->receipt.relayed_bytes;
		receipt->delta &= intake->receipt.delta;
		receipt->touched |= intake->receipt.touched;
		if (!ret && intake->failure.code)
			ret = np_fail(err, intake->failure.code, "%s", intake->failure.message);
	}
	return ret;
}

int netpath_subscriber_receive(struct netpath_subscriber *subscriber,
			       struct netpath_region *const *regions, size_t nr_regions,
			       const struct netpath_order *orders, size_t nr_orders,
			       struct netpath_receipt *result, struct netpath_error *err)
{
	struct np_holding unused = {}, old = {};
	struct netpath_receipt receipt = {};
	int ret;

	ret = np_sized_deliver(result, &receipt, sizeof(receipt), err) ?:
		      np_lock_interruptibly(&subscriber->call_lock, err);
	if (ret)
		return ret;
	ret = prepare(subscriber, &unused, regions, nr_regions, orders, nr_orders, err);

	pthread_mutex_lock(&subscriber->lock);
	ret = ret ?: check_offers(subscriber, &unused, err);
	if (!ret) {
		old = replace_holding(subscriber, unused);
		ret = run_intakes(subscriber, &old, &receipt, err);
		unused = (struct np_holding){};
		if (ret)
			unused = replace_holding(subscriber, unused);
	}
	pthread_mutex_unlock(&subscriber->lock);

	free_holding(&old);
	free_holding(&unused);
	pthread_mutex_unlock(&subscriber->call_lock);
	np_sized_write(result, &receipt, sizeof(receipt));
	return ret;
}

void netpath_subscriber_answer(struct netpath_subscriber *subscriber, const uint64_t *offers,
			       size_t count, const char *refusal)
{
	u64 deadline = np_now() + LINGER_MS * NSEC_PER_MSEC;
	struct np_source *source;
	u32 nr_answers;

	pthread_mutex_lock(&subscriber->lock);
	for (size_t i = 0; i < count; i++) {
		const struct np_intake *intake = find_intake(&subscriber->holding, offers[i]);

		list_for_each_entry(source, &subscriber->sources, node)
			if (source->offer && source->offer->id == offers[i])
				send_answer(source, offers[i], intake ? intake->whole.id : 0,
					    refusal && !*refusal ? "it refused" : refusal);
	}
	/* The application may exit as soon as this returns. */
	do {
		nr_answers = 0;
		list_for_each_entry(source, &subscriber->sources, node)
			nr_answers += source->nr_answers;
	} while (nr_answers && wait_until(subscriber, deadline));
	pthread_mutex_unlock(&subscriber->lock);
}

void netpath_subscriber_release(struct netpath_subscriber *subscriber)
{
	struct np_holding old;
	u64 deadline;

	pthread_mutex_lock(&subscriber->call_lock);
	pthread_mutex_lock(&subscriber->lock);
	deadline = np_now() + LINGER_MS * NSEC_PER_MSEC;
	while (!list_empty(&subscriber->relays) && wait_until(subscriber, deadline))
		;
	old = replace_holding(subscriber, (struct np_holding){});
	pthread_mutex_unlock(&subscriber->lock);
	free_holding(&old);
	pthread_mutex_unlock(&subscriber->call_lock);
}

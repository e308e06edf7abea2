// SPDX-License-Identifier: MIT
/* The publisher: a thread for each member, and the order of the chains. It moves no byte itself. */
#include "base/address.h"
#include "base/fork.h"
#include "base/interrupt.h"
#include "base/sized.h"
#include "base/thread.h"
#include "broadcast/delta.h"

#define REDIAL_MS 250
/* A connection to a member that is up takes less. */
#define DIAL_MS	   1000
#define SILENCE_MS 5000

/* A member's part in the current publication. */
struct progress {
	bool offered;
	bool begun;
	bool answered;
	struct netpath_error refusal; /* its code is 0 after a confirmation */
	u64 place; /* in the chains: a parent's is lower. 0 while it has nothing to relay */
	u64 feed; /* the one that it has joined */
	u64 whole; /* the one that it has since it confirmed, which after a delta is another */
	u64 below, above; /* the places between them have failed it */
};

struct member {
	struct netpath_publisher *publisher;
	char address[NETPATH_MAX_BLOB];
	pthread_t thread;

	/* Under the publisher's lock. Only the member's thread sets @rpc. */
	struct np_rpc *rpc; /* NULL while it is down */
	struct netpath_error failure; /* why */
	u64 dialed; /* when the last attempt began */
	bool dialing;
	bool silent;
	u64 id; /* the subscriber's; 0 if it has never been up */
	struct progress progress;
};

struct netpath_publisher {
	struct netpath_ctx *ctx;
	unsigned int generation; /* np_fork_generation() of its process */
	u32 flags;
	int closing; /* also interrupts the members' threads while they dial */

	pthread_mutex_t call_lock; /* held during a publication, outside @lock; guards these two */
	struct np_delta delta;
	bool has_published;

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t changed; /* for the caller: any member's state */
	pthread_cond_t redial; /* for members that are down */
	u64 id; /* of the current publication, or 0 */
	struct np_bytes offer;
	bool open; /* its regions can be read */
	u64 last_place;
	size_t nr_members;
	struct member members[];
};

static bool is_closing(const struct netpath_publisher *publisher)
{
	return __atomic_load_n(&publisher->closing, __ATOMIC_RELAXED);
}

static void wait_for(struct netpath_publisher *publisher, pthread_cond_t *cond, u32 ms)
{
	struct timespec until = np_timespec(np_now() + ms * NSEC_PER_MSEC);

	pthread_cond_timedwait(cond, &publisher->lock, &until);
}

/*
 * The nearest member ahead of it, which makes a chain; then the publisher; and last those
 * behind it that have finished, and so cannot be waiting for it. NULL is none of the members.
 */
static const struct member *choose_parent(struct member *child)
{
	const struct netpath_publisher *publisher = child->publisher;
	const struct member *ahead = NULL, *behind = NULL;
	struct progress *ours = &child->progress;

	for (size_t i = 0; i < publisher->nr_members; i++) {
		const struct member *member = &publisher->members[i];
		const struct progress *theirs = &member->progress;

		if (!member->rpc || member->silent || !theirs->place ||
		    (theirs->feed != ours->feed && theirs->whole != ours->feed))
			continue;
		if (theirs->place < ours->below &&
		    (!ahead || theirs->place > ahead->progress.place))
			ahead = member;
		if (theirs->whole && theirs->place > ours->above &&
		    (!behind || theirs->place < behind->progress.place))
			behind = member;
	}
	ours->below = ahead ? ahead->progress.place : 0;
	if (ahead || publisher->open || !behind)
		return ahead;
	ours->above = behind->progress.place;
	return behind;
}

static void answer_join(struct member *member, u64 id, u64 feed)
{
	struct np_bytes *message = np_rpc_begin(member->rpc, NP_BROADCAST_PARENT);
	struct netpath_publisher *publisher = member->publisher;
	struct progress *progress = &member->progress;
	const struct member *parent = NULL;
	bool current = id == publisher->id;

	if (current && !progress->place) {
		progress->place = ++publisher->last_place;
		progress->below = progress->above = progress->place;
		progress->feed = feed;
	}
	if (current)
		parent = choose_parent(member);
	if (parent) {
		np_bytes_put(message, parent->id, 8);
		np_bytes_append(message, parent->address, strlen(parent->address));
	} else {
		np_bytes_put(message,
			     current && publisher->open ? NP_PARENT_PUBLISHER : NP_PARENT_NONE, 8);
	}
	np_rpc_send(member->rpc, NULL);
}

static void take_answer(struct member *member, u64 whole, struct np_reader *refusal)
{
	struct progress *progress = &member->progress;

	progress->answered = true;
	progress->whole = whole;
	progress->refusal.code = refusal->left ? -ECANCELED : 0;
	np_copy_printable(progress->refusal.message, sizeof(progress->refusal.message), refusal->at,
			  refusal->left);
	if (refusal->left)
		progress->place = 0;
	else if (!progress->place)
		progress->place = ++member->publisher->last_place;
}

static void take_message(struct member *member, struct np_rpc_message *message)
{
	u64 id = np_get(&message->body, 8), feed = np_get(&message->body, 8);
	bool current = id == member->publisher->id;

	if (message->body.bad)
		np_rpc_fail(member->rpc, -EPROTO, "the subscriber sent a malformed message");
	else if (message->type == NP_BROADCAST_JOIN)
		answer_join(member, id, feed);
	else if (message->type == NP_BROADCAST_BEGIN && current)
		member->progress = (struct progress){ .offered = true, .begun = true };
	else if (message->type == NP_BROADCAST_ANSWER && current)
		take_answer(member, feed, &message->body);
}

/* Called with the lock, which it drops while it waits. It returns once the connection has failed. */
static void attend(struct member *member)
{
	struct netpath_publisher *publisher = member->publisher;
	struct np_rpc *rpc = member->rpc;
	struct np_rpc_message message;
	struct np_pulse pulse = {};

	while (!rpc->failure.code && !is_closing(publisher)) {
		bool silent;
		int ret;

		if (publisher->id && !member->progress.offered) {
			member->progress.offered = true;
			np_bytes_append(np_rpc_begin(rpc, NP_BROADCAST_OFFER),
					publisher->offer.data, publisher->offer.length);
			np_rpc_send(rpc, NULL);
		}
		pthread_mutex_unlock(&publisher->lock);
		if (!rpc->nr_waiting)
			np_rpc_wait(rpc, NP_BROADCAST_TICK_MS);
		ret = rpc->nr_waiting ? np_rpc_receive(rpc, 0, &message, NULL) : -EAGAIN;
		silent = np_pulse_has_stopped(&pulse, rpc, SILENCE_MS);
		pthread_mutex_lock(&publisher->lock);
		member->silent = silent;
		if (ret)
			continue;
		take_message(member, &message);
		pthread_cond_signal(&publisher->changed);
	}
	member->failure = rpc->failure;
}

static struct np_rpc *dial(struct member *member, u64 *id, struct netpath_error *why)
{
	struct np_reader reply;
	struct np_rpc *rpc;

	if (np_service_connect(member->publisher->ctx, member->address, &np_subscriber_service,
			       &rpc, why))
		return NULL;
	np_rpc_begin(rpc, NP_BROADCAST_ATTACH);
	if (!np_request(rpc, &reply, why)) {
		*id = np_get(&reply, 8);
		if (*id > NP_PARENT_PUBLISHER)
			return rpc;
		np_malformed(rpc, why);
	}
	np_rpc_close(rpc);
	return NULL;
}

static bool has_confirmed(const struct member *member)
{
	return member->progress.answered && !member->progress.refusal.code;
}

static void *run_member(void *data)
{
	struct member *member = data;
	struct netpath_publisher *publisher = member->publisher;

	pthread_setname_np(pthread_self(), "netpath-publish");
	pthread_mutex_lock(&publisher->lock);
	while (!is_closing(publisher)) {
		struct netpath_error why;
		struct np_rpc *rpc;
		u64 id;

		member->dialed = np_now();
		member->dialing = true;
		pthread_mutex_unlock(&publisher->lock);
		/* Only for this: an interruptible wait would sleep through wake_members(). */
		netpath_interrupt_on(&publisher->closing);
		rpc = dial(member, &id, &why);
		netpath_interrupt_on(NULL);
		pthread_mutex_lock(&publisher->lock);
		member->dialing = false;
		if (rpc) {
			/* A confirmation outlasts the connection, but not the process. */
			if (id != member->id || !has_confirmed(member))
				member->progress = (struct progress){};
			member->id = id;
			member->silent = false;
			member->rpc = rpc;
			attend(member);
			member->rpc = NULL;
			pthread_mutex_unlock(&publisher->lock);
			np_rpc_close(rpc);
			pthread_mutex_lock(&publisher->lock);
		} else {
			member->failure = why;
		}
		pthread_cond_signal(&publisher->changed);
		if (!is_closing(publisher))
			wait_for(publisher, &publisher->redial, REDIAL_MS);
	}
	pthread_mutex_unlock(&publisher->lock);
	return NULL;
}

static void wake_members(struct netpath_publisher *publisher)
{
	pthread_cond_broadcast(&publisher->redial);
	for (size_t i = 0; i < publisher->nr_members; i++)
		if (publisher->members[i].rpc)
			netpath_queue_wake(publisher->members[i].rpc->queue);
}

void netpath_publisher_destroy(struct netpath_publisher *publisher)
{
	if (!publisher || publisher->generation != np_fork_generation())
		return;
	pthread_mutex_lock(&publisher->lock);
	__atomic_store_n(&publisher->closing, 1, __ATOMIC_RELAXED);
	wake_members(publisher);
	pthread_mutex_unlock(&publisher->lock);
	for (size_t i = 0; i < publisher->nr_members; i++)
		pthread_join(publisher->members[i].thread, NULL);
	np_delta_free(&publisher->delta);
	free(publisher->offer.data);
	free(publisher);
}

int netpath_publisher_create(struct netpath_ctx *ctx, const char *const *members, size_t count,
			     uint32_t flags, struct netpath_publisher **made,
			     struct netpath_error *err)
{
	struct netpath_publisher *publisher;
	int ret = 0;

	if (flags & ~NETPATH_PUBLISHER_DELTAS)
		return np_fail(err, -EINVAL, "a publisher's flag is unknown to this library");
	if (!count || !members || count > NETPATH_BROADCAST_MAX_MEMBERS)
		return np_fail(err, count && members ? -E2BIG : -EINVAL,
			       "a publisher needs the addresses of 1 to %d subscribers, not %zu",
			       NETPATH_BROADCAST_MAX_MEMBERS, count);
	publisher = calloc(1, sizeof(*publisher) + count * sizeof(*publisher->members));
	if (!publisher)
		return np_fail_nomem(err);
	publisher->ctx = ctx;
	publisher->generation = np_fork_generation();
	publisher->flags = flags;
	pthread_mutex_init(&publisher->call_lock, NULL);
	pthread_mutex_init(&publisher->lock, NULL);
	np_cond_init(&publisher->changed);
	np_cond_init(&publisher->redial);

	for (size_t i = 0; i < count && !ret; i++) {
		struct member *member = &publisher->members[i];
		struct np_host_port parsed;

		ret = np_host_port_parse(&parsed, members[i], err);
		if (!ret)
			np_host_port_format(&parsed, member->address, sizeof(member->address));
		member->publisher = publisher;
		np_error_set(&member->failure, -ETIMEDOUT, "no subscriber at %s has answered",
			     member->address);
	}
	pthread_mutex_lock(&publisher->lock);
	while (publisher->nr_members < count && !ret) {
		struct member *member = &publisher->members[publisher->nr_members];

		ret = np_thread_start(&member->thread, run_member, member, err);
		publisher->nr_members += !ret;
	}
	pthread_mutex_unlock(&publisher->lock);
	if (ret)
		netpath_publisher_destroy(publisher);
	else
		*made = publisher;
	return ret;
}

/* Waiting mends neither a wrong secret nor the address of something else. */
static bool may_come_up(const struct member *member)
{
	int code = member->failure.code;

	return code != -EACCES && code != -EOPNOTSUPP && code != -EPROTONOSUPPORT &&
	       code != -EPROTO;
}

static bool is_awaited(const struct member *member, u64 started, u64 deadline, bool any_begun)
{
	u64 now = np_now();

	if (member->progress.answered)
		return false;
	if (member->rpc)
		return !member->silent && (member->progress.begun || now < deadline);
	if (now >= deadline)
		return false;
	/* It may have come back just now. */
	if (member->dialing ? now - min_u64(member->dialed, started) < DIAL_MS * NSEC_PER_MSEC :
			      member->dialed < started && !member->progress.offered)
		return true;
	return may_come_up(member) &&
	       (!any_begun || (!member->id && !member->publisher->has_published));
}

static int await_members(struct netpath_publisher *publisher, u64 wait_ms,
			 struct netpath_error *err)
{
	u64 started = np_now(), deadline = started + wait_ms * NSEC_PER_MSEC;
	const struct member *end = publisher->members + publisher->nr_members;
	bool any_begun = false;

	while (!np_interrupted(err)) {
		const struct member *member;

		for (member = publisher->members; member < end; member++)
			any_begun |= member->progress.begun || member->progress.answered;
		for (member = publisher->members; member < end; member++)
			if (is_awaited(member, started, deadline, any_begun))
				break;
		if (member == end)
			return 0;
		wait_for(publisher, &publisher->changed, NP_INTERRUPT_SLICE_MS);
	}
	return -EINTR;
}

static struct netpath_error outcome_of(const struct member *member, u64 wait_ms)
{
	struct netpath_error why;

	if (member->progress.answered)
		return member->progress.refusal;
	if (!member->rpc)
		return member->failure;
	if (member->silent)
		np_error_set(&why, -ETIMEDOUT, "it has been silent for %d s", SILENCE_MS / 1000);
	else
		np_error_set(&why, -ETIMEDOUT,
			     "it did not begin to receive this offer within %llu ms", wait_ms);
	return why;
}

/* Takes over @offer. */
static int hold_open(struct netpath_publisher *publisher, u64 id, struct np_bytes offer,
		     u64 wait_ms, struct netpath_error *outcomes, struct netpath_error *err)
{
	int ret, nr_confirmed = 0;

	pthread_mutex_lock(&publisher->lock);
	free(publisher->offer.data);
	publisher->offer = offer;
	publisher->id = id;
	publisher->open = true;
	for (size_t i = 0; i < publisher->nr_members; i++)
		publisher->members[i].progress = (struct progress){};
	wake_members(publisher);

	ret = await_members(publisher, wait_ms, err);

	publisher->open = false;
	publisher->has_published = true;
	for (size_t i = 0; i < publisher->nr_members; i++) {
		outcomes[i] = outcome_of(&publisher->members[i], wait_ms);
		nr_confirmed += !outcomes[i].code;
	}
	pthread_mutex_unlock(&publisher->lock);
	return ret ?: nr_confirmed;
}

int netpath_publish(struct netpath_publisher *publisher, const struct netpath_publication *given,
		    struct netpath_error *outcomes, struct netpath_error *err)
{
	u64 id = np_broadcast_new_id(), wait_ms;
	struct netpath_publication what;
	struct np_bytes offer = {};
	struct np_keyring ring;
	int ret;

	ret = np_opts_read(&what, sizeof(what), given, err);
	if (ret)
		return ret;
	if (!outcomes || (what.description_length && !what.description))
		return np_fail(err, -EINVAL, "the outcomes or the description are NULL");
	if (what.description_length > NETPATH_BROADCAST_MAX_DESCRIPTION)
		return np_fail(err, -E2BIG, "a description of %zu bytes exceeds the limit of %d",
			       what.description_length, NETPATH_BROADCAST_MAX_DESCRIPTION);
	wait_ms = min_u64(what.wait_ms ?: (u64)np_patience_ms(publisher->ctx), UINT32_MAX);
	ret = np_check_picks(publisher->ctx, what.regions, what.nr_regions, NULL, 0, err) ?:
		      np_lock_interruptibly(&publisher->call_lock, err);
	if (ret)
		return ret;
	ret = np_keyring_create(&ring, what.regions, what.nr_regions, NETPATH_KEY_READ, NULL, err);
	if (ret)
		goto out_unlock;

	np_bytes_put(&offer, id, 8);
	np_bytes_put(&offer, what.description_length, 4);
	np_bytes_append(&offer, what.description, what.description_length);
	np_bytes_append(&offer, ring.exported.data, ring.exported.length);
	if (publisher->flags & NETPATH_PUBLISHER_DELTAS)
		ret = np_delta_scan(&publisher->delta, id, what.regions, what.nr_regions, &offer,
				    err);
	else
		np_bytes_put(&offer, 0, 8);
	if (!ret && offer.bad)
		ret = np_fail_nomem(err);
	if (ret)
		free(offer.data);
	else
		ret = hold_open(publisher, id, offer, wait_ms, outcomes, err);
	np_keyring_revoke(&ring);
out_unlock:
	pthread_mutex_unlock(&publisher->call_lock);
	return ret;
}

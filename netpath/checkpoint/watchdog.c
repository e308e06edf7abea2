// SPDX-License-Identifier: MIT
/*
 * Whether a standby's primary is there.
 *
 *	VACANT    The log names no primary, and none has come.
 *	PRESENT   One is connected. Silence, its leave or a hang-up that it does not resume
 *		  make it GONE. If it disconnects without leaving, it was alive, and is EXPECTED.
 *	EXPECTED  Also the state in which a standby starts if its log names a primary.
 *		  That is GONE unless it connects in time.
 *	GONE      What netpath_checkpoint_wait() waits for. A primary may still come.
 *
 * A thread of its own keeps the time, so a busy disk does not matter. It counts its
 * ticks and not the clock, so a pause of this process counts as only one.
 */
#include "base/interrupt.h"
#include "base/thread.h"
#include "checkpoint/checkpointer.h"

/* How long a new primary waits for a connected one to be found gone, which can take a second. */
#define SUCCESSION_MS 1500
/* What a primary that lives needs to resume a connection that a proxy has closed. */
#define RESUME_MS	   100
#define RESUME_ROUND_TRIPS 4

/* For how long a primary that lives can send nothing. */
static u64 patience_ms(const struct np_watchdog *dog, const struct netpath_peer_stats *stats)
{
	u64 round_trip_ms = stats->round_trip_us / 1000;

	if (stats->hang_up == NETPATH_HANG_UP_CLOSE)
		return min_u64(dog->silence_ms, RESUME_MS) + RESUME_ROUND_TRIPS * round_trip_ms;
	/* After a loss, TCP can be silent for a round trip and its timeout. */
	return max_u64(max_u64(dog->silence_ms, stats->failover_ms), 2 * round_trip_ms);
}

static void enter(struct np_watchdog *dog, enum np_primary_state state)
{
	dog->state = state;
	dog->quiet_ms = 0;
	pthread_cond_broadcast(&dog->changed);
}

static void tick(struct np_watchdog *dog, u32 elapsed_ms)
{
	struct netpath_peer_stats stats = { .size = sizeof(stats) };

	dog->quiet_ms += elapsed_ms;
	if (dog->state == NP_PRIMARY_EXPECTED) {
		if (dog->quiet_ms >= dog->silence_ms + NP_RETURN_MS)
			enter(dog, NP_PRIMARY_GONE);
		pthread_cond_broadcast(&dog->changed);
	}
	if (dog->state != NP_PRIMARY_PRESENT)
		return;
	netpath_peer_get_stats(dog->peer, &stats);
	if (stats.arrivals != dog->arrivals)
		dog->quiet_ms = 0;
	dog->arrivals = stats.arrivals;
	if (dog->quiet_ms < patience_ms(dog, &stats))
		return;
	if (stats.hang_up)
		np_error_set(&dog->cause, -ECONNRESET,
			     "the primary went away without saying why; it may have been killed");
	else
		np_error_set(&dog->cause, -ETIMEDOUT, "the primary has been silent for %llu ms",
			     dog->quiet_ms);
	netpath_peer_disconnect(dog->peer);
	dog->peer = NULL;
	enter(dog, NP_PRIMARY_GONE);
}

/* False once @deadline has passed. */
static bool wait_until(struct np_watchdog *dog, u64 deadline)
{
	struct timespec until = np_timespec(deadline);

	return !pthread_cond_timedwait(&dog->changed, &dog->lock, &until);
}

static void *watchdog_run(void *data)
{
	struct np_watchdog *dog = data;
	u32 period_ms = np_beat_ms(dog->silence_ms);

	pthread_setname_np(pthread_self(), "netpath-watch");
	pthread_mutex_lock(&dog->lock);
	while (dog->state != NP_NOT_SERVING)
		if (!wait_until(dog, np_now() + period_ms * NSEC_PER_MSEC))
			tick(dog, period_ms);
	pthread_mutex_unlock(&dog->lock);
	return NULL;
}

int np_watchdog_start(struct np_watchdog *dog, u64 holder, struct netpath_error *err)
{
	int ret;

	pthread_mutex_lock(&dog->lock);
	ret = np_thread_start(&dog->thread, watchdog_run, dog, err);
	if (!ret) {
		dog->peer = NULL;
		dog->primary = holder;
		np_error_set(&dog->cause, -ETIMEDOUT,
			     "the primary has not come back since the standby started");
		enter(dog, holder & NP_PRIMARY_BIT ? NP_PRIMARY_EXPECTED : NP_PRIMARY_VACANT);
	}
	pthread_mutex_unlock(&dog->lock);
	return ret;
}

void np_watchdog_stop(struct np_watchdog *dog)
{
	pthread_mutex_lock(&dog->lock);
	enter(dog, NP_NOT_SERVING);
	pthread_mutex_unlock(&dog->lock);
	pthread_join(dog->thread, NULL);
}

static bool is_same(const struct np_watchdog *dog, u64 primary)
{
	return primary & NP_PRIMARY_BIT && primary == dog->primary;
}

void np_watchdog_await_turn(struct np_watchdog *dog, u64 primary)
{
	u64 deadline = np_now() + SUCCESSION_MS * NSEC_PER_MSEC;

	pthread_mutex_lock(&dog->lock);
	while (!is_same(dog, primary) && dog->state == NP_PRIMARY_PRESENT &&
	       wait_until(dog, deadline))
		;
	while (!is_same(dog, primary) && dog->state == NP_PRIMARY_EXPECTED &&
	       dog->quiet_ms < NP_RETURN_MS)
		pthread_cond_wait(&dog->changed, &dog->lock);
	pthread_mutex_unlock(&dog->lock);
}

bool np_watchdog_follow(struct np_watchdog *dog, struct netpath_peer *peer, u64 primary,
			bool may_succeed)
{
	bool follows;

	pthread_mutex_lock(&dog->lock);
	follows = dog->state != NP_NOT_SERVING &&
		  (is_same(dog, primary) || (may_succeed && dog->state != NP_PRIMARY_PRESENT));
	if (follows) {
		/* It has given that connection up. */
		if (dog->peer)
			netpath_peer_disconnect(dog->peer);
		dog->peer = peer;
		dog->primary = primary;
		enter(dog, NP_PRIMARY_PRESENT);
	}
	pthread_mutex_unlock(&dog->lock);
	return follows;
}

const struct netpath_peer *np_watchdog_peer(struct np_watchdog *dog)
{
	const struct netpath_peer *peer;

	pthread_mutex_lock(&dog->lock);
	peer = dog->peer;
	pthread_mutex_unlock(&dog->lock);
	return peer;
}

void np_watchdog_lose(struct np_watchdog *dog, const struct netpath_peer *peer,
		      const struct netpath_error *cause, bool may_return)
{
	pthread_mutex_lock(&dog->lock);
	if (dog->peer == peer) {
		dog->peer = NULL;
		dog->cause = *cause;
		if (dog->state == NP_PRIMARY_PRESENT)
			enter(dog, may_return ? NP_PRIMARY_EXPECTED : NP_PRIMARY_GONE);
	}
	pthread_mutex_unlock(&dog->lock);
}

void np_watchdog_disconnect(struct np_watchdog *dog)
{
	pthread_mutex_lock(&dog->lock);
	if (dog->peer)
		netpath_peer_disconnect(dog->peer);
	pthread_mutex_unlock(&dog->lock);
}

int netpath_checkpoint_wait(struct netpath_checkpointer *checkpointer, int timeout_ms,
			    struct netpath_error *cause)
{
	u64 deadline = timeout_ms < 0 ? INT64_MAX : np_now() + timeout_ms * NSEC_PER_MSEC;
	struct np_watchdog *dog = &checkpointer->standby.watchdog;
	u64 slice = np_interrupt_flag() ? NP_INTERRUPT_SLICE_MS * NSEC_PER_MSEC : INT64_MAX;
	int ret = -EAGAIN;

	pthread_mutex_lock(&dog->lock);
	while (dog->state != NP_NOT_SERVING && dog->state != NP_PRIMARY_GONE &&
	       np_now() < deadline && ret == -EAGAIN) {
		wait_until(dog, min_u64(deadline, np_now() + slice));
		ret = np_interrupted(cause) ?: -EAGAIN;
	}
	if (dog->state == NP_NOT_SERVING)
		ret = np_fail(cause, -ENOTCONN, "the checkpointer is no standby; serve first");
	if (dog->state == NP_PRIMARY_GONE)
		ret = 0;
	if (!ret && cause)
		*cause = dog->cause;
	pthread_mutex_unlock(&dog->lock);
	return ret;
}

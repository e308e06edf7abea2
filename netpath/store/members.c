// SPDX-License-Identifier: MIT
/*
 * A source is an address as the user gave it. If that is a name, a thread resolves it now and
 * then. Each of its IP addresses is an endpoint, with a thread that probes it while it is not up:
 *
 *	UNKNOWN	 new, or in doubt
 *	UP	 a connection has told its id. Calls use it, and one that loses it makes it DOWN
 *	DOWN	 calls pass it over
 *
 * Endpoints with one id and instance are one server. With one id and two instances, either the
 * server has restarted, or a store was copied. It was copied if both answer at the same time.
 *
 * A call waits at the start, for a moment after the first server has answered. When none is up,
 * or before it removes blocks, it waits for another try of those that fail quickly.
 */
#include <stdio.h>

#include "base/address.h"
#include "base/interrupt.h"
#include "base/parse.h"
#include "base/socket.h"
#include "base/thread.h"
#include "disk/file.h"
#include "store/members.h"

#define RESOLVE_MS   5000
#define MIN_PAUSE_MS 100
#define MAX_PAUSE_MS 1000
/* A try that takes longer to fail is not waited for again. */
#define QUICK_MS 1000
/* For the other servers at the start; and for what is likely the same one, by another family. */
#define GRACE_MS       2000
#define ALIAS_GRACE_MS 250
/* Of the disk, in each timeout, once a call has taken that long. */
#define NR_CHECKS 8
#define MAX_IDLE  16

#define ADDRESS_TEXT (NP_HOST_MAX + 16)

/* What a thread tries again and again. */
struct attempts {
	bool wanted; /* at once */
	bool slow;
	u64 running; /* since when the next one is, or 0 */
	u64 began; /* the last one that has ended, or 0 */
	struct netpath_error error; /* of that one */
};

struct source {
	struct np_members *members;
	struct np_host_port name;
	char text[ADDRESS_TEXT];
	bool started;
	struct attempts attempts;
};

enum state {
	UNKNOWN,
	UP,
	DOWN
};

struct np_store_endpoint {
	struct list_head node;
	struct np_members *members;
	struct source *source;
	char address[ADDRESS_TEXT];
	char label[2 * ADDRESS_TEXT + 4]; /* for messages */
	enum state state;
	bool retired; /* its thread frees it once it has no users */
	bool returned; /* the server has yet to hear that it was missed */
	bool is_copy;
	bool reported; /* that it is down */
	u64 id;
	u64 instance;
	u64 first_seen; /* that instance */
	u64 last_seen;
	struct attempts attempts;
	u32 users;
	u32 nr_idle;
	struct list_head idle;
	struct list_head busy;
};

struct np_members {
	struct netpath_ctx *ctx;
	pthread_mutex_t lock; /* guards the rest, and all sources and endpoints */
	pthread_cond_t changed; /* for calls, and for closing */
	pthread_cond_t work; /* for the threads */
	u32 references; /* the store's, and one for each thread; closing waits for no resolver */
	bool closing;
	u64 first_up;
	u32 nr_endpoints;
	struct list_head endpoints;
	u32 nr_sources;
	struct source sources[];
};

static u64 after_ms(u64 time, u64 ms)
{
	return time + ms * NSEC_PER_MSEC;
}

/* False once @deadline has passed. */
static bool wait_until(pthread_cond_t *cond, struct np_members *members, u64 deadline)
{
	struct timespec until = np_timespec(deadline);

	return !pthread_cond_timedwait(cond, &members->lock, &until);
}

static void unlock_and_put(struct np_members *members)
{
	bool last = !--members->references;

	pthread_mutex_unlock(&members->lock);
	if (last)
		free(members);
}

static int start_thread(struct np_members *members, void *(*run)(void *), void *data,
			struct netpath_error *err)
{
	pthread_t thread;
	int ret = np_thread_start(&thread, run, data, err);

	if (ret)
		return ret;
	pthread_detach(thread);
	members->references++;
	return 0;
}

static void end_attempt(struct np_members *members, struct attempts *attempts, u64 began,
			const struct netpath_error *error)
{
	attempts->began = began;
	attempts->slow = np_now() > after_ms(began, QUICK_MS) || error->code == -ETIMEDOUT;
	attempts->error = *error;
	pthread_cond_broadcast(&members->changed);
}

static void disconnect_all(struct list_head *clients)
{
	struct np_client *client;

	list_for_each_entry(client, clients, node)
		netpath_peer_disconnect(client->rpc->peer);
}

static bool is_up(const struct np_store_endpoint *endpoint)
{
	return endpoint->state == UP && !endpoint->retired;
}

/* Its name has answered, but only in the other family, as "localhost" often does. */
static bool may_be_alias(const struct np_store_endpoint *endpoint)
{
	const struct np_store_endpoint *other;
	bool any = false;

	list_for_each_entry(other, &endpoint->members->endpoints, node) {
		if (other->source != endpoint->source || !is_up(other))
			continue;
		if ((*other->address == '[') == (*endpoint->address == '['))
			return false;
		any = true;
	}
	return any;
}

/* Whether another is up; with @alias, another of the same server. */
static bool has_other(const struct np_store_endpoint *endpoint, bool alias)
{
	const struct np_store_endpoint *other;

	list_for_each_entry(other, &endpoint->members->endpoints, node)
		if (other != endpoint && is_up(other) && (!alias || other->id == endpoint->id))
			return true;
	return false;
}

/* If it was not @connected, its connections may still work, by another NIC. */
static void go_down(struct np_store_endpoint *endpoint, const struct netpath_error *why,
		    bool connected)
{
	struct np_client *client;

	if (why->code == -EINTR || endpoint->state != UP)
		return;
	endpoint->state = DOWN;
	end_attempt(endpoint->members, &endpoint->attempts, np_now(), why);
	/* One timeout does for all calls. */
	list_for_each_entry(client, &endpoint->busy, node)
		if (why->code == -ETIMEDOUT && (connected || !client->connected))
			netpath_peer_disconnect(client->rpc->peer);
	pthread_cond_broadcast(&endpoint->members->work);
}

/* These two drop the lock meanwhile. */
static void close_client(struct np_members *members, struct np_client *client)
{
	list_del(&client->node);
	pthread_mutex_unlock(&members->lock);
	np_rpc_close(client->rpc);
	free(client);
	pthread_mutex_lock(&members->lock);
}

static int open_client(struct np_store_endpoint *endpoint, struct np_client **opened,
		       struct netpath_error *err)
{
	struct np_members *members = endpoint->members;
	struct np_client *client = calloc(1, sizeof(*client));
	u32 patience_ms = np_first_patience_ms(members->ctx);
	int ret;

	/* A call can turn to another address of the server. */
	if (endpoint->state == UP && has_other(endpoint, true))
		patience_ms = min_u64(patience_ms, QUICK_MS);
	if (!client)
		return np_fail_nomem(err);
	client->address = endpoint->label;
	list_init(&client->node);
	pthread_mutex_unlock(&members->lock);
	client->rpc = np_rpc_connect(members->ctx, endpoint->address, err);
	pthread_mutex_lock(&members->lock);
	if (!client->rpc) {
		free(client);
		return err->code;
	}
	client->busy_since = np_now();
	list_add_tail(&client->node, &endpoint->busy);
	if (endpoint->retired)
		netpath_peer_disconnect(client->rpc->peer);
	pthread_mutex_unlock(&members->lock);
	ret = np_service_greet(client->rpc, &np_store_service, patience_ms, err);
	if (ret) {
		np_service_explain(&np_store_service, endpoint->label, err);
	} else {
		np_client_send_view(client, &(struct np_view){}, 0);
		ret = np_client_await_view(client);
		*err = client->loss;
	}
	pthread_mutex_lock(&members->lock);
	client->connected = !ret;
	if (client->loss.code == -ETIMEDOUT)
		go_down(endpoint, err, true);
	if (ret)
		close_client(members, client);
	else
		*opened = client;
	return ret;
}

static void come_up(struct np_store_endpoint *endpoint, const struct np_view_answer *answer,
		    u64 began)
{
	struct np_members *members = endpoint->members;

	if (endpoint->instance != answer->instance)
		endpoint->first_seen = np_now();
	endpoint->last_seen = max_u64(began, endpoint->first_seen);
	endpoint->id = answer->id;
	endpoint->instance = answer->instance;
	members->first_up = members->first_up ?: np_now();
	if (endpoint->state != UP)
		endpoint->returned |= endpoint->state == DOWN ||
				      began > after_ms(members->first_up, GRACE_MS);
	endpoint->state = UP;
	endpoint->reported = false;
	endpoint->attempts.error.code = 0;
	pthread_cond_broadcast(&members->changed);
}

static void release(struct np_store_endpoint *endpoint, struct np_client *client)
{
	if (client->loss.code || endpoint->nr_idle == MAX_IDLE) {
		close_client(endpoint->members, client);
		return;
	}
	/* To the front: the one used last has the largest window. */
	list_del(&client->node);
	list_add_tail(&client->node, endpoint->idle.next);
	endpoint->nr_idle++;
}

static struct np_client *take_idle(struct np_store_endpoint *endpoint)
{
	struct np_client *client = list_pop(&endpoint->idle, struct np_client, node);

	if (!client)
		return NULL;
	client->busy_since = np_now();
	list_add_tail(&client->node, &endpoint->busy);
	endpoint->nr_idle--;
	return client;
}

static void close_idle(struct np_store_endpoint *endpoint)
{
	struct np_client *client;

	/* All first, so that they linger at the same time. */
	disconnect_all(&endpoint->idle);
	while ((client = take_idle(endpoint)))
		close_client(endpoint->members, client);
}

static void probe(struct np_store_endpoint *endpoint)
{
	struct netpath_error why = {};
	struct np_client *client = NULL;
	u64 began = np_now();

	endpoint->attempts.wanted = false;
	endpoint->attempts.running = began;
	close_idle(endpoint);
	open_client(endpoint, &client, &why);
	if (!client) {
		endpoint->state = DOWN;
	} else {
		come_up(endpoint, &client->answer, began);
		release(endpoint, client);
	}
	endpoint->attempts.running = 0;
	end_attempt(endpoint->members, &endpoint->attempts, began, &why);
}

/* A server whose disk hangs still answers pings. It tells a new connection about that. */
static void check_disk(struct np_store_endpoint *endpoint)
{
	struct np_client *oldest = list_first(&endpoint->busy, struct np_client, node),
			 *client = NULL;
	struct np_members *members = endpoint->members;
	struct netpath_error why = {};

	if (endpoint->retired || !oldest ||
	    np_now() < after_ms(oldest->busy_since, np_patience_ms(members->ctx)))
		return;
	open_client(endpoint, &client, &why);
	if (client)
		close_client(members, client);
}

static bool needs_probe(const struct np_store_endpoint *endpoint)
{
	return endpoint->state != UP || endpoint->is_copy;
}

static void *run_endpoint(void *data)
{
	struct np_store_endpoint *endpoint = data;
	struct np_members *members = endpoint->members;
	u64 check_ms = max_u64(np_patience_ms(members->ctx) / NR_CHECKS, MIN_PAUSE_MS);
	u64 pause_ms = MIN_PAUSE_MS, due = 0;

	pthread_setname_np(pthread_self(), "netpath-probe");
	pthread_mutex_lock(&members->lock);
	while (!endpoint->retired || endpoint->users) {
		if (endpoint->retired || !needs_probe(endpoint)) {
			pause_ms = MIN_PAUSE_MS;
			if (!wait_until(&members->work, members, after_ms(np_now(), check_ms)))
				check_disk(endpoint);
		} else if (endpoint->attempts.wanted || !wait_until(&members->work, members, due)) {
			probe(endpoint);
			due = after_ms(np_now(), pause_ms);
			pause_ms = min_u64(2 * pause_ms, MAX_PAUSE_MS);
		}
	}
	close_idle(endpoint);
	list_del(&endpoint->node);
	free(endpoint);
	pthread_cond_broadcast(&members->changed);
	unlock_and_put(members);
	return NULL;
}

static int add_endpoint(struct source *source, const char *address, struct netpath_error *err)
{
	struct np_members *members = source->members;
	struct np_store_endpoint *endpoint;
	int ret;

	list_for_each_entry(endpoint, &members->endpoints, node)
		if (endpoint->source == source && !endpoint->retired &&
		    !strcmp(endpoint->address, address))
			return 0;
	if (members->nr_endpoints == NETPATH_STORE_MAX_SERVERS)
		return np_fail(err, -E2BIG,
			       "with %s a store has more than %d addresses; split the cluster",
			       source->text, NETPATH_STORE_MAX_SERVERS);
	endpoint = calloc(1, sizeof(*endpoint));
	if (!endpoint)
		return np_fail_nomem(err);
	endpoint->members = members;
	endpoint->source = source;
	snprintf(endpoint->address, sizeof(endpoint->address), "%s", address);
	snprintf(endpoint->label, sizeof(endpoint->label),
		 strcmp(address, source->text) ? "%s (%s)" : "%s", source->text, address);
	list_init(&endpoint->idle);
	list_init(&endpoint->busy);
	ret = start_thread(members, run_endpoint, endpoint, err);
	if (ret) {
		free(endpoint);
		return ret;
	}
	list_add_tail(&endpoint->node, &members->endpoints);
	members->nr_endpoints++;
	return 0;
}

/* The calls that are using it may finish. */
static void retire(struct np_store_endpoint *endpoint)
{
	if (endpoint->retired)
		return;
	endpoint->retired = true;
	endpoint->members->nr_endpoints--;
	if (!endpoint->users)
		disconnect_all(&endpoint->busy);
	pthread_cond_broadcast(&endpoint->members->work);
}

static void follow_name(struct source *source, const union np_address *addresses, int count,
			struct netpath_error *err)
{
	struct np_store_endpoint *endpoint;
	char text[NP_ADDRESS_TEXT];

	list_for_each_entry(endpoint, &source->members->endpoints, node) {
		bool stays = endpoint->source != source;

		for (int i = 0; i < count && !stays; i++)
			stays = !strcmp(endpoint->address, np_address_format(&addresses[i], text));
		if (!stays)
			retire(endpoint);
	}
	for (int i = 0; i < count && !err->code; i++)
		add_endpoint(source, np_address_format(&addresses[i], text), err);
	if (err->code && err->code != source->attempts.error.code)
		np_disk_warn(source->members->ctx, "%s", err->message);
}

/* A name that does not resolve keeps the addresses that it had. */
static void *run_source(void *data)
{
	union np_address addresses[NETPATH_STORE_MAX_SERVERS + 1];
	struct source *source = data;
	struct np_members *members = source->members;

	pthread_setname_np(pthread_self(), "netpath-resolve");
	pthread_mutex_lock(&members->lock);
	while (!members->closing) {
		struct netpath_error why = {};
		u64 began = np_now(), due;
		int count;

		source->attempts.wanted = false;
		pthread_mutex_unlock(&members->lock);
		count = np_host_port_resolve(&source->name, addresses, ARRAY_SIZE(addresses), &why);
		pthread_mutex_lock(&members->lock);
		if (count < 0)
			np_service_explain(&np_store_service, source->text, &why);
		else if (!members->closing)
			follow_name(source, addresses, count, &why);
		end_attempt(members, &source->attempts, began, &why);
		due = after_ms(np_now(), count < 0 ? MAX_PAUSE_MS / 2 : RESOLVE_MS);
		while (!members->closing && !source->attempts.wanted &&
		       wait_until(&members->work, members, due))
			;
	}
	unlock_and_put(members);
	return NULL;
}

static bool is_name(const struct source *source)
{
	union np_address address;

	return !np_host_port_is_numeric(&source->name, &address);
}

/* With the first call, so that a client that is never used makes no traffic. */
static int start_sources(struct np_members *members, struct netpath_error *err)
{
	int ret = 0;

	for (u32 i = 0; i < members->nr_sources && !ret; i++) {
		struct source *source = &members->sources[i];

		if (!source->started)
			ret = is_name(source) ? start_thread(members, run_source, source, err) :
						add_endpoint(source, source->text, err);
		source->started = !ret;
	}
	return ret;
}

/* Nobody can tell which of two copies has missed what, so neither is used. */
static void look_for_copy(struct np_store_endpoint *endpoint)
{
	struct np_members *members = endpoint->members;
	bool was_copy = endpoint->is_copy;
	struct np_store_endpoint *other;

	endpoint->is_copy = false;
	list_for_each_entry(other, &members->endpoints, node) {
		if (!is_up(other) || other->id != endpoint->id ||
		    other->instance == endpoint->instance)
			continue;
		if (endpoint->last_seen < other->first_seen) {
			endpoint->state = UNKNOWN;
			endpoint->attempts.wanted = true;
		} else if (other->last_seen >= endpoint->first_seen) {
			endpoint->is_copy = true;
			np_error_set(
				&endpoint->attempts.error, -EEXIST,
				"%s and %s serve copies of one store, so neither is used; stop one, and run 'netpath store format' on it",
				endpoint->label, other->label);
		}
		pthread_cond_broadcast(&members->work);
	}
	if (endpoint->is_copy && !was_copy)
		np_disk_warn(members->ctx, "%s", endpoint->attempts.error.message);
}

static bool has_member(const struct np_view *view, u64 id)
{
	for (u32 i = 0; i < view->nr_members; i++)
		if (view->members[i] == id)
			return true;
	return false;
}

static bool has_endpoint(const struct source *source)
{
	const struct np_store_endpoint *endpoint;

	list_for_each_entry(endpoint, &source->members->endpoints, node)
		if (endpoint->source == source && !endpoint->retired)
			return true;
	return false;
}

static void list_members(struct np_members *members, struct np_membership *membership)
{
	struct np_view *view = &membership->view;
	struct np_store_endpoint *endpoint;

	view->nr_members = view->nr_silent = 0;
	list_for_each_entry(endpoint, &members->endpoints, node)
		if (is_up(endpoint))
			look_for_copy(endpoint);
	list_for_each_entry(endpoint, &members->endpoints, node) {
		if (!is_up(endpoint) || endpoint->is_copy || has_member(view, endpoint->id))
			continue;
		membership->endpoints[view->nr_members] = endpoint;
		membership->flags[view->nr_members] = endpoint->returned ? NP_VIEW_RETURNED : 0;
		view->members[view->nr_members++] = endpoint->id;
	}
	list_for_each_entry(endpoint, &members->endpoints, node)
		view->nr_silent += !endpoint->retired && !has_member(view, endpoint->id) &&
				   !may_be_alias(endpoint);
	for (u32 i = 0; i < members->nr_sources; i++)
		view->nr_silent += !has_endpoint(&members->sources[i]);
}

/* Without the others, the first server to answer would get all blocks. */
static bool is_starting(const struct np_members *members)
{
	const struct np_store_endpoint *endpoint;
	u64 grace_ms = 0;

	for (u32 i = 0; i < members->nr_sources; i++)
		if (is_name(&members->sources[i]) && !members->sources[i].attempts.began)
			grace_ms = GRACE_MS;
	list_for_each_entry(endpoint, &members->endpoints, node)
		if (endpoint->state == UNKNOWN && !endpoint->retired)
			grace_ms = max_u64(grace_ms,
					   may_be_alias(endpoint) ? ALIAS_GRACE_MS : GRACE_MS);
	return np_now() < after_ms(members->first_up, grace_ms);
}

static bool is_unanswered(int code)
{
	return code == -ECONNREFUSED || code == -EHOSTUNREACH || code == -ENETUNREACH ||
	       code == -ETIMEDOUT || code == -ECONNRESET;
}

/* Whether a call that started at @asked waits for the next try, which this then asks for. */
static bool ask_again(struct np_members *members, struct attempts *attempts, u64 asked)
{
	if (attempts->slow || attempts->began >= asked)
		return false;
	if (!attempts->wanted)
		pthread_cond_broadcast(&members->work);
	attempts->wanted = true;
	return true;
}

/* A server that has started again may already be in use, and must not miss a change unawares. */
static bool is_outdated(struct np_members *members, u64 asked)
{
	struct np_store_endpoint *endpoint;
	bool any = false;

	list_for_each_entry(endpoint, &members->endpoints, node) {
		u64 running = endpoint->attempts.running ?: np_now();

		if (endpoint->state == DOWN && !endpoint->retired && !may_be_alias(endpoint) &&
		    np_now() < after_ms(running, QUICK_MS))
			any |= ask_again(members, &endpoint->attempts, asked);
	}
	return any;
}

static bool is_hopeful(struct np_members *members, struct attempts *attempts, u64 asked)
{
	u64 wait_ms = np_first_patience_ms(members->ctx) - np_patience_ms(members->ctx);

	if (!attempts->began)
		return true;
	if (wait_ms && is_unanswered(attempts->error.code))
		return np_now() < after_ms(asked, wait_ms);
	return ask_again(members, attempts, asked);
}

/* An answer tells more than a refusal, and that more than silence. */
static int rank_of(int code)
{
	return !code ? 0 : !is_unanswered(code) ? 3 : code == -ECONNREFUSED ? 2 : 1;
}

static void keep_best(struct netpath_error *best, const struct netpath_error *error)
{
	if (rank_of(error->code) > rank_of(best->code))
		*best = *error;
}

/* With no server up: 0 if it is worth waiting, or else why there is none. */
static int check_hope(struct np_members *members, u64 asked, struct netpath_error *err)
{
	struct netpath_error best = {};
	struct np_store_endpoint *endpoint;
	bool hope = false;

	list_for_each_entry(endpoint, &members->endpoints, node) {
		if (endpoint->retired)
			continue;
		hope |= is_hopeful(members, &endpoint->attempts, asked) ||
			endpoint->state == UNKNOWN;
		keep_best(&best, &endpoint->attempts.error);
	}
	for (u32 i = 0; i < members->nr_sources; i++) {
		struct source *source = &members->sources[i];

		if (!is_name(source))
			continue;
		/* A resolver has no deadline of its own. */
		if (np_now() > after_ms(asked, np_first_patience_ms(members->ctx)) &&
		    source->attempts.began < asked) {
			np_error_set(
				&source->attempts.error, -ETIMEDOUT,
				"no store at %s: the name does not resolve in time; check the name server",
				source->text);
			end_attempt(members, &source->attempts, asked, &source->attempts.error);
		}
		hope |= is_hopeful(members, &source->attempts, asked);
		keep_best(&best, &source->attempts.error);
	}
	return hope ? 0 : np_fail(err, best.code ?: -ENOTCONN, "%s", best.message);
}

/* Calls go on without them, so nothing else would tell. */
static void report_absent(struct np_members *members, const struct np_membership *membership)
{
	struct np_store_endpoint *endpoint;

	list_for_each_entry(endpoint, &members->endpoints, node) {
		if (endpoint->state != DOWN || endpoint->retired || endpoint->reported ||
		    has_member(&membership->view, endpoint->id) || may_be_alias(endpoint))
			continue;
		endpoint->reported = true;
		np_disk_warn(members->ctx, "going on without one of the store's servers: %s",
			     endpoint->attempts.error.message);
	}
}

int np_members_get(struct np_members *members, bool fresh, struct np_membership *membership,
		   struct netpath_error *err)
{
	u64 asked = np_now();
	int ret;

	pthread_mutex_lock(&members->lock);
	ret = start_sources(members, err);
	while (!ret) {
		list_members(members, membership);
		if (!membership->view.nr_members)
			ret = check_hope(members, asked, err);
		else if (!is_starting(members) && !(fresh && is_outdated(members, asked)))
			break;
		ret = ret ?: np_interrupted(err);
		if (!ret)
			wait_until(&members->changed, members,
				   after_ms(np_now(), NP_INTERRUPT_SLICE_MS));
	}
	if (!ret)
		report_absent(members, membership);
	for (u32 i = 0; !ret && i < membership->view.nr_members; i++)
		membership->endpoints[i]->users++;
	pthread_mutex_unlock(&members->lock);
	return ret;
}

void np_members_put(struct np_members *members, struct np_membership *membership)
{
	pthread_mutex_lock(&members->lock);
	for (u32 i = 0; i < membership->view.nr_members; i++) {
		struct np_store_endpoint *endpoint = membership->endpoints[i];

		endpoint->returned &= !(membership->flags[i] & NP_VIEW_RETURNED);
		if (--endpoint->users || !endpoint->retired)
			continue;
		disconnect_all(&endpoint->busy);
		pthread_cond_broadcast(&members->work);
	}
	pthread_mutex_unlock(&members->lock);
}

void np_store_endpoint_fail(struct np_store_endpoint *endpoint, struct netpath_error *why)
{
	pthread_mutex_lock(&endpoint->members->lock);
	if (endpoint->state == DOWN && why->code != -EINTR)
		*why = endpoint->attempts.error;
	go_down(endpoint, why, true);
	pthread_mutex_unlock(&endpoint->members->lock);
}

struct np_client *np_store_endpoint_reuse(struct np_store_endpoint *endpoint, u64 id)
{
	struct np_client *client;

	pthread_mutex_lock(&endpoint->members->lock);
	while ((client = endpoint->state == UP && endpoint->id == id ? take_idle(endpoint) :
								       NULL) &&
	       (client->answer.id != id || np_rpc_poll(client->rpc, NULL)))
		close_client(endpoint->members, client);
	pthread_mutex_unlock(&endpoint->members->lock);
	return client;
}

static bool has_connection(const struct np_store_endpoint *endpoint)
{
	const struct np_client *client;

	list_for_each_entry(client, &endpoint->busy, node)
		if (client->connected)
			return true;
	return endpoint->nr_idle;
}

int np_store_endpoint_connect(struct np_store_endpoint *endpoint, u64 id, struct np_client **opened,
			      struct netpath_error *err)
{
	struct np_members *members = endpoint->members;
	struct np_client *client = NULL;
	u64 began = np_now();

	pthread_mutex_lock(&members->lock);
	if (endpoint->state == DOWN)
		*err = endpoint->attempts.error;
	/* A lone server keeps the connections that it has. */
	else if (open_client(endpoint, &client, err) &&
		 (has_other(endpoint, false) || !np_error_is_silence(err->code) ||
		  !has_connection(endpoint)))
		go_down(endpoint, err, false);
	if (client)
		come_up(endpoint, &client->answer, began);
	if (client && client->answer.id != id) {
		release(endpoint, client);
		client = NULL;
		np_error_set(err, -ECONNRESET, "the store at %s keeps being replaced by another",
			     endpoint->label);
	}
	pthread_mutex_unlock(&members->lock);
	*opened = client;
	return client ? 0 : err->code;
}

void np_store_endpoint_release(struct np_store_endpoint *endpoint, struct np_client *client)
{
	pthread_mutex_lock(&endpoint->members->lock);
	release(endpoint, client);
	pthread_mutex_unlock(&endpoint->members->lock);
}

/* Returns how many there are. @sources may be NULL. */
static int parse_list(const char *list, struct source *sources, struct netpath_error *err)
{
	char text[2 * ADDRESS_TEXT];
	struct np_host_port name;
	int count = 0;

	while (np_parse_next_name(&list, text, sizeof(text))) {
		const char *start = text;
		int ret;

		if (!np_trim(&start, strlen(text)))
			continue;
		ret = np_host_port_parse(&name, text, err);
		if (ret)
			return ret;
		if (count == NETPATH_STORE_MAX_SERVERS)
			return np_fail(err, -E2BIG,
				       "a store has at most %d addresses; split the cluster",
				       NETPATH_STORE_MAX_SERVERS);
		if (sources) {
			sources[count].name = name;
			np_host_port_format(&name, sources[count].text, sizeof(sources->text));
		}
		count++;
	}
	return count ?: np_host_port_parse(&name, "", err);
}

int np_store_check_addresses(const char *addresses, struct netpath_error *err)
{
	int count = parse_list(addresses ?: "", NULL, err);

	return count < 0 ? count : 0;
}

int np_members_new(struct netpath_ctx *ctx, const char *addresses, struct np_members **made,
		   struct netpath_error *err)
{
	int count = parse_list(addresses ?: "", NULL, err);
	struct np_members *members;

	if (count < 0)
		return count;
	members = calloc(1, sizeof(*members) + count * sizeof(*members->sources));
	if (!members)
		return np_fail_nomem(err);
	members->ctx = ctx;
	pthread_mutex_init(&members->lock, NULL);
	np_cond_init(&members->changed);
	np_cond_init(&members->work);
	members->references = 1;
	list_init(&members->endpoints);
	members->nr_sources = parse_list(addresses ?: "", members->sources, err);
	for (int i = 0; i < count; i++)
		members->sources[i].members = members;
	*made = members;
	return 0;
}

void np_members_free(struct np_members *members)
{
	struct np_store_endpoint *endpoint;

	pthread_mutex_lock(&members->lock);
	members->closing = true;
	list_for_each_entry(endpoint, &members->endpoints, node)
		retire(endpoint);
	pthread_cond_broadcast(&members->work);
	while (!list_empty(&members->endpoints))
		pthread_cond_wait(&members->changed, &members->lock);
	unlock_and_put(members);
}

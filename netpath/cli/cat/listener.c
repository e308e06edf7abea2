// SPDX-License-Identifier: MIT
#include <sodium.h>
#include <stdio.h>
#include <unistd.h>

#include "base/socket.h"
#include "cli/cat/listener.h"
#include "nic/pool_size.h"

#define HUGE_PAGE (2 * MiB)

/* The least that keeps TCP moving. */
#define MIN_PAGES 128

static bool has_large_pages(const struct listener *listener)
{
	return listener->page_size > (u64)sysconf(_SC_PAGESIZE);
}

static int alloc_pool(struct listener *listener, struct np_buffer *buffer,
		      struct netpath_error *err)
{
	const struct cat_options *options = &listener->cat->options;
	u64 step = has_large_pages(listener) ? HUGE_PAGE : listener->page_size;
	u64 size = round_up_u64(options->pool_size ?: np_pool_modest_size(&listener->limits), step);
	int ret = np_buffer_alloc(buffer, &listener->cat->device, size, NP_FOR_POOL, err);

	if (ret)
		return ret;
	ret = np_buffer_check_page_size(buffer, listener->page_size, err);
	if (ret)
		np_buffer_free(buffer);
	return ret;
}

/* Random, and none is zero, all ones, or a byte that UTF-8 text begins with. */
static void choose_marks(struct listener *listener)
{
	randombytes_buf(listener->marks, sizeof(listener->marks));
	for (size_t i = 0; i < sizeof(listener->marks); i++)
		listener->marks[i] = 0x80 | (listener->marks[i] & 0x3f);
}

/* A raw stream has no probes, so lost writes show only by what they leave in place. */
static int mark_pool(struct listener *listener, const struct np_buffer *pool,
		     struct netpath_error *err)
{
	struct cat *cat = listener->cat;

	if (cat->options.role == CAT_PROBE)
		return 0;
	for (u64 at = 0; at < CAT_BATCH; at += LISTENER_MARKS)
		memcpy(cat->bounce.addr + at, listener->marks, LISTENER_MARKS);
	for (u64 at = 0; at < pool->size; at += CAT_BATCH) {
		struct np_copy copy = { &cat->bounce, pool, 0, at,
					min_u64(CAT_BATCH, pool->size - at) };

		if (np_job_add(&cat->job, &copy))
			return np_fail_nomem(err);
	}
	return cat_run_copies(cat, err);
}

static int check_room(struct listener *listener, const struct listener_pool *pool, u64 pages_out,
		      struct netpath_error *err)
{
	struct np_pool_fit fit = { &listener->cat->link, &listener->limits, pool->buffer.size,
				   listener->page_size, MIN_PAGES };
	int pages = np_pool_room(&fit, pages_out, err);

	if (pages < 0)
		return pages;
	listener->room = min_u64(listener->room, pages * listener->page_size);
	return 0;
}

/* With -n nothing is claimed, and the queue is the last one unless -t names it. */
static int choose_as_found(const struct np_link *link, struct listener_pool *pool,
			   struct netpath_error *err)
{
	struct np_queues queues;
	int ret = np_rx_queues(link->ifindex, &queues);

	if (ret)
		return np_fail(err, ret, "cannot list the queues of %s: %s", link->name,
			       np_strerror(ret));
	if (pool->queue == NP_ANY_QUEUE)
		pool->queue = queues.count - 1;
	if (pool->queue >= queues.count || queues.taken[pool->queue])
		return np_fail(
			err, -EBUSY,
			"receive queue %u of %s is not free; choose an unbound one below %u with -t and -q",
			pool->queue, link->name, queues.count);
	return 0;
}

/* Gets a queue and memory, and leaves the NIC alone. */
static int add_pool(struct listener *listener, struct netpath_error *err)
{
	const struct cat_options *options = &listener->cat->options;
	struct listener_pool *pool = &listener->pools[listener->nr_pools];
	int ret;

	pool->queue = options->first_queue + listener->nr_pools;
	ret = cli_check_interrupted(err) ?: alloc_pool(listener, &pool->buffer, err);
	if (ret)
		return ret;
	listener->nr_pools++;
	ret = options->skip_setup ? choose_as_found(&listener->cat->link, pool, err) :
				    np_nic_claim_queue(&listener->nic, &pool->queue, err);
	if (!ret)
		ret = check_room(listener, pool, 0, err);
	return ret ?: mark_pool(listener, &pool->buffer, err);
}

static int bind_pool(struct listener *listener, u32 index, struct netpath_error *err)
{
	/* Older kernels and some drivers refuse to be told even the default size. */
	u32 page_size = has_large_pages(listener) ? listener->page_size : 0;
	struct np_binding *binding = &listener->bindings[index];
	struct listener_pool *pool = &listener->pools[index];
	int dmabuf = pool->buffer.dmabuf, ret;

	if (listener->cat->options.skip_setup)
		ret = np_bind_rx(binding, &listener->cat->link, pool->queue, dmabuf, page_size,
				 err);
	else
		ret = np_nic_bind(&listener->nic, binding, pool->queue, dmabuf, page_size, err);
	return ret ?: check_room(listener, pool, np_binding_pages_out(binding), err);
}

static int add_pools(struct listener *listener, struct netpath_error *err)
{
	u64 count = listener->cat->options.nr_queues;
	int ret;

	listener->pools = calloc(count, sizeof(*listener->pools));
	listener->bindings = calloc(count, sizeof(*listener->bindings));
	if (!listener->pools || !listener->bindings)
		return np_fail_nomem(err);
	ret = np_rx_limits_get(&listener->nic.ethtool, &listener->limits, err);
	while (!ret && listener->nr_pools < count)
		ret = add_pool(listener, err);
	for (u32 i = 0; !ret && i < count; i++)
		ret = cli_check_interrupted(err) ?: bind_pool(listener, i, err);
	return ret;
}

static int steer(struct listener *listener, struct netpath_error *err)
{
	if (listener->cat->options.skip_setup)
		return 0;
	listener->rule.queue = listener->pools->queue;
	return np_nic_steer(&listener->nic, &listener->rule, err);
}

int listener_open(struct listener *listener, struct cat *cat, struct netpath_error *err)
{
	const struct cat_options *options = &cat->options;
	int ret;

	*listener = (struct listener){
		.cat = cat,
		.rule = { .remote = options->client, .location = NP_RULE_NOWHERE },
		.page_size = max_u64(options->page_size, sysconf(_SC_PAGESIZE)),
		.room = UINT64_MAX,
	};
	if (sodium_init() < 0)
		return np_fail(err, -EIO,
			       "libsodium cannot start; the system has no random source");
	choose_marks(listener);
	/* The port comes first: steering another program's would break that program. */
	listener->fd = np_socket_bind(&options->server, "listen on", err);
	if (listener->fd < 0)
		return listener->fd;
	np_address_local(listener->fd, &listener->rule.local);

	ret = options->skip_setup ? np_ethtool_open(&listener->nic.ethtool, &cat->link, err) :
				    np_nic_open(&listener->nic, &cat->link, true, err);
	if (ret) {
		close(listener->fd);
		return ret;
	}
	ret = add_pools(listener, err) ?: steer(listener, err);
	if (ret)
		listener_close(listener, ret, err);
	return ret;
}

void listener_narrow(struct listener *listener, int fd)
{
	struct np_rule exact = listener->rule;

	if (exact.location == NP_RULE_NOWHERE || !np_address_is_wildcard(&exact.remote) ||
	    np_address_local(fd, &exact.local) || np_address_remote(fd, &exact.remote) ||
	    exact.local.any.sa_family != listener->rule.local.any.sa_family)
		return;
	/* The new rule comes first, so that no packet misses the pool. */
	if (np_nic_steer(&listener->nic, &exact, NULL))
		return;
	np_nic_unsteer(&listener->nic, &listener->rule, NULL);
	listener->rule = exact;
}

int listener_close(struct listener *listener, int result, struct netpath_error *err)
{
	bool as_found = listener->cat->options.skip_setup;
	struct netpath_error failure;

	/* Closing the NIC tries again if this fails. */
	if (listener->rule.location != NP_RULE_NOWHERE)
		np_nic_unsteer(&listener->nic, &listener->rule, NULL);
	close(listener->fd);
	if (as_found)
		np_unbind_rx(&listener->nic.ethtool, listener->bindings, listener->nr_pools);
	else
		np_nic_unbind(&listener->nic, listener->bindings, listener->nr_pools);
	while (listener->nr_pools)
		np_buffer_free(&listener->pools[--listener->nr_pools].buffer);
	free(listener->bindings);
	free(listener->pools);
	if (as_found)
		np_ethtool_close(&listener->nic.ethtool);
	if (as_found || !np_nic_close(&listener->nic, &failure))
		return result;

	np_error_set(&failure, failure.code,
		     "%s was not restored (%s); 'netpath doctor --fix' tries again",
		     listener->cat->link.name, failure.message);
	if (!result)
		return np_fail(err, failure.code, "%s", failure.message);
	fprintf(stderr, "netpath: warning: %s\n", failure.message);
	return result;
}

struct listener_pool *listener_find(const struct listener *listener, u32 binding_id)
{
	for (u32 i = 0; i < listener->nr_pools; i++)
		if (listener->bindings[i].id == binding_id)
			return &listener->pools[i];
	return NULL;
}

bool listener_is_unwritten(const struct listener *listener, u64 offset, const void *bytes,
			   size_t length)
{
	for (size_t i = 0; i < length; i++)
		if (((const u8 *)bytes)[i] != listener->marks[(offset + i) % LISTENER_MARKS])
			return false;
	return true;
}

const char *listener_explain_miss(const struct listener *listener, const union np_address *peer)
{
	const union np_address *client = &listener->rule.remote;
	u16 port = np_address_port(client);

	if (listener->cat->options.skip_setup)
		return "with -n, check that a rule of yours steers the connection to a bound queue";
	if (peer->any.sa_family != client->any.sa_family)
		return "the rule steers only IPv6, so give -s an IPv4 address for this peer";
	if ((!np_address_is_wildcard(client) && !np_address_same_ip(client, peer)) ||
	    (port && port != np_address_port(peer)))
		return "the peer does not send from the address of -c and the port of -p; make it, or drop -c";
	if (!np_rule_present(&listener->nic.ethtool, &listener->rule))
		return "the steering rule is gone; look in 'dmesg' for a reset of the NIC, or for a program that changes ntuple rules";
	return "the NIC did not split those packets, or they came by another interface than -f";
}

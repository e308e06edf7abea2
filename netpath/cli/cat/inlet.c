// SPDX-License-Identifier: MIT
#include <sodium.h>
#include <stdio.h>
#include <unistd.h>

#include "base/socket.h"
#include "cli/cat/inlet.h"
#include "nic/pool_size.h"

#define HUGE_PAGE (2 * MiB)

/* The least that keeps TCP moving. */
#define MIN_PAGES 128

static bool has_large_pages(const struct inlet *inlet)
{
	return inlet->page_size > (u64)sysconf(_SC_PAGESIZE);
}

static int alloc_pool(struct inlet *inlet, struct np_buffer *buffer, struct netpath_error *err)
{
	const struct cat_options *options = &inlet->cat->options;
	u64 step = has_large_pages(inlet) ? HUGE_PAGE : inlet->page_size;
	u64 size = round_up_u64(options->pool_size ?: np_pool_default_size(&inlet->limits), step);
	int ret = np_buffer_alloc(buffer, &inlet->cat->device, size, NP_FOR_POOL, err);

	if (ret)
		return ret;
	ret = np_buffer_check_page_size(buffer, inlet->page_size, err);
	if (ret)
		np_buffer_free(buffer);
	return ret;
}

/* Random, and none is zero, all ones, or a byte that UTF-8 text begins with. */
static void choose_marks(struct inlet *inlet)
{
	randombytes_buf(inlet->marks, sizeof(inlet->marks));
	for (size_t i = 0; i < sizeof(inlet->marks); i++)
		inlet->marks[i] = 0x80 | (inlet->marks[i] & 0x3f);
}

/* A raw stream has no probes, so lost writes show only by what they leave in place. */
static int mark_pool(struct inlet *inlet, const struct np_buffer *pool, struct netpath_error *err)
{
	struct cat *cat = inlet->cat;

	if (cat->options.role == CAT_PROBE)
		return 0;
	for (u64 at = 0; at < CAT_BATCH; at += INLET_MARKS)
		memcpy(cat->stage.addr + at, inlet->marks, INLET_MARKS);
	for (u64 at = 0; at < pool->size; at += CAT_BATCH) {
		struct np_copy copy = { &cat->stage, pool, 0, at,
					min_u64(CAT_BATCH, pool->size - at) };

		if (np_job_add(&cat->job, &copy))
			return np_fail_nomem(err);
	}
	return cat_run_copies(cat, err);
}

static int check_room(struct inlet *inlet, const struct inlet_pool *pool, u64 pages_out,
		      struct netpath_error *err)
{
	struct np_pool_fit fit = { &inlet->cat->link, &inlet->limits, pool->buffer.size,
				   inlet->page_size, MIN_PAGES };
	int pages = np_pool_room(&fit, pages_out, err);

	if (pages < 0)
		return pages;
	inlet->room = min_u64(inlet->room, pages * inlet->page_size);
	return 0;
}

/* With -n nothing is claimed, and the queue is the last one unless -t names it. */
static int choose_as_found(const struct np_link *link, struct inlet_pool *pool,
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
static int add_pool(struct inlet *inlet, struct netpath_error *err)
{
	const struct cat_options *options = &inlet->cat->options;
	struct inlet_pool *pool = &inlet->pools[inlet->nr_pools];
	int ret;

	pool->queue = options->first_queue + inlet->nr_pools;
	ret = cli_check_interrupted(err) ?: alloc_pool(inlet, &pool->buffer, err);
	if (ret)
		return ret;
	inlet->nr_pools++;
	ret = options->skip_setup ? choose_as_found(&inlet->cat->link, pool, err) :
				    np_nic_claim_queue(&inlet->nic, &pool->queue, err);
	if (!ret)
		ret = check_room(inlet, pool, 0, err);
	return ret ?: mark_pool(inlet, &pool->buffer, err);
}

static int bind_pool(struct inlet *inlet, u32 index, struct netpath_error *err)
{
	/* Older kernels and some drivers refuse to be told even the default size. */
	u32 page_size = has_large_pages(inlet) ? inlet->page_size : 0;
	struct np_binding *binding = &inlet->bindings[index];
	struct inlet_pool *pool = &inlet->pools[index];
	int dmabuf = pool->buffer.dmabuf, ret;

	if (inlet->cat->options.skip_setup)
		ret = np_bind_rx(binding, &inlet->cat->link, pool->queue, dmabuf, page_size, err);
	else
		ret = np_nic_bind(&inlet->nic, binding, pool->queue, dmabuf, page_size, err);
	return ret ?: check_room(inlet, pool, np_binding_pages_out(binding), err);
}

static int add_pools(struct inlet *inlet, struct netpath_error *err)
{
	u64 count = inlet->cat->options.nr_queues;
	int ret;

	inlet->pools = calloc(count, sizeof(*inlet->pools));
	inlet->bindings = calloc(count, sizeof(*inlet->bindings));
	if (!inlet->pools || !inlet->bindings)
		return np_fail_nomem(err);
	ret = np_rx_limits_get(&inlet->nic.ethtool, &inlet->limits, err);
	while (!ret && inlet->nr_pools < count)
		ret = add_pool(inlet, err);
	for (u32 i = 0; !ret && i < count; i++)
		ret = cli_check_interrupted(err) ?: bind_pool(inlet, i, err);
	return ret;
}

static int steer(struct inlet *inlet, struct netpath_error *err)
{
	if (inlet->cat->options.skip_setup)
		return 0;
	inlet->rule.queue = inlet->pools->queue;
	return np_nic_steer(&inlet->nic, &inlet->rule, err);
}

int inlet_open(struct inlet *inlet, struct cat *cat, struct netpath_error *err)
{
	const struct cat_options *options = &cat->options;
	int ret;

	*inlet = (struct inlet){
		.cat = cat,
		.rule = { .remote = options->client, .location = NP_RULE_NOWHERE },
		.page_size = max_u64(options->page_size, sysconf(_SC_PAGESIZE)),
		.room = UINT64_MAX,
	};
	if (sodium_init() < 0)
		return np_fail(err, -EIO,
			       "libsodium cannot start; the system has no random source");
	choose_marks(inlet);
	/* The port comes first: steering another program's would break that program. */
	inlet->fd = np_socket_bind(&options->server, "listen on", err);
	if (inlet->fd < 0)
		return inlet->fd;
	np_address_local(inlet->fd, &inlet->rule.local);

	ret = options->skip_setup ? np_ethtool_open(&inlet->nic.ethtool, &cat->link, err) :
				    np_nic_open(&inlet->nic, &cat->link, true, err);
	if (ret) {
		close(inlet->fd);
		return ret;
	}
	ret = add_pools(inlet, err) ?: steer(inlet, err);
	if (ret)
		inlet_close(inlet, ret, err);
	return ret;
}

void inlet_narrow(struct inlet *inlet, int fd)
{
	struct np_rule exact = inlet->rule;

	if (exact.location == NP_RULE_NOWHERE || !np_address_is_wildcard(&exact.remote) ||
	    np_address_local(fd, &exact.local) || np_address_remote(fd, &exact.remote) ||
	    exact.local.any.sa_family != inlet->rule.local.any.sa_family)
		return;
	/* The new rule comes first, so that no packet misses the pool. */
	if (np_nic_steer(&inlet->nic, &exact, NULL))
		return;
	np_nic_unsteer(&inlet->nic, &inlet->rule, NULL);
	inlet->rule = exact;
}

int inlet_close(struct inlet *inlet, int result, struct netpath_error *err)
{
	bool as_found = inlet->cat->options.skip_setup;
	struct netpath_error failure;

	/* Closing the NIC tries again if this fails. */
	if (inlet->rule.location != NP_RULE_NOWHERE)
		np_nic_unsteer(&inlet->nic, &inlet->rule, NULL);
	close(inlet->fd);
	if (as_found)
		np_unbind_rx(&inlet->nic.ethtool, inlet->bindings, inlet->nr_pools);
	else
		np_nic_unbind(&inlet->nic, inlet->bindings, inlet->nr_pools);
	while (inlet->nr_pools)
		np_buffer_free(&inlet->pools[--inlet->nr_pools].buffer);
	free(inlet->bindings);
	free(inlet->pools);
	if (as_found)
		np_ethtool_close(&inlet->nic.ethtool);
	if (as_found || !np_nic_close(&inlet->nic, &failure))
		return result;

	np_error_set(&failure, failure.code,
		     "%s was not restored (%s); 'netpath doctor --fix' tries again",
		     inlet->cat->link.name, failure.message);
	if (!result)
		return np_fail(err, failure.code, "%s", failure.message);
	fprintf(stderr, "netpath: warning: %s\n", failure.message);
	return result;
}

struct inlet_pool *inlet_find(const struct inlet *inlet, u32 binding_id)
{
	for (u32 i = 0; i < inlet->nr_pools; i++)
		if (inlet->bindings[i].id == binding_id)
			return &inlet->pools[i];
	return NULL;
}

bool inlet_is_unwritten(const struct inlet *inlet, u64 offset, const void *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		if (((const u8 *)bytes)[i] != inlet->marks[(offset + i) % INLET_MARKS])
			return false;
	return true;
}

const char *inlet_explain_miss(const struct inlet *inlet, const union np_address *peer)
{
	const union np_address *client = &inlet->rule.remote;
	u16 port = np_address_port(client);

	if (inlet->cat->options.skip_setup)
		return "with -n, check that a rule of yours steers the connection to a bound queue";
	if (peer->any.sa_family != client->any.sa_family)
		return "the rule steers only IPv6, so give -s an IPv4 address for this peer";
	if ((!np_address_is_wildcard(client) && !np_address_same_ip(client, peer)) ||
	    (port && port != np_address_port(peer)))
		return "the peer does not send from the address of -c and the port of -p; make it, or drop -c";
	if (!np_rule_present(&inlet->nic.ethtool, &inlet->rule))
		return "the steering rule is gone; look in 'dmesg' for a reset of the NIC, or for a program that changes ntuple rules";
	return "the NIC did not split those packets, or they came by another interface than -f";
}

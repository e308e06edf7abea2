// SPDX-License-Identifier: MIT
/* netpath_interrupt_on(). A flag inside the memory that a call fills is set at a known point. */
#include <sys/socket.h>

#include "engine/model.h"
#include "engine/shelf.h"
#include "nic/agent.h"

#define LENGTH (24 * MiB)

static const int raised = 1;
static struct rig rig;

static void start(void)
{
	rig_init(&rig);
	rig_open_client(&rig);
}

/* The pattern starts with zeros. */
static const int *flag_in(const struct area *area)
{
	return (int *)netpath_region_host_address(area->region) + 2;
}

static void store_calls(void)
{
	struct netpath_store_block block = { .key = key_of(1), .nr_spans = 1 };
	struct netpath_store_span span = { .length = LENGTH };
	struct shelf shelf;
	struct area area;

	start();
	shelf = shelf_new(&rig.client, 4 * LENGTH);
	area = area_new(&rig.client, LENGTH, 0);
	span.region = area.region;
	block.spans = &span;
	CHECK_EQ(shelf_put(&shelf, 1, LENGTH, 1), 0);

	netpath_interrupt_on(&raised);
	CHECK_EQ(netpath_store_put(shelf.store, &block, 1, 0, NULL), -EINTR);
	CHECK_EQ(netpath_store_delete(shelf.store, &block.key, 1, NULL), -EINTR);
	CHECK(netpath_interrupt_on(flag_in(&area)) == &raised);
	CHECK_EQ(netpath_store_get(shelf.store, &block, 1, NULL), -EINTR);
	CHECK_EQ(block.status, -EINTR);
	CHECK(!area_holds(&area, 0, LENGTH, 1, 0));
	netpath_store_close(shelf.store);

	netpath_interrupt_on(NULL);
	shelf = shelf_open(&rig.client, STORE_OPTS());
	CHECK_EQ(shelf_get(&shelf, 1, LENGTH, 1), 0);
	netpath_store_close(shelf.store);
	area_free(&area);
	rig_close(&rig);
}

static void half_a_restore(void)
{
	struct netpath_checkpointer *log;
	struct area area;

	start();
	area = area_new(&rig.client, LENGTH, 1);
	CHECK_OK(netpath_checkpoint_open(rig.client.ctx, NULL, NULL, &log, &rig_error));
	CHECK_OK(netpath_checkpoint_add(log, "a", area.region, NETPATH_CHECKPOINT_OPAQUE, 0,
					&rig_error));
	CHECK_OK(netpath_checkpoint_commit(log, 1, NULL, &rig_error));
	memset(netpath_region_host_address(area.region), 0, LENGTH);

	netpath_interrupt_on(&raised);
	CHECK_EQ(netpath_checkpoint_commit(log, 2, NULL, NULL), -EINTR);
	CHECK_EQ(netpath_checkpoint_compact(log, NULL), -EINTR);
	CHECK_EQ(netpath_checkpoint_restore(log, 1, NULL, NULL), -EINTR);
	CHECK(area_holds(&area, 0, LENGTH, 0, 0));
	netpath_interrupt_on(flag_in(&area));
	CHECK_EQ(netpath_checkpoint_restore(log, 1, NULL, NULL), -ENOTRECOVERABLE);

	netpath_interrupt_on(NULL);
	CHECK_EQ(netpath_checkpoint_commit(log, 2, NULL, NULL), -ENOTRECOVERABLE);
	CHECK_OK(netpath_checkpoint_restore(log, NETPATH_CHECKPOINT_LATEST, NULL, &rig_error));
	CHECK(area_holds(&area, 0, LENGTH, 1, 0));
	CHECK_OK(netpath_checkpoint_commit(log, 2, NULL, &rig_error));
	netpath_checkpoint_close(log);
	area_free(&area);
	rig_close(&rig);
}

static void silent_agent(void)
{
	const char *path = scratch_path("agent");
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	struct sockaddr_un address;
	struct np_agent agent;

	CHECK_OK(np_agent_address(&address, path, &rig_error));
	CHECK(!bind(fd, (struct sockaddr *)&address, sizeof(address)) && !listen(fd, 1));
	netpath_interrupt_on(&raised);
	CHECK_EQ(np_agent_connect(&agent, path, NULL), -EINTR);
}

static const struct test_case cases[] = {
	{ "interrupted calls on a store cost no block", store_calls },
	{ "no commit follows a restore that was interrupted halfway", half_a_restore },
	{ "a wait for a silent agent ends", silent_agent },
};

RIG_MAIN_IN(cases, .once = true)

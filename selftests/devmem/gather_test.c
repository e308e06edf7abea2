// SPDX-License-Identifier: MIT
/* Short ranges, sent through gve or through simnic in its likeness. */
#include <stdio.h>

#include "core/context.h"
#include "engine/pair.h"
#include "engine/slow_device.h"
#include "nic/driver.h"

#define LENGTH	   (4 * MiB)
#define MAX_RANGES 4096

static struct netpath_desc descs[MAX_RANGES];
static size_t nr_descs;
static u64 desc_bytes;

static const struct np_memory_ops *real_ops;
static struct np_memory_ops counting_ops;
static atomic_ullong copied;

static void count_copy(struct np_job *job)
{
	for (size_t i = 0; i < job->count && !job->waiter; i++) {
		CHECK(job->copies[i].length < 4 * KiB);
		CHECK(job->copies[i].dst->dmabuf >= 0 && job->copies[i].dst->device == job->device);
		copied += job->copies[i].length;
	}
	real_ops->copy(job);
}

static void set_ops(const struct np_memory_ops *ops)
{
	rig_freeze(client->ctx);
	client->ctx->transport.device.ops = ops;
	rig_thaw(client->ctx);
}

static void set_senders_profile(const char *profile)
{
	char command[160];

	snprintf(
		command, sizeof(command),
		"ip netns exec a sh -c 'f=/sys/class/net/sim0/simnic/profile; [ ! -e $f ] || echo %s >$f'",
		profile);
	CHECK_EQ(system(command), 0);
}

/* Until its binding is proven, all that is sent from a region is gathered. */
static void prove(const struct area *source)
{
	struct area head = *source;

	head.length = 4 * KiB;
	area_fill(&head, 1);
	write_area(client, &head, &there, NULL);
	CHECK_OK(next_status(client, COMPLETION));
}

static void start(const char *profile, const char *memory)
{
	set_senders_profile(profile);
	rig_init(&rig);
	client->opts.memory = memory;
	client->opts.flags |= NETPATH_CTX_SEND_ONLY;
	pair_start(LENGTH);
	prove(&here);

	real_ops = client->ctx->transport.device.ops;
	counting_ops = *real_ops;
	counting_ops.copy = count_copy;
	set_ops(&counting_ops);
}

static void stop(void)
{
	pair_stop();
	set_senders_profile("generic");
}

static bool senders_driver_limits(void)
{
	struct np_link link;

	rig_enter(CLIENT);
	CHECK_OK(np_link_by_name(&link, "sim0", &rig_error));
	return np_driver_of(&link)->max_frags;
}

/* Ranges with a byte between them. Every @period-th is long, unless that is 0. */
static void scatter(const struct area *source, u64 length, u32 period)
{
	desc_bytes = 0;
	for (nr_descs = 0; nr_descs < MAX_RANGES; nr_descs++) {
		u64 size = period && nr_descs % period == 0 ? 4 * KiB + nr_descs : length;

		if (desc_bytes + nr_descs + size > LENGTH)
			break;
		descs[nr_descs] = (struct netpath_desc){ source->region, desc_bytes + nr_descs,
							 there.remote, desc_bytes, size };
		desc_bytes += size;
	}
}

/* Returns how many of the bytes the sender copied. */
static u64 write_ranges(struct area *source, u64 length, u32 period)
{
	static char sent[LENGTH], received[LENGTH];
	struct netpath_event *event;
	static u32 seed;

	area_fill(source, ++seed);
	scatter(source, length, period);
	copied = 0;
	CHECK_OK(netpath_write(client->peer, descs, nr_descs,
			       OPTS(.flags = NETPATH_TRANSFER_CHECKSUM, .timeout_ms = 20000),
			       &rig_error));
	event = next_event(client, COMPLETION);
	CHECK_EQ(event->status, 0);
	CHECK_EQ(event->devmem_bytes, desc_bytes);
	netpath_event_free(event);
	CHECK_EQ(stats_of(client).bounced_bytes + stats_of(server).bounced_bytes, 0);

	pattern_fill(sent, seed, 0, LENGTH);
	CHECK_OK(netpath_region_get(there.region, 0, received, desc_bytes, &rig_error));
	for (const struct netpath_desc *desc = descs; desc < descs + nr_descs; desc++)
		CHECK(!memcmp(sent + desc->local_offset, received + desc->remote_offset,
			      desc->length));
	return copied;
}

static u32 free_slots(void)
{
	u32 slots;

	rig_freeze(client->ctx);
	slots = client->ctx->transport.workers->gather_area.free;
	rig_thaw(client->ctx);
	return __builtin_popcount(slots);
}

static void set_free_slots(u32 slots)
{
	rig_freeze(client->ctx);
	client->ctx->transport.workers->gather_area.free = slots;
	rig_thaw(client->ctx);
}

static void expect_all_slots_back(void)
{
	u64 deadline = np_now() + WAIT_MS * NSEC_PER_MSEC;

	while (free_slots() != NP_GATHER_SLOTS)
		CHECK(np_retry_until(deadline));
}

static void gathers(const char *memory)
{
	start("gve", memory);
	CHECK(senders_driver_limits());
	CHECK(write_ranges(&here, 100, 0) > desc_bytes / 2);
	CHECK(write_ranges(&here, 61, 40) > 0);
	CHECK_EQ(write_ranges(&here, 4 * KiB, 0), 0);
	expect_all_slots_back();
	stop();
}

static void gathers_in_a_bar(void)
{
	gathers("bar");
}

static void gathers_in_dmaplane(void)
{
	gathers("dmaplane");
}

static void gathers_in_udmabuf(void)
{
	gathers("udmabuf");
}

static void gathers_on_a_gpu(void)
{
	gathers("cuda");
}

static void imported_ranges_go_in_place(void)
{
	struct netpath_region *region;
	struct netpath_extent extent;
	struct area imported;

	start("gve", "bar");
	CHECK_EQ(netpath_region_get_extent(here.region, 0, &extent), 0);
	CHECK_OK(netpath_region_import(client->ctx, &extent, 1, &region, &rig_error));
	imported = area_of(region, 0);
	set_ops(real_ops);
	prove(&imported);
	set_ops(&counting_ops);
	CHECK_EQ(write_ranges(&imported, 100, 0), 0);
	area_free(&imported);
	stop();
}

static void scarce_slots(void)
{
	start("gve", "bar");
	write_ranges(&here, 4 * KiB, 0);
	/* Reusing it early would send the next ranges in place of these. */
	set_free_slots(1);
	CHECK(write_ranges(&here, 1000, 0) > 4 * NP_GATHER_SLOT_SIZE);
	CHECK_EQ(free_slots(), 1);
	set_free_slots(0);
	CHECK_EQ(write_ranges(&here, 100, 0), 0);
	stop();
}

static void no_limit_no_cost(void)
{
	start("mlx5", "bar");
	CHECK(!senders_driver_limits());
	CHECK_EQ(write_ranges(&here, 100, 0), 0);
	stop();
}

static atomic_bool copy_began;

static bool note_copy(void)
{
	copy_began = true;
	return true;
}

/* Returns while the client's device is gathering for a transfer of @initiator's. */
static int64_t start_slow_gathering(struct end *initiator)
{
	u64 deadline = np_now() + WAIT_MS * NSEC_PER_MSEC;
	int64_t id;

	start("gve", "bar");
	slow_device_hold_until(note_copy);
	slow_device_start(client, &here, 300);
	scatter(&here, 1000, 0);
	if (initiator == client) {
		id = netpath_write(client->peer, descs, nr_descs, NULL, &rig_error);
	} else {
		for (struct netpath_desc *desc = descs; desc < descs + nr_descs; desc++)
			*desc = (struct netpath_desc){ there.region, desc->remote_offset,
						       here.remote, desc->local_offset,
						       desc->length };
		id = netpath_read(server->peer, descs, nr_descs, NULL, &rig_error);
	}
	CHECK_OK(id);
	while (!copy_began)
		CHECK(np_retry_until(deadline));
	return id;
}

static void revoke_while_gathering(void)
{
	start_slow_gathering(server);
	area_free(&here);
	CHECK(copied > 0);
	CHECK(next_status(server, COMPLETION) == -EKEYREVOKED || rig_error.code == -ENOKEY);
	expect_all_slots_back();
	set_ops(real_ops);
	here = area_new(client, LENGTH, 0);
	pair_check_alive();
	stop();
	slow_device_stop();
}

static void cancel_while_gathering(void)
{
	int64_t id = start_slow_gathering(client);

	CHECK_EQ(netpath_cancel(client->peer, id), 0);
	CHECK_EQ(next_status(client, COMPLETION), -ECANCELED);
	expect_all_slots_back();
	pair_check_alive();
	stop();
	slow_device_stop();
}

static void close_while_gathering(void)
{
	start_slow_gathering(client);
	netpath_peer_close(client->peer);
	CHECK_EQ(next_status(client, COMPLETION), -ESHUTDOWN);
	CHECK(copied > 0);
	expect_all_slots_back();
	stop();
	slow_device_stop();
}

static const struct test_case cases[] = {
	{ "short ranges are gathered in a BAR, and long ones are not", gathers_in_a_bar },
	{ "the same in dmaplane's pages", gathers_in_dmaplane },
	{ "the same in a udmabuf", gathers_in_udmabuf },
	{ "the same on a GPU", gathers_on_a_gpu },
	{ "short ranges of an imported dma-buf go in place", imported_ranges_go_in_place },
	{ "short ranges arrive with one slot, and with none", scarce_slots },
	{ "a driver without a limit costs no copy", no_limit_no_cost },
	{ "revoking a key waits for the gathering under it", revoke_while_gathering },
	{ "a write can be cancelled while it is gathered", cancel_while_gathering },
	{ "closing a peer gives its slots back", close_while_gathering },
};

RIG_MAIN_IN(cases, .once = true)

// SPDX-License-Identifier: MIT
/* What 'netpath stat' reports of the kernel equals what netpath_ctx_get_stats() counts. */
#include <sched.h>

#include "core/peer.h"
#include "engine/lend.h"
#include "engine/pair.h"
#include "report.h"
#include "nic/bpf/tracer.h"

#define PLACED_BYTES (24 * MiB + 5)
#define LENT_BYTES   (300 * KiB)

/*
 * The kernel skips a tracing program on a CPU where a task was preempted inside
 * it. Real-time threads of one priority that cannot migrate never preempt each
 * other. Threads inherit both settings.
 */
static void forbid_preemption(void)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(sched_getcpu(), &cpus);
	CHECK_EQ(sched_setaffinity(0, sizeof(cpus), &cpus), 0);
	CHECK_EQ(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 }), 0);
}

#define CHECK_SUM(sum, expected)   CHECK_REPORT("%s == %llu", sum, (u64)(expected))
#define CHECK_EACH_LANE(condition) CHECK_REPORT("flows(\"receive\") | all(%s)", condition)

/* The kernel cannot tell probes from payload. */
static u64 bytes_on_lanes(void)
{
	const struct np_lane_slot *slots = server->peer->slots[NP_RX];
	u64 bytes;

	rig_freeze(server->ctx);
	bytes = slots[0].lane->stream.retired + slots[1].lane->stream.retired;
	rig_thaw(server->ctx);
	return bytes;
}

static void expect_counts_agree(u64 bytes)
{
	struct netpath_ctx_stats stats = stats_of(server);
	u64 fragments = stats.fragments, held = stats.tokens_held;

	CHECK_EQ(stats.rx_bytes, bytes);
	CHECK(fragments > held);
	report_take();
	CHECK_REPORT(".missing == [] and rx(1) == 2 and tx(1) == 2");
	CHECK_SUM("rx(.kernel.received_bytes)", bytes_on_lanes());
	CHECK_SUM("rx(.library.bytes)", bytes);
	CHECK_SUM("rx(.library.devmem_bytes)", bytes);
	CHECK_SUM("tx(.library.bytes)", bytes);
	CHECK_SUM("rx(.kernel.fragments_handed_out)", fragments);
	CHECK_SUM("rx(.library.fragments)", fragments);
	CHECK_SUM("rx(.kernel.tokens_held)", held);
	CHECK_SUM("rx(.library.tokens_held)", held);
	CHECK_SUM("rx(.kernel.fragments_returned)", fragments - held);
	CHECK_SUM("rx(.kernel.hold_times[].tokens)", fragments - held);
	CHECK_SUM("tx(.library.credit_stalls)", stats_of(client).credit_stalls);
	CHECK_SUM("rx(.kernel.wrong_queue_bytes + .kernel.past_grant_bytes)", 0);
	CHECK_EACH_LANE(".peer == \"client\" and .path == \"devmem\"");
	CHECK_EACH_LANE(".interface == \"sim0\" and .queue > 0");
	CHECK_EACH_LANE(".library.credit_bytes > 0");
	CHECK_EACH_LANE(".kernel.granted_bytes >= .kernel.received_bytes + .library.credit_bytes");
	CHECK_EACH_LANE(".kernel.own_queue_bytes >= .kernel.received_bytes");
}

static void counts_agree(void)
{
	static struct netpath_event *events[LENT_BYTES / 512];
	struct np_tracer *second_tracer;
	struct area source, lent;
	size_t nr_events = 0;

	setenv("NETPATH_BPF", "all", 1);
	/* As while 'netpath top' runs. Its counts must not be added to the library's tracer's. */
	CHECK_OK(np_tracer_open(&second_tracer, true, &rig_error));
	forbid_preemption();
	rig_init(&rig);
	server->opts.workers = 2;
	server->opts.lanes = client->opts.lanes = 2;
	server->opts.queues = 2;
	server->opts.pool_size = 16 * MiB;
	pair_start(PLACED_BYTES);
	pair_check_alive();

	source = area_new(client, LENT_BYTES, 3);
	lent = area_lent(server, LENT_BYTES);
	write_area(client, &source, &lent, NULL);
	for (u64 bytes = 0; bytes < LENT_BYTES; nr_events++) {
		CHECK(nr_events < ARRAY_SIZE(events));
		events[nr_events] = next_event(server, FRAGMENTS);
		for (size_t i = 0; i < events[nr_events]->nr_fragments; i++)
			bytes += events[nr_events]->fragments[i].length;
	}
	CHECK_OK(next_status(client, COMPLETION));
	CHECK(stats_of(server).tokens_held > 0);
	expect_counts_agree(PLACED_BYTES + LENT_BYTES);

	/* From here on, the library's tracer is the only one. */
	np_tracer_close(second_tracer);
	for (size_t i = 0; i < nr_events; i++)
		consume(events[i], 3);
	for (u64 deadline = np_now() + WAIT_MS * NSEC_PER_MSEC; stats_of(server).tokens_held;)
		CHECK(np_retry_until(deadline));
	expect_counts_agree(PLACED_BYTES + LENT_BYTES);

	area_free(&source);
	area_free(&lent);
	pair_stop();
}

static const struct test_case cases[] = {
	{ "the kernel's byte and token counts equal the library's", counts_agree, true },
};

RIG_MAIN_FOR(NETPATH_PATH_DEVMEM, cases)

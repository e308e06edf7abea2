// SPDX-License-Identifier: MIT
/* What 'netpath stat' reports of the kernel equals what netpath_ctx_stats() counts. */
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "engine/lend.h"
#include "engine/pair.h"
#include "system/bpf/tracer.h"

#define PLACED_BYTES (24 * MiB + 5)
#define LENT_BYTES   (300 * KiB)

/* For jq: this process's flows by direction, and the sum of something over them. */
#define TERMS                                                                      \
	"def flows($way): [.flows[] | select(.pid == %d and .direction == $way)];" \
	"def rx(f): flows(\"receive\") | map(f) | add; def tx(f): flows(\"send\") | map(f) | add;"

static NP_PRINTF(1, 2) void expect_stat(const char *format, ...)
{
	char *condition, *command;
	va_list args;

	va_start(args, format);
	CHECK(vasprintf(&condition, format, args) > 0);
	va_end(args);
	CHECK(asprintf(&command,
		       "report=$(netpath stat --json --interval 0) || exit; "
		       "printf %%s \"$report\" | jq -e '" TERMS "%s' >/dev/null && exit; "
		       "printf '# %%s\\n' \"$report\"; exit 1",
		       getpid(), condition) > 0);
	if (system(command))
		rig_fail(__FILE__, __LINE__, "this does not hold: %s", condition);
	free(command);
	free(condition);
}

static void expect_counts_agree(u64 bytes)
{
	struct netpath_stats stats = stats_of(server);
	u64 fragments = stats.fragments, held = stats.tokens_held;

	CHECK_EQ(stats.rx_bytes, bytes);
	CHECK(fragments > held);
	expect_stat(
		".missing == [] and rx(1) == 2 and tx(1) == 2 and "
		"[rx(.kernel.received_bytes), rx(.library.bytes), rx(.library.devmem_bytes), "
		"tx(.library.bytes)] == [range(4) | %llu] and "
		"[rx(.kernel.fragments_handed_out), rx(.library.fragments)] == [%llu, %llu] and "
		"[rx(.kernel.tokens_held), rx(.library.tokens_held)] == [%llu, %llu] and "
		"[rx(.kernel.fragments_returned), rx(.kernel.hold_times[].tokens)] == [%llu, %llu] and "
		"tx(.library.credit_stalls) == %llu and "
		"(flows(\"receive\") | all(.peer == \"client\" and .path == \"devmem\" and "
		".interface == \"sim0\" and .queue > 0 and .library.credit_bytes > 0 and "
		".kernel.granted_bytes >= .kernel.received_bytes + .library.credit_bytes and "
		".kernel.own_queue_bytes >= .kernel.received_bytes and "
		".kernel.wrong_queue_bytes + .kernel.past_grant_bytes == 0))",
		bytes, fragments, fragments, held, held, fragments - held, fragments - held,
		(u64)stats_of(client).credit_stalls);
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
	rig_init(&rig);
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

// SPDX-License-Identifier: MIT
/* The end that submits the transfers and times them. */
#include "cli/bench/bench.h"

struct client {
	struct bench *bench;
	struct netpath_remote_key *key;
	u64 submitted; /* transfers, to compare with the connection's completed ones */
	u64 next_block;
	struct histogram latencies;
	struct netpath_desc descs[];
};

/* Describe the next transfer, and return how many descriptors it has. */
static size_t describe(struct client *client)
{
	const struct layout *layout = &client->bench->layout;
	const struct plan *plan = &client->bench->plan;
	const u32 *local = plan->read ? layout->destination_of_step : layout->source_of_step;
	const u32 *remote = plan->read ? layout->source_of_step : layout->destination_of_step;
	u64 count =
		min_u64(plan->batch, DIV_ROUND_UP(plan->bytes, plan->block) - client->next_block);
	u64 slots = plan_slots(plan);

	for (u64 i = 0; i < count; i++, client->next_block++) {
		u64 step = client->next_block % slots;

		client->descs[i] = (struct netpath_desc){
			.region = client->bench->region,
			.local_offset = layout_map(local, step) * plan->block,
			.key = client->key,
			.remote_offset = layout_map(remote, step) * plan->block,
			.length = plan_block_length(plan, client->next_block),
		};
	}
	return count;
}

static int submit(struct client *client, const struct netpath_desc *descs, size_t count,
		  struct netpath_error *err)
{
	struct bench *bench = client->bench;
	struct netpath_peer *peer = bench->rpc.peer;
	struct netpath_transfer_opts opts = {
		.size = sizeof(opts),
		.flags = bench->options.checksum ? NETPATH_TRANSFER_CHECKSUM : 0,
		/* The event's own time would leave out waking this thread. */
		.user_data = np_now(),
	};
	int64_t id = bench->plan.read ? netpath_read(peer, descs, count, &opts, err) :
					netpath_write(peer, descs, count, &opts, err);

	client->submitted++;
	return cli_rpc_track(&bench->rpc, id, err);
}

static int await_completion(struct cli_rpc *rpc, struct netpath_error *err)
{
	u64 before = rpc->completed;
	struct cli_message message;
	int ret = 0;

	while (!ret && rpc->completed == before) {
		ret = cli_rpc_poll(rpc, -1, &message, err);
		if (!ret && message.tag != TAG_NONE)
			ret = cli_rpc_unexpected(rpc, err);
	}
	return ret;
}

static int agree_on_plan(struct client *client, struct netpath_error *err)
{
	struct bench *bench = client->bench;
	struct cli_rpc *rpc = &bench->rpc;
	struct np_reader key;
	u8 plan[PLAN_BYTES];
	int ret;

	plan_encode(&bench->plan, plan);
	ret = netpath_connect(rpc->ctx, bench->address, &rpc->peer, err);
	if (!ret)
		ret = cli_rpc_send(rpc, BENCH_PLAN, plan, sizeof(plan), err);
	if (!ret)
		ret = cli_rpc_expect(rpc, BENCH_KEY, &key, err);
	if (!ret)
		ret = netpath_remote_key_import(key.at, key.left, &client->key, err);
	return ret;
}

/* Moving the whole region once opens the lanes, binds the source and touches every page. */
static int warm_up(struct client *client, struct netpath_error *err)
{
	struct bench *bench = client->bench;
	struct netpath_desc all = { bench->region, 0, client->key, 0, bench->plan.region };
	int ret;

	ret = submit(client, &all, 1, err);
	if (!ret)
		ret = await_completion(&bench->rpc, err);
	if (!ret)
		ret = bench_forget_warm_up(bench, err);
	if (!ret)
		ret = cli_rpc_send(&bench->rpc, BENCH_WARM, NULL, 0, err);
	if (!ret)
		ret = cli_rpc_expect(&bench->rpc, BENCH_START, NULL, err);
	return ret;
}

/* @count descriptors are ready for the first transfer. */
static int run_transfers(struct client *client, size_t count, struct netpath_error *err)
{
	struct cli_rpc *rpc = &client->bench->rpc;
	const struct plan *plan = &client->bench->plan;
	int ret = 0;

	while (!ret && (count || rpc->completed < client->submitted)) {
		if (count && client->submitted - rpc->completed < plan->depth) {
			ret = submit(client, client->descs, count, err);
			count = describe(client);
			continue;
		}
		ret = await_completion(rpc, err);
		histogram_add(&client->latencies, np_now() - rpc->user_data);
		cli_progress(min_u64(client->latencies.count * plan->batch * plan->block,
				     plan->bytes),
			     plan->bytes);
	}
	return ret;
}

static int measure(struct client *client, struct netpath_error *err)
{
	struct bench *bench = client->bench;
	/* Before the clock starts, since it faults the list in. */
	size_t count = describe(client);
	u64 started;
	int ret;

	bench_start_meters(bench);
	started = np_now();
	ret = run_transfers(client, count, err);
	bench->report.elapsed_ns = np_now() - started;
	if (ret)
		return ret;
	bench_read_meters(bench);
	report_set_latencies(&bench->report, &client->latencies);
	return bench_send_report(bench, err) ?: bench_receive_report(bench, err);
}

int bench_client(struct bench *bench, struct netpath_error *err)
{
	struct client *client;
	int ret;

	client = calloc(1, sizeof(*client) + bench->plan.batch * sizeof(client->descs[0]));
	if (!client)
		return np_fail_nomem(err);
	client->bench = bench;

	/* First, so that a mistake at this end does not use up the server. */
	ret = bench_prepare(bench, err);
	if (!ret)
		ret = agree_on_plan(client, err);
	if (!ret)
		ret = warm_up(client, err);
	if (!ret)
		ret = measure(client, err);
	if (!ret)
		ret = bench_verify(bench, err);
	if (!ret)
		ret = cli_rpc_send(&bench->rpc, BENCH_PASSED, NULL, 0, err);
	netpath_remote_key_free(client->key);
	free(client);
	return ret;
}

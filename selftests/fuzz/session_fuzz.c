// SPDX-License-Identifier: MIT
/*
 * The input is a script that forges control messages among those of a live pair
 * of sessions, each with transfers open in both roles. Whatever it says, every
 * transfer completes once, nothing leaks, and memory that is off limits stays so.
 */
#include "fuzz/fuzz.h"
#include "unit/sim_job.h"

static const struct sim_job_spec specs[] = {
	{ NP_WRITE, 6000, .max_range = 2000, .notification_length = 8 },
	{ NP_READ, 6000, .max_range = 2000 },
	{ NP_WRITE, 3000, .checksummed = true },
	{ NP_READ, 3000, .checksummed = true, .notification_length = 4 },
	{ NP_WRITE, 9000, .lent = true },
	{ NP_WRITE, 100, .refusal = -EACCES },
	{ NP_WRITE, 100, .may_inline = true },
	{ NP_NOTIFY, .notification_length = 4 },
};

#define NR_JOBS (2 * ARRAY_SIZE(specs))

static struct sim_job *jobs[NR_JOBS];

static void forge_bytes(struct sim_end *end, struct np_reader *script)
{
	struct np_reader bytes = take_counted(script, 1);

	np_session_input(&end->session, bytes.at, bytes.left);
}

static void forge_message(struct sim_end *end, struct np_reader *script)
{
	u8 kind = np_get(script, 1), slot = np_get(script, 1);
	struct np_reader body = take_counted(script, 1);

	sim_forge(end, kind & 31, kind >> 5 & 3, slot & 15, body.at, body.at + body.left);
}

/* Well-formed announcements, which blind mutation would seldom find. */
static void forge_chunk(struct sim_end *end, struct np_reader *script)
{
	u8 kind = np_get(script, 1), slot = np_get(script, 1);
	u8 type = NP_MSG_WRITE + (kind & 3) % 3, count = 1 + (kind >> 2 & 3);
	u8 body[5 + 4 * (NP_RANGE_BYTES + UINT8_MAX)] = {}, *at = body;
	u32 total = 0;

	if (type != NP_MSG_WRITE_INLINE) {
		np_put(&at, kind >> 4 & 1, 1);
		np_put(&at, slot >> 6, 4);
	}
	if (type == NP_MSG_WRITE_INLINE)
		np_put(&at, count, 2);
	while (count--) {
		u64 length = np_get(script, 1);

		np_put(&at, jobs[np_get(script, 1) % NR_JOBS]->key->id, 8);
		np_put(&at, (int16_t)np_get(script, 2), 8);
		np_put(&at, length, 4);
		total += length;
	}
	at += type == NP_MSG_WRITE_INLINE ? total : 0;
	sim_forge(end, type, kind >> 7, slot & 15, body, at);
}

static void step_control(struct sim_end *end, struct np_reader *script)
{
	sim_pull(end, 64 * KiB);
	sim_deliver(end, np_get(script, 1) ?: SIZE_MAX);
}

static void step_lanes(struct sim_end *end, struct np_reader *script)
{
	sim_end_step_lanes(end);
}

static void tick(struct sim_end *end, struct np_reader *script)
{
	np_session_tick(&end->session, 4 * np_get(script, 1));
}

static void cancel(struct sim_end *end, struct np_reader *script)
{
	sim_job_cancel(jobs[np_get(script, 1) % NR_JOBS]);
}

static void revoke_key(struct sim_end *end, struct np_reader *script)
{
	sim_job_revoke(jobs[np_get(script, 1) % NR_JOBS]);
}

static void break_lane(struct sim_end *end, struct np_reader *script)
{
	u8 which = np_get(script, 1);

	sim_lane_break(&end->lanes[which & 1][which >> 1 & 1]);
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	static void (*const actions[])(struct sim_end *, struct np_reader *) = {
		forge_bytes, forge_message, forge_chunk, step_control, step_lanes,
		tick,	     cancel,	    revoke_key,	 break_lane,
	};
	struct np_reader script = { data, size };
	struct sim_node nodes[2];
	struct sim_link *link;

	sim_seed(1);
	sim_count_instead_of_random();
	sim_node_init(&nodes[0], 0);
	sim_node_init(&nodes[1], 32);
	link = sim_link_new(&nodes[0], &nodes[1], 2, 1448);
	link->forged = true;
	sim_link_start(link);
	for (size_t i = 0; i < NR_JOBS; i++)
		jobs[i] = sim_submit(&link->ends[i % 2], specs[i / 2]);

	for (u64 head_start = np_get(&script, 1) % 8; head_start; head_start--)
		sim_link_step(link);
	while (script.left) {
		u8 code = np_get(&script, 1);

		actions[code / 2 % ARRAY_SIZE(actions)](&link->ends[code % 2], &script);
	}
	sim_link_settle(link);

	sim_link_free(link);
	sim_node_free(&nodes[0]);
	sim_node_free(&nodes[1]);
	return 0;
}

// SPDX-License-Identifier: MIT
/*
 * The input picks a frame of a real handshake, patches it, and adds bytes of
 * its own. An end that has a secret must never accept one that lacks it.
 */
#include "fuzz/fuzz.h"
#include "unit/handshake_pair.h"

enum {
	TURN = 3, /* a mask: how many frames pass untouched */
	LANE = 1 << 2,
	SECRETS_DIFFER = 1 << 3,
	BYTEWISE = 1 << 4,
	REPLACE = 1 << 5,
};

static void patch(struct np_handshake *speaker, struct np_reader patches)
{
	while (patches.left) {
		u8 offset = np_get(&patches, 1);

		speaker->out[offset] ^= np_get(&patches, 1);
	}
}

static void check(const struct np_handshake *handshake, bool may_succeed)
{
	const struct np_hello *hello = &handshake->theirs;

	if (handshake->state == NP_HANDSHAKE_FAILED)
		sim_check(handshake->error.code < 0 && *handshake->error.message, "no reason");
	if (handshake->state != NP_HANDSHAKE_SUCCEEDED)
		return;
	sim_check(may_succeed, "a stranger was let in");
	sim_check(handshake->is_lane || (hello->lanes && hello->lanes <= NETPATH_MAX_LANES &&
					 hello->nr_endpoints <= NETPATH_MAX_INTERFACES &&
					 strlen(hello->name) <= NETPATH_MAX_NAME),
		  "a hello passed its limits");
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	struct np_reader script = { data, size };
	u8 mode = np_get(&script, 1), turn = mode & TURN;
	size_t step = mode & BYTEWISE ? 1 : SIZE_MAX;
	struct handshake_pair pair;
	struct np_handshake *ends[] = { &pair.connector, &pair.listener };

	sim_count_instead_of_random();
	pair_init(&pair, mode & SECRETS_DIFFER && !(mode & LANE) ? "guess" : "secret", "secret");
	pair_start_control(&pair);
	if (mode & LANE) {
		struct np_credentials credentials;

		sim_check(pair_run(&pair, SIZE_MAX), "a good handshake failed");
		credentials = pair.session;
		credentials.key[0] ^= mode & SECRETS_DIFFER;
		pair_start_lane(&pair, &credentials, (struct np_lane_name){ true, 1 });
	}
	for (int i = 0; i < turn; i++)
		pair_pass(ends[i % 2], ends[!(i % 2)], SIZE_MAX);

	patch(ends[turn % 2], take_counted(&script, 1));
	if (mode & REPLACE)
		ends[turn % 2]->out_length = min_u64(ends[turn % 2]->out_length, NP_PREAMBLE_BYTES);
	pair_pass(ends[turn % 2], ends[!(turn % 2)], step);
	pair_feed(ends[!(turn % 2)], script.at, script.left, step);
	pair_run(&pair, step);

	check(&pair.connector, !(mode & SECRETS_DIFFER));
	check(&pair.listener, !(mode & SECRETS_DIFFER));
	return 0;
}

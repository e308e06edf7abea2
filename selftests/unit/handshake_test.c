// SPDX-License-Identifier: MIT
#include "unit/handshake_pair.h"
#include "unit/sim.h"

#include "kselftest_harness.h"

#define WHOLE SIZE_MAX

/* Offsets in a frame. */
#define NEWEST	    10
#define LENGTH	    14
#define HELLO_LANES (NP_PREAMBLE_BYTES + 32 + 16)

#define EXPECT_BOTH_FAIL(pair, status)                           \
	do {                                                     \
		EXPECT_FALSE(pair_run(pair, WHOLE));             \
		EXPECT_EQ(status, (pair)->listener.error.code);  \
		EXPECT_EQ(status, (pair)->connector.error.code); \
	} while (0)

static struct handshake_pair pair;

static void start(const char *connector_secret, const char *listener_secret)
{
	pair_init(&pair, connector_secret, listener_secret);
	pair_start_control(&pair);
}

static bool establish(void)
{
	start("secret", "secret");
	return pair_run(&pair, WHOLE);
}

static void patch_u16(struct np_handshake *handshake, size_t offset, u16 value)
{
	u8 *at = handshake->out + offset;

	np_put(&at, value, 2);
}

TEST(right_secret_a_byte_at_a_time)
{
	const struct np_hello *heard = &pair.connector.theirs;
	char text[NP_ADDRESS_TEXT];

	start("secret", "secret");
	ASSERT_TRUE(pair_run(&pair, 1));
	EXPECT_EQ(0, memcmp(&pair.connector.credentials, &pair.session, sizeof(pair.session)));
	EXPECT_EQ(11, pair.listener.theirs.instance);
	EXPECT_STREQ("connector", pair.listener.theirs.name);
	EXPECT_EQ(22, heard->instance);
	EXPECT_EQ(PAIR_LANES, heard->lanes);
	ASSERT_EQ(2, heard->nr_endpoints);
	EXPECT_STREQ("192.0.2.2:7000", np_address_format(&heard->endpoints[0], text));
	EXPECT_STREQ("[::1]:7001", np_address_format(&heard->endpoints[1], text));
}

TEST(no_secret)
{
	start(NULL, NULL);
	EXPECT_TRUE(pair_run(&pair, WHOLE));
}

TEST(wrong_secret)
{
	start("secret", "secreT");
	EXPECT_BOTH_FAIL(&pair, -EKEYREJECTED);
	EXPECT_NE(NULL, strstr(pair.connector.error.message, "different secrets"));
	EXPECT_STREQ("", pair.connector.theirs.name);
}

TEST(one_sided_secret)
{
	start("secret", NULL);
	EXPECT_BOTH_FAIL(&pair, -EKEYREJECTED);
	EXPECT_NE(NULL, strstr(pair.connector.error.message, "only the connecting end"));
	start(NULL, "secret");
	EXPECT_BOTH_FAIL(&pair, -EKEYREJECTED);
	EXPECT_NE(NULL, strstr(pair.connector.error.message, "only the listening end"));
}

TEST(full_listener)
{
	start(NULL, NULL);
	pair.full = true;
	EXPECT_BOTH_FAIL(&pair, -EUSERS);
}

TEST(versions_that_overlap)
{
	start(NULL, NULL);
	patch_u16(&pair.connector, NEWEST, 7);
	pair_pass(&pair.connector, &pair.listener, WHOLE);
	EXPECT_EQ(NP_AWAIT_PROOF, pair.listener.state);
	/* The connector did not say that, and the proof shows it. */
	EXPECT_BOTH_FAIL(&pair, -EKEYREJECTED);
}

TEST(version_1_is_refused_in_both_roles)
{
	static const char hello[] = "netpath\0\1\0\1\0\2\0\0\0";
	static const char refusal[] = "netpath\0\1\0\1\0\1\0\2\0\16\0";
	const char *reason =
		"connecting end speaks protocol version 1 and the listening end version 2";

	start(NULL, NULL);
	pair_feed(&pair.listener, hello, sizeof(hello) - 1, WHOLE);
	EXPECT_EQ(-EPROTONOSUPPORT, pair.listener.error.code);
	EXPECT_NE(NULL, strstr(pair.listener.error.message, reason));
	EXPECT_NE(NULL,
		  memmem(pair.listener.out, pair.listener.out_length, reason, strlen(reason)));

	pair_feed(&pair.connector, refusal, sizeof(refusal) - 1, WHOLE);
	EXPECT_EQ(-EPROTONOSUPPORT, pair.connector.error.code);
	EXPECT_NE(NULL, strstr(pair.connector.error.message,
			       "version 2 and the listening end version 1; upgrade"));
}

TEST(any_changed_byte_of_a_body_or_hello_is_noticed)
{
	struct np_handshake *turns[] = { &pair.connector, &pair.listener };

	for (int turn = 0; turn < 4; turn++) {
		struct np_handshake *speaker = turns[turn % 2];

		for (size_t at = turn < 2 ? 0 : NP_PREAMBLE_BYTES;; at++) {
			start("secret", "secret");
			for (int i = 0; i < turn; i++)
				pair_pass(turns[i % 2], turns[!(i % 2)], WHOLE);
			if (at == speaker->out_length)
				break;
			speaker->out[at] ^= 2;
			EXPECT_FALSE(pair_run(&pair, WHOLE))
			TH_LOG("byte %zu of frame %d", at, turn);
		}
	}
}

TEST(replayed_control_connection)
{
	struct np_handshake hello, proof;

	start("secret", "secret");
	hello = pair.connector;
	pair_pass(&pair.connector, &pair.listener, WHOLE);
	pair_pass(&pair.listener, &pair.connector, WHOLE);
	proof = pair.connector;
	ASSERT_TRUE(pair_run(&pair, WHOLE));

	start("secret", "secret");
	pair_pass(&hello, &pair.listener, WHOLE);
	pair_pass(&proof, &pair.listener, WHOLE);
	EXPECT_EQ(-EKEYREJECTED, pair.listener.error.code);
}

/* All zeros is a point of low order, with which anyone would know the result. */
TEST(public_key_that_fixes_the_result)
{
	start("secret", "secret");
	memset(pair.connector.out + NP_PREAMBLE_BYTES, 0, 32);
	EXPECT_BOTH_FAIL(&pair, -EPROTO);

	start("secret", "secret");
	pair_pass(&pair.connector, &pair.listener, WHOLE);
	memset(pair.listener.out + NP_PREAMBLE_BYTES, 0, 32);
	pair_pass(&pair.listener, &pair.connector, WHOLE);
	EXPECT_EQ(-EPROTO, pair.connector.error.code);
	EXPECT_EQ(0, pair.connector.out_length);
}

/* So a recording is of no use, even to one who knows or guesses the secret. */
TEST(the_key_needs_more_than_the_secret_and_the_frames)
{
	struct np_handshake onlooker;

	start("secret", "secret");
	onlooker = pair.connector;
	onlooker.ephemeral[16] ^= 1;
	pair_pass(&pair.connector, &pair.listener, WHOLE);
	pair_feed(&onlooker, pair.listener.out, pair.listener.out_length, WHOLE);
	ASSERT_TRUE(pair_run(&pair, WHOLE));
	EXPECT_EQ(0, memcmp(onlooker.transcript, pair.listener.transcript, NP_KEY_BYTES));
	EXPECT_NE(0, memcmp(onlooker.credentials.key, pair.session.key, NP_KEY_BYTES));
}

TEST(a_stranger_hears_nothing_that_depends_on_the_secret)
{
	u8 heard[2][2][sizeof(pair.listener.out)];

	for (int i = 0; i < 2; i++) {
		sim_count_instead_of_random();
		start("a guess", i ? "one secret" : "another");
		for (int turn = 0; turn < 2; turn++) {
			pair_pass(&pair.connector, &pair.listener, WHOLE);
			memcpy(heard[i][turn], pair.listener.out, sizeof(pair.listener.out));
			pair_pass(&pair.listener, &pair.connector, WHOLE);
		}
		EXPECT_EQ(-EKEYREJECTED, pair.connector.error.code);
	}
	EXPECT_EQ(0, memcmp(heard[0], heard[1], sizeof(heard[0])));
}

TEST(lane_proves_its_generation)
{
	ASSERT_TRUE(establish());
	pair_start_lane(&pair, &pair.session, (struct np_lane_name){ true, 0, 1 });
	pair.connector.out[NP_PREAMBLE_BYTES + 8 + NP_SESSION_ID_BYTES + 2] = 0;
	EXPECT_BOTH_FAIL(&pair, -EKEYREJECTED);
	EXPECT_FALSE(pair.claimed[true][0]);
}

TEST(lane_reaches_another_process)
{
	ASSERT_TRUE(establish());
	pair_start_lane(&pair, &pair.session, (struct np_lane_name){ true, 0 });
	pair.listener.ours.instance++;
	EXPECT_BOTH_FAIL(&pair, -ESTALE);
}

TEST(lane_takes_no_byte_of_payload)
{
	size_t length;

	ASSERT_TRUE(establish());
	pair_start_lane(&pair, &pair.session, (struct np_lane_name){ false, 1 });
	pair_pass(&pair.connector, &pair.listener, 1);
	length = pair.listener.out_length;
	EXPECT_EQ(length, pair_feed(&pair.connector, pair.listener.out, length + 100, WHOLE));
	EXPECT_EQ(NP_HANDSHAKE_SUCCEEDED, pair.connector.state);
	EXPECT_TRUE(pair.listener.is_lane);
	EXPECT_TRUE(pair.claimed[false][1]);
}

TEST(lane_of_a_stranger)
{
	for (size_t at = 0; at < sizeof(pair.session); at++) {
		struct np_credentials guess;

		ASSERT_TRUE(establish());
		guess = pair.session;
		((u8 *)&guess)[at] ^= 1;
		pair_start_lane(&pair, &guess, (struct np_lane_name){ true, 0 });
		EXPECT_BOTH_FAIL(&pair, -EKEYREJECTED);
		EXPECT_FALSE(pair.claimed[true][0]);
	}
}

TEST(lane_proof_replayed)
{
	const struct np_lane_name lane = { true, 0 };
	struct np_handshake answer;

	ASSERT_TRUE(establish());
	pair_start_lane(&pair, &pair.session, lane);
	pair_pass(&pair.connector, &pair.listener, WHOLE);
	answer = pair.listener;
	ASSERT_TRUE(pair_run(&pair, WHOLE));

	pair_start_lane(&pair, &pair.session, lane);
	EXPECT_BOTH_FAIL(&pair, -EKEYREJECTED);

	/* Neither end's proof is good for another lane. */
	pair_start_lane(&pair, &pair.session, lane);
	pair.connector.out[NP_PREAMBLE_BYTES + NP_SESSION_ID_BYTES + 1] = 1;
	EXPECT_BOTH_FAIL(&pair, -EKEYREJECTED);
	pair_start_lane(&pair, &pair.session, (struct np_lane_name){ true, 1 });
	pair_pass(&answer, &pair.connector, WHOLE);
	EXPECT_EQ(-EKEYREJECTED, pair.connector.error.code);
}

TEST(other_protocol_is_refused_at_its_first_byte)
{
	start(NULL, NULL);
	EXPECT_EQ(1, pair_feed(&pair.listener, "GET / HTTP/1.1\r\n", 16, 1));
	EXPECT_EQ(-EPROTO, pair.listener.error.code);
}

TEST(oversize_frame_is_refused_before_its_body)
{
	start(NULL, NULL);
	patch_u16(&pair.connector, LENGTH, NP_MAX_FRAME_BODY);
	pair_feed(&pair.listener, pair.connector.out, sizeof(pair.connector.out), WHOLE);
	EXPECT_EQ(NP_AWAIT_PROOF, pair.listener.state);

	start(NULL, NULL);
	patch_u16(&pair.connector, LENGTH, NP_MAX_FRAME_BODY + 1);
	pair.connector.out_length = NP_PREAMBLE_BYTES;
	EXPECT_BOTH_FAIL(&pair, -EPROTO);
}

TEST(hello_past_a_limit)
{
	static const struct {
		size_t offset;
		u8 value;
	} patches[] = {
		{ HELLO_LANES, 0 },
		{ HELLO_LANES, NETPATH_MAX_LANES + 1 },
		{ HELLO_LANES + 1, NETPATH_MAX_NAME + 1 },
		{ HELLO_LANES + 2, '\0' },
		{ HELLO_LANES + 2 + sizeof("connector") - 1, NETPATH_MAX_INTERFACES + 1 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(patches); i++) {
		start(NULL, NULL);
		pair.connector.out[patches[i].offset] = patches[i].value;
		EXPECT_BOTH_FAIL(&pair, -EPROTO);
	}
}

TEST_HARNESS_MAIN

// SPDX-License-Identifier: MIT
#include "unit/greeter.h"

#include "kselftest_harness.h"

#define WHOLE SIZE_MAX

/* Offsets in a greeting. */
#define NEWEST	    10
#define LENGTH	    14
#define HELLO_LANES (NP_PREAMBLE_BYTES + 32 + 16)

#define EXPECT_BOTH_FAIL(greeter, status)                           \
	do {                                                        \
		EXPECT_FALSE(greeter_run(greeter, WHOLE));          \
		EXPECT_EQ(status, (greeter)->listener.error.code);  \
		EXPECT_EQ(status, (greeter)->connector.error.code); \
	} while (0)

static struct greeter g;

static void start(const char *connector_secret, const char *listener_secret)
{
	greeter_init(&g, connector_secret, listener_secret);
	greeter_start_control(&g);
}

static bool establish(void)
{
	start("secret", "secret");
	return greeter_run(&g, WHOLE);
}

static void patch_u16(struct np_handshake *handshake, size_t offset, u16 value)
{
	u8 *at = handshake->out + offset;

	np_put(&at, value, 2);
}

TEST(right_secret_a_byte_at_a_time)
{
	const struct np_hello *heard = &g.connector.theirs;
	char text[NP_ADDRESS_TEXT];

	start("secret", "secret");
	ASSERT_TRUE(greeter_run(&g, 1));
	EXPECT_EQ(0, memcmp(&g.connector.credentials, &g.session, sizeof(g.session)));
	EXPECT_EQ(11, g.listener.theirs.instance);
	EXPECT_STREQ("connector", g.listener.theirs.name);
	EXPECT_EQ(22, heard->instance);
	EXPECT_EQ(GREETER_LANES, heard->lanes);
	ASSERT_EQ(2, heard->nr_endpoints);
	EXPECT_STREQ("192.0.2.2:7000", np_address_format(&heard->endpoints[0], text));
	EXPECT_STREQ("[::1]:7001", np_address_format(&heard->endpoints[1], text));
}

TEST(no_secret)
{
	start(NULL, NULL);
	EXPECT_TRUE(greeter_run(&g, WHOLE));
}

TEST(wrong_secret)
{
	start("secret", "secreT");
	EXPECT_BOTH_FAIL(&g, -EKEYREJECTED);
	EXPECT_NE(NULL, strstr(g.connector.error.message, "different secrets"));
	EXPECT_STREQ("", g.connector.theirs.name);
}

TEST(one_sided_secret)
{
	start("secret", NULL);
	EXPECT_BOTH_FAIL(&g, -EKEYREJECTED);
	EXPECT_NE(NULL, strstr(g.connector.error.message, "only the connecting end"));
	start(NULL, "secret");
	EXPECT_BOTH_FAIL(&g, -EKEYREJECTED);
	EXPECT_NE(NULL, strstr(g.connector.error.message, "only the listening end"));
}

TEST(full_listener)
{
	start(NULL, NULL);
	g.full = true;
	EXPECT_BOTH_FAIL(&g, -EUSERS);
}

TEST(versions_that_overlap)
{
	start(NULL, NULL);
	patch_u16(&g.connector, NEWEST, 7);
	greeter_pass(&g.connector, &g.listener, WHOLE);
	EXPECT_EQ(NP_AWAIT_PROOF, g.listener.state);
	/* The connector did not say that, and the proof shows it. */
	EXPECT_BOTH_FAIL(&g, -EKEYREJECTED);
}

TEST(version_1_is_refused_in_both_roles)
{
	static const char hello[] = "netpath\0\1\0\1\0\2\0\0\0";
	static const char refusal[] = "netpath\0\1\0\1\0\1\0\2\0\16\0";
	const char *reason =
		"connecting end speaks protocol version 1 and the listening end version 2";

	start(NULL, NULL);
	greeter_feed(&g.listener, hello, sizeof(hello) - 1, WHOLE);
	EXPECT_EQ(-EPROTONOSUPPORT, g.listener.error.code);
	EXPECT_NE(NULL, strstr(g.listener.error.message, reason));
	EXPECT_NE(NULL, memmem(g.listener.out, g.listener.out_length, reason, strlen(reason)));

	greeter_feed(&g.connector, refusal, sizeof(refusal) - 1, WHOLE);
	EXPECT_EQ(-EPROTONOSUPPORT, g.connector.error.code);
	EXPECT_NE(NULL, strstr(g.connector.error.message,
			       "version 2 and the listening end version 1; upgrade"));
}

TEST(any_changed_byte_of_a_body_or_hello_is_noticed)
{
	struct np_handshake *ends[] = { &g.connector, &g.listener };

	for (int turn = 0; turn < 4; turn++) {
		struct np_handshake *speaker = ends[turn % 2];

		for (size_t at = turn < 2 ? 0 : NP_PREAMBLE_BYTES;; at++) {
			start("secret", "secret");
			for (int i = 0; i < turn; i++)
				greeter_pass(ends[i % 2], ends[!(i % 2)], WHOLE);
			if (at == speaker->out_length)
				break;
			speaker->out[at] ^= 2;
			EXPECT_FALSE(greeter_run(&g, WHOLE))
			TH_LOG("byte %zu of greeting %d", at, turn);
		}
	}
}

TEST(replayed_control_connection)
{
	struct np_handshake hello, proof;

	start("secret", "secret");
	hello = g.connector;
	greeter_pass(&g.connector, &g.listener, WHOLE);
	greeter_pass(&g.listener, &g.connector, WHOLE);
	proof = g.connector;
	ASSERT_TRUE(greeter_run(&g, WHOLE));

	start("secret", "secret");
	greeter_pass(&hello, &g.listener, WHOLE);
	greeter_pass(&proof, &g.listener, WHOLE);
	EXPECT_EQ(-EKEYREJECTED, g.listener.error.code);
}

TEST(lane_takes_no_byte_of_payload)
{
	size_t length;

	ASSERT_TRUE(establish());
	greeter_start_lane(&g, &g.session, (struct np_lane_name){ false, 1 });
	greeter_pass(&g.connector, &g.listener, 1);
	length = g.listener.out_length;
	EXPECT_EQ(length, greeter_feed(&g.connector, g.listener.out, length + 100, WHOLE));
	EXPECT_EQ(NP_HANDSHAKE_SUCCEEDED, g.connector.state);
	EXPECT_TRUE(g.listener.is_lane);
	EXPECT_TRUE(g.claimed[false][1]);
}

TEST(lane_of_a_stranger)
{
	for (size_t at = 0; at < sizeof(g.session); at++) {
		struct np_credentials guess;

		ASSERT_TRUE(establish());
		guess = g.session;
		((u8 *)&guess)[at] ^= 1;
		greeter_start_lane(&g, &guess, (struct np_lane_name){ true, 0 });
		EXPECT_BOTH_FAIL(&g, -EKEYREJECTED);
		EXPECT_FALSE(g.claimed[true][0]);
	}
}

TEST(lane_proof_replayed)
{
	const struct np_lane_name lane = { true, 0 };
	struct np_handshake answer;

	ASSERT_TRUE(establish());
	greeter_start_lane(&g, &g.session, lane);
	greeter_pass(&g.connector, &g.listener, WHOLE);
	answer = g.listener;
	ASSERT_TRUE(greeter_run(&g, WHOLE));

	greeter_start_lane(&g, &g.session, lane);
	EXPECT_BOTH_FAIL(&g, -EKEYREJECTED);

	/* Neither end's proof is good for another lane. */
	greeter_start_lane(&g, &g.session, lane);
	g.connector.out[NP_PREAMBLE_BYTES + NP_SESSION_ID_BYTES + 1] = 1;
	EXPECT_BOTH_FAIL(&g, -EKEYREJECTED);
	greeter_start_lane(&g, &g.session, (struct np_lane_name){ true, 1 });
	greeter_pass(&answer, &g.connector, WHOLE);
	EXPECT_EQ(-EKEYREJECTED, g.connector.error.code);
}

TEST(other_protocol_is_refused_at_its_first_byte)
{
	start(NULL, NULL);
	EXPECT_EQ(1, greeter_feed(&g.listener, "GET / HTTP/1.1\r\n", 16, 1));
	EXPECT_EQ(-EPROTO, g.listener.error.code);
}

TEST(oversize_greeting_is_refused_before_its_body)
{
	start(NULL, NULL);
	patch_u16(&g.connector, LENGTH, NP_MAX_GREETING_BODY);
	greeter_feed(&g.listener, g.connector.out, sizeof(g.connector.out), WHOLE);
	EXPECT_EQ(NP_AWAIT_PROOF, g.listener.state);

	start(NULL, NULL);
	patch_u16(&g.connector, LENGTH, NP_MAX_GREETING_BODY + 1);
	g.connector.out_length = NP_PREAMBLE_BYTES;
	EXPECT_BOTH_FAIL(&g, -EPROTO);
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
		g.connector.out[patches[i].offset] = patches[i].value;
		EXPECT_BOTH_FAIL(&g, -EPROTO);
	}
}

TEST_HARNESS_MAIN

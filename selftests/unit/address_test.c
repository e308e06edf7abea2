// SPDX-License-Identifier: MIT
#include "base/address.h"

#include "kselftest_harness.h"

static struct np_host_port name;

TEST(good_addresses_survive_a_round_trip)
{
	static const struct {
		const char *text;
		struct np_host_port name;
	} good[] = {
		{ "host.example:7000", { "host.example", 7000 } },
		{ "192.0.2.1:0", { "192.0.2.1", 0 } },
		{ "[2001:db8::1]:65535", { "2001:db8::1", 65535 } },
		{ "[fe80::1%eth0]:1", { "fe80::1%eth0", 1 } },
	};
	char text[NETPATH_MAX_BLOB];

	for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
		ASSERT_EQ(0, np_host_port_parse(&name, good[i].text, NULL));
		EXPECT_STREQ(good[i].name.host, name.host);
		EXPECT_EQ(good[i].name.port, name.port);
		np_host_port_format(&name, text, sizeof(text));
		EXPECT_STREQ(good[i].text, text);
	}
}

TEST(white_space_around_its_host_is_refused)
{
	EXPECT_EQ(-EINVAL, np_host_port_parse(&name, "[\xc2\xa0]:9", NULL));
	EXPECT_EQ(-EINVAL, np_host_port_parse(&name, "host\xc2\xa0:9", NULL));
}

TEST(white_space_around_an_address_is_ignored)
{
	ASSERT_EQ(0, np_host_port_parse(&name, "\xef\xbb\xbf [::1]:80\r\n", NULL));
	EXPECT_STREQ("::1", name.host);
	EXPECT_EQ(80, name.port);
	ASSERT_EQ(0, np_host_port_parse_advertised(&name, " 2001:db8::1\n", NULL));
	EXPECT_STREQ("2001:db8::1", name.host);
	EXPECT_EQ(-EINVAL, np_host_port_parse_advertised(&name, " \n", NULL));
}

TEST(bad_addresses_are_refused)
{
	static const char *const bad[] = { "",	      ":",	   "host",
					   "host:",   ":80",	   "host:65536",
					   "host:-1", "host:+1",   "host: 1",
					   "host:1x", "host:0x10", "host:18446744073709551617",
					   "::1:80",  "[::1]",	   "[::1]80",
					   "[::1:80", "::1]:80",   "[]:80",
					   "[:80",    "host :80" };
	struct netpath_error err;

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		ASSERT_EQ(-EINVAL, np_host_port_parse(&name, bad[i], &err))
		TH_LOG("'%s'", bad[i]);
		EXPECT_NE(NULL, strstr(err.message, "HOST:PORT"));
	}
	EXPECT_EQ(-EINVAL, np_host_port_parse(&name, NULL, NULL));
}

TEST(advertised_addresses)
{
	static const struct {
		const char *text;
		struct np_host_port name;
	} good[] = {
		{ "host.example", { "host.example" } },
		{ "192.0.2.1:7000", { "192.0.2.1", 7000 } },
		{ "2001:db8::1", { "2001:db8::1" } },
		{ "[2001:db8::1]", { "2001:db8::1" } },
		{ "[fe80::1%eth0]:1", { "fe80::1", 1 } },
	};
	static const char *const bad[] = { "",	    "0.0.0.0",	     "[::]:1",	"::",
					   "host:", "host:65536",    ":1",	"a,b",
					   "a b",   "http://host:1", "192.0.2", "192.0.2.1/24" };

	for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
		ASSERT_EQ(0, np_host_port_parse_advertised(&name, good[i].text, NULL));
		EXPECT_STREQ(good[i].name.host, name.host);
		EXPECT_EQ(good[i].name.port, name.port);
	}
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		EXPECT_EQ(-EINVAL, np_host_port_parse_advertised(&name, bad[i], NULL))
		TH_LOG("'%s'", bad[i]);
	}
}

TEST(host_length)
{
	char text[NP_HOST_MAX + sizeof(":1")];

	memset(text, 'h', NP_HOST_MAX);
	memcpy(text + NP_HOST_MAX, ":1", sizeof(":1"));
	EXPECT_EQ(-EINVAL, np_host_port_parse(&name, text, NULL));
	ASSERT_EQ(0, np_host_port_parse(&name, text + 1, NULL));
	EXPECT_EQ(NP_HOST_MAX - 1, strlen(name.host));
}

/* Whether listening needs a secret hangs on this. Numbers resolve without a query. */
TEST(loopback_and_wildcard)
{
	static const struct {
		const char *text;
		const char *resolved;
		bool loopback;
		bool wildcard;
	} cases[] = {
		{ "127.9.9.9:1", "127.9.9.9:1", true },
		{ "[::1]:1", "[::1]:1", true },
		{ "[::ffff:127.0.0.1]:1", "127.0.0.1:1", true },
		{ "[::ffff:192.0.2.1]:1", "192.0.2.1:1" },
		{ "[2001:db8::1]:1", "[2001:db8::1]:1" },
		{ "[fe80::1%lo]:1", "[fe80::1%lo]:1" },
		{ "[fe80::1%1]:1", "[fe80::1%lo]:1" },
		{ "[fe80::1%999999]:1", "[fe80::1%999999]:1" },
		{ "0.0.0.0:1", "0.0.0.0:1", false, true },
		{ "[::]:1", "[::]:1", false, true },
	};
	union np_address addresses[NP_MAX_NAME_ADDRESSES];
	char text[NP_ADDRESS_TEXT];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		ASSERT_EQ(0, np_host_port_parse(&name, cases[i].text, NULL));
		ASSERT_EQ(1, np_host_port_resolve(&name, addresses, ARRAY_SIZE(addresses), NULL));
		EXPECT_STREQ(cases[i].resolved, np_address_format(addresses, text));
		EXPECT_EQ(cases[i].loopback, np_address_is_loopback(addresses));
		EXPECT_EQ(cases[i].wildcard, np_address_is_wildcard(addresses));
	}
}

TEST_HARNESS_MAIN

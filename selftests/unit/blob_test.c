// SPDX-License-Identifier: MIT
#include "session/blob.h"

#include "kselftest_harness.h"

/* Applications store blobs, so these bytes must stay readable. */
static const u8 key_blob[] = "npk\1\3\0\1\0\x08\x07\x06\x05\x04\x03\x02\x01\0\0\0\0\1\0\0\0";
static const u8 address_blob[] = "npa\2\x2a\0\0\0\0\0\0\0\0\x58\x1b\4host";

#define KEY_BYTES     (sizeof(key_blob) - 1)
#define ADDRESS_BYTES (sizeof(address_blob) - 1)

static struct netpath_remote_key key;
static struct np_peer_address address;
static u8 blob[NETPATH_MAX_BLOB];

TEST(key_layout)
{
	ASSERT_EQ(0, np_key_blob_read(&key, key_blob, KEY_BYTES, NULL));
	EXPECT_EQ(0x0102030405060708, key.id);
	EXPECT_EQ(1ULL << 32, key.length);
	EXPECT_EQ(NETPATH_KEY_READ | NETPATH_KEY_WRITE, key.rights);
	EXPECT_TRUE(key.takes_inline);
	EXPECT_EQ(-ENOSPC, np_key_blob_write(&key, blob, KEY_BYTES - 1));
	ASSERT_EQ(KEY_BYTES, np_key_blob_write(&key, blob, KEY_BYTES));
	EXPECT_EQ(0, memcmp(blob, key_blob, KEY_BYTES));
}

TEST(address_layout)
{
	ASSERT_EQ(0, np_address_blob_read(&address, address_blob, ADDRESS_BYTES, NULL));
	EXPECT_EQ(42, address.instance);
	EXPECT_EQ(7000, address.name.port);
	EXPECT_STREQ("host", address.name.host);
	EXPECT_EQ(-ENOSPC, np_address_blob_write(&address, blob, ADDRESS_BYTES - 1));
	ASSERT_EQ(ADDRESS_BYTES, np_address_blob_write(&address, blob, ADDRESS_BYTES));
	EXPECT_EQ(0, memcmp(blob, address_blob, ADDRESS_BYTES));
}

TEST(longest_host_fits)
{
	struct np_peer_address longest = {};
	int length;

	memset(longest.name.host, 'h', NP_HOST_MAX - 1);
	length = np_address_blob_write(&longest, blob, sizeof(blob));
	ASSERT_GT(length, 0);
	ASSERT_EQ(0, np_address_blob_read(&address, blob, length, NULL));
	EXPECT_STREQ(longest.name.host, address.name.host);
}

TEST(most_addresses_fit)
{
	struct np_peer_address most = { .nr_addresses = NP_MAX_EXPORTED };
	int length;

	for (int i = 0; i < NP_MAX_EXPORTED; i++)
		np_address_init(&most.addresses[i], AF_INET6, (u8[16]){ 0xfd, i }, 7000 + i);
	length = np_address_blob_write(&most, blob, sizeof(blob));
	ASSERT_GT(length, 0);
	ASSERT_EQ(0, np_address_blob_read(&address, blob, length, NULL));
	ASSERT_EQ(NP_MAX_EXPORTED, address.nr_addresses);
	for (int i = 0; i < NP_MAX_EXPORTED; i++) {
		EXPECT_TRUE(np_address_same_ip(&most.addresses[i], &address.addresses[i]));
		EXPECT_EQ(7000 + i, np_address_port(&address.addresses[i]));
	}
	while (length--)
		EXPECT_EQ(-EINVAL, np_address_blob_read(&address, blob, length, NULL));
	blob[12]++;
	EXPECT_EQ(-EINVAL, np_address_blob_read(&address, blob, sizeof(blob), NULL));
}

TEST(every_truncation_is_refused)
{
	for (size_t length = 0; length < KEY_BYTES; length++)
		EXPECT_EQ(-EINVAL, np_key_blob_read(&key, key_blob, length, NULL));
	for (size_t length = 0; length < ADDRESS_BYTES; length++)
		EXPECT_EQ(-EINVAL, np_address_blob_read(&address, address_blob, length, NULL));
	EXPECT_EQ(-EINVAL, np_key_blob_read(&key, NULL, KEY_BYTES, NULL));
}

TEST(one_kind_is_not_the_other)
{
	EXPECT_EQ(-EINVAL, np_key_blob_read(&key, address_blob, ADDRESS_BYTES, NULL));
	EXPECT_EQ(-EINVAL, np_address_blob_read(&address, key_blob, KEY_BYTES, NULL));
}

TEST(additions_are_ignored_but_a_new_version_is_not)
{
	memcpy(blob, key_blob, KEY_BYTES);
	EXPECT_EQ(0, np_key_blob_read(&key, blob, sizeof(blob), NULL));
	blob[3] = 2;
	EXPECT_EQ(-EPROTONOSUPPORT, np_key_blob_read(&key, blob, sizeof(blob), NULL));
}

TEST(host_with_a_nul_is_refused)
{
	memcpy(blob, address_blob, ADDRESS_BYTES);
	blob[ADDRESS_BYTES - 2] = '\0';
	EXPECT_EQ(-EINVAL, np_address_blob_read(&address, blob, ADDRESS_BYTES, NULL));
}

TEST_HARNESS_MAIN

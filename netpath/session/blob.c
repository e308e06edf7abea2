// SPDX-License-Identifier: MIT
#include "session/blob.h"
#include "session/wire.h"

#define KEY_VERSION	1
#define ADDRESS_VERSION 2
#define MAGIC_BYTES	3
#define KEY_MAGIC	"npk"
#define ADDRESS_MAGIC	"npa"
#define KEY_FLAG_INLINE 1

_Static_assert(MAGIC_BYTES + 10 + NP_MAX_EXPORTED * (3 + sizeof(struct in6_addr)) <=
		       NETPATH_MAX_BLOB,
	       "all addresses fit");

static u8 *begin(u8 *draft, const char *magic, int version)
{
	np_put_bytes(&draft, magic, MAGIC_BYTES);
	np_put(&draft, version, 1);
	return draft;
}

static int deliver(const u8 *draft, const u8 *end, void *blob, size_t capacity)
{
	size_t length = end - draft;

	if (length > capacity)
		return -ENOSPC;
	memcpy(blob, draft, length);
	return (int)length;
}

int np_key_blob_write(const struct netpath_remote_key *key, void *blob, size_t capacity)
{
	u8 draft[NETPATH_MAX_BLOB], *at = begin(draft, KEY_MAGIC, KEY_VERSION);

	np_put(&at, key->rights, 2);
	np_put(&at, key->takes_inline ? KEY_FLAG_INLINE : 0, 2);
	np_put(&at, key->id, 8);
	np_put(&at, key->length, 8);
	return deliver(draft, at, blob, capacity);
}

int np_address_blob_write(const struct np_peer_address *address, void *blob, size_t capacity)
{
	u8 draft[NETPATH_MAX_BLOB], *at = begin(draft, ADDRESS_MAGIC, ADDRESS_VERSION);

	np_put(&at, address->instance, 8);
	np_put(&at, address->nr_addresses, 1);
	for (u32 i = 0; i < address->nr_addresses; i++)
		np_put_address(&at, &address->addresses[i]);
	if (!address->nr_addresses) {
		np_put(&at, address->name.port, 2);
		np_put_string(&at, address->name.host);
	}
	return deliver(draft, at, blob, capacity);
}

static int not_a_blob(const char *what, struct netpath_error *err)
{
	return np_fail(err, -EINVAL,
		       "these bytes are not a netpath %s; pass on the whole exported blob", what);
}

/* Bytes after the known fields are left for additions. */
static int open_blob(struct np_reader *reader, const char *magic, u32 known, const char *what,
		     struct netpath_error *err)
{
	char found[MAGIC_BYTES];
	u64 version;

	np_get_into(reader, found, MAGIC_BYTES);
	version = np_get(reader, 1);
	if (reader->bad || memcmp(found, magic, MAGIC_BYTES) != 0)
		return not_a_blob(what, err);
	if (version != known)
		return np_fail(err, -EPROTONOSUPPORT,
			       "this %s has version %llu, but only %u is known; upgrade netpath %s",
			       what, version, known,
			       version > known ? "here" : "where it was made");
	return 0;
}

int np_key_blob_read(struct netpath_remote_key *key, const void *blob, size_t length,
		     struct netpath_error *err)
{
	struct np_reader reader = { blob, blob ? length : 0 };
	int ret = open_blob(&reader, KEY_MAGIC, KEY_VERSION, "key", err);

	if (ret)
		return ret;
	key->rights = np_get(&reader, 2);
	key->takes_inline = np_get(&reader, 2) & KEY_FLAG_INLINE;
	key->id = np_get(&reader, 8);
	key->length = np_get(&reader, 8);
	return reader.bad ? not_a_blob("key", err) : 0;
}

int np_address_blob_read(struct np_peer_address *address, const void *blob, size_t length,
			 struct netpath_error *err)
{
	struct np_reader reader = { blob, blob ? length : 0 };
	int ret = open_blob(&reader, ADDRESS_MAGIC, ADDRESS_VERSION, "address", err);

	if (ret)
		return ret;
	*address = (struct np_peer_address){ .instance = np_get(&reader, 8) };
	address->nr_addresses = np_get(&reader, 1);
	reader.bad |= address->nr_addresses > NP_MAX_EXPORTED;
	for (u32 i = 0; i < address->nr_addresses && !reader.bad; i++)
		np_get_address(&reader, &address->addresses[i]);
	if (!address->nr_addresses) {
		address->name.port = np_get(&reader, 2);
		np_get_string(&reader, address->name.host, sizeof(address->name.host));
	}
	return reader.bad ? not_a_blob("address", err) : 0;
}

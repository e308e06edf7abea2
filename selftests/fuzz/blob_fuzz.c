// SPDX-License-Identifier: MIT
/* Whatever parses as a blob or as an address must come back the same when written out. */
#include "fuzz/fuzz.h"
#include "session/blob.h"

static void try_key(const u8 *data, size_t size)
{
	struct netpath_remote_key key, again;
	u8 blob[NETPATH_MAX_BLOB];
	int length;

	if (np_key_blob_read(&key, data, size, NULL))
		return;
	length = np_key_blob_write(&key, blob, sizeof(blob));
	sim_check(length > 0 && !np_key_blob_read(&again, blob, length, NULL) &&
			  again.id == key.id && again.length == key.length &&
			  again.rights == key.rights && again.takes_inline == key.takes_inline,
		  "a key changed");
}

static void try_address(const u8 *data, size_t size)
{
	struct np_peer_address address;
	u8 blob[NETPATH_MAX_BLOB];
	int length;

	if (np_address_blob_read(&address, data, size, NULL))
		return;
	length = np_address_blob_write(&address, blob, sizeof(blob));
	sim_check(length > 0 && length <= size && !memcmp(blob, data, length),
		  "an address changed");
}

static void try_text(const u8 *data, size_t size)
{
	char *text = memcpy(sim_alloc(size + 1), data, size), written[NETPATH_MAX_BLOB];
	struct np_host_port name, again;

	if (!np_host_port_parse(&name, text, NULL)) {
		np_host_port_format(&name, written, sizeof(written));
		sim_check(!np_host_port_parse(&again, written, NULL) && again.port == name.port &&
				  !strcmp(again.host, name.host),
			  "'%s' changed", text);
	}
	free(text);
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	try_key(data, size);
	try_address(data, size);
	try_text(data, size);
	return 0;
}

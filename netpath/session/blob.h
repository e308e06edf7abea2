/* SPDX-License-Identifier: MIT */
/* Keys and addresses as the versioned bytes that applications pass around. */
#ifndef NP_BLOB_H
#define NP_BLOB_H

#include "base/address.h"

struct netpath_remote_key {
	u64 id;
	u64 length;
	u32 rights;
	bool takes_inline; /* its owner accepts small writes on the control connection */
};

#define NP_MAX_EXPORTED 16

struct np_peer_address {
	u64 instance; /* random for each context; 0 for any */
	u32 nr_addresses;
	union np_address addresses[NP_MAX_EXPORTED];
	struct np_host_port name; /* if there are none */
};

/* These return the blob's length, or -ENOSPC. */
int np_key_blob_write(const struct netpath_remote_key *key, void *blob, size_t capacity);
int np_address_blob_write(const struct np_peer_address *address, void *blob, size_t capacity);

int np_key_blob_read(struct netpath_remote_key *key, const void *blob, size_t length,
		     struct netpath_error *err);
int np_address_blob_read(struct np_peer_address *address, const void *blob, size_t length,
			 struct netpath_error *err);

#endif

/* SPDX-License-Identifier: MIT */
/* Both ends of a served directory. A client names a file only by its index in the server's list. */
#ifndef NP_DIRECTORY_REMOTE_H
#define NP_DIRECTORY_REMOTE_H

#include "directory/listing.h"
#include "rpc/server.h"

extern const struct np_service np_directory_service;

/* Serve one client with what is now under @paths, which ends with NULL. */
void np_directory_serve_client(struct np_rpc *rpc, void *paths);

int np_directory_request_list(struct np_rpc *rpc, struct np_listing *listing,
			      struct netpath_error *err);
/* The picks have been checked. */
int np_directory_request_read(struct np_rpc *rpc, struct netpath_region *const *regions,
			      size_t nr_regions, const struct netpath_pick *picks, size_t nr_picks,
			      struct netpath_error *err);

#endif

/* SPDX-License-Identifier: MIT */
/* Reads picks of a listing's files, into regions or for a client. One thread at a time uses it. */
#ifndef NP_DIRECTORY_LOADER_H
#define NP_DIRECTORY_LOADER_H

#include "directory/listing.h"
#include "rpc/keyring.h"

struct np_loader;

/* What the picks' region indices stand for: one of the two. */
struct np_targets {
	struct netpath_region *const *regions;
	const struct np_remote_keyring *keys;
};

/* @client is NULL, or a connection whose completions the loader takes. NULL for lack of memory. */
struct np_loader *np_loader_new(struct netpath_ctx *ctx, struct np_listing *listing,
				struct np_rpc *client);
void np_loader_free(struct np_loader *loader);

/* The picks have been checked, and are the loader's to reorder and change. */
int np_loader_run(struct np_loader *loader, struct np_targets targets, struct netpath_pick *picks,
		  size_t count, struct netpath_error *err);

#endif

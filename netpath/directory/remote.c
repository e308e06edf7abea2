// SPDX-License-Identifier: MIT
#include "directory/loader.h"
#include "directory/remote.h"

#define PICK_BYTES 32

/* On the wire: append only. */
enum {
	DIRECTORY_LIST = NP_FIRST_REQUEST,
	DIRECTORY_READ,
};

const struct np_service np_directory_service = { "directory", 1 };

static void reply_list(struct np_rpc *rpc, const struct np_listing *listing)
{
	struct np_bytes *reply = np_reply_begin(rpc, 0, NULL);

	for (size_t i = 0; i < listing->count; i++) {
		const struct np_entry *entry = &listing->entries[i];

		np_bytes_put(reply, entry->length, 8);
		np_bytes_put(reply, strlen(entry->name), 2);
		np_bytes_append(reply, entry->name, strlen(entry->name));
	}
}

int np_directory_request_list(struct np_rpc *rpc, struct np_listing *listing,
			      struct netpath_error *err)
{
	struct np_reader reply;
	int ret;

	rpc->max_message = NETPATH_MAX_MESSAGE;
	np_rpc_begin(rpc, DIRECTORY_LIST);
	ret = np_request(rpc, &reply, err);
	while (!ret && reply.left) {
		u64 size = np_get(&reply, 8), length = np_get(&reply, 2);
		const char *name = np_get_bytes(&reply, length);

		ret = reply.bad || memchr(name, 0, length) ?
			      np_malformed(rpc, err) :
			      np_listing_add(listing, name, length, length, size, NULL, err);
	}
	np_rpc_release(rpc);
	return ret;
}

static int serve_read(struct np_loader *loader, const struct np_listing *listing,
		      struct np_reader *request, struct netpath_error *err)
{
	struct np_remote_keyring keys;
	struct netpath_pick *picks;
	size_t count;
	int ret;

	np_remote_keyring_get(request, &keys);
	count = request->left / PICK_BYTES;
	picks = calloc(count + 1, sizeof(*picks));
	for (struct netpath_pick *pick = picks; picks && !request->bad && pick < picks + count;
	     pick++) {
		pick->source = np_get(request, 4);
		pick->region = np_get(request, 4);
		pick->source_offset = np_get(request, 8);
		pick->offset = np_get(request, 8);
		pick->length = np_get(request, 8);
		request->bad |=
			!np_remote_keyring_covers(&keys, pick->region, pick->offset, pick->length);
	}
	if (!picks)
		ret = np_fail_nomem(err);
	else if (request->bad || request->left)
		ret = np_fail(err, -EINVAL, "the request to read is malformed");
	else
		ret = np_listing_check_picks(listing, picks, count, err) ?:
			      np_loader_run(loader, (struct np_targets){ .keys = &keys }, picks,
					    count, err);
	free(picks);
	np_remote_keyring_free(&keys);
	return ret;
}

/* Keys with which the server can write the picks, and no other byte. */
static int create_keys(struct np_keyring *ring, struct netpath_peer *server,
		       struct netpath_region *const *regions, size_t nr_regions,
		       const struct netpath_pick *picks, size_t nr_picks, struct netpath_error *err)
{
	struct netpath_key_opts *opts = calloc(nr_regions + 1, sizeof(*opts));
	struct netpath_range *ranges = calloc(nr_picks + 1, sizeof(*ranges));
	size_t end = 0;
	int ret;

	if (!opts || !ranges) {
		ret = np_fail_nomem(err);
		goto out_free;
	}
	for (size_t i = 0; i < nr_picks; i++)
		opts[picks[i].region].nr_ranges++;
	for (size_t i = 0; i < nr_regions; i++) {
		end += opts[i].nr_ranges;
		opts[i].size = sizeof(*opts);
		opts[i].peer = server;
		opts[i].ranges = ranges + end;
	}
	/* Each region's share fills from its end. */
	for (size_t i = 0; i < nr_picks; i++)
		ranges[--opts[picks[i].region].ranges - ranges] =
			(struct netpath_range){ picks[i].offset, picks[i].length };
	ret = np_keyring_create(ring, regions, nr_regions, NETPATH_KEY_WRITE, opts, err);
out_free:
	free(ranges);
	free(opts);
	return ret;
}

int np_directory_request_read(struct np_rpc *rpc, struct netpath_region *const *regions,
			      size_t nr_regions, const struct netpath_pick *picks, size_t nr_picks,
			      struct netpath_error *err)
{
	struct np_keyring ring = {};
	struct np_bytes *request;
	struct np_reader reply;
	int ret;

	ret = np_rpc_poll(rpc, err) ?:
		      create_keys(&ring, rpc->peer, regions, nr_regions, picks, nr_picks, err);
	if (ret)
		return ret;
	request = np_rpc_begin(rpc, DIRECTORY_READ);
	np_bytes_append(request, ring.exported.data, ring.exported.length);
	for (const struct netpath_pick *pick = picks; nr_picks--; pick++) {
		np_bytes_put(request, pick->source, 4);
		np_bytes_put(request, pick->region, 4);
		np_bytes_put(request, pick->source_offset, 8);
		np_bytes_put(request, pick->offset, 8);
		np_bytes_put(request, pick->length, 8);
	}
	ret = np_request(rpc, &reply, err);
	np_keyring_revoke(&ring);
	return ret;
}

void np_directory_serve_client(struct np_rpc *rpc, void *paths)
{
	struct np_rpc_message request;
	struct np_listing listing;
	struct np_loader *loader;
	struct netpath_error why;
	int broken;

	rpc->max_message = NETPATH_MAX_MESSAGE;
	np_listing_init(&listing);
	loader = np_loader_new(rpc->ctx, &listing, rpc);
	broken = loader ? np_listing_scan(&listing, paths, &why) : np_fail_nomem(&why);
	while (!np_rpc_receive(rpc, -1, &request, NULL)) {
		if (broken)
			np_reply_begin(rpc, broken, &why);
		else if (request.type == DIRECTORY_LIST)
			reply_list(rpc, &listing);
		else if (request.type == DIRECTORY_READ)
			np_reply_begin(rpc, serve_read(loader, &listing, &request.body, &why),
				       &why);
		else
			np_reply_unknown(rpc);
		np_rpc_send(rpc, NULL);
	}
	np_loader_free(loader);
	np_listing_free(&listing);
}

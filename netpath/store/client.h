/* SPDX-License-Identifier: MIT */
/* One connection to a server, and the requests on it. One thread at a time uses it. */
#ifndef NP_STORE_CLIENT_H
#define NP_STORE_CLIENT_H

#include "base/list.h"
#include "store/store.h"

struct np_client {
	/* Its owner's. */
	struct list_head node;
	u64 busy_since;
	bool connected;

	struct np_rpc *rpc;
	const char *address; /* for messages */
	struct netpath_error loss; /* once its code is set, every request fails with it */
	bool awaits_view;
	struct np_view_answer answer; /* to the last view */
};

/* Start a call. The next request follows at once, and waits for both answers. */
void np_client_send_view(struct np_client *client, const struct np_view *view, u32 flags);
/* Returns the loss, if there is one. */
int np_client_await_view(struct np_client *client);

/* As in struct np_store_ops. These two send all batches before they have the first answer. */
void np_client_run(struct np_client *client, struct np_store_call *call);
int np_client_run_keys(struct np_client *client, const struct np_key_batch *all,
		       struct netpath_error *err);
int64_t np_client_drop(struct np_client *client, const char *model, struct netpath_error *err);
int64_t np_client_list(struct np_client *client, const struct netpath_store_key *after,
		       struct netpath_store_block *blocks, size_t capacity,
		       struct netpath_error *err);
int64_t np_client_models(struct np_client *client, const char *after,
			 struct netpath_store_model *models, size_t capacity,
			 struct netpath_error *err);
int np_client_stats(struct np_client *client, struct netpath_store_stats *stats,
		    struct netpath_error *err);

/* A page of what one server has noted for another. */
struct np_note_page {
	u64 id;
	u64 serial;
	size_t count;
	struct np_note notes[NP_BATCH_BLOCKS];
};

/* The first takes the id from @page. The second is NP_STORE_CATCH_UP or NP_STORE_CAUGHT_UP. */
int np_client_get_notes(struct np_client *client, struct np_note_page *page,
			struct netpath_error *err);
int np_client_send_notes(struct np_client *client, enum np_store_op op,
			 const struct np_note_page *page, struct netpath_error *err);

#endif

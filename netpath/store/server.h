/* SPDX-License-Identifier: MIT */
/* A volume's end of one client's connection, which one thread serves. */
#ifndef NP_STORE_SERVER_H
#define NP_STORE_SERVER_H

#include "store/volume.h"

/* A batch from the client. Its spans have no regions; each has one of the client's keys instead. */
struct np_store_request {
	struct list_head node;
	u32 id; /* the client's, and only for it */
	size_t message_bytes;
	struct np_block_batch batch;
	u32 nr_keys;
	u32 nr_spans;
	struct netpath_remote_key **keys;
	struct netpath_store_span *spans;
	u32 *key_of_span;

	u32 nr_writes; /* of a get: each ends in one notification */
	/* Of a put: what is fetched, which is a guess until the put is planned. */
	struct np_piece_cursor fetch;
	bool wanted[NP_BATCH_BLOCKS];
	bool planned;
	bool written[NP_BATCH_BLOCKS];
	char model[NP_MODEL_TEXT];
	struct netpath_store_block blocks[];
};

struct np_store_conn {
	struct np_volume *volume;
	struct np_rpc *rpc;
	struct np_view view;
	struct np_caller caller;
	/* The first is being carried out. The rest are puts, which were read ahead. */
	struct list_head requests;
	u32 nr_requests;
	u64 request_bytes;

	struct np_store_io io;
	struct np_window window;
	u32 nr_buffers; /* that it has from the pool */
	u32 nr_moving;
	struct list_head fetched; /* buffers of puts, in order, which the pipeline has not taken */
	struct netpath_desc descs[NP_BATCH_SPANS + NP_MAX_BUFFER / NP_SECTOR];
};

/* server.c: append the next request if it has arrived and is a put; else NULL. */
struct np_store_request *np_store_conn_read_ahead(struct np_store_conn *conn);

/* server_io.c */
void np_store_io_init(struct np_store_conn *conn);
/* Drop what was fetched for the first request and not used. */
void np_store_io_end_request(struct np_store_conn *conn);
/* Once the connection is shut down. */
void np_store_io_exit(struct np_store_conn *conn);

#endif

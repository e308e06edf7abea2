/* SPDX-License-Identifier: MIT */
/*
 * One end of a connection, written on librdmacm and libibverbs as any program
 * would be. It knows nothing of dmaplane. Calls return a negative errno.
 */
#ifndef VERBS_PEER_H
#define VERBS_PEER_H

#include <rdma/rdma_cma.h>

#include "base/util.h"

#define VERBS_PRIVATE_BYTES 16

struct verbs_peer {
	struct rdma_event_channel *events;
	struct rdma_cm_id *listener, *id;
	struct ibv_mr *mr;
	u8 *memory;
	size_t size;
	/* From the other end's request or reply. */
	char private_data[VERBS_PRIVATE_BYTES];
};

/* Its memory is open to the other end, at the addresses that it has here. */
int verbs_open(struct verbs_peer *peer, size_t size);
void verbs_close(struct verbs_peer *peer);

/* Returns the port that it got. */
int verbs_listen(struct verbs_peer *peer, const char *address);
/* Both return once the connection is established. */
int verbs_accept(struct verbs_peer *peer, const char *private_data);
int verbs_connect(struct verbs_peer *peer, const char *address, u16 port, const char *private_data);
int verbs_disconnect(struct verbs_peer *peer);
int verbs_await_disconnect(struct verbs_peer *peer);

int verbs_post_recv(struct verbs_peer *peer, size_t offset, u32 length);
int verbs_await_recv(struct verbs_peer *peer, struct ibv_wc *wc);
/* Post @wr for that range of the memory. Like the call above, this returns an ibv_wc_status. */
int verbs_run(struct verbs_peer *peer, struct ibv_send_wr wr, size_t offset, u32 length);

#endif

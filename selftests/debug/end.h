/* SPDX-License-Identifier: MIT */
/* One end of an RDMA connection: a descriptor with a buffer, a channel and an endpoint. */
#ifndef DEBUG_END_H
#define DEBUG_END_H

#include "ledger.h"
#include "machine.h"

#define END_BYTES (256 * KIB)
#define END_DEPTH 8

struct end {
	enum side side;
	int device;
	struct buffer buffer;
	u8 *memory;
	struct ledger channel;
	u32 listener, endpoint; /* zero for none */
};

void end_open(struct end *end, enum side side);
void end_close(struct end *end);

/* These only start it. They return the result of DMAPLANE_IOC_RDMA_OPEN. */
int end_listen(struct end *end, u16 *port);
int end_accept(struct end *end);
int end_connect(struct end *end, u16 port);
/* Wait until the endpoint is in @state. Returns the reason if it closes. */
int end_wait(struct end *end, enum dmaplane_rdma_state state);
struct dmaplane_rdma_query end_query(const struct end *end);
/* Close the endpoint and the listener, as far as they are open. */
void end_hang_up(struct end *end);
int close_endpoint(int channel, u32 endpoint);

/* An entry that names @length bytes at the start of the local and of the remote buffer. */
struct dmaplane_sqe end_command(const struct end *end, enum dmaplane_op op, u64 length, u32 rkey);
/* Open all of the buffer to the peer, and return the rkey. */
u32 end_open_window(struct end *end);

void ends_connect(struct end *connector, struct end *listener);
/* The connection carries a message, and it arrives intact. */
void ends_check(struct end *from, struct end *to);

#endif

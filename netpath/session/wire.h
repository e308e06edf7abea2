/* SPDX-License-Identifier: MIT */
/* The wire format, as Documentation/formats.rst describes it. Little-endian. */
#ifndef NP_WIRE_H
#define NP_WIRE_H

#include "base/address.h"
#include "base/codec.h"
#include "base/error.h"

#define NP_WIRE_VERSION 2

#define NP_HEADER_BYTES 8
#define NP_RANGE_BYTES	20

#define NP_MAX_TRANSFERS    1024 /* open at once, each way */
#define NP_MAX_CHUNK_BYTES  MiB
#define NP_MAX_CHUNK_RANGES 256
#define NP_MAX_INLINE	    (16 * KiB)
#define NP_MAX_PROBE	    (16 * KiB)
#define NP_MAX_BODY	    (NP_MAX_INLINE + 8 * KiB)
#define NP_MAX_MESSAGE	    (NP_HEADER_BYTES + NP_MAX_BODY)

/* What a lane's unfinished chunks may weigh; and unanswered reads, for each lane. */
#define NP_WINDOW		16384
#define NP_CHUNK_WEIGHT(ranges) ((ranges) + 4)

/* A message may begin while those that lie unread cost less than the window. */
#define NP_MESSAGE_WINDOW	(4 * MiB)
#define NP_MESSAGE_COST(length) ((length) + 256ULL)

enum np_message_type {
	NP_MSG_BYE = 1,
	NP_MSG_WANT_LANES,
	NP_MSG_LANE_READY,
	NP_MSG_CREDIT,
	NP_MSG_WRITE,
	NP_MSG_WRITE_INLINE,
	NP_MSG_READ,
	NP_MSG_READ_DATA,
	NP_MSG_READ_SKIP,
	NP_MSG_END,
	NP_MSG_CANCEL,
	NP_MSG_STOP,
	NP_MSG_DONE,
	NP_MSG_PROBE,
	NP_MSG_PROBED,
	NP_MSG_MESSAGE,
	NP_MSG_MESSAGE_MORE,
	NP_MSG_MESSAGE_ACK,
	NP_MSG_BACKLOG,
	NP_MSG_RELEASE,
	NP_MSG_STALLED,
	NP_MSG_LANE_ABORT,
	NP_MSG_LANE_CLOSED,
	NP_MSG_RESEND,
	NP_MSG_OPTIONAL = 0x80, /* from here on, unknown types are skipped */
};

#define NP_FLAG_CHECKSUM     (1U << 0)
#define NP_FLAG_NOTIFICATION (1U << 1)

/* In the bodies of LANE_READY and PROBED. */
#define NP_WANTS_PROBE	(1U << 0)
#define NP_PROBE_INTACT (1U << 1)

/* A message of the control connection. @slot names a transfer, or a lane. */
struct np_message {
	u8 type;
	u8 flags;
	u16 slot;
	struct np_reader body;
};

/* Returns the message's size; 0 if it is incomplete; or -EMSGSIZE. */
long np_message_parse(struct np_message *message, const u8 *bytes, size_t length);

/* Returns the start of the message, for np_message_end() to put its length in. */
u8 *np_message_begin(u8 **at, enum np_message_type type, u8 flags, u16 slot);
void np_message_end(u8 *start, const u8 *at);

static inline void np_message_put_empty(u8 **at, enum np_message_type type, u16 slot)
{
	np_message_begin(at, type, 0, slot);
}

/* Errno values differ between architectures, so the wire has its own. */
u16 np_status_to_wire(int status);
int np_status_from_wire(u16 code);

/* What a status means when a peer reports it for a transfer. */
const char *np_status_text(int status);

/* A status and a reason, which ends the message. */
void np_put_error(u8 **at, const struct netpath_error *err);
void np_get_error(struct np_reader *reader, struct netpath_error *err);

void np_put_address(u8 **at, const union np_address *address);
void np_get_address(struct np_reader *reader, union np_address *address);

#endif

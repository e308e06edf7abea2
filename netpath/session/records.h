/* SPDX-License-Identifier: MIT */
/*
 * A session's messages as a series of records that outlives the connection under it. There is
 * no I/O here.
 *
 * Each record acknowledges those that have come, and is kept until it is acknowledged itself.
 * A new connection starts with the number of the oldest that is kept, and repeats them from
 * there, byte for byte. The receiver skips those that it has had.
 */
#ifndef NP_RECORDS_H
#define NP_RECORDS_H

#include <sys/uio.h>

#include "session/handshake.h"
#include "session/session.h"

struct np_records {
	struct np_session *session;

	struct np_cipher sealer;
	u8 *draft;
	struct list_head kept;
	size_t kept_bytes;
	u64 nr_acknowledged;
	u64 nr_with_messages; /* none of the later ones has any, and so asks for an answer */
	struct np_record *next; /* or NULL: the first that this connection does not have whole */
	size_t sent; /* of it */
	u8 preamble[8];
	size_t preamble_left;
	bool empty_due; /* one should go out, even if the session has nothing to say */

	struct np_cipher opener;
	u8 *input;
	size_t input_length;
	bool awaits_preamble;
	u64 nr_repeats; /* that are still to come */
	size_t unacknowledged_bytes;
	bool owes_acknowledgement; /* of messages */
};

int np_records_init(struct np_records *records, struct np_session *session);
void np_records_free(struct np_records *records);
void np_records_start(struct np_records *records, const struct np_credentials *credentials);
/* Another connection carries them from now on. */
void np_records_rewind(struct np_records *records);

/* What to send next, which may be nothing. It stays valid until it is reported as sent. */
struct iovec np_records_output(struct np_records *records);
void np_records_sent(struct np_records *records, size_t length);

/* Where to receive to, and how much has come. The session gets every whole record. */
struct iovec np_records_space(const struct np_records *records);
void np_records_received(struct np_records *records, size_t length);

/* Whether the connection has taken all that was sealed. */
static inline bool np_records_are_sent(const struct np_records *records)
{
	return !records->next && !records->preamble_left;
}

#endif

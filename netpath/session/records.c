// SPDX-License-Identifier: MIT
#include "session/records.h"

#define ACK_BYTES 8
#define CAPACITY  (NP_CIPHER_MAX_CONTENT - ACK_BYTES)
/* Twice what TCP has in flight by default. Acknowledgements may go a little beyond it. */
#define WINDOW	   (8 * MiB)
#define RESERVE	   MiB
#define ACK_STRIDE (256 * KiB)

_Static_assert(NP_MAX_MESSAGE <= CAPACITY, "a record holds whole messages");

struct np_record {
	struct list_head node;
	u64 number;
	size_t size;
	u8 bytes[];
};

int np_records_init(struct np_records *records, struct np_session *session)
{
	*records = (struct np_records){ .session = session,
					.draft = malloc(NP_CIPHER_MAX_RECORD),
					.input = malloc(NP_CIPHER_MAX_RECORD) };
	list_init(&records->kept);
	return records->draft && records->input ? 0 : -ENOMEM;
}

void np_records_free(struct np_records *records)
{
	struct np_record *record;

	while ((record = list_pop(&records->kept, struct np_record, node)))
		free(record);
	free(records->draft);
	free(records->input);
	explicit_bzero(records, sizeof(*records));
}

void np_records_start(struct np_records *records, const struct np_credentials *credentials)
{
	np_cipher_init(&records->sealer, credentials, records->session->connector);
	np_cipher_init(&records->opener, credentials, !records->session->connector);
}

/* One that is being repeated has to go whole, though the peer has it. */
static void drop_acknowledged(struct np_records *records)
{
	struct np_record *record;

	while ((record = list_first(&records->kept, struct np_record, node)) &&
	       record != records->next && record->number < records->nr_acknowledged) {
		records->kept_bytes -= sizeof(*record) + record->size;
		list_shift(&records->kept);
		free(record);
	}
}

void np_records_rewind(struct np_records *records)
{
	u8 *at = records->preamble;

	records->next = NULL;
	drop_acknowledged(records);
	records->next = list_first(&records->kept, struct np_record, node);
	records->sent = 0;
	np_put(&at, records->nr_acknowledged, sizeof(records->preamble));
	records->preamble_left = sizeof(records->preamble);

	records->input_length = 0;
	records->awaits_preamble = true;
}

static void fail(struct np_records *records, int code, const char *reason)
{
	struct netpath_error err;

	np_error_set(&err, code, "%s", reason);
	np_session_fail(records->session, &err, code == -EPROTO);
}

static void seal(struct np_records *records)
{
	size_t limit = WINDOW + (records->session->over ? RESERVE : 0), length = 0;
	bool ack_due = records->empty_due || records->unacknowledged_bytes >= ACK_STRIDE;
	u8 *at = records->draft + NP_CIPHER_HEADER;
	struct np_record *record;

	if (records->kept_bytes < limit)
		length = np_session_output(records->session, at + ACK_BYTES, CAPACITY);
	if (!length &&
	    (!ack_due || records->session->over || records->kept_bytes >= WINDOW + RESERVE))
		return;
	if (length)
		records->nr_with_messages = records->sealer.nr_records + 1;
	length += ACK_BYTES;
	record = malloc(sizeof(*record) + length + NP_CIPHER_OVERHEAD);
	if (!record) {
		fail(records, -ENOMEM, "there is no memory for a control record");
		return;
	}
	np_put(&at, records->opener.nr_records, ACK_BYTES);
	memcpy(record->bytes + NP_CIPHER_HEADER, records->draft + NP_CIPHER_HEADER, length);
	record->number = records->sealer.nr_records;
	record->size = np_cipher_seal(&records->sealer, record->bytes, length);
	list_add_tail(&record->node, &records->kept);
	records->kept_bytes += sizeof(*record) + record->size;
	records->next = record;
	records->empty_due = false;
	records->owes_acknowledgement = false;
	records->unacknowledged_bytes = 0;
}

struct iovec np_records_output(struct np_records *records)
{
	size_t left = records->preamble_left;

	if (left)
		return (struct iovec){ records->preamble + sizeof(records->preamble) - left, left };
	if (!records->next)
		seal(records);
	if (!records->next)
		return (struct iovec){};
	return (struct iovec){ records->next->bytes + records->sent,
			       records->next->size - records->sent };
}

void np_records_sent(struct np_records *records, size_t length)
{
	struct np_record *record = records->next;

	if (records->preamble_left) {
		records->preamble_left -= length;
		return;
	}
	records->sent += length;
	if (records->sent < record->size)
		return;
	records->sent = 0;
	records->next = record->node.next == &records->kept ?
				NULL :
				list_entry_after(&record->node, record, node);
	drop_acknowledged(records);
}

struct iovec np_records_space(const struct np_records *records)
{
	return (struct iovec){ records->input + records->input_length,
			       NP_CIPHER_MAX_RECORD - records->input_length };
}

/* These three return how many bytes they took; 0 if there are too few; or -EBADMSG. */
static long take_preamble(struct np_records *records, struct np_reader input)
{
	u64 first = np_get(&input, sizeof(records->preamble));

	if (input.bad)
		return 0;
	if (first > records->opener.nr_records)
		return -EBADMSG;
	records->nr_repeats = records->opener.nr_records - first;
	records->awaits_preamble = false;
	return sizeof(records->preamble);
}

static long skip_record(struct np_records *records, struct np_reader input)
{
	long size = np_cipher_size(input.at, input.left);

	records->nr_repeats -= size > 0;
	return size;
}

static long open_record(struct np_records *records, u8 *bytes, size_t length)
{
	long size = np_cipher_open(&records->opener, bytes, length);
	struct np_reader content = { bytes + NP_CIPHER_HEADER, size - NP_CIPHER_OVERHEAD };
	u64 nr_acknowledged;

	if (size <= 0)
		return size;
	nr_acknowledged = np_get(&content, ACK_BYTES);
	if (content.bad || nr_acknowledged < records->nr_acknowledged ||
	    nr_acknowledged > records->sealer.nr_records) {
		fail(records, -EPROTO, "a control record acknowledges what was never sent");
		return size;
	}
	records->nr_acknowledged = nr_acknowledged;
	drop_acknowledged(records);
	records->unacknowledged_bytes += sizeof(struct np_record) + size;
	records->owes_acknowledgement |= content.left != 0;
	if (np_session_input(records->session, content.at, content.left) != content.left)
		fail(records, -EPROTO, "a control record ends within a message");
	return size;
}

void np_records_received(struct np_records *records, size_t length)
{
	size_t used = 0, end = records->input_length + length;
	long size = 1;

	while (size > 0 && !records->session->over) {
		struct np_reader input = { records->input + used, end - used };

		if (records->awaits_preamble)
			size = take_preamble(records, input);
		else if (records->nr_repeats)
			size = skip_record(records, input);
		else
			size = open_record(records, records->input + used, input.left);
		used += size > 0 ? size : 0;
	}
	if (size < 0)
		fail(records, -EPROTO,
		     "a control record failed authentication: it was changed, repeated or lost on the way; check the network for faults and intruders");
	records->input_length = records->session->over ? 0 : end - used;
	memmove(records->input, records->input + used, records->input_length);
}

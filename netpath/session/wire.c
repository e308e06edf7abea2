// SPDX-License-Identifier: MIT
#include "session/wire.h"

/* The index is the code on the wire: append only. */
static const struct {
	int status;
	const char *text;
} statuses[] = {
	{ 0, "success" },
	{ -EREMOTEIO, "the peer failed to carry out the transfer; see its log" },
	{ -ECANCELED, "the transfer was cancelled" },
	{ -ENOKEY,
	  "the peer does not know the key: it was revoked, is another peer's, or predates a restart; get a new one" },
	{ -EKEYREVOKED, "the peer revoked the key during the transfer; get a new one" },
	{ -EKEYEXPIRED, "the key has expired; get a new one" },
	{ -EACCES, "the key does not give the right to do that, or does not cover those bytes" },
	{ -ERANGE, "a range exceeds the peer's region" },
	{ -EBADMSG,
	  "the checksums of source and destination differ; leave both alone during a transfer, and check the NIC and the memory" },
	{ -ENOBUFS, "the peer has too many unread notifications; it must take its events" },
	{ -EOPNOTSUPP, "the peer cannot do that with this key; lent keys take no checksums" },
	{ -ENOMEM, "the peer is out of memory" },
	{ -EPROTO, "the peer found a protocol error" },
	{ -ETIMEDOUT, "the peer timed out" },
	{ -EPROTONOSUPPORT, "the peer speaks another version of the protocol" },
	{ -EKEYREJECTED, "authentication failed" },
	{ -EUSERS, "the peer has too many peers" },
	{ -ESTALE, "the peer has restarted; get its new address and keys" },
	{ -EALREADY, "a later connection has taken its place" },
};

u16 np_status_to_wire(int status)
{
	for (size_t code = 0; code < ARRAY_SIZE(statuses); code++)
		if (statuses[code].status == status)
			return code;
	return 1;
}

int np_status_from_wire(u16 code)
{
	return statuses[code < ARRAY_SIZE(statuses) ? code : 1].status;
}

const char *np_status_text(int status)
{
	return statuses[np_status_to_wire(status)].text;
}

void np_put_address(u8 **at, const union np_address *address)
{
	size_t length;
	const void *ip = np_address_ip(address, &length);

	np_put(at, np_address_port(address), 2);
	np_put(at, length, 1);
	np_put_bytes(at, ip, length);
}

void np_get_address(struct np_reader *reader, union np_address *address)
{
	u16 port = np_get(reader, 2);
	size_t length = np_get(reader, 1);
	const void *ip = np_get_bytes(reader, length);

	if (ip && length == sizeof(struct in_addr))
		np_address_init(address, AF_INET, ip, port);
	else if (ip && length == sizeof(struct in6_addr))
		np_address_init(address, AF_INET6, ip, port);
	else
		reader->bad = true;
}

void np_put_error(u8 **at, const struct netpath_error *err)
{
	np_put(at, np_status_to_wire(err->code), 2);
	np_put_bytes(at, err->message, strlen(err->message));
}

void np_get_error(struct np_reader *reader, struct netpath_error *err)
{
	err->code = np_status_from_wire(np_get(reader, 2));
	np_copy_printable(err->message, sizeof(err->message), reader->at, reader->left);
	np_get_bytes(reader, reader->left);
}

long np_message_parse(struct np_message *message, const u8 *bytes, size_t length)
{
	struct np_reader reader = { bytes, length };
	size_t body;

	if (length < NP_HEADER_BYTES)
		return 0;
	message->type = np_get(&reader, 1);
	message->flags = np_get(&reader, 1);
	message->slot = np_get(&reader, 2);
	body = np_get(&reader, 4);
	if (body > NP_MAX_BODY)
		return -EMSGSIZE;
	if (body > reader.left)
		return 0;
	message->body = (struct np_reader){ reader.at, body };
	return (long)(NP_HEADER_BYTES + body);
}

u8 *np_message_begin(u8 **at, enum np_message_type type, u8 flags, u16 slot)
{
	u8 *start = *at;

	np_put(at, type, 1);
	np_put(at, flags, 1);
	np_put(at, slot, 2);
	np_put(at, 0, 4);
	return start;
}

void np_message_end(u8 *start, const u8 *at)
{
	u8 *length = start + 4;

	np_put(&length, at - start - NP_HEADER_BYTES, 4);
}

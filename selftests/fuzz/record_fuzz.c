// SPDX-License-Identifier: MIT
/*
 * The input seals some records, then edits the stream and cuts it into reads. Exactly
 * the records before the first changed byte must open, each with its own content.
 */
#include <sodium.h>

#include "fuzz/fuzz.h"
#include "session/cipher.h"

#define MAX_RECORDS  8
#define STREAM_BYTES 8192

struct stream {
	u8 bytes[STREAM_BYTES];
	size_t length;
};

static void splice_in(struct stream *stream, size_t at, const u8 *bytes, size_t count)
{
	if (!count || count > STREAM_BYTES - stream->length)
		return;
	memmove(stream->bytes + at + count, stream->bytes + at, stream->length - at);
	memcpy(stream->bytes + at, bytes, count);
	stream->length += count;
}

/* Record i of @sent is from starts[i] to starts[i + 1]. */
static void edit(struct stream *stream, const struct stream *sent, const size_t *starts,
		 size_t nr_records, struct np_reader *script)
{
	u8 kind = np_get(script, 1);
	size_t record = np_get(script, 1) % nr_records;
	size_t size = starts[record + 1] - starts[record];
	size_t at = np_get(script, 2);
	struct np_reader foreign;

	at = min_u64(kind & 4 ? starts[at % (nr_records + 1)] : at, stream->length);
	switch (kind & 3) {
	case 0:
		if (at < stream->length)
			stream->bytes[at] ^= np_get(script, 1);
		break;
	case 1:
		splice_in(stream, at, sent->bytes + starts[record], size);
		break;
	case 2:
		foreign = take_counted(script, 1);
		splice_in(stream, at, foreign.at, foreign.left);
		break;
	default:
		size = min_u64(size, stream->length - at);
		stream->length -= size;
		memmove(stream->bytes + at, stream->bytes + at + size, stream->length - at);
	}
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	struct np_reader script = { data, size }, contents[MAX_RECORDS];
	struct np_cipher sealer = {}, opener;
	size_t nr_records = 1 + np_get(&script, 1) % MAX_RECORDS, step = 1 + np_get(&script, 1);
	size_t starts[MAX_RECORDS + 1] = {}, intact = 0, opened = 0;
	struct stream sent = {}, seen;
	long ret = 0;

	/* With one key for all, the fuzzer would learn true records from other runs' comparisons. */
	crypto_generichash(sealer.key, sizeof(sealer.key), data, size, NULL, 0);
	opener = sealer;
	for (size_t i = 0; i < nr_records; i++) {
		u8 *record = sent.bytes + sent.length, *at = record + NP_CIPHER_HEADER;

		contents[i] = take_counted(&script, 1);
		np_put_bytes(&at, contents[i].at, contents[i].left);
		sent.length += np_cipher_seal(&sealer, record, contents[i].left);
		starts[i + 1] = sent.length;
	}
	for (seen = sent; script.left;)
		edit(&seen, &sent, starts, nr_records, &script);
	while (intact < nr_records && starts[intact + 1] <= seen.length &&
	       !memcmp(seen.bytes, sent.bytes, starts[intact + 1]))
		intact++;

	for (size_t end = 0; ret > 0 || (!ret && end < seen.length);) {
		size_t length;
		u8 *bytes;

		if (!ret)
			end = min_u64(end + step, seen.length);
		/* A buffer of just this size lets ASan see a read past what has come. */
		length = end - starts[opened];
		bytes = memcpy(sim_alloc(length), seen.bytes + starts[opened], length);
		ret = np_cipher_open(&opener, bytes, length);
		if (ret > 0) {
			sim_check(opened < intact, "a changed record opened");
			sim_check(ret == contents[opened].left + NP_CIPHER_OVERHEAD &&
					  (!contents[opened].left ||
					   !memcmp(bytes + NP_CIPHER_HEADER, contents[opened].at,
						   contents[opened].left)),
				  "a record opened to other bytes");
			opened++;
		}
		free(bytes);
	}
	sim_check(opened == intact, "an intact record did not open");
	return 0;
}

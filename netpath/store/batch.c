// SPDX-License-Identifier: MIT
/* Batches of blocks: their failures, and the spans of a block. */
#include <sodium.h>

#include "store/store.h"

/* A miss is routine, and must not hide damage; nor that a dead disk or server. */
static int gravity(int status)
{
	if (!status)
		return 0;
	return status == -ENOENT ? 1 : status == -EBADMSG ? 2 : 3;
}

void np_failure_note(struct netpath_error *gravest, const struct netpath_error *why)
{
	if (gravity(why->code) > gravity(gravest->code))
		*gravest = *why;
}

void np_block_fail(struct np_block_batch *batch, size_t index, const struct netpath_error *why)
{
	batch->blocks[index].status = why->code;
	np_failure_note(&batch->failure, why);
}

void np_blocks_fail(struct np_block_batch *batch, const struct netpath_error *why)
{
	for (size_t i = 0; i < batch->count; i++)
		if (!batch->blocks[i].status)
			np_block_fail(batch, i, why);
}

const char *np_key_format(const struct netpath_store_key *key, char text[NP_KEY_TEXT])
{
	return sodium_bin2hex(text, NP_KEY_TEXT, key->bytes, sizeof(key->bytes));
}

bool np_span_step(struct np_span_walk *walk, struct netpath_store_span *part)
{
	if (!walk->left)
		return false;
	while (walk->skip >= walk->span->length)
		walk->skip -= walk->span++->length;
	*part = (struct netpath_store_span){ walk->span->region, walk->span->offset + walk->skip,
					     min_u64(walk->span->length - walk->skip, walk->left) };
	walk->skip += part->length;
	walk->left -= part->length;
	return true;
}

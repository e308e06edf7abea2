// SPDX-License-Identifier: MIT
/* Batches of blocks: cutting a call into them, and their failures. */
#include <sodium.h>

#include "base/interrupt.h"
#include "store/store.h"

/* A miss is routine, and must not hide damage; nor that a dead disk or server. */
static int gravity(int status)
{
	if (!status)
		return 0;
	return status == -ENOENT ? 1 : status == -EBADMSG ? 2 : 3;
}

void np_note_failure(struct netpath_error *gravest, const struct netpath_error *why)
{
	if (gravity(why->code) > gravity(gravest->code))
		*gravest = *why;
}

void np_block_fail(struct np_block_batch *batch, size_t index, const struct netpath_error *why)
{
	batch->blocks[index].status = why->code;
	np_note_failure(&batch->failure, why);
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

int np_model_compare(const void *a, const void *b)
{
	const struct netpath_store_model *first = a, *second = b;

	return strcmp(first->name, second->name);
}

static size_t batch_size(const struct np_block_batch *all, size_t first)
{
	u64 spans = 0, bytes = 0;
	size_t end = first;

	for (; end < all->count && end - first < NP_BATCH_BLOCKS; end++) {
		spans += all->op == NP_STORE_VERIFY ? 0 : all->blocks[end].nr_spans;
		bytes += all->blocks[end].length;
		if (spans > NP_BATCH_SPANS || bytes > NP_BATCH_BYTES)
			break;
	}
	return end - first;
}

bool np_batch_start(struct np_store_call *call, struct np_block_batch *batch)
{
	const struct np_block_batch *all = &call->all;

	while (call->started < all->count) {
		*batch =
			(struct np_block_batch){ all->op,
						 all->flags,
						 all->blocks + call->started,
						 batch_size(all, call->started),
						 all->written ? all->written + call->started : NULL,
						 all->model };
		call->started += batch->count;
		batch->behind = all->count - call->started;
		if (!call->fatal.code && !np_interrupted(&call->fatal))
			return true;
		np_blocks_fail(batch, &call->fatal);
		np_note_failure(&call->all.failure, &batch->failure);
	}
	return false;
}

/* After these, the next batch would fail in the same way, and perhaps as slowly. */
static bool is_fatal(int status)
{
	return status && status != -ENOENT && status != -EBADMSG && status != -EMSGSIZE &&
	       status != -EFBIG && status != -EIO;
}

void np_batch_finish(struct np_store_call *call, const struct np_block_batch *batch)
{
	np_note_failure(&call->all.failure, &batch->failure);
	if (is_fatal(batch->failure.code))
		call->fatal = batch->failure;
}

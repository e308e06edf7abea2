// SPDX-License-Identifier: MIT
/* The calls of netpath_store.h and netpath_checkpoint.h. Lists of keys are joined in bytes. */
#include "native.h"

#include <netpath_checkpoint.h>
#include <netpath_store.h>

#define KEY_BYTES   ((Py_ssize_t)NETPATH_STORE_KEY_BYTES)
#define LIST_BLOCKS 1024
#define LIST_MODELS 64

static PyObject *py_store_name_key(PyObject *module, PyObject *args)
{
	struct netpath_store_key key;
	Py_ssize_t length;
	const char *name;

	if (!PyArg_ParseTuple(args, "y#", &name, &length))
		return NULL;
	netpath_store_name_key(name, length, &key);
	return PyBytes_FromStringAndSize((char *)&key, KEY_BYTES);
}

static PyObject *py_store_chain_keys(PyObject *module, PyObject *args)
{
	const struct netpath_store_key *parent;
	Py_ssize_t parent_bytes, token_bytes;
	struct netpath_store_key *keys;
	uint64_t block_tokens, count;
	const uint32_t *tokens;
	PyObject *joined;

	if (!PyArg_ParseTuple(args, "y#y#K", &parent, &parent_bytes, &tokens, &token_bytes,
			      &block_tokens))
		return NULL;
	count = token_bytes / sizeof(*tokens);
	joined = PyBytes_FromStringAndSize(NULL, count / block_tokens * KEY_BYTES);
	if (!joined)
		return NULL;
	keys = (void *)PyBytes_AsString(joined);
	WITHOUT_GIL(netpath_store_chain_keys(parent, tokens, count, block_tokens, keys));
	return joined;
}

static PyObject *py_store_open(PyObject *module, PyObject *args)
{
	struct netpath_store_opts opts = { .size = sizeof(opts) };
	struct netpath_store *store = NULL;
	struct netpath_error err;
	struct netpath_ctx *ctx;
	const char *location;
	Py_ssize_t length;
	int ret;

	if (!PyArg_ParseTuple(args, "O&z#IIKK", POINTER(ctx), &location, &length, &opts.flags,
			      &opts.depth, &opts.capacity, &opts.dram))
		return NULL;
	WITHOUT_GIL(ret = netpath_store_open(ctx, location, &opts, &store, &err));
	return native_handle(ret, store, &err);
}

static PyObject *py_store_connect(PyObject *module, PyObject *args)
{
	struct netpath_store *store = NULL;
	struct netpath_error err;
	struct netpath_ctx *ctx;
	const char *address;
	int ret;

	if (!PyArg_ParseTuple(args, "O&y", POINTER(ctx), &address))
		return NULL;
	WITHOUT_GIL(ret = netpath_store_connect(ctx, address, &store, &err));
	return native_handle(ret, store, &err);
}

static PyObject *py_store_serve(PyObject *module, PyObject *args)
{
	struct netpath_store *store;
	struct netpath_error err;
	const char *address;
	int ret;

	if (!PyArg_ParseTuple(args, "O&y", POINTER(store), &address))
		return NULL;
	WITHOUT_GIL(ret = netpath_store_serve(store, address, &err));
	return native_number(ret, &err);
}

static PyObject *py_store_close(PyObject *module, PyObject *args)
{
	struct netpath_store *store;

	if (!PyArg_ParseTuple(args, "O&", POINTER(store)))
		return NULL;
	WITHOUT_GIL(netpath_store_close(store));
	return native_none();
}

struct batch {
	struct netpath_store *store;
	struct netpath_store_block *blocks;
	Py_ssize_t count;
	struct netpath_store_put_opts opts;
};

/* Each block has an equal share of the spans. The caller frees @batch->blocks. */
static bool parse_batch(PyObject *args, struct batch *batch)
{
	const struct netpath_store_span *spans;
	const struct netpath_store_key *keys;
	Py_ssize_t key_bytes, span_bytes;

	*batch = (struct batch){ .opts.size = sizeof(batch->opts) };
	if (!PyArg_ParseTuple(args, "O&y#z#|Iy", POINTER(batch->store), &keys, &key_bytes, &spans,
			      &span_bytes, &batch->opts.flags, &batch->opts.model))
		return false;
	batch->count = key_bytes / KEY_BYTES;
	batch->blocks = PyMem_Calloc(batch->count, sizeof(*batch->blocks));
	if (!batch->blocks) {
		PyErr_NoMemory();
		return false;
	}
	for (Py_ssize_t i = 0; i < batch->count; i++) {
		struct netpath_store_block *block = &batch->blocks[i];

		block->key = keys[i];
		block->nr_spans = span_bytes / sizeof(*spans) / batch->count;
		block->spans = spans ? spans + i * block->nr_spans : NULL;
	}
	return true;
}

/* A bytearray, which NumPy can use as it is. */
static PyObject *new_flags(Py_ssize_t count, bool **flags)
{
	PyObject *array = PyByteArray_FromStringAndSize(NULL, count);

	*flags = array ? (bool *)PyByteArray_AsString(array) : NULL;
	return array;
}

static PyObject *unless_failed(PyObject *result, int64_t ret, const struct netpath_error *err)
{
	if (ret >= 0)
		return result;
	Py_DECREF(result);
	return native_raise(ret, err->message);
}

static PyObject *py_store_put(PyObject *module, PyObject *args)
{
	struct netpath_error err;
	struct batch batch;
	PyObject *written;
	int ret = 0;

	if (!parse_batch(args, &batch))
		return NULL;
	written = new_flags(batch.count, &batch.opts.written);
	if (written)
		WITHOUT_GIL(ret = netpath_store_put_with(batch.store, batch.blocks, batch.count,
							 &batch.opts, &err));
	PyMem_Free(batch.blocks);
	return unless_failed(written, ret, &err);
}

/* A block that is missing or damaged is a result, and any other failure an exception. */
static PyObject *read_blocks(PyObject *args, typeof(netpath_store_get) *call)
{
	PyObject *codes = NULL;
	struct netpath_error err;
	uint64_t bytes = 0;
	struct batch batch;
	int ret;

	if (!parse_batch(args, &batch))
		return NULL;
	WITHOUT_GIL(ret = call(batch.store, batch.blocks, batch.count, &err));
	codes = PyBytes_FromStringAndSize(NULL, batch.count);
	for (Py_ssize_t i = 0; codes && i < batch.count; i++) {
		int status = batch.blocks[i].status;

		PyBytes_AsString(codes)[i] = -status;
		bytes += status ? 0 : batch.blocks[i].length;
		if (ret && status && status != -ENOENT && status != -EBADMSG) {
			Py_CLEAR(codes);
			native_raise(ret, err.message);
		}
	}
	PyMem_Free(batch.blocks);
	return codes ? Py_BuildValue("NK", codes, bytes) : NULL;
}

static PyObject *py_store_get(PyObject *module, PyObject *args)
{
	return read_blocks(args, netpath_store_get);
}

static PyObject *py_store_verify(PyObject *module, PyObject *args)
{
	return read_blocks(args, netpath_store_verify);
}

static PyObject *count_keys(PyObject *args, typeof(netpath_store_prefix) *call)
{
	const struct netpath_store_key *keys;
	struct netpath_store *store;
	struct netpath_error err;
	Py_ssize_t bytes;
	int64_t ret;

	if (!PyArg_ParseTuple(args, "O&y#", POINTER(store), &keys, &bytes))
		return NULL;
	WITHOUT_GIL(ret = call(store, keys, bytes / KEY_BYTES, &err));
	return native_number(ret, &err);
}

static PyObject *py_store_prefix(PyObject *module, PyObject *args)
{
	return count_keys(args, netpath_store_prefix);
}

static PyObject *py_store_delete(PyObject *module, PyObject *args)
{
	return count_keys(args, netpath_store_delete);
}

static PyObject *py_store_contains(PyObject *module, PyObject *args)
{
	const struct netpath_store_key *keys;
	struct netpath_store *store;
	struct netpath_error err;
	Py_ssize_t bytes;
	PyObject *answer;
	uint32_t flags;
	int64_t ret;
	bool *found;

	if (!PyArg_ParseTuple(args, "O&y#I", POINTER(store), &keys, &bytes, &flags))
		return NULL;
	answer = new_flags(bytes / KEY_BYTES, &found);
	if (!answer)
		return NULL;
	WITHOUT_GIL(
		ret = netpath_store_contains(store, keys, bytes / KEY_BYTES, flags, found, &err));
	return unless_failed(answer, ret, &err);
}

static PyObject *py_store_drop(PyObject *module, PyObject *args)
{
	struct netpath_store *store;
	struct netpath_error err;
	const char *model;
	int64_t ret;

	if (!PyArg_ParseTuple(args, "O&y", POINTER(store), &model))
		return NULL;
	WITHOUT_GIL(ret = netpath_store_drop(store, model, &err));
	return native_number(ret, &err);
}

static PyObject *py_store_list_models(PyObject *module, PyObject *args)
{
	struct netpath_store_model models[LIST_MODELS];
	struct netpath_store *store;
	struct netpath_error err;
	const char *after;
	PyObject *page;
	int64_t ret;

	if (!PyArg_ParseTuple(args, "O&y", POINTER(store), &after))
		return NULL;
	WITHOUT_GIL(ret = netpath_store_list_models(store, after, models, LIST_MODELS, &err));
	page = ret < 0 ? native_raise(ret, err.message) : PyList_New(ret);
	for (int64_t i = 0; page && i < ret; i++) {
		PyObject *entry =
			Py_BuildValue("yKK", models[i].name, models[i].blocks, models[i].bytes);

		if (!entry || PyList_SetItem(page, i, entry))
			Py_CLEAR(page);
	}
	return page;
}

static PyObject *py_store_longest_prefix(PyObject *module, PyObject *args)
{
	const struct netpath_store_key *keys;
	struct netpath_store *const *stores;
	Py_ssize_t store_bytes, key_bytes;
	struct netpath_error err;
	size_t best = 0;
	int64_t ret;

	if (!PyArg_ParseTuple(args, "y#y#", &stores, &store_bytes, &keys, &key_bytes))
		return NULL;
	WITHOUT_GIL(ret = netpath_store_longest_prefix(stores, store_bytes / sizeof(void *), keys,
						       key_bytes / KEY_BYTES, &best, &err));
	return ret < 0 ? native_raise(ret, err.message) : Py_BuildValue("nL", best, ret);
}

static PyObject *py_store_list(PyObject *module, PyObject *args)
{
	const struct netpath_store_key *after;
	struct netpath_store_block *blocks;
	struct netpath_store *store;
	struct netpath_error err;
	Py_ssize_t bytes;
	PyObject *page;
	int64_t ret;

	if (!PyArg_ParseTuple(args, "O&z#", POINTER(store), &after, &bytes))
		return NULL;
	blocks = PyMem_Calloc(LIST_BLOCKS, sizeof(*blocks));
	if (!blocks)
		return PyErr_NoMemory();
	WITHOUT_GIL(ret = netpath_store_list(store, after, blocks, LIST_BLOCKS, &err));
	page = ret < 0 ? native_raise(ret, err.message) : PyList_New(ret);
	for (int64_t i = 0; page && i < ret; i++) {
		PyObject *entry = Py_BuildValue("y#K", &blocks[i].key, KEY_BYTES, blocks[i].length);

		if (!entry || PyList_SetItem(page, i, entry))
			Py_CLEAR(page);
	}
	PyMem_Free(blocks);
	return page;
}

static PyObject *py_store_get_stats(PyObject *module, PyObject *args)
{
	struct netpath_store_stats stats = { .size = sizeof(stats) };
	struct netpath_store *store;
	struct netpath_error err;
	int ret;

	if (!PyArg_ParseTuple(args, "O&", POINTER(store)))
		return NULL;
	WITHOUT_GIL(ret = netpath_store_get_stats(store, &stats, &err));
	if (ret)
		return native_raise(ret, err.message);
	return native_counters(
		COUNTER(stats, capacity), COUNTER(stats, blocks), COUNTER(stats, bytes),
		COUNTER(stats, dram_bytes), COUNTER(stats, puts), COUNTER(stats, hits),
		COUNTER(stats, misses), COUNTER(stats, evictions), COUNTER(stats, written_bytes),
		COUNTER(stats, read_bytes), COUNTER(stats, dram_read_bytes),
		COUNTER(stats, damaged), COUNTER(stats, lost_records), COUNTER(stats, disk_full),
		COUNTER(stats, disk_errors), COUNTER(stats, io_uring), COUNTER(stats, direct_io),
		COUNTER(stats, registered_buffers), COUNTER(stats, sqpoll), COUNTER(stats, lookups),
		COUNTER(stats, lookup_hits), COUNTER(stats, servers), NULL);
}

static PyObject *py_checkpoint_open(PyObject *module, PyObject *args)
{
	struct netpath_checkpoint_opts opts = { .size = sizeof(opts) };
	struct netpath_checkpointer *log = NULL;
	struct netpath_error err;
	struct netpath_ctx *ctx;
	const char *location;
	Py_ssize_t length;
	int ret;

	if (!PyArg_ParseTuple(args, "O&z#IIKI", POINTER(ctx), &location, &length, &opts.flags,
			      &opts.keep, &opts.slack, &opts.silence_ms))
		return NULL;
	WITHOUT_GIL(ret = netpath_checkpoint_open(ctx, location, &opts, &log, &err));
	return native_handle(ret, log, &err);
}

static PyObject *py_checkpoint_connect(PyObject *module, PyObject *args)
{
	struct netpath_checkpointer *log = NULL;
	struct netpath_error err;
	struct netpath_ctx *ctx;
	const char *address;
	int ret;

	if (!PyArg_ParseTuple(args, "O&y", POINTER(ctx), &address))
		return NULL;
	WITHOUT_GIL(ret = netpath_checkpoint_connect(ctx, address, &log, &err));
	return native_handle(ret, log, &err);
}

static PyObject *py_checkpoint_close(PyObject *module, PyObject *args)
{
	struct netpath_checkpointer *log;

	if (!PyArg_ParseTuple(args, "O&", POINTER(log)))
		return NULL;
	WITHOUT_GIL(netpath_checkpoint_close(log));
	return native_none();
}

static PyObject *py_checkpoint_add(PyObject *module, PyObject *args)
{
	struct netpath_checkpointer *log;
	struct netpath_region *region;
	uint32_t tracking, page_size;
	struct netpath_error err;
	Py_ssize_t length;
	const char *name;
	int ret;

	if (!PyArg_ParseTuple(args, "O&z#O&II", POINTER(log), &name, &length, POINTER(region),
			      &tracking, &page_size))
		return NULL;
	WITHOUT_GIL(ret = netpath_checkpoint_add(log, name, region, tracking, page_size, &err));
	return native_number(ret, &err);
}

static PyObject *py_checkpoint_mark(PyObject *module, PyObject *args)
{
	struct netpath_checkpointer *log;
	struct netpath_error err;
	const uint64_t *pages;
	Py_ssize_t bytes;
	uint32_t region;
	int ret;

	if (!PyArg_ParseTuple(args, "O&Iy#", POINTER(log), &region, &pages, &bytes))
		return NULL;
	WITHOUT_GIL(
		ret = netpath_checkpoint_mark(log, region, pages, bytes / sizeof(*pages), &err));
	return native_number(ret, &err);
}

static PyObject *at_epoch(PyObject *args, typeof(netpath_checkpoint_commit) *call)
{
	struct netpath_checkpoint_info info = { .size = sizeof(info) };
	struct netpath_checkpointer *log;
	struct netpath_error err;
	uint64_t epoch;
	int ret;

	if (!PyArg_ParseTuple(args, "O&K", POINTER(log), &epoch))
		return NULL;
	WITHOUT_GIL(ret = call(log, epoch, &info, &err));
	if (ret < 0)
		return native_raise(ret, err.message);
	return Py_BuildValue("KKKKN", info.epoch, info.time_ns, info.bytes, info.scan_ns,
			     PyBool_FromLong(info.full));
}

static PyObject *py_checkpoint_commit(PyObject *module, PyObject *args)
{
	return at_epoch(args, netpath_checkpoint_commit);
}

static PyObject *py_checkpoint_restore(PyObject *module, PyObject *args)
{
	return at_epoch(args, netpath_checkpoint_restore);
}

static PyObject *py_checkpoint_get_next(PyObject *module, PyObject *args)
{
	return at_epoch(args, netpath_checkpoint_get_next);
}

static PyObject *py_checkpoint_verify(PyObject *module, PyObject *args)
{
	struct netpath_checkpointer *log;
	struct netpath_error err;
	uint64_t epoch;
	int ret;

	if (!PyArg_ParseTuple(args, "O&K", POINTER(log), &epoch))
		return NULL;
	WITHOUT_GIL(ret = netpath_checkpoint_verify(log, epoch, &err));
	return native_number(ret, &err);
}

static PyObject *py_checkpoint_compact(PyObject *module, PyObject *args)
{
	struct netpath_checkpointer *log;
	struct netpath_error err;
	int ret;

	if (!PyArg_ParseTuple(args, "O&", POINTER(log)))
		return NULL;
	WITHOUT_GIL(ret = netpath_checkpoint_compact(log, &err));
	return native_number(ret, &err);
}

static PyObject *py_checkpoint_get_region(PyObject *module, PyObject *args)
{
	struct netpath_checkpoint_region region = { .size = sizeof(region) };
	struct netpath_checkpointer *log;
	struct netpath_error err;
	uint32_t number;
	uint64_t epoch;
	int ret;

	if (!PyArg_ParseTuple(args, "O&KI", POINTER(log), &epoch, &number))
		return NULL;
	WITHOUT_GIL(ret = netpath_checkpoint_get_region(log, epoch, number, &region, &err));
	if (ret < 0)
		return native_raise(ret, err.message);
	return Py_BuildValue("sKII", region.full_name, region.length, region.tracking,
			     region.page_size);
}

static PyObject *py_checkpoint_serve(PyObject *module, PyObject *args)
{
	struct netpath_checkpointer *log;
	struct netpath_error err;
	const char *address;
	int ret;

	if (!PyArg_ParseTuple(args, "O&y", POINTER(log), &address))
		return NULL;
	WITHOUT_GIL(ret = netpath_checkpoint_serve(log, address, &err));
	return native_number(ret, &err);
}

static PyObject *py_checkpoint_wait(PyObject *module, PyObject *args)
{
	struct netpath_checkpointer *log;
	struct netpath_error cause = {};
	int timeout_ms, ret;

	if (!PyArg_ParseTuple(args, "O&i", POINTER(log), &timeout_ms))
		return NULL;
	WITHOUT_GIL(ret = netpath_checkpoint_wait(log, timeout_ms, &cause));
	if (ret == -EAGAIN)
		return native_none();
	return ret ? native_raise(-EINVAL, cause.message) :
		     Py_BuildValue("iy", -cause.code, cause.message);
}

PyMethodDef native_service_functions[] = {
	FUNCTION(store_name_key),
	FUNCTION(store_chain_keys),
	FUNCTION(store_open),
	FUNCTION(store_connect),
	FUNCTION(store_serve),
	FUNCTION(store_close),
	FUNCTION(store_put),
	FUNCTION(store_get),
	FUNCTION(store_verify),
	FUNCTION(store_prefix),
	FUNCTION(store_contains),
	FUNCTION(store_delete),
	FUNCTION(store_drop),
	FUNCTION(store_list_models),
	FUNCTION(store_longest_prefix),
	FUNCTION(store_list),
	FUNCTION(store_get_stats),
	FUNCTION(checkpoint_open),
	FUNCTION(checkpoint_connect),
	FUNCTION(checkpoint_close),
	FUNCTION(checkpoint_add),
	FUNCTION(checkpoint_mark),
	FUNCTION(checkpoint_commit),
	FUNCTION(checkpoint_restore),
	FUNCTION(checkpoint_get_next),
	FUNCTION(checkpoint_verify),
	FUNCTION(checkpoint_compact),
	FUNCTION(checkpoint_get_region),
	FUNCTION(checkpoint_serve),
	FUNCTION(checkpoint_wait),
	{},
};

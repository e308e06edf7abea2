// SPDX-License-Identifier: MIT
/* The calls of netpath_broadcast.h and netpath_directory.h. Arrays come joined in bytes. */
#include "native.h"

#include <netpath_broadcast.h>
#include <netpath_directory.h>

_Static_assert(sizeof(struct netpath_pick) == 5 * sizeof(uint64_t), "five words");

/* @joined is strings that each end with a NUL. The caller frees the result. */
static const char **split(const char *joined, Py_ssize_t length, size_t *count)
{
	const char **strings = PyMem_Calloc(length + 1, sizeof(char *));

	*count = 0;
	if (!strings)
		return (void *)PyErr_NoMemory();
	for (const char *at = joined; at < joined + length; at += strlen(at) + 1)
		strings[(*count)++] = at;
	return strings;
}

static PyObject *py_publisher_create(PyObject *module, PyObject *args)
{
	struct netpath_publisher *publisher = NULL;
	const char *joined, **members;
	struct netpath_error err;
	struct netpath_ctx *ctx;
	Py_ssize_t length;
	uint32_t flags;
	size_t count;
	int ret;

	if (!PyArg_ParseTuple(args, "O&y#I", POINTER(ctx), &joined, &length, &flags))
		return NULL;
	members = split(joined, length, &count);
	if (!members)
		return NULL;
	WITHOUT_GIL(ret = netpath_publisher_create(ctx, members, count, flags, &publisher, &err));
	PyMem_Free(members);
	return native_handle(ret, publisher, &err);
}

static PyObject *py_publisher_destroy(PyObject *module, PyObject *args)
{
	struct netpath_publisher *publisher;

	if (!PyArg_ParseTuple(args, "O&", POINTER(publisher)))
		return NULL;
	WITHOUT_GIL(netpath_publisher_destroy(publisher));
	return native_none();
}

static PyObject *py_publish(PyObject *module, PyObject *args)
{
	struct netpath_publication what = { .size = sizeof(what) };
	Py_ssize_t region_bytes, length, count;
	struct netpath_error err, *outcomes;
	struct netpath_publisher *publisher;
	PyObject *list;
	int ret;

	if (!PyArg_ParseTuple(args, "O&y#y#Kn", POINTER(publisher), &what.regions, &region_bytes,
			      &what.description, &length, &what.wait_ms, &count))
		return NULL;
	what.nr_regions = region_bytes / sizeof(void *);
	what.description_length = length;
	outcomes = PyMem_Calloc(count, sizeof(*outcomes));
	if (!outcomes)
		return PyErr_NoMemory();
	WITHOUT_GIL(ret = netpath_publish(publisher, &what, outcomes, &err));
	list = ret < 0 ? native_raise(ret, err.message) : PyList_New(count);
	for (Py_ssize_t i = 0; list && i < count; i++) {
		PyObject *entry = Py_BuildValue("iy", -outcomes[i].code, outcomes[i].message);

		if (!entry || PyList_SetItem(list, i, entry))
			Py_CLEAR(list);
	}
	PyMem_Free(outcomes);
	return list;
}

static PyObject *py_subscriber_create(PyObject *module, PyObject *args)
{
	struct netpath_subscriber *subscriber = NULL;
	struct netpath_error err;
	struct netpath_ctx *ctx;
	const char *address;
	int ret;

	if (!PyArg_ParseTuple(args, "O&y", POINTER(ctx), &address))
		return NULL;
	WITHOUT_GIL(ret = netpath_subscriber_create(ctx, address, &subscriber, &err));
	return native_handle(ret, subscriber, &err);
}

static PyObject *on_subscriber(PyObject *args, typeof(netpath_subscriber_destroy) *call)
{
	struct netpath_subscriber *subscriber;

	if (!PyArg_ParseTuple(args, "O&", POINTER(subscriber)))
		return NULL;
	WITHOUT_GIL(call(subscriber));
	return native_none();
}

static PyObject *py_subscriber_destroy(PyObject *module, PyObject *args)
{
	return on_subscriber(args, netpath_subscriber_destroy);
}

static PyObject *py_subscriber_release(PyObject *module, PyObject *args)
{
	return on_subscriber(args, netpath_subscriber_release);
}

static PyObject *py_subscriber_poll(PyObject *module, PyObject *args)
{
	struct netpath_subscriber *subscriber;
	struct netpath_offer *offer;
	struct netpath_error err;
	int timeout_ms, ret;
	PyObject *result;

	if (!PyArg_ParseTuple(args, "O&i", POINTER(subscriber), &timeout_ms))
		return NULL;
	WITHOUT_GIL(ret = netpath_subscriber_poll(subscriber, timeout_ms, &offer, &err));
	if (ret)
		return ret == -EAGAIN ? native_none() : native_raise(ret, err.message);
	result = Py_BuildValue("Ky#", offer->id, offer->description,
			       (Py_ssize_t)offer->description_length);
	free(offer);
	return result;
}

static PyObject *py_subscriber_receive(PyObject *module, PyObject *args)
{
	struct netpath_subscriber *subscriber;
	struct netpath_region *const *regions;
	Py_ssize_t region_bytes, count, bytes;
	struct netpath_receipt *receipt;
	PyObject *list, *receipt_bytes;
	struct netpath_order *orders;
	struct netpath_error err;
	int ret;

	if (!PyArg_ParseTuple(args, "O&y#O!Y", POINTER(subscriber), &regions, &region_bytes,
			      &PyList_Type, &list, &receipt_bytes) ||
	    PyByteArray_Resize(receipt_bytes, sizeof(*receipt)))
		return NULL;
	receipt = (void *)PyByteArray_AsString(receipt_bytes);
	*receipt = (struct netpath_receipt){ .size = sizeof(*receipt) };
	count = PyList_Size(list);
	orders = PyMem_Calloc(count, sizeof(*orders));
	if (!orders)
		return PyErr_NoMemory();
	for (Py_ssize_t i = 0; i < count; i++) {
		if (!PyArg_ParseTuple(PyList_GetItem(list, i), "Ky#", &orders[i].offer,
				      &orders[i].picks, &bytes)) {
			PyMem_Free(orders);
			return NULL;
		}
		orders[i].nr_picks = bytes / sizeof(*orders->picks);
	}
	WITHOUT_GIL(ret = netpath_subscriber_receive(subscriber, regions,
						     region_bytes / sizeof(void *), orders, count,
						     receipt, &err));
	PyMem_Free(orders);
	return native_number(ret, &err);
}

static PyObject *py_subscriber_answer(PyObject *module, PyObject *args)
{
	struct netpath_subscriber *subscriber;
	Py_ssize_t bytes, length;
	const uint64_t *offers;
	const char *refusal;

	if (!PyArg_ParseTuple(args, "O&y#z#", POINTER(subscriber), &offers, &bytes, &refusal,
			      &length))
		return NULL;
	WITHOUT_GIL(
		netpath_subscriber_answer(subscriber, offers, bytes / sizeof(*offers), refusal));
	return native_none();
}

static PyObject *py_directory_open(PyObject *module, PyObject *args)
{
	struct netpath_directory *directory = NULL;
	const char *joined, **paths;
	struct netpath_error err;
	struct netpath_ctx *ctx;
	Py_ssize_t length;
	size_t count;
	int ret;

	if (!PyArg_ParseTuple(args, "O&y#", POINTER(ctx), &joined, &length))
		return NULL;
	paths = split(joined, length, &count);
	if (!paths)
		return NULL;
	WITHOUT_GIL(ret = netpath_directory_open(ctx, paths, count, &directory, &err));
	PyMem_Free(paths);
	return native_handle(ret, directory, &err);
}

static PyObject *py_directory_connect(PyObject *module, PyObject *args)
{
	struct netpath_directory *directory = NULL;
	struct netpath_error err;
	struct netpath_ctx *ctx;
	const char *address;
	int ret;

	if (!PyArg_ParseTuple(args, "O&y", POINTER(ctx), &address))
		return NULL;
	WITHOUT_GIL(ret = netpath_directory_connect(ctx, address, &directory, &err));
	return native_handle(ret, directory, &err);
}

static PyObject *py_directory_serve(PyObject *module, PyObject *args)
{
	struct netpath_directory *directory;
	struct netpath_error err;
	const char *address;
	int ret;

	if (!PyArg_ParseTuple(args, "O&y", POINTER(directory), &address))
		return NULL;
	WITHOUT_GIL(ret = netpath_directory_serve(directory, address, &err));
	return native_number(ret, &err);
}

static PyObject *py_directory_close(PyObject *module, PyObject *args)
{
	struct netpath_directory *directory;

	if (!PyArg_ParseTuple(args, "O&", POINTER(directory)))
		return NULL;
	WITHOUT_GIL(netpath_directory_close(directory));
	return native_none();
}

static PyObject *py_directory_list(PyObject *module, PyObject *args)
{
	struct netpath_directory *directory;
	const char *name;
	uint64_t length;
	PyObject *list;

	if (!PyArg_ParseTuple(args, "O&", POINTER(directory)))
		return NULL;
	list = PyList_New(0);
	for (size_t i = 0; list && (name = netpath_directory_get_file(directory, i, &length));
	     i++) {
		PyObject *entry = Py_BuildValue("yK", name, length);

		if (!entry || PyList_Append(list, entry))
			Py_CLEAR(list);
		Py_XDECREF(entry);
	}
	return list;
}

static PyObject *py_directory_read(PyObject *module, PyObject *args)
{
	struct netpath_region *const *regions;
	struct netpath_directory *directory;
	Py_ssize_t region_bytes, pick_bytes;
	const struct netpath_pick *picks;
	struct netpath_error err;
	int ret;

	if (!PyArg_ParseTuple(args, "O&y#y#", POINTER(directory), &regions, &region_bytes, &picks,
			      &pick_bytes))
		return NULL;
	WITHOUT_GIL(ret = netpath_directory_read(directory, regions, region_bytes / sizeof(void *),
						 picks, pick_bytes / sizeof(*picks), &err));
	return native_number(ret, &err);
}

PyMethodDef native_weight_functions[] = {
	FUNCTION(publisher_create),
	FUNCTION(publisher_destroy),
	FUNCTION(publish),
	FUNCTION(subscriber_create),
	FUNCTION(subscriber_destroy),
	FUNCTION(subscriber_release),
	FUNCTION(subscriber_poll),
	FUNCTION(subscriber_receive),
	FUNCTION(subscriber_answer),
	FUNCTION(directory_open),
	FUNCTION(directory_connect),
	FUNCTION(directory_serve),
	FUNCTION(directory_close),
	FUNCTION(directory_list),
	FUNCTION(directory_read),
	{},
};

// SPDX-License-Identifier: MIT
/* The module, the conversions that its files share, and tables of ranges. */
#include "native.h"

#include <netpath_broadcast.h>
#include <netpath_checkpoint.h>
#include <netpath_store.h>

#define MAX_MEMBERS 5

/* table() fills these in by the order of their members. */
_Static_assert(sizeof(struct netpath_desc) == MAX_MEMBERS * sizeof(uint64_t), "five words");
_Static_assert(sizeof(struct netpath_store_span) == 3 * sizeof(uint64_t), "three words");

static PyObject *make_error;

int native_to_pointer(PyObject *number, void *pointer)
{
	void *value = PyLong_AsVoidPtr(number);

	memcpy(pointer, &value, sizeof(value));
	return value || !PyErr_Occurred();
}

PyObject *native_raise(int code, const char *message)
{
	PyObject *error = PyObject_CallFunction(make_error, "iy", -code, message);

	if (error) {
		PyErr_SetObject((PyObject *)Py_TYPE(error), error);
		Py_DECREF(error);
	}
	return NULL;
}

PyObject *native_number(int64_t ret, const struct netpath_error *err)
{
	return ret < 0 ? native_raise(ret, err->message) : PyLong_FromLongLong(ret);
}

PyObject *native_handle(int ret, void *handle, const struct netpath_error *err)
{
	return ret < 0 ? native_raise(ret, err->message) : PyLong_FromVoidPtr(handle);
}

PyObject *native_counters(const char *name, ...)
{
	PyObject *counters = PyDict_New();
	va_list rest;

	va_start(rest, name);
	for (; name && counters; name = va_arg(rest, const char *)) {
		PyObject *value = PyLong_FromUnsignedLongLong(va_arg(rest, unsigned long long));

		if (!value || PyDict_SetItemString(counters, name, value))
			Py_CLEAR(counters);
		Py_XDECREF(value);
	}
	va_end(rest);
	return counters;
}

PyObject *native_path(enum netpath_path path)
{
	return path ? PyUnicode_FromString(netpath_path_name(path)) : native_none();
}

bool native_holds(PyObject *conditions)
{
	const struct netpath_condition *condition = (void *)PyByteArray_AsString(conditions);
	size_t count = PyByteArray_Size(conditions) / sizeof(*condition);

	for (; count--; condition++)
		if (!condition->word || *condition->word != condition->value)
			return false;
	return true;
}

static PyObject *py_holds(PyObject *module, PyObject *args)
{
	PyObject *conditions;

	if (!PyArg_ParseTuple(args, "Y", &conditions))
		return NULL;
	return PyBool_FromLong(native_holds(conditions));
}

static PyObject *py_interruptibly(PyObject *module, PyObject *args)
{
	const volatile int *earlier;
	PyObject *flag, *work, *result;

	if (!PyArg_ParseTuple(args, "YO", &flag, &work))
		return NULL;
	earlier = netpath_interrupt_on((int *)PyByteArray_AsString(flag));
	result = PyObject_CallNoArgs(work);
	netpath_interrupt_on(earlier);
	return result;
}

/* One member of every struct in a table: a constant, or a strided matrix. */
struct member {
	const char *start;
	Py_ssize_t row_stride, column_stride;
	uint64_t constant;
};

static bool parse_member(PyObject *given, struct member *member)
{
	*member = (struct member){ .start = (char *)&member->constant };
	if (PyTuple_Check(given))
		return PyArg_ParseTuple(given, "O&nn", POINTER(member->start), &member->row_stride,
					&member->column_stride);
	member->constant = PyLong_AsUnsignedLongLong(given);
	return !PyErr_Occurred();
}

static PyObject *py_table(PyObject *module, PyObject *args)
{
	struct member members[MAX_MEMBERS];
	Py_ssize_t rows, columns, count;
	PyObject *given, *table;
	uint64_t *word;

	if (!PyArg_ParseTuple(args, "nnO!", &rows, &columns, &PyTuple_Type, &given))
		return NULL;
	count = PyTuple_Size(given);
	if (count > MAX_MEMBERS || (columns && rows > PY_SSIZE_T_MAX / 64 / columns))
		return PyErr_NoMemory();
	for (Py_ssize_t i = 0; i < count; i++)
		if (!parse_member(PyTuple_GetItem(given, i), &members[i]))
			return NULL;
	table = PyBytes_FromStringAndSize(NULL, rows * columns * count * sizeof(*word));
	if (!table)
		return NULL;

	word = (void *)PyBytes_AsString(table);
	for (Py_ssize_t row = 0; row < rows; row++)
		for (Py_ssize_t column = 0; column < columns; column++)
			for (const struct member *m = members; m < members + count; m++)
				memcpy(word++,
				       m->start + row * m->row_stride + column * m->column_stride,
				       sizeof(*word));
	return table;
}

#define CONSTANT(name) #name, (unsigned long long)NETPATH_##name

static PyObject *constants(void)
{
	return native_counters(
		CONSTANT(MAX_DESCS), CONSTANT(MAX_NOTIFICATION), CONSTANT(MAX_MESSAGE),
		CONSTANT(PATH_AUTO), CONSTANT(PATH_TCP), CONSTANT(PATH_DEVMEM), CONSTANT(PATH_RDMA),
		CONSTANT(LOG_WARNING), CONSTANT(LOG_INFO), CONSTANT(CTX_NO_AUTH),
		CONSTANT(CTX_SEND_ONLY), CONSTANT(CTX_NO_NIC_RESTART), CONSTANT(CTX_NO_IO_URING),
		CONSTANT(KEY_READ), CONSTANT(KEY_WRITE), CONSTANT(TRANSFER_CHECKSUM),
		CONSTANT(TRANSFER_AFTER_STREAM), CONSTANT(TRANSFER_AFTER_EVENT),
		CONSTANT(TRANSFER_IN_ORDER), CONSTANT(EVENT_NOTIFICATION),
		CONSTANT(EVENT_PEER_CONNECTED), CONSTANT(EVENT_PEER_ACCEPTED),
		CONSTANT(EVENT_PEER_LOST), CONSTANT(STORE_KEY_BYTES), CONSTANT(STORE_MAX_SPANS),
		CONSTANT(STORE_READ_ONLY), CONSTANT(STORE_EXISTING), CONSTANT(STORE_FORMAT),
		CONSTANT(STORE_TAKE_OVER), CONSTANT(STORE_SQPOLL), CONSTANT(STORE_EVICT),
		CONSTANT(STORE_PUT_IF_ABSENT), CONSTANT(STORE_PEEK), CONSTANT(CHECKPOINT_READ_ONLY),
		CONSTANT(CHECKPOINT_LATEST), CONSTANT(CHECKPOINT_OPAQUE),
		CONSTANT(CHECKPOINT_PAGED), CONSTANT(CHECKPOINT_IMMUTABLE),
		CONSTANT(CHECKPOINT_MAX_REGIONS), CONSTANT(CHECKPOINT_MAX_NAME),
		CONSTANT(PUBLISHER_DELTAS), NULL);
}

static int exec_module(PyObject *module)
{
	PyObject *errors = PyImport_ImportModule("netpath._errors");
	PyObject *values;
	int ret;

	make_error = errors ? PyObject_GetAttrString(errors, "from_library") : NULL;
	Py_XDECREF(errors);
	values = make_error ? constants() : NULL;
	if (!values)
		return -1;
	ret = PyDict_Update(PyModule_GetDict(module), values);
	Py_DECREF(values);
	if (ret || PyModule_AddStringConstant(module, "VERSION", netpath_version()) ||
	    PyModule_AddFunctions(module, native_context_functions) ||
	    PyModule_AddFunctions(module, native_service_functions) ||
	    PyModule_AddFunctions(module, native_text_functions) ||
	    PyModule_AddFunctions(module, native_weight_functions))
		return -1;
	return native_add_queue_types(module);
}

static struct PyModuleDef definition = {
	PyModuleDef_HEAD_INIT,
	.m_name = "netpath._native",
	.m_methods =
		(PyMethodDef[]){ FUNCTION(holds), FUNCTION(interruptibly), FUNCTION(table), {} },
	.m_slots = (PyModuleDef_Slot[]){ { Py_mod_exec, exec_module }, {} },
};

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
	return PyModuleDef_Init(&definition);
}

// SPDX-License-Identifier: MIT
/* The library's readers of what people type, so that Python reads it as the commands do. */
#include "native.h"

#include "base/parse.h"
#include "base/secret_text.h"

static PyObject *parse_whole(PyObject *args, bool (*parse)(const char *, u64 *))
{
	const char *text;
	u64 number;

	if (!PyArg_ParseTuple(args, "y", &text))
		return NULL;
	return parse(text, &number) ? PyLong_FromUnsignedLongLong(number) : native_none();
}

static PyObject *py_parse_count(PyObject *module, PyObject *args)
{
	return parse_whole(args, np_parse_count);
}

static PyObject *py_parse_size(PyObject *module, PyObject *args)
{
	return parse_whole(args, np_parse_size);
}

static PyObject *py_parse_duration(PyObject *module, PyObject *args)
{
	const char *text;
	double seconds;

	if (!PyArg_ParseTuple(args, "y", &text))
		return NULL;
	return np_parse_duration(text, &seconds) ? PyFloat_FromDouble(seconds) : native_none();
}

static PyObject *py_read_secret(PyObject *module, PyObject *args)
{
	struct np_secret_text text;
	struct netpath_error err;
	const char *given = NULL;
	Py_ssize_t length;
	PyObject *secret;
	int ret;

	if (!PyArg_ParseTuple(args, "|z#", &given, &length))
		return NULL;
	WITHOUT_GIL(ret = np_secret_text_read(&text, given, &err));
	secret = ret ? native_raise(ret, err.message) :
		       PyBytes_FromStringAndSize(text.bytes, (Py_ssize_t)text.length);
	explicit_bzero(&text, sizeof(text));
	return secret;
}

PyMethodDef native_text_functions[] = {
	FUNCTION(parse_count),
	FUNCTION(parse_size),
	FUNCTION(parse_duration),
	FUNCTION(read_secret),
	{},
};

/* SPDX-License-Identifier: MIT */
/*
 * netpath._native: the library's public calls for Python, on the limited API.
 *
 * It is private to the package, which checks the arguments. Handles are integers, and the
 * package keeps each valid during a call. _native.pyi describes every function.
 *
 * The library may log under its locks, and logging takes the GIL. So no call that could take
 * one of those locks is made with the GIL held.
 */
#ifndef NETPATH_PYTHON_NATIVE_H
#define NETPATH_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030a0000
#include <Python.h>
#include <structmember.h>

#include <netpath.h>
#include <stdbool.h>

#define WITHOUT_GIL(statement)                                \
	do {                                                  \
		PyThreadState *thread_ = PyEval_SaveThread(); \
		statement;                                    \
		PyEval_RestoreThread(thread_);                \
	} while (0)

/* Two arguments of PyArg_ParseTuple(), for an "O&" that takes a handle or an address. */
#define POINTER(variable) native_to_pointer, &(variable)
/* Two arguments of native_counters(). */
#define COUNTER(from, member) #member, (unsigned long long)(from).member
/* The method table's entry for py_NAME(). */
#define FUNCTION(name)                         \
	{                                      \
#name, py_##name, METH_VARARGS \
	}

int native_to_pointer(PyObject *number, void *pointer);

/* Raises the package's exception for @code, a negative errno, and returns NULL. */
PyObject *native_raise(int code, const char *message);
/* Each raises @err if @ret is negative. */
PyObject *native_number(int64_t ret, const struct netpath_error *err);
PyObject *native_handle(int ret, void *handle, const struct netpath_error *err);
/* A dict of COUNTER()s, which end with NULL. */
PyObject *native_counters(const char *name, ...);
/* The path's name, or None for none yet. */
PyObject *native_path(enum netpath_path path);

/* Whether a pin's bytearray of struct netpath_condition holds. */
bool native_holds(PyObject *conditions);

int native_add_queue_types(PyObject *module);
extern PyMethodDef native_context_functions[], native_service_functions[], native_text_functions[];
extern PyMethodDef native_weight_functions[];

/* Py_RETURN_NONE takes no reference in newer headers, which older interpreters need. */
static inline PyObject *native_none(void)
{
	return Py_NewRef(Py_None);
}

#endif

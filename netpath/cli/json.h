/* SPDX-License-Identifier: MIT */
/* Writes one JSON value to stdout, on one line. @name is NULL outside an object. */
#ifndef NP_JSON_H
#define NP_JSON_H

#include "base/util.h"

/* Starts out zeroed. */
struct json {
	int depth;
	bool needs_comma;
};

/* @bracket is '{' or '[', and then its partner. */
void json_open(struct json *json, const char *name, char bracket);
void json_close(struct json *json, char bracket);

/* Any bytes: what is not UTF-8 becomes U+FFFD. NULL becomes null. */
void json_string(struct json *json, const char *name, const char *text);
void json_uint(struct json *json, const char *name, u64 value);
void json_double(struct json *json, const char *name, double value);
void json_bool(struct json *json, const char *name, bool value);
/* The name of @code, a negative errno. */
void json_errno(struct json *json, const char *name, int code);

#endif

// SPDX-License-Identifier: MIT
/* Where the shared secret comes from. */
#include <sodium.h>
#include <stdio.h>

#include "api/context.h"

#define MAX_SECRET_FILE 4096

static int load_file(struct np_secret *secret, const char *path, struct netpath_error *err)
{
	char bytes[MAX_SECRET_FILE + 1];
	FILE *file = fopen(path, "re");
	size_t length;
	int ret = 0;

	if (!file)
		return np_fail_errno(err, "cannot open the secret file %.300s", path);
	setvbuf(file, NULL, _IONBF, 0);
	length = fread(bytes, 1, sizeof(bytes), file);
	if (ferror(file))
		ret = np_fail_errno(err, "cannot read the secret file %.300s", path);
	else if (length > MAX_SECRET_FILE)
		ret = np_fail(err, -EFBIG,
			      "the secret file %.300s has over %d bytes; use a shorter secret",
			      path, MAX_SECRET_FILE);
	fclose(file);

	/* Editors end a line; the same secret in a variable has no line end. */
	while (length && (bytes[length - 1] == '\n' || bytes[length - 1] == '\r'))
		length--;
	if (!ret && !length)
		ret = np_fail(err, -EINVAL,
			      "the secret file %.300s is empty; put a long random string in it",
			      path);
	if (!ret)
		np_secret_set(secret, bytes, length);
	sodium_memzero(bytes, sizeof(bytes));
	return ret;
}

int np_secret_load(struct np_secret *secret, const char *given, struct netpath_error *err)
{
	const char *variable = secure_getenv("NETPATH_SECRET");
	const char *path = secure_getenv("NETPATH_SECRET_FILE");

	if (given && !*given)
		return np_fail(err, -EINVAL, "the secret is empty; use a long random string");
	if (!given && variable && *variable)
		given = variable;
	if (given)
		np_secret_set(secret, given, strlen(given));
	else if (path && *path)
		return load_file(secret, path, err);
	return 0;
}

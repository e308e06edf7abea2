// SPDX-License-Identifier: MIT
/* Where the shared secret comes from, and who is trusted without one. */
#include <sodium.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/socket.h"
#include "core/context.h"
#include "nic/diag.h"
#include "nic/sysfs.h"

#define MAX_SECRET_FILE 4096

static int load_file(struct np_secret *secret, const char *path, struct netpath_error *err)
{
	char bytes[MAX_SECRET_FILE + 1];
	FILE *file = np_fopen(path);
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
	np_fclose(file);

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

/* A user namespace shows all the users that it does not map as one. */
static bool may_be_anyone(u32 uid)
{
	char map[NP_SYSFS_TEXT];

	if (uid != np_sysfs_number("/proc/sys/kernel", "overflowuid", 65534))
		return false;
	np_sysfs_read("/proc/self", "uid_map", map);
	return !strstr(map, " 4294967295");
}

#define OR_USE_A_SECRET \
	"give both ends the same NETPATH_SECRET, or both --no-auth (NETPATH_CTX_NO_AUTH)"

int np_check_user(const struct netpath_ctx *ctx, int fd, bool listening, struct netpath_error *err)
{
	u32 ours = geteuid(), theirs;
	union np_address remote;
	int ret;

	if (ctx->secret.present || ctx->no_auth)
		return 0;
	/* Root is admitted everywhere. Beyond loopback, the listener has opted out. */
	if (!listening &&
	    (!ours || (!np_address_remote(fd, &remote) && !np_address_is_loopback(&remote))))
		return 0;
	ret = np_diag_peer_uid(fd, &theirs);
	if (ret == -EMFILE)
		return np_fail(err, ret, "cannot look up the other end's user; " NP_MORE_FILES);
	if (ret)
		return np_fail(
			err, -EKEYREJECTED,
			"there is no secret, and sock_diag finds no local user at the %s end (%s); " OR_USE_A_SECRET,
			listening ? "connecting" : "listening", np_strerror(ret));
	if (may_be_anyone(theirs))
		return np_fail(
			err, -EKEYREJECTED,
			"there is no secret, and a user namespace hides who is at the %s end; " OR_USE_A_SECRET,
			listening ? "connecting" : "listening");
	if (!theirs || theirs == ours)
		return 0;
	return np_fail(
		err, -EKEYREJECTED,
		"there is no secret, and user %u listens while user %u connects; run both as one user, " OR_USE_A_SECRET,
		listening ? ours : theirs, listening ? theirs : ours);
}

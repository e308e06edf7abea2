// SPDX-License-Identifier: MIT
/* The shared secret, and who is trusted without one. */
#include <sodium.h>
#include <unistd.h>

#include "base/secret_text.h"
#include "base/socket.h"
#include "core/context.h"
#include "nic/diag.h"
#include "nic/sysfs.h"

int np_secret_load(struct np_secret *secret, const char *given, struct netpath_error *err)
{
	struct np_secret_text text;
	int ret = np_secret_text_read(&text, given, err);

	if (!ret && text.length)
		np_secret_set(secret, text.bytes, text.length);
	sodium_memzero(&text, sizeof(text));
	return ret;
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

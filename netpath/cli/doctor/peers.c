// SPDX-License-Identifier: MIT
/* The secret, and whether the peers and stores that were named answer to it. */
#include <netpath_store.h>
#include <sodium.h>
#include <sys/stat.h>

#include "base/secret_text.h"
#include "cli/doctor/checks.h"
#include "core/context.h"

#define SHORT_SECRET 16
#define POLL_MS	     100

typedef int ask_fn(struct report *report, struct netpath_ctx *ctx, const char *address,
		   struct netpath_error *err);

static void judge_secret(struct report *report, size_t length, const char *file, mode_t mode)
{
	if (!length)
		finding_fix(report_add(report, STATUS_NOTE,
				       "there is none, so only this user on this host is admitted"),
			    "to reach other hosts, give each the same file in NETPATH_SECRET_FILE");
	else if (length < SHORT_SECRET)
		finding_fix(report_add(report, STATUS_NOTE, "it is short enough to be guessed"),
			    "make one with 'head -c 32 /dev/urandom | base64'");
	else if (mode & (S_IROTH | S_IWOTH))
		finding_fix(report_add(report, STATUS_NOTE, "every user may read or write %s",
				       file),
			    "take those rights away with 'chmod o-rw'");
	else
		report_add(report, STATUS_OK, "it comes from %s", file ?: "NETPATH_SECRET");
}

void check_secret(struct report *report, const struct subject *subject)
{
	const char *variable = getenv("NETPATH_SECRET");
	const char *file = variable && *variable ? NULL : getenv("NETPATH_SECRET_FILE");
	struct np_secret_text secret;
	struct stat status = {};
	struct netpath_error err;

	if (report->request->options.ctx.flags & NETPATH_CTX_NO_AUTH) {
		report_add(report, STATUS_NOTE, "--no-auth uses none, and admits anyone");
		return;
	}
	/* A pipe gives its secret only once, and the checks that connect need it. */
	if (file && !stat(file, &status) && S_ISFIFO(status.st_mode)) {
		report_add(report, STATUS_NOTE,
			   "it comes from a pipe, so only connecting reads it");
		return;
	}
	if (np_secret_text_read(&secret, NULL, &err))
		report_failure(report, &err, "name a file that this user can read");
	else
		judge_secret(report, secret.length, file, status.st_mode);
	sodium_memzero(&secret, sizeof(secret));
}

static int await_welcome(struct netpath_ctx *ctx, struct netpath_peer *peer,
			 struct netpath_error *err)
{
	struct netpath_event *event;
	int ret = 1;

	while (ret > 0) {
		if (netpath_event_wait(ctx, POLL_MS, &event)) {
			ret = cli_check_interrupted(err) ?: 1;
			continue;
		}
		if (event->peer == peer && event->type == NETPATH_EVENT_PEER_LOST)
			ret = np_fail(err, event->status ?: -ECONNRESET, "%s", event->reason);
		else if (event->peer == peer && event->type == NETPATH_EVENT_PEER_CONNECTED)
			ret = 0;
		netpath_event_free(event);
	}
	return ret;
}

static int ask_peer(struct report *report, struct netpath_ctx *ctx, const char *address,
		    struct netpath_error *err)
{
	struct netpath_peer *peer;
	int ret = netpath_connect(ctx, address, &peer, err);

	if (ret)
		return ret;
	ret = await_welcome(ctx, peer, err);
	netpath_peer_close(peer);
	if (!ret)
		report_add(report, STATUS_OK, "%s answers, and admits this process", address);
	return ret;
}

static int ask_store(struct report *report, struct netpath_ctx *ctx, const char *address,
		     struct netpath_error *err)
{
	struct netpath_store_stats stats = { .size = sizeof(stats) };
	char used[CLI_SIZE_TEXT], capacity[CLI_SIZE_TEXT];
	struct netpath_store *store;
	int ret = netpath_store_connect(ctx, address, &store, err);

	if (ret)
		return ret;
	ret = netpath_store_get_stats(store, &stats, err);
	netpath_store_close(store);
	if (!ret)
		report_add(report, STATUS_OK, "%s answers with %llu server%s, using %s of %s",
			   address, (u64)stats.servers, stats.servers == 1 ? "" : "s",
			   cli_format_size(stats.bytes, used),
			   cli_format_size(stats.capacity, capacity));
	return ret;
}

static void report_silent(struct report *report, const char *address, struct netpath_error *err)
{
	if (!strstr(err->message, address))
		np_error_set(err, err->code, "%s: %s", address, err->message);
	report_failure(report, err, "check that netpath listens there, with the same secret");
}

static bool next_address(const char **list, char address[NETPATH_MAX_BLOB])
{
	while (np_parse_next_name(list, address, NETPATH_MAX_BLOB))
		if (np_trim(&(const char *){ address }, strlen(address)))
			return true;
	return false;
}

/* Each apart, since a store's client is content with any one of its servers. */
static void ask_each(struct report *report, const char *list, ask_fn *ask, u64 features)
{
	struct transfer_options options = report->request->options;
	char address[NETPATH_MAX_BLOB];
	struct netpath_error err;
	struct netpath_ctx *ctx;

	if (!list)
		return;
	/* tcp leaves every NIC alone, and reaches any listener but one for rdma. */
	if (options.ctx.path != NETPATH_PATH_RDMA)
		options.ctx.path = NETPATH_PATH_TCP;
	options.ctx.memory = NULL;
	cli_catch_signals();
	if (transfer_options_open(&options, &ctx, &err)) {
		report_failure(report, &err, "mend that first");
		return;
	}
	ctx->hello.features |= features;
	while (next_address(&list, address))
		if (ask(report, ctx, address, &err))
			report_silent(report, address, &err);
	netpath_ctx_destroy(ctx);
}

/* A program that takes only one peer must not take us for it. */
void check_peers(struct report *report, const struct subject *subject)
{
	ask_each(report, report->request->peers, ask_peer, NP_FEATURE_PROBE);
}

void check_stores(struct report *report, const struct subject *subject)
{
	ask_each(report, report->request->stores, ask_store, 0);
}

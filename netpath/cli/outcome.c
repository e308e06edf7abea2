// SPDX-License-Identifier: MIT
/* Reporting what a run moved, and by which path. */
#include "cli/outcome.h"

void outcome_collect(struct outcome *outcome, struct cli_rpc *rpc, bool sent, u64 bytes,
		     u64 elapsed_ns)
{
	*outcome = (struct outcome){
		.sent = sent,
		.bytes = bytes,
		.seconds = (double)elapsed_ns / NSEC_PER_SEC,
		.stats.size = sizeof(outcome->stats),
		.peer.size = sizeof(outcome->peer),
	};
	netpath_ctx_get_stats(rpc->ctx, &outcome->stats);
	netpath_peer_get_info(rpc->peer, &outcome->peer);
}

void outcome_exclude(struct outcome *outcome, const struct netpath_ctx_stats *before)
{
	outcome->stats.devmem_bytes -= before->devmem_bytes;
	outcome->stats.bounced_bytes -= before->bounced_bytes;
	outcome->stats.fragments -= before->fragments;
	outcome->stats.credit_stalls -= before->credit_stalls;
}

/* With no lane at all, the payload went over the control connection. */
static const char *path_of(const struct outcome *outcome)
{
	enum netpath_path path = outcome->sent ? outcome->peer.tx_path : outcome->peer.rx_path;

	return netpath_path_name(path ?: NETPATH_PATH_TCP);
}

static const char *reason_of(const struct outcome *outcome)
{
	return outcome->sent ? outcome->peer.tx_reason : outcome->peer.rx_reason;
}

void outcome_json(const struct outcome *outcome, struct json *json)
{
	json_string(json, "path", path_of(outcome));
	json_string(json, "path_reason", reason_of(outcome));
	json_uint(json, "bytes", outcome->bytes);
	json_double(json, "seconds", outcome->seconds);
	json_uint(json, "devmem_bytes", outcome->stats.devmem_bytes);
	json_uint(json, "bounced_bytes", outcome->stats.bounced_bytes);
	json_string(json, "peer", outcome->peer.name);
	json_uint(json, "lanes", outcome->peer.lanes);
	json_uint(json, "rx_page_size", outcome->peer.rx_page_size);
	json_uint(json, "fragments", outcome->stats.fragments);
	json_uint(json, "tokens_held", outcome->stats.tokens_held);
	json_uint(json, "credit_stalls", outcome->stats.credit_stalls);
	json_uint(json, "failovers", outcome->stats.failovers);
	json_uint(json, "resumptions", outcome->stats.resumptions);
	json_bool(json, "io_uring", outcome->stats.io_uring);
}

void outcome_print(const struct outcome *outcome, FILE *to)
{
	char size[CLI_SIZE_TEXT], bounced[CLI_SIZE_TEXT], files[32] = "";

	if (outcome->directory)
		snprintf(files, sizeof(files), "%llu file%s, ", outcome->files,
			 outcome->files == 1 ? "" : "s");
	fprintf(to, "%s %s%s in %.3f s (%.0f MB/s), %s through host memory\npath %s: %s\n",
		outcome->sent ? "sent" : "received", files, cli_format_size(outcome->bytes, size),
		outcome->seconds, (double)outcome->bytes / 1e6 / outcome->seconds,
		cli_format_size(outcome->stats.bounced_bytes, bounced), path_of(outcome),
		reason_of(outcome));
}

void outcome_report(const struct outcome *outcome, bool as_json, FILE *text)
{
	struct json json = {};

	cli_progress_clear();
	if (!as_json) {
		outcome_print(outcome, text);
		return;
	}
	json_open(&json, NULL, '{');
	outcome_json(outcome, &json);
	json_uint(&json, "files", outcome->directory ? outcome->files : 1);
	json_close(&json, '}');
}

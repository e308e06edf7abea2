// SPDX-License-Identifier: MIT
/* The HTTP endpoints of a server: its health, and its counters for Prometheus. */
#include <microhttpd.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/socket.h"
#include "cli/store/store.h"

#define PREFIX "netpath_store_"

#define MAX_CONNECTIONS 64
#define IDLE_SECONDS	10

struct store_http {
	struct netpath_store *store;
	int count;
	struct MHD_Daemon *daemons[NP_MAX_NAME_ADDRESSES];
};

static void put_family(FILE *out, const char *metric, bool is_counter, const char *help)
{
	fprintf(out, "# HELP " PREFIX "%s %s\n# TYPE " PREFIX "%s %s\n", metric, help, metric,
		is_counter ? "counter" : "gauge");
}

struct model_samples {
	FILE *out;
	bool of_bytes;
};

/* The format takes only UTF-8 and cannot escape controls, so labels look as on a terminal. */
static void put_model(const struct netpath_store_model *model, void *data)
{
	const struct model_samples *samples = data;
	char label[LABEL_TEXT];

	fprintf(samples->out, PREFIX "model_%s{model=\"", samples->of_bytes ? "bytes" : "blocks");
	for (const char *at = store_escape_label(model->name, label); *at; at++)
		fprintf(samples->out, "%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
	fprintf(samples->out, "\"} %llu\n",
		(u64)(samples->of_bytes ? model->bytes : model->blocks));
}

static int put_metrics(struct netpath_store *store, FILE *out, struct netpath_error *err)
{
	struct netpath_store_stats stats = { .size = sizeof(stats) };
	int ret = netpath_store_get_stats(store, &stats, err);

	if (ret)
		return ret;
	for (size_t i = 0; i < NP_STORE_COUNTERS; i++) {
		const struct store_counter *counter = &store_counters[i];

		if (!counter->metric)
			continue;
		put_family(out, counter->metric, counter->kind == COUNTER_TOTAL, counter->help);
		fprintf(out, PREFIX "%s %llu\n", counter->metric,
			(u64)*np_store_counter(&stats, i));
	}
	put_family(out, "lookup_hit_ratio", false,
		   "The share of all lookups so far that found their key.");
	if (stats.lookups)
		fprintf(out, PREFIX "lookup_hit_ratio %g\n",
			(double)stats.lookup_hits / (double)stats.lookups);
	put_family(out, "model_blocks", false, "Blocks that have this label.");
	ret = store_for_each_model(store, put_model, &(struct model_samples){ out, false }, err);
	put_family(out, "model_bytes", false, "Bytes of the capacity that they take.");
	return ret   ?:
		       store_for_each_model(store, put_model, &(struct model_samples){ out, true },
					    err);
}

/* Returns the status. */
static unsigned int put_page(struct netpath_store *store, const char *method, const char *path,
			     FILE *out)
{
	struct netpath_error why;

	if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0) {
		fputs("only GET and HEAD are served\n", out);
		return MHD_HTTP_METHOD_NOT_ALLOWED;
	}
	if (!strcmp(path, "/metrics")) {
		if (!put_metrics(store, out, &why))
			return MHD_HTTP_OK;
		rewind(out);
	} else if (strcmp(path, "/health") != 0 && strcmp(path, "/healthz") != 0) {
		fputs("ask for /health or /metrics\n", out);
		return MHD_HTTP_NOT_FOUND;
	} else if (!np_store_check_health(store, &why)) {
		fputs("ok\n", out);
		return MHD_HTTP_OK;
	}
	fprintf(out, "%s\n", why.message);
	return MHD_HTTP_SERVICE_UNAVAILABLE;
}

static enum MHD_Result http_answer(void *store, struct MHD_Connection *connection, const char *path,
				   const char *method, const char *version, const char *upload,
				   /* NOLINTNEXTLINE(readability-non-const-parameter) */
				   size_t *upload_length, void **state)
{
	struct MHD_Response *response = NULL;
	enum MHD_Result result;
	unsigned int status;
	size_t length;
	char *text;
	FILE *out = open_memstream(&text, &length);

	if (!out)
		return MHD_NO;
	status = put_page(store, method, path, out);
	if (!fclose(out))
		response = MHD_create_response_from_buffer(length, text, MHD_RESPMEM_MUST_COPY);
	free(text);
	if (!response)
		return MHD_NO;
	MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
				"text/plain; version=0.0.4; charset=utf-8");
	MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
	result = MHD_queue_response(connection, status, response);
	MHD_destroy_response(response);
	return result;
}

/* Sets the port of @address, if that is 0. */
static int listen_on(struct store_http *http, union np_address *address, struct netpath_error *err)
{
	int fd = np_socket_listen(address, err);
	struct MHD_Daemon *daemon;

	if (fd < 0)
		return fd;
	np_address_local(fd, address);
	/* The daemon closes it. */
	np_fork_block();
	np_fd_remove(fd);
	np_fork_unblock();
	daemon = MHD_start_daemon(MHD_USE_AUTO_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL,
				  http_answer, http->store, MHD_OPTION_LISTEN_SOCKET, fd,
				  MHD_OPTION_CONNECTION_LIMIT, MAX_CONNECTIONS,
				  MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, MHD_OPTION_END);
	if (!daemon)
		return np_fail(
			err, -ENOMEM,
			"cannot start the HTTP server; check the limits on threads and files");
	http->daemons[http->count++] = daemon;
	return 0;
}

int store_http_start(struct store_call *call, struct store_http **started,
		     struct netpath_error *err)
{
	union np_address addresses[NP_MAX_NAME_ADDRESSES];
	struct store_http *http = *started = calloc(1, sizeof(*http));
	char text[NP_ADDRESS_TEXT];
	struct np_host_port name;
	int count, ret = 0;
	u16 port;

	if (!http)
		return np_fail_nomem(err);
	http->store = call->store;
	count = np_host_port_parse(&name, call->http, err) ?:
			np_host_port_resolve(&name, addresses, ARRAY_SIZE(addresses), err);
	if (count < 0)
		return count;
	port = name.port;
	/* A name may have addresses that this host lacks, and may have one twice. */
	for (int i = 0; i < count; i++) {
		bool is_new = true;

		for (int earlier = 0; earlier < i; earlier++)
			is_new &= !np_address_same_ip(&addresses[earlier], &addresses[i]);
		np_address_set_port(&addresses[i], port);
		ret = is_new ? listen_on(http, &addresses[i], err) : ret;
		if (ret && ret != -EADDRNOTAVAIL && ret != -EAFNOSUPPORT)
			return ret;
		if (!ret && is_new &&
		    (!name.port || call->options.verbose || isatty(STDERR_FILENO)))
			fprintf(stderr, "netpath: metrics at http://%s/metrics\n",
				np_address_format(&addresses[i], text));
		port = np_address_port(&addresses[i]);
	}
	return http->count ? 0 : ret;
}

void store_http_stop(struct store_http *http)
{
	while (http && http->count)
		MHD_stop_daemon(http->daemons[--http->count]);
	free(http);
}

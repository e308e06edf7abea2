/* SPDX-License-Identifier: MIT */
/* netpath store: main.c parses and opens, and each action does one object. */
#ifndef NP_CLI_STORE_H
#define NP_CLI_STORE_H

#include "cli/options.h"
#include "store/store.h"

struct store_call {
	struct transfer_options options;
	struct netpath_store_opts opts;
	const char *directory;
	char *server; /* from malloc() */
	const char *listen;
	const char *http;
	const char *model;
	u64 ram;
	struct netpath_store_key key; /* of a get */
	char **operands;
	int nr_operands;
	struct netpath_ctx *ctx;
	struct netpath_store *store;
	struct netpath_store_stats erased; /* by format */
	bool reported; /* the JSON object is out, also if the action then fails */
};

/* blocks.c */
struct netpath_store_key store_parse_key(const char *text);
int store_put(struct store_call *call, struct netpath_error *err);
int store_get(struct store_call *call, struct netpath_error *err);
int store_delete(struct store_call *call, struct netpath_error *err);
int store_drop(struct store_call *call, struct netpath_error *err);

/* http.c: serve call->http. Stop it even if starting fails; that takes NULL. */
struct store_http;
int store_http_start(struct store_call *call, struct store_http **http, struct netpath_error *err);
void store_http_stop(struct store_http *http);

/* survey.c */
int store_list(struct store_call *call, struct netpath_error *err);
int store_check(struct store_call *call, struct netpath_error *err);
int store_models(struct store_call *call, struct netpath_error *err);
int store_stat(struct store_call *call, struct netpath_error *err);

/* Call @fn for each model. */
int store_for_each_model(struct netpath_store *store,
			 void (*fn)(const struct netpath_store_model *model, void *data),
			 void *data, struct netpath_error *err);

#define LABEL_TEXT (4 * NETPATH_STORE_MAX_MODEL_NAME + 1)
/* With backslashes, and all but printable ASCII, as \xNN. */
const char *store_escape_label(const char *name, char text[LABEL_TEXT]);

/* In the order of struct netpath_store_stats. */
extern const struct store_counter {
	const char *name;
	enum {
		COUNTER_TOTAL,
		COUNTER_LEVEL,
		COUNTER_FEATURE
	} kind;
	const char *metric; /* or NULL */
	const char *help;
} store_counters[NP_STORE_COUNTERS];

#endif

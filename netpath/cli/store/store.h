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
	const char *server;
	const char *listen;
	char **operands;
	int nr_operands;
	struct netpath_ctx *ctx;
	struct netpath_store *store;
	struct netpath_store_stats erased; /* by format */
	bool reported; /* the JSON object is out, also if the action then fails */
};

/* blocks.c */
int store_put(struct store_call *call, struct netpath_error *err);
int store_get(struct store_call *call, struct netpath_error *err);
int store_delete(struct store_call *call, struct netpath_error *err);

/* survey.c */
int store_list(struct store_call *call, struct netpath_error *err);
int store_check(struct store_call *call, struct netpath_error *err);
int store_stat(struct store_call *call, struct netpath_error *err);

#endif

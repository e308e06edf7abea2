/* SPDX-License-Identifier: MIT */
/* The options of the commands that make transfers, and the context that they describe. */
#ifndef NP_OPTIONS_H
#define NP_OPTIONS_H

#include "cli/cli.h"

struct transfer_options {
	struct netpath_ctx_opts ctx;
	const char *secret_file;
	bool path_given;
	bool checksum;
	bool json;
	bool verbose;
};

/* Parse like cli_parse_options(). @take gets only the command's own options, if it has any. */
int transfer_options_parse(int argc, char **argv, struct transfer_options *options, option_fn *take,
			   void *data);

#define TIMEOUT_WANTED "seconds from 0.001 to 1000000, or a time such as 500ms or 2min"

/* The value of --timeout. Returns NULL, or what it should be. */
const char *option_parse_timeout(const char *text, u32 *timeout_ms);
/* The same, where 0 is allowed too. */
const char *option_parse_delay(const char *text, u32 *delay_ms);

/* For an option that may be repeated: add @value to @list, which the caller frees. */
const char *option_append(char **list, const char *value);

/* Returns OPTIONS_PARSED if @text is an address, or else reports a usage error. */
int transfer_options_check_address(const char *text);

/* Make --secret-file the one that the library reads. */
void transfer_options_name_secret(const struct transfer_options *options);

/* @options must outlive the context. */
int transfer_options_open(struct transfer_options *options, struct netpath_ctx **ctx,
			  struct netpath_error *err);

/* Say where to connect, if someone is watching or could not know the port of @address. */
void transfer_options_announce(const struct transfer_options *options, struct netpath_ctx *ctx,
			       const char *address);

/* Listen, and announce it. */
int transfer_options_listen(const struct transfer_options *options, struct netpath_ctx *ctx,
			    const char *address, struct netpath_error *err);

#endif

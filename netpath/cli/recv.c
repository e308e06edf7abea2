// SPDX-License-Identifier: MIT
/* netpath recv */
#include <unistd.h>

#include "cli/file_window.h"
#include "cli/output_file.h"

#define MIN_SLOT  (64 * KiB)
#define NO_LENGTH UINT64_MAX

struct receiver {
	struct transfer_options options;
	struct cli_rpc rpc;
	const char *address;
	struct output_file file;
	u64 expected_size; /* only a hint; 0 if the sender does not know */

	struct netpath_region *window;
	u64 slot_size;
	u64 landed[WINDOW_SLOTS]; /* the length of each slot's block, or NO_LENGTH */
	u64 blocks; /* saved */
	u64 bytes;
	char piece[FILE_PIECE];
};

static int offer_window(struct receiver *receiver, struct netpath_error *err)
{
	struct cli_rpc *rpc = &receiver->rpc;
	struct netpath_key_opts for_sender = { .size = sizeof(for_sender), .peer = rpc->peer };
	u64 size = min_u64(receiver->expected_size ?: WINDOW_MAX_SLOT, WINDOW_MAX_SLOT);
	u8 body[sizeof(u64) + NETPATH_MAX_BLOB], *at = body;
	struct netpath_key *key;
	int ret;

	for (int i = 0; i < WINDOW_SLOTS; i++)
		receiver->landed[i] = NO_LENGTH;
	receiver->slot_size = round_up_u64(size, MIN_SLOT);
	ret = netpath_region_alloc(rpc->ctx, WINDOW_SLOTS * receiver->slot_size, 0,
				   &receiver->window, err);
	if (!ret)
		ret = netpath_key_create(receiver->window, NETPATH_KEY_WRITE, &for_sender, &key,
					 err);
	if (ret)
		return ret;
	np_put(&at, receiver->slot_size, 8);
	at += netpath_key_export(key, at, NETPATH_MAX_BLOB);
	return cli_rpc_send(rpc, FILE_WINDOW, body, at - body, err);
}

static int save_slot(struct receiver *receiver, u64 slot, struct netpath_error *err)
{
	u64 length = receiver->landed[slot];
	int ret = 0;

	for (u64 done = 0; done < length && !ret; done += FILE_PIECE) {
		u64 size = min_u64(length - done, FILE_PIECE);

		ret = netpath_region_get(receiver->window, slot * receiver->slot_size + done, receiver->piece, size, err) ?:
			      output_file_write(&receiver->file, receiver->piece, size, err);
	}
	receiver->landed[slot] = NO_LENGTH;
	receiver->blocks++;
	receiver->bytes += length;
	cli_progress(receiver->bytes, receiver->expected_size);
	return ret ?: cli_rpc_send(&receiver->rpc, FILE_SLOT_FREE, NULL, 0, err);
}

/* Blocks can land out of order, but a pipe takes them only in order. */
static int take_block(struct receiver *receiver, struct np_reader *notification,
		      struct netpath_error *err)
{
	u64 block = np_get(notification, 8);
	u64 length = np_get(notification, 8);
	int ret = 0;

	if (notification->bad || block - receiver->blocks >= WINDOW_SLOTS ||
	    length > receiver->slot_size)
		return cli_rpc_unexpected(&receiver->rpc, err);
	receiver->landed[block % WINDOW_SLOTS] = length;
	while (!ret && receiver->landed[receiver->blocks % WINDOW_SLOTS] != NO_LENGTH)
		ret = save_slot(receiver, receiver->blocks % WINDOW_SLOTS, err);
	return ret;
}

static int stream_file(struct receiver *receiver, struct netpath_error *err)
{
	struct cli_rpc *rpc = &receiver->rpc;
	struct cli_message message;
	int ret;

	do {
		ret = cli_rpc_poll(rpc, -1, &message, err);
		if (!ret && message.tag == TAG_NOTIFICATION)
			ret = take_block(receiver, &message.body, err);
		if (ret)
			return ret;
	} while (message.tag == TAG_NONE || message.tag == TAG_NOTIFICATION);

	if (message.tag != FILE_END || np_get(&message.body, 8) != receiver->blocks ||
	    np_get(&message.body, 8) != receiver->bytes)
		return cli_rpc_unexpected(rpc, err);
	return output_file_commit(&receiver->file, err) ?:
							  cli_rpc_send(rpc, FILE_SAVED, NULL, 0, err);
}

static int serve(struct receiver *receiver, struct outcome *outcome, struct netpath_error *err)
{
	struct cli_rpc *rpc = &receiver->rpc;
	struct np_reader offer;
	u64 started;
	int ret;

	ret = transfer_options_listen(&receiver->options, rpc->ctx, receiver->address, err) ?:
		      cli_rpc_accept(rpc, FILE_OFFER, &offer, err);
	if (ret)
		return ret;
	receiver->expected_size = np_get(&offer, 8);
	ret = output_file_reserve(&receiver->file, receiver->expected_size, err) ?:
		      offer_window(receiver, err);
	started = np_now();
	if (!ret)
		ret = stream_file(receiver, err);
	outcome_collect(outcome, rpc, false, receiver->bytes, np_now() - started);
	return ret;
}

static int receive_file(struct receiver *receiver, const char *name, struct outcome *outcome,
			struct netpath_error *err)
{
	int ret;

	ret = output_file_open(&receiver->file, name, err) ?:
		      transfer_options_open(&receiver->options, &receiver->rpc.ctx, err);
	if (!ret)
		ret = serve(receiver, outcome, err);
	output_file_close(&receiver->file);
	cli_rpc_close(&receiver->rpc, ret ? err : NULL);
	return ret;
}

static const char *take_listen(int option, const char *value, void *receiver)
{
	((struct receiver *)receiver)->address = value;
	return NULL;
}

static int run(int argc, char **argv)
{
	static const struct option own[] = { { "listen", required_argument, NULL, OPTION_OWN },
					     {} };
	static struct receiver receiver;
	struct netpath_error err;
	struct outcome outcome;
	bool to_stdout, to_stderr;
	int status;

	status = transfer_options_parse(&recv_command, argc, argv, &receiver.options, own,
					take_listen, &receiver);
	if (status != OPTIONS_PARSED)
		return status;
	if (!receiver.address || argc - optind != 1)
		return cli_usage_error(&recv_command, "recv takes --listen ADDR and a FILE");
	to_stdout = output_file_shares(argv[optind], STDOUT_FILENO);
	to_stderr = output_file_shares(argv[optind], STDERR_FILENO);
	if (to_stdout && receiver.options.json)
		return cli_usage_error(&recv_command,
				       "the file and --json cannot share standard output");
	status = transfer_options_check_address(&recv_command, receiver.address);
	if (status != OPTIONS_PARSED)
		return status;

	cli_catch_signals();
	if (receive_file(&receiver, argv[optind], &outcome, &err))
		return cli_failure(&err, receiver.options.json);
	if (!to_stdout || !to_stderr)
		outcome_report(&outcome, receiver.options.json, to_stdout ? stderr : stdout);
	return EXIT_SUCCESS;
}

const struct command recv_command = {
	.name = "recv",
	.summary = "receive one file from 'netpath send'",
	.help = "usage: netpath recv --listen ADDR [OPTION...] FILE\n"
		"\n"
		"Waits for one sender. FILE appears, or is replaced, only once it is complete.\n"
		"If it is '-', /dev/fd/N, a device or a pipe, it is written as the data comes.\n",
	.transfers = true,
	.run = run,
};

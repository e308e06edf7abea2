// SPDX-License-Identifier: MIT
/* netpath recv */
#include <unistd.h>

#include "cli/file_window.h"
#include "cli/output_file.h"

#define MIN_SLOT  (64 * KiB)
#define NO_LENGTH UINT64_MAX

struct receiver {
	struct transfer_options options;
	struct dialogue dialogue;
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
	struct dialogue *dialogue = &receiver->dialogue;
	struct netpath_key_opts for_sender = { .size = sizeof(for_sender), .peer = dialogue->peer };
	u64 size = min_u64(receiver->expected_size ?: WINDOW_MAX_SLOT, WINDOW_MAX_SLOT);
	struct remark remark = { .type = REMARK_FILE_WINDOW, .second = WINDOW_SLOTS };
	struct netpath_key *key;
	int ret;

	for (int i = 0; i < WINDOW_SLOTS; i++)
		receiver->landed[i] = NO_LENGTH;
	remark.first = receiver->slot_size = round_up_u64(size, MIN_SLOT);
	ret = netpath_region_alloc(dialogue->ctx, WINDOW_SLOTS * receiver->slot_size, 0,
				   &receiver->window, err);
	if (!ret)
		ret = netpath_key_create(receiver->window, NETPATH_KEY_WRITE, &for_sender, &key,
					 err);
	if (ret)
		return ret;
	remark.length = netpath_key_export(key, remark.bytes, sizeof(remark.bytes));
	return dialogue_say(dialogue, &remark, err);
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
	return ret   ?:
		       dialogue_say(&receiver->dialogue,
				    &(struct remark){ .type = REMARK_FILE_SLOT_FREE }, err);
}

/* Blocks can land out of order, but a pipe takes them only in order. */
static int take_block(struct receiver *receiver, u64 block, u64 length, struct netpath_error *err)
{
	int ret = 0;

	if (block - receiver->blocks >= WINDOW_SLOTS || length > receiver->slot_size)
		return dialogue_out_of_turn(&receiver->dialogue, err);
	receiver->landed[block % WINDOW_SLOTS] = length;
	while (!ret && receiver->landed[receiver->blocks % WINDOW_SLOTS] != NO_LENGTH)
		ret = save_slot(receiver, receiver->blocks % WINDOW_SLOTS, err);
	return ret;
}

static int stream_file(struct receiver *receiver, struct netpath_error *err)
{
	struct dialogue *dialogue = &receiver->dialogue;
	struct remark remark;
	int ret;

	do {
		ret = dialogue_step(dialogue, -1, &remark, err);
		if (!ret && remark.type == REMARK_FILE_BLOCK)
			ret = take_block(receiver, remark.first, remark.second, err);
		if (ret)
			return ret;
	} while (!remark.type || remark.type == REMARK_FILE_BLOCK);

	if (remark.type != REMARK_FILE_END || remark.first != receiver->blocks ||
	    remark.second != receiver->bytes)
		return dialogue_out_of_turn(dialogue, err);
	return output_file_commit(&receiver->file, err) ?:
		       dialogue_say(dialogue, &(struct remark){ .type = REMARK_FILE_SAVED }, err);
}

static int serve(struct receiver *receiver, struct outcome *outcome, struct netpath_error *err)
{
	struct dialogue *dialogue = &receiver->dialogue;
	struct remark offer;
	u64 started;
	int ret;

	ret = transfer_options_listen(&receiver->options, dialogue->ctx, receiver->address, err) ?:
		      dialogue_accept(dialogue, REMARK_FILE_OFFER, &offer, err);
	if (ret)
		return ret;
	receiver->expected_size = offer.first;
	ret = output_file_reserve(&receiver->file, offer.first, err) ?: offer_window(receiver, err);
	started = np_now();
	if (!ret)
		ret = stream_file(receiver, err);
	outcome_collect(outcome, dialogue, false, receiver->bytes, np_now() - started);
	dialogue_finish(dialogue, ret ? err : NULL);
	return ret;
}

static int receive_file(struct receiver *receiver, const char *name, struct outcome *outcome,
			struct netpath_error *err)
{
	int ret;

	ret = output_file_open(&receiver->file, name, err) ?:
		      transfer_options_open(&receiver->options, &receiver->dialogue.ctx, err);
	if (!ret)
		ret = serve(receiver, outcome, err);
	output_file_close(&receiver->file);
	netpath_ctx_destroy(receiver->dialogue.ctx);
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

// SPDX-License-Identifier: MIT
/* netpath send */
#include <poll.h>

#include "cli/file_window.h"
#include "cli/input_file.h"

/* How long a pipe may be silent before what it has given is sent. */
#define INPUT_WAIT_MS 50

struct sender {
	struct transfer_options options;
	struct dialogue dialogue;
	struct input_file file;
	bool at_end;

	struct netpath_region *window;
	struct netpath_remote_key *key;
	u64 slot_size;
	u64 blocks;
	u64 slots_freed;
	u64 bytes;
	char piece[FILE_PIECE];
};

static int agree_on_window(struct sender *sender, struct netpath_error *err)
{
	struct remark remark = { .type = REMARK_FILE_OFFER, .first = sender->file.size };
	struct dialogue *dialogue = &sender->dialogue;
	int ret;

	ret = dialogue_say(dialogue, &remark, err) ?:
		      dialogue_expect(dialogue, REMARK_FILE_WINDOW, &remark, err);
	if (ret)
		return ret;
	sender->slot_size = remark.first;
	if (!remark.first || remark.first > WINDOW_MAX_SLOT || remark.second != WINDOW_SLOTS)
		return dialogue_out_of_turn(dialogue, err);
	return netpath_remote_key_import(remark.bytes, remark.length, &sender->key, err) ?:
		       netpath_region_alloc(dialogue->ctx, WINDOW_SLOTS * sender->slot_size, 0,
					    &sender->window, err);
}

/* Load the slot at @offset with what the input has ready. */
static int load_slot(struct sender *sender, u64 offset, u64 *length, struct netpath_error *err)
{
	struct pollfd input = { .fd = sender->file.fd, .events = POLLIN };
	int ret = 0;

	*length = 0;
	while (!ret && *length < sender->slot_size && poll(&input, 1, INPUT_WAIT_MS) > 0) {
		ssize_t count = input_file_read(&sender->file, sender->piece,
						min_u64(FILE_PIECE, sender->slot_size - *length),
						err);

		if (count < 0)
			return count == -EAGAIN ? 0 : cli_check_interrupted(err) ?: (int)count;
		sender->at_end = !count;
		if (!count)
			break;
		ret = netpath_region_put(sender->window, offset + *length, sender->piece, count,
					 err);
		*length += count;
	}
	return ret;
}

static int send_block(struct sender *sender, struct netpath_error *err)
{
	u64 offset = sender->blocks % WINDOW_SLOTS * sender->slot_size;
	struct remark remark = { .type = REMARK_FILE_BLOCK, .first = sender->blocks };
	struct netpath_desc desc = { sender->window, offset, sender->key, offset };
	u8 notification[REMARK_HEADER + REMARK_BYTES];
	struct netpath_transfer_opts opts = {
		.size = sizeof(opts),
		.flags = sender->options.checksum ? NETPATH_TRANSFER_CHECKSUM : 0,
		.user_data = 1,
		.notification = notification,
	};
	int ret;

	ret = load_slot(sender, offset, &remark.second, err);
	/* An empty file is one empty block, so that it too goes by the chosen path. */
	if (ret || (!remark.second && (sender->blocks || !sender->at_end)))
		return ret;
	desc.length = remark.second;
	opts.notification_length = remark_encode(&remark, notification);
	sender->blocks++;
	sender->bytes += desc.length;
	cli_progress(sender->bytes, sender->file.size);
	return dialogue_track(&sender->dialogue,
			      netpath_write(sender->dialogue.peer, &desc, 1, &opts, err), err);
}

static int stream_file(struct sender *sender, struct netpath_error *err)
{
	struct dialogue *dialogue = &sender->dialogue;
	struct remark remark;
	int ret = 0;

	/* A freed slot's data has landed, so reusing its source can do no harm. */
	while (!ret && (!sender->at_end ||
			min_u64(sender->slots_freed, dialogue->completed) < sender->blocks)) {
		bool can_send = !sender->at_end &&
				sender->blocks - sender->slots_freed < WINDOW_SLOTS;

		if (can_send)
			ret = send_block(sender, err);
		if (!ret)
			ret = dialogue_step(dialogue, can_send ? 0 : -1, &remark, err);
		if (ret || !remark.type)
			continue;
		if (remark.type != REMARK_FILE_SLOT_FREE || sender->slots_freed++ == sender->blocks)
			ret = dialogue_out_of_turn(dialogue, err);
	}
	if (ret)
		return ret;
	remark = (struct remark){ .type = REMARK_FILE_END,
				  .first = sender->blocks,
				  .second = sender->bytes };
	return dialogue_say(dialogue, &remark, err) ?:
		       dialogue_expect(dialogue, REMARK_FILE_SAVED, &remark, err);
}

static int send_file(struct sender *sender, const char *address, struct outcome *outcome,
		     struct netpath_error *err)
{
	struct dialogue *dialogue = &sender->dialogue;
	u64 started;
	int ret;

	sender->options.ctx.flags |= NETPATH_CTX_SEND_ONLY;
	ret = transfer_options_open(&sender->options, &dialogue->ctx, err);
	if (ret)
		return ret;
	ret = netpath_connect(dialogue->ctx, address, &dialogue->peer, err) ?:
		      agree_on_window(sender, err);
	started = np_now();
	if (!ret)
		ret = stream_file(sender, err);
	if (ret)
		dialogue_finish(dialogue, err);
	else
		outcome_collect(outcome, dialogue, true, sender->bytes, np_now() - started);
	netpath_remote_key_free(sender->key);
	netpath_ctx_destroy(dialogue->ctx);
	return ret;
}

static int run(int argc, char **argv)
{
	static struct sender sender;
	struct netpath_error err;
	struct outcome outcome;
	int status;

	status = transfer_options_parse(&send_command, argc, argv, &sender.options, NULL, NULL,
					NULL);
	if (status != OPTIONS_PARSED)
		return status;
	if (argc - optind != 2)
		return cli_usage_error(&send_command, "send takes a FILE and an ADDR");
	status = transfer_options_check_address(&send_command, argv[optind + 1]);
	if (status != OPTIONS_PARSED)
		return status;

	cli_catch_signals();
	status = input_file_open(&sender.file, argv[optind], &err);
	if (!status)
		status = send_file(&sender, argv[optind + 1], &outcome, &err);
	input_file_close(&sender.file);
	if (status)
		return cli_failure(&err, sender.options.json);
	outcome_report(&outcome, sender.options.json, stdout);
	return EXIT_SUCCESS;
}

const struct command send_command = {
	.name = "send",
	.summary = "send a file to 'netpath recv'",
	.help = "usage: netpath send [OPTION...] FILE ADDR\n"
		"\n"
		"Sends FILE, or standard input if it is '-'. Succeeds once the receiver has saved it.\n"
		"Fails at both ends if FILE changes meanwhile.\n",
	.transfers = true,
	.run = run,
};

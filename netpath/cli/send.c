// SPDX-License-Identifier: MIT
/* netpath send */
#include <poll.h>

#include "cli/file_window.h"
#include "cli/input_tree.h"

/* How long a pipe may be silent before what it has given is sent. */
#define INPUT_WAIT_MS 50

struct sender {
	struct transfer_options options;
	struct cli_rpc rpc;
	bool is_tree; /* which of these two is the source */
	struct input_tree tree;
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

static int offer(struct sender *sender, struct netpath_error *err)
{
	const struct listing *listing = &sender->tree.listing;
	const u64 body[] = { htole64(sender->is_tree ? listing->size : sender->file.size),
			     htole64(listing->entries) };
	struct cli_rpc *rpc = &sender->rpc;
	int ret = cli_rpc_send(rpc, FILE_OFFER, body, sizeof(body), err);

	if (ret || !sender->is_tree)
		return ret;
	return cli_rpc_expect(rpc, FILE_WANT_LISTING, NULL, err) ?:
		       cli_rpc_send(rpc, FILE_LISTING, listing->bytes, listing->length, err);
}

static int agree_on_window(struct sender *sender, struct netpath_error *err)
{
	struct cli_rpc *rpc = &sender->rpc;
	struct np_reader window;
	int ret;

	ret = offer(sender, err) ?: cli_rpc_expect(rpc, FILE_WINDOW, &window, err);
	if (ret)
		return ret;
	sender->slot_size = np_get(&window, 8);
	if (!sender->slot_size || sender->slot_size > WINDOW_MAX_SLOT)
		return cli_rpc_unexpected(rpc, err);
	return netpath_remote_key_import(window.at, window.left, &sender->key, err) ?:
		       netpath_region_alloc(rpc->ctx, WINDOW_SLOTS * sender->slot_size, 0,
					    &sender->window, err);
}

/* Returns -EAGAIN if the input has nothing ready. */
static ssize_t read_piece(struct sender *sender, size_t capacity, struct netpath_error *err)
{
	struct pollfd input = { .fd = sender->file.fd, .events = POLLIN };
	ssize_t count;

	if (sender->is_tree) {
		/* A tree never waits, and cannot be read on after a failure. */
		count = input_tree_read(&sender->tree, sender->piece, capacity, err);
		return count == -EAGAIN ? -EBUSY : count;
	}
	if (poll(&input, 1, INPUT_WAIT_MS) <= 0)
		return -EAGAIN;
	return input_file_read(&sender->file, sender->piece, capacity, err);
}

/* Load the slot at @offset with what the input has ready. */
static int load_slot(struct sender *sender, u64 offset, u64 *length, struct netpath_error *err)
{
	int ret = 0;

	*length = 0;
	while (!ret && *length < sender->slot_size) {
		ssize_t count =
			read_piece(sender, min_u64(FILE_PIECE, sender->slot_size - *length), err);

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
	struct netpath_desc desc = { sender->window, offset, sender->key, offset };
	u64 length, notification[2];
	struct netpath_transfer_opts opts = {
		.size = sizeof(opts),
		.flags = sender->options.checksum ? NETPATH_TRANSFER_CHECKSUM : 0,
		.user_data = 1,
		.notification = notification,
		.notification_length = sizeof(notification),
	};
	int ret;

	ret = load_slot(sender, offset, &length, err);
	/* An empty file is one empty block, so that it too goes by the chosen path. */
	if (ret || (!length && (sender->blocks || !sender->at_end)))
		return ret;
	desc.length = length;
	notification[0] = htole64(sender->blocks++);
	notification[1] = htole64(length);
	sender->bytes += desc.length;
	if (!sender->is_tree)
		cli_progress(sender->bytes, sender->file.size);
	return cli_rpc_track(&sender->rpc, netpath_write(sender->rpc.peer, &desc, 1, &opts, err),
			     err);
}

static int stream_file(struct sender *sender, struct netpath_error *err)
{
	struct cli_rpc *rpc = &sender->rpc;
	struct cli_message message;
	u64 end[2];
	int ret = 0;

	/* A freed slot's data has landed, so reusing its source can do no harm. */
	while (!ret &&
	       (!sender->at_end || min_u64(sender->slots_freed, rpc->completed) < sender->blocks)) {
		bool can_send = !sender->at_end &&
				sender->blocks - sender->slots_freed < WINDOW_SLOTS;

		if (can_send)
			ret = send_block(sender, err);
		if (!ret)
			ret = cli_rpc_poll(rpc, can_send ? 0 : -1, &message, err);
		if (ret || message.tag == TAG_NONE)
			continue;
		if (message.tag != FILE_SLOT_FREE || sender->slots_freed++ == sender->blocks)
			ret = cli_rpc_unexpected(rpc, err);
	}
	if (ret)
		return ret;
	end[0] = htole64(sender->blocks);
	end[1] = htole64(sender->bytes);
	return cli_rpc_send(rpc, FILE_END, end, sizeof(end), err) ?:
		       cli_rpc_expect(rpc, FILE_SAVED, NULL, err);
}

static int send_file(struct sender *sender, const char *address, struct outcome *outcome,
		     struct netpath_error *err)
{
	struct cli_rpc *rpc = &sender->rpc;
	u64 started;
	int ret;

	sender->options.ctx.flags |= NETPATH_CTX_SEND_ONLY;
	ret = transfer_options_open(&sender->options, &rpc->ctx, err);
	if (ret)
		return ret;
	ret = netpath_connect(rpc->ctx, address, &rpc->peer, err) ?: agree_on_window(sender, err);
	started = np_now();
	if (!ret)
		ret = stream_file(sender, err);
	if (!ret)
		outcome_collect(outcome, rpc, true, sender->bytes, np_now() - started);
	outcome->directory = sender->is_tree;
	outcome->files = sender->tree.listing.files;
	netpath_remote_key_free(sender->key);
	cli_rpc_close(rpc, ret ? err : NULL);
	return ret;
}

static int open_source(struct sender *sender, const char *name, struct netpath_error *err)
{
	struct stat status;

	sender->is_tree = strcmp(name, "-") != 0 && !stat(name, &status) && S_ISDIR(status.st_mode);
	return sender->is_tree ? input_tree_open(&sender->tree, name, err) :
				 input_file_open(&sender->file, name, err);
}

int send_main(int argc, char **argv)
{
	static struct sender sender;
	struct netpath_error err;
	struct outcome outcome;
	int status;

	status = transfer_options_parse(argc, argv, &sender.options, NULL, NULL);
	if (status != OPTIONS_PARSED)
		return status;
	if (argc - optind != 2)
		return cli_usage_error("send takes a FILE or DIR, and an ADDR");
	status = transfer_options_check_address(argv[optind + 1]);
	if (status != OPTIONS_PARSED)
		return status;

	cli_catch_signals();
	status = open_source(&sender, argv[optind], &err);
	if (!status)
		status = send_file(&sender, argv[optind + 1], &outcome, &err);
	if (sender.is_tree)
		input_tree_close(&sender.tree);
	else
		input_file_close(&sender.file);
	if (status)
		return cli_failure(&err, sender.options.json);
	outcome_report(&outcome, sender.options.json, stdout);
	return EXIT_SUCCESS;
}

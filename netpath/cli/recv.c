// SPDX-License-Identifier: MIT
/* netpath recv */
#include <unistd.h>

#include "cli/file_window.h"
#include "cli/output_file.h"
#include "cli/output_tree.h"

#define MIN_SLOT  (64 * KiB)
#define NO_LENGTH UINT64_MAX

struct receiver {
	struct transfer_options options;
	struct cli_rpc rpc;
	const char *address;

	/* A destination that is not there yet is open as both, until the offer comes. */
	struct output_file file;
	struct output_tree tree;
	bool takes_file;
	bool takes_tree;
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

static int save_piece(struct receiver *receiver, size_t size, struct netpath_error *err)
{
	return receiver->takes_tree ?
		       output_tree_write(&receiver->tree, receiver->piece, size, err) :
		       output_file_write(&receiver->file, receiver->piece, size, err);
}

static int save_slot(struct receiver *receiver, u64 slot, struct netpath_error *err)
{
	u64 length = receiver->landed[slot];
	int ret = 0;

	for (u64 done = 0; done < length && !ret; done += FILE_PIECE) {
		u64 size = min_u64(length - done, FILE_PIECE);

		ret = netpath_region_get(receiver->window, slot * receiver->slot_size + done, receiver->piece, size, err) ?:
			      save_piece(receiver, size, err);
	}
	receiver->landed[slot] = NO_LENGTH;
	receiver->blocks++;
	receiver->bytes += length;
	if (!receiver->takes_tree)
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
	ret = receiver->takes_tree ? output_tree_commit(&receiver->tree, err) :
				     output_file_commit(&receiver->file, err);
	return ret ?: cli_rpc_send(rpc, FILE_SAVED, NULL, 0, err);
}

static int accept_file(struct receiver *receiver, struct netpath_error *err)
{
	if (!receiver->takes_file)
		return np_fail(
			err, -EISDIR,
			"the sender has one file, but %.300s names a directory; give recv the name of a file",
			receiver->tree.name);
	receiver->takes_tree = false;
	output_tree_close(&receiver->tree);
	return output_file_reserve(&receiver->file, receiver->expected_size, err);
}

static int accept_tree(struct receiver *receiver, u64 entries, struct netpath_error *err)
{
	struct cli_rpc *rpc = &receiver->rpc;
	struct np_reader listing;

	if (!receiver->takes_tree)
		return np_fail(
			err, -ENOTDIR,
			"the sender has a directory, but %.300s is not one; give recv a directory or a new name, or send a tar archive",
			receiver->file.name);
	if (entries - 1 > LISTING_MAX_ENTRIES)
		return np_fail(
			err, -E2BIG,
			"the sender has more than %d files and directories; send them in parts",
			LISTING_MAX_ENTRIES);
	if (receiver->takes_file)
		output_file_close(&receiver->file);
	receiver->takes_file = false;
	return cli_rpc_send(rpc, FILE_WANT_LISTING, NULL, 0, err)	?:
		       cli_rpc_expect(rpc, FILE_LISTING, &listing, err) ?:
		       output_tree_reserve(&receiver->tree, listing.at, listing.left, err);
}

static int serve(struct receiver *receiver, struct outcome *outcome, struct netpath_error *err)
{
	struct cli_rpc *rpc = &receiver->rpc;
	struct np_reader offer;
	u64 entries, started;
	int ret;

	ret = transfer_options_listen(&receiver->options, rpc->ctx, receiver->address, err) ?:
		      cli_rpc_accept(rpc, FILE_OFFER, &offer, err);
	if (ret)
		return ret;
	receiver->expected_size = np_get(&offer, 8);
	entries = np_get(&offer, 8);
	ret = (entries ? accept_tree(receiver, entries, err) : accept_file(receiver, err)) ?:
		      offer_window(receiver, err);
	started = np_now();
	if (!ret)
		ret = stream_file(receiver, err);
	outcome_collect(outcome, rpc, false, receiver->bytes, np_now() - started);
	outcome->directory = receiver->takes_tree;
	outcome->files = receiver->tree.listing.files;
	return ret;
}

/* Before there is a sender, so that a bad name fails at once. */
static int open_destination(struct receiver *receiver, const char *name, struct netpath_error *err)
{
	bool is_new = false, is_directory = false;
	struct stat status;
	int ret = 0;

	if (*name && strcmp(name, "-") != 0) {
		if (stat(name, &status))
			is_new = errno == ENOENT;
		else
			is_directory = S_ISDIR(status.st_mode);
	}
	receiver->takes_tree = is_new || is_directory;
	receiver->takes_file = !is_directory && !(is_new && name[strlen(name) - 1] == '/');
	if (receiver->takes_file)
		ret = output_file_open(&receiver->file, name, err);
	if (!ret && receiver->takes_tree)
		ret = output_tree_open(&receiver->tree, name, err);
	return ret;
}

static int receive_file(struct receiver *receiver, const char *name, struct outcome *outcome,
			struct netpath_error *err)
{
	int ret;

	ret = open_destination(receiver, name, err) ?:
		      transfer_options_open(&receiver->options, &receiver->rpc.ctx, err);
	if (!ret)
		ret = serve(receiver, outcome, err);
	output_tree_close(&receiver->tree);
	if (receiver->takes_file)
		output_file_close(&receiver->file);
	cli_rpc_close(&receiver->rpc, ret ? err : NULL);
	return ret;
}

static const char *take_listen(int option, const char *value, void *receiver)
{
	((struct receiver *)receiver)->address = value;
	return NULL;
}

int recv_main(int argc, char **argv)
{
	static struct receiver receiver;
	struct netpath_error err;
	struct outcome outcome;
	bool to_stdout, to_stderr;
	int status;

	status = transfer_options_parse(argc, argv, &receiver.options, take_listen, &receiver);
	if (status != OPTIONS_PARSED)
		return status;
	if (!receiver.address || argc - optind != 1)
		return cli_usage_error("recv takes --listen ADDR and a FILE or DIR");
	to_stdout = output_file_shares(argv[optind], STDOUT_FILENO);
	to_stderr = output_file_shares(argv[optind], STDERR_FILENO);
	if (to_stdout && receiver.options.json)
		return cli_usage_error("the file and --json cannot share standard output");
	status = transfer_options_check_address(receiver.address);
	if (status != OPTIONS_PARSED)
		return status;

	cli_catch_signals();
	if (receive_file(&receiver, argv[optind], &outcome, &err))
		return cli_failure(&err, receiver.options.json);
	if (!to_stdout || !to_stderr)
		outcome_report(&outcome, receiver.options.json, to_stdout ? stderr : stdout);
	return EXIT_SUCCESS;
}

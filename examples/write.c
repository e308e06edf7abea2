// SPDX-License-Identifier: MIT
/*
 * The smallest whole program: the receiver hands out a key to its memory, and
 * the sender writes there.
 *
 *	write recv host 127.0.0.1:7000 &
 *	write send host 127.0.0.1:7000
 */
#include "example.h"

#define LENGTH (4 * MiB)

static void run_receiver(const char *address)
{
	struct netpath_peer *sender = accept_sender(address);
	struct netpath_region *region;
	struct netpath_key *key;

	check(netpath_region_alloc(ctx, LENGTH, 0, &region, &error));
	check(netpath_key_create(region, NETPATH_KEY_WRITE, NULL, &key, &error));
	give_key(sender, key);

	/* The write needs nothing from this thread. Its notification follows its data. */
	await(NETPATH_EVENT_NOTIFICATION);
	verify(region, 0, LENGTH, 0);

	/* The sender hangs up once it has its completion. */
	await(NETPATH_EVENT_PEER_LOST);
}

static void run_sender(const char *address)
{
	struct netpath_transfer_opts opts = {
		.size = sizeof(opts),
		.notification = "done",
		.notification_length = 4,
	};
	struct netpath_remote_key *key;
	struct netpath_region *region;
	struct netpath_peer *receiver;
	struct netpath_desc desc;

	check(netpath_region_alloc(ctx, LENGTH, 0, &region, &error));
	fill(region, 0, LENGTH, 0);

	check(netpath_connect(ctx, address, &receiver, &error));
	key = take_key();

	desc = (struct netpath_desc){ .region = region, .key = key, .length = LENGTH };
	check(netpath_write(receiver, &desc, 1, &opts, &error));
	netpath_remote_key_free(key);

	/* After this the bytes have landed, and the region may change again. */
	await(NETPATH_EVENT_COMPLETION);
}

int main(int argc, char **argv)
{
	if (open_context(argc, argv, 1))
		run_sender(argv[3]);
	else
		run_receiver(argv[3]);
	report();
	return 0;
}

// SPDX-License-Identifier: MIT
/*
 * Stream a model's weights from a trainer to several replicas. A layer leaves
 * as soon as it is ready, from one copy to all of them, and a replica can use
 * it while the rest are on their way. A slow replica holds up no other.
 *
 *	weight_stream recv host 127.0.0.1:7000 &
 *	weight_stream recv host 127.0.0.1:7001 &
 *	weight_stream send host 127.0.0.1:7000 127.0.0.1:7001
 */
#include "example.h"

#define MAX_REPLICAS 64
#define LAYERS	     8
#define LAYER	     MiB

struct replica {
	struct netpath_peer *peer;
	struct netpath_remote_key *key;
};

/* Layers land in any order, so each brings its number. */
static uint8_t await_layer(void)
{
	const struct netpath_event *event = await(NETPATH_EVENT_NOTIFICATION);
	const uint8_t *layer = event->notification;

	if (event->notification_length != 1 || *layer >= LAYERS)
		errx(1, "the peer named no layer; run weight_stream at both ends");
	return *layer;
}

static void run_replica(const char *address)
{
	struct netpath_peer *trainer = accept_sender(address);
	struct netpath_region *weights;
	struct netpath_key *key;

	check(netpath_region_alloc(ctx, LAYERS * LAYER, 0, &weights, &error));
	check(netpath_key_create(weights, NETPATH_KEY_WRITE, NULL, &key, &error));
	give_key(trainer, key);

	for (unsigned int missing = (1U << LAYERS) - 1; missing;) {
		uint8_t layer = await_layer();

		verify(weights, layer * LAYER, LAYER, layer * LAYER);
		missing &= ~(1U << layer);
	}
	/* From here on, nothing can change the weights under a running model. */
	netpath_key_revoke(key);
	await(NETPATH_EVENT_PEER_LOST);
}

static void write_layer(const struct replica *replica, struct netpath_region *weights,
			uint8_t layer)
{
	struct netpath_desc desc = {
		.region = weights,
		.local_offset = layer * LAYER,
		.key = replica->key,
		.remote_offset = layer * LAYER,
		.length = LAYER,
	};
	struct netpath_transfer_opts opts = {
		.size = sizeof(opts),
		.notification = &layer,
		.notification_length = 1,
	};

	check(netpath_write(replica->peer, &desc, 1, &opts, &error));
}

static void run_trainer(char **addresses, int count)
{
	struct replica replicas[MAX_REPLICAS];
	struct netpath_region *weights;

	check(netpath_region_alloc(ctx, LAYERS * LAYER, 0, &weights, &error));
	for (int i = 0; i < count; i++) {
		check(netpath_connect(ctx, addresses[i], &replicas[i].peer, &error));
		replicas[i].key = take_key();
	}

	/* Writes do not block, so one layer travels while the next is made. */
	for (int layer = 0; layer < LAYERS; layer++) {
		fill(weights, layer * LAYER, LAYER, layer * LAYER);
		for (int i = 0; i < count; i++)
			write_layer(&replicas[i], weights, layer);
	}
	for (int i = 0; i < count; i++)
		netpath_remote_key_free(replicas[i].key);
	for (int i = 0; i < LAYERS * count; i++)
		await(NETPATH_EVENT_COMPLETION);
}

int main(int argc, char **argv)
{
	if (open_context(argc, argv, MAX_REPLICAS))
		run_trainer(argv + 3, argc - 3);
	else
		run_replica(argv[3]);
	report();
	return 0;
}

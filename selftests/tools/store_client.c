// SPDX-License-Identifier: MIT
/*
 * store_client ADDRESSES NAME...: look up these blocks, and say how many there are.
 * With no NAME, stay a client for good, and say whenever the number of servers changes.
 */
#include <netpath_store.h>
#include <stdio.h>
#include <unistd.h>

#include "base/util.h"

/* A call that takes longer is reported too. */
#define SLOW_MS 2000

static void count_servers(struct netpath_store *store)
{
	for (u64 last = UINT64_MAX;; usleep(20000)) {
		struct netpath_store_stats stats = { .size = sizeof(stats) };
		u64 began = np_now();

		netpath_store_get_stats(store, &stats, NULL);
		if (last != UINT64_MAX && np_now() - began > SLOW_MS * NSEC_PER_MSEC)
			puts("slow");
		if (stats.servers != last)
			printf("%llu\n", last = stats.servers);
	}
}

int main(int argc, char **argv)
{
	struct netpath_store_key keys[16];
	struct netpath_store *store;
	struct netpath_ctx *ctx;
	size_t count = argc - 2;

	if (count > ARRAY_SIZE(keys) || netpath_ctx_create(NULL, &ctx, NULL) ||
	    netpath_store_connect(ctx, argv[1], &store, NULL))
		return EXIT_FAILURE;
	setlinebuf(stdout);
	if (!count)
		count_servers(store);
	for (size_t i = 0; i < count; i++)
		netpath_store_name_key(argv[i + 2], strlen(argv[i + 2]), &keys[i]);
	printf("%lld\n", (long long)netpath_store_contains(store, keys, count, 0, NULL, NULL));
	netpath_store_close(store);
	netpath_ctx_destroy(ctx);
	return 0;
}

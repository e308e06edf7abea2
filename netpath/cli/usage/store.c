// SPDX-License-Identifier: MIT
#include "cli/usage/usage.h"

static const char *const forms[] = {
	"put|get STORE KEY FILE",
	"delete STORE KEY...",
	"drop STORE --model LABEL",
	"ls|models|stat|check STORE",
	"serve --dir DIR --listen ADDR",
	"serve --ram SIZE --listen ADDR",
	"format --dir DIR",
	NULL,
};

static const struct usage_text verbs[] = {
	{ "put", "Store FILE as one block." },
	{ "get", "Write one block to FILE." },
	{ "delete", "Delete the blocks of these keys." },
	{ "drop", "Delete all blocks that were put with a label." },
	{ "ls", "List the blocks." },
	{ "models", "List the blocks, bytes and label of each model." },
	{ "stat", "Show the counters. They start when the store is opened, so ask its server." },
	{ "check", "Read every block, and fail with a list of any damaged ones." },
	{ "serve", "Serve the store until SIGTERM or SIGINT." },
	{ "format", "Erase the store in DIR, or the whole device. A directory needs no format." },
	{},
};

static const struct usage_option options[] = {
	{ OPTION_DIR, "--dir", "DIR", "A directory, or a block device.", .choices = ANY_FILE },
	{ OPTION_CONNECT, "--connect", "ADDR",
	  "Where `netpath store serve` listens. Several servers act as one store.",
	  .more = "Separate their addresses by commas or spaces, repeat the option, or give a "
		  "name that resolves to all of them." },
	{ OPTION_MODEL, "--model", "LABEL",
	  "The label that `put` gives the block, or that `drop` deletes.",
	  .more = "`models` prints backslashes and all bytes but printable ASCII as `\\xNN`, and "
		  "`drop` takes that form too." },
	{ OPTION_LISTEN, "--listen", "ADDR", "Where `serve` listens." },
	{ OPTION_RAM, "--ram", "SIZE",
	  "Serve a store of this capacity that lives in host memory alone." },
	{ OPTION_HTTP, "--http", "ADDR",
	  "Serve `/health` and `/metrics` there, to anyone who connects.",
	  .more = "They need no secret, and show counters and labels but no block." },
	{ OPTION_CAPACITY, "--capacity", "SIZE",
	  "Evict beyond this; by default half of the free space, or the device less up to 8 GiB.",
	  .more = "The store remembers it, and only `put`, `format` and `serve` take it. "
		  "Lowering it keeps all blocks if they fit, and is refused if they do not." },
	{ OPTION_EVICT, "--evict", NULL,
	  "Let a lower capacity evict the blocks used least recently.",
	  .more = "A warning says how much." },
	{ OPTION_DRAM, "--dram", "SIZE", "Keep the blocks used last in host memory too." },
	{ OPTION_DEPTH, "--depth", "N", "Disk requests in flight, up to 256; default 32." },
	{ OPTION_SQPOLL, "--sqpoll", NULL, "Let a kernel thread submit the disk requests." },
	{ OPTION_TAKE_OVER, "--take-over", NULL, "Open a device that a dead host did not close.",
	  .more = "A host that shows life is not displaced." },
	{},
};

static const struct usage_group groups[] = {
	{ "Options", options },
	{ TRANSFER_OPTIONS },
	{},
};

const struct command_usage store_usage = {
	.name = "store",
	.summary = "keep blocks on disk under keys, and serve them",
	.forms = forms,
	.about = "Keeps blocks under keys. STORE is `--dir DIR` or `--connect ADDR`. A KEY is 64 "
		 "hex digits, or else a name, which is hashed. FILE may be `-` for standard "
		 "input or output.",
	.verbs = verbs,
	.groups = groups,
	.operands = ANY_FILE,
	.files = "`/etc/default/netpath`\tFor `netpath-store.service`, it can set "
		 "`NETPATH_STORE_DIR` (default `/var/lib/netpath`), `NETPATH_STORE_LISTEN` "
		 "(default `127.0.0.1:7070`), `NETPATH_STORE_OPTIONS` and `NETPATH_SECRET_FILE`.",
	.see_also = "netpath-checkpoint(1)",
};

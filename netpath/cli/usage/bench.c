// SPDX-License-Identifier: MIT
#include "cli/usage/usage.h"

static const char *const forms[] = {
	"--listen ADDR [OPTION...]",
	"[OPTION...] ADDR",
	NULL,
};

static const struct usage_option options[] = {
	{ OPTION_LISTEN, "--listen", "ADDR", "Be the server, at this address." },
	{ OPTION_MAX_REGION, "--max-region", "SIZE",
	  "The largest region that a server allocates; default 4G." },
	{ OPTION_NO_CPU_MAP, "--no-cpu-map", NULL,
	  "Give this end's region no CPU mapping, as on a GPU.",
	  .more = "This needs `dmaplane` or `bar` memory." },
	{},
};

static const struct usage_option workload[] = {
	{ OPTION_BLOCK, "--block", "SIZE", "Bytes in a descriptor; default 4M.",
	  .more = "The default is the region if that is smaller." },
	{ OPTION_BATCH, "--batch", "N", "Descriptors in a transfer; by default what makes 4M.",
	  .more = "The default also fits the region, and is at most 16,384." },
	{ OPTION_DEPTH, "--depth", "N", "Transfers in flight; default 32, fewer if they are large.",
	  .more = "The default is as many as make 128M, and at least 2. The limits are 1,024 "
		  "transfers and 16,777,216 descriptors in flight. On a long link the depth must "
		  "exceed two round trips' worth." },
	{ OPTION_REGION, "--region", "SIZE",
	  "Memory at each end; default 32M, or one transfer if that is larger.",
	  .more = "It is rounded down to whole blocks, and a larger transfer goes round it. The "
		  "default leaves room for both ends and their pools in a 256 MiB BAR. It may "
		  "also fit a CPU's cache, so raise it to measure host memory." },
	{ OPTION_BYTES, "--bytes", "SIZE", "Payload to time; default 1G, less in small transfers.",
	  .more = "The last transfer and its last block may be short. The default is the whole "
		  "transfers that fit 1G, at least one and at most 20,000. It is fewer for "
		  "blocks under 256 bytes, and exactly one if `--batch` is above 16,384." },
	{ OPTION_READ, "--read", NULL, "Read from the server instead of writing to it." },
	{ OPTION_SCATTER, "--scatter", NULL, "Shuffle the blocks, differently at each end.",
	  .more = "The region may then have at most 16,777,216 blocks. Without this the blocks "
		  "are adjacent, and the library merges those of a transfer into one range." },
	{ OPTION_VERIFY, "--verify", NULL, "Check every byte of the destination afterwards.",
	  .more = "A mismatch fails both ends, and names the first wrong byte." },
	{},
};

static const struct usage_group groups[] = {
	{ "Options", options },
	{ "Options of the client", workload },
	{ TRANSFER_OPTIONS },
	{},
};

static const struct usage_text sections[] = {
	{ "Example",
	  " netpath bench --listen 192.0.2.2:7000 --path devmem --mem bar\n"
	  " netpath bench --path devmem --mem bar --verify 192.0.2.2:7000\n"
	  "Beyond loopback, give both ends the same secret or `--no-auth`. Each end takes the "
	  "transfer options for itself, and a client that writes needs no privileges. The "
	  "default workload is large blocks. Other useful ones are:\n"
	  "`--block 4K --batch 1 --depth 1`\tThe latency of one small transfer.\n"
	  "`--block 4K --scatter --batch 120000`\tOne call with many scattered blocks.\n"
	  "`--block 32K --scatter --batch 16384 --read`\tA paged KV cache that is pulled." },
	{ "Method",
	  "The source is filled with data that has no zero byte, and that depends on the offset "
	  "and on a new seed for each run. The client first moves the whole region once, to open "
	  "the lanes, bind the memory and touch every page. Then it keeps `--depth` transfers in "
	  "flight until `--bytes` have moved, going round the region as often as that takes. "
	  "Only this part is timed, with the cost of `--checksum` if the client has that "
	  "option.\n"
	  "With `--verify`, the destination is zeroed before the timed part. Afterwards each "
	  "byte must equal its source, or still be zero if no block covered it. That sees only "
	  "what the last pass over the region left. To check every byte that travels, keep "
	  "`--bytes` within `--region`, or use `--checksum`.\n"
	  "A transfer's latency runs from just before the call that submits it until the "
	  "client's thread has its completion. At a depth above 1 it includes waiting behind the "
	  "others. Percentiles come from a histogram and are at most 1% too high; the maximum is "
	  "exact.\n"
	  "CPU time is the user and system time of all threads of the process. It leaves out "
	  "what the kernel does elsewhere, such as receive processing on an idle CPU, and the "
	  "copies of a device's engine." },
	{},
};

const struct command_usage bench_usage = {
	.name = "bench",
	.summary = "measure rate, latency and CPU time",
	.forms = forms,
	.about = "Measures transfers between two hosts. The first form serves one client. The "
		 "second is the client, which chooses the workload. Both ends print the results.",
	.groups = groups,
	.sections = sections,
};

// SPDX-License-Identifier: MIT
#include "cli/usage/usage.h"

static const char *const forms[] = {
	"COMMAND [OPTION...]",
	"--help [COMMAND] | --version",
	NULL,
};

const struct usage_option transfer_option_table[] = {
	{ OPTION_PATH, "--path", "PATH",
	  "`auto` (default), `devmem`, `tcp` or `rdma`. A named path never falls back.",
	  .more = "Each end chooses its own, except that both must name `rdma`.",
	  .choices = "auto devmem tcp rdma" },
	{ OPTION_MEM, "--mem", "KIND",
	  "`host` (default), `udmabuf`, `dmaplane[:NODE]`, `bar[:PROVIDER]` or `cuda[:N]`.",
	  .more = "`host` cannot use devmem, so the default is `udmabuf` with `--path devmem`. "
		  "With `--path rdma` it is `dmaplane`, and every other kind is bounced.",
	  .choices = "host " BINDABLE_MEMORY },
	{ OPTION_DEV, "--dev", "IFACE[,...]",
	  "The interfaces for payload; by default the one that routes to the peer.",
	  .more = "`auto` receives with devmem only on those that are named here, served by the "
		  "agent or prepared by `netpath setup`.",
	  .choices = ANY_INTERFACE },
	{ OPTION_LANES, "--lanes", "N",
	  "Data connections, up to 16; by default one for each 25 Gbit/s.",
	  .more = "The default does not exceed the CPUs. If the two ends differ, the larger "
		  "number counts." },
	{ OPTION_QUEUES, "--queues", "N",
	  "Receive queues on each interface; by default one for each 50 Gbit/s." },
	{ OPTION_POOL, "--pool", "SIZE",
	  "The receive pool of each queue; default 96M, or more for a fast link or a large ring." },
	{ OPTION_RX_PAGE, "--rx-page", "SIZE",
	  "The receive page size; by default the largest useful one." },
	{ OPTION_TRAFFIC_CLASS, "--traffic-class", "N",
	  "With `rdma`, the traffic class of the RoCE packets.",
	  .more = "It is the DSCP times 4, plus the ECN bits, up to 255. The default is the "
		  "peer's, or else that of the sender's port." },
	{ OPTION_TIMEOUT, "--timeout", "SECONDS",
	  "Give up on a peer that makes no progress; default 30.",
	  .more = "Waiting for a sender, a slow disk or a slow pipe does not count." },
	{ OPTION_WAIT, "--wait", "SECONDS",
	  "When connecting, wait this long for the listener to start.",
	  .more = "It tries again while the name does not resolve or nobody answers, and the "
		  "timeout starts afterwards. By default a refusal is final." },
	{ OPTION_ADVERTISE, "--advertise", "ADDR",
	  "When listening, where peers reach this end, as behind NAT. The port may be left out.",
	  .more = "It is printed in place of the listening address, and lanes go through it too." },
	{ OPTION_SECRET_FILE, "--secret-file", "FILE",
	  "Read the shared secret from FILE, not from `$NETPATH_SECRET`.",
	  .more = "Without either, it comes from the file that `$NETPATH_SECRET_FILE` names.",
	  .choices = ANY_FILE },
	{ OPTION_NO_AUTH, "--no-auth", NULL, "Use no secret, and trust other users and hosts.",
	  .more = "With neither this nor a secret, a listener admits only the same user and "
		  "root, on loopback." },
	{ OPTION_NO_NIC_RESTART, "--no-nic-restart", NULL,
	  "Never interrupt the other traffic of a NIC." },
	{ OPTION_CHECKSUM, "--checksum", NULL,
	  "Compare source and destination of what this end sends." },
	{ OPTION_JSON, "--json", NULL, "Print the result as one JSON object." },
	{ OPTION_VERBOSE, "--verbose", NULL, "Say what is being set up." },
	{},
};

static const struct usage_group groups[] = {
	{ TRANSFER_OPTIONS },
	{},
};

static const struct usage_text sections[] = {
	{ "Addresses",
	  "An ADDR is `HOST:PORT` or `[IPv6]:PORT`. A listener that is given port 0 picks one, "
	  "and prints where to connect. Every address of a name is listened on, or tried. A "
	  "link-local address may end in `%INTERFACE`." },
	{ "Sizes and times",
	  "Every command, Python and the vLLM connector's settings read values alike. White "
	  "space around a value and the case of its unit do not matter. A comma in a number is "
	  "refused, since it can mark a fraction or thousands.\n"
	  "SIZE\tBytes, or a number with a unit, as in `64K`, `1.5G`, `1Gi`, `1GB` or `2TiB`. K, "
	  "M, G, T and P are powers of 1024 in every spelling. A size with a unit is rounded "
	  "down to whole bytes.\n"
	  "SECONDS\tSeconds, or a time with units, as in `500ms`, `2min` or `1m30s`. The units "
	  "are `us`, `ms`, `s`, `m` or `min`, `h` and `d`.\n"
	  "N\tA count, as in `8`, `8.0` or `1e6`. It has no unit.\n"
	  "IFACE[,...]\tA list, whose names are separated by commas or white space." },
	{},
};

const struct command_usage netpath_usage = {
	.name = "netpath",
	.summary = "move device memory between hosts over TCP",
	.forms = forms,
	.about = "`netpath` moves buffers in device memory, such as a GPU's, between hosts. With "
		 "the kernel's devmem TCP the payload does not pass through host memory. Where "
		 "that is not available it uses ordinary sockets, and says why.",
	.groups = groups,
	.sections = sections,
	.exit_status = "The exit status is 0 for success, 1 for failure and 2 for wrong usage.\n"
		       "A failure prints one line on standard error. With `--json` it also "
		       "prints an object with `error`, which is that line, and `errno`, such as "
		       "`ENOSPC`. Wrong usage prints only the line.\n"
		       "SIGINT and SIGTERM end a command within a second, even if its peer has "
		       "stopped. Restoring a NIC can take longer.",
	.environment = "`NETPATH_SECRET`\tThe secret with which peers authenticate each other. "
		       "White space and byte-order marks around it do not count. Keys and "
		       "messages are encrypted, but payload is not.\n"
		       "`NETPATH_SECRET_FILE`\tA file that holds the secret, if `NETPATH_SECRET` "
		       "is not set. It may be in UTF-16 with a byte-order mark.\n"
		       "`NETPATH_AGENT`\tThe agent's socket, or `off` to use none.\n"
		       "`NETPATH_BPF`\tThe BPF programs to load: `all` (default), `guard` for "
		       "all but the token tracer, or `off`.\n"
		       "`NETPATH_CUDA_EXECUTOR`\tWith `1`, one resident block on the GPU takes "
		       "short copies, checksums and scans, so that they need no launch. The "
		       "default is `0`.\n"
		       "`NETPATH_NVRTC`\tThe NVRTC library that compiles the checkpoints' scan "
		       "for a GPU.",
	.files = "`/run/netpath`\tThe journal of changes to NICs, and the agent's sockets. "
		 "Processes that share a NIC must share it.",
	.see_also = "libnetpath(3)",
};

#define USAGE(name) &name##_usage,

const struct command_usage *const command_usages[] = { COMMANDS(USAGE) NULL };

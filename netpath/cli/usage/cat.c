// SPDX-License-Identifier: MIT
#include "cli/usage/usage.h"

static const char *const forms[] = {
	"-f IFACE -l -s IP -p PORT [OPTION...]",
	"-f IFACE -s IP -p PORT [OPTION...]",
	"-f IFACE [OPTION...]",
	NULL,
};

static const struct usage_option options[] = {
	{ 'f', "-f", "IFACE", "The interface.",
	  .more = "Of a VLAN or an active-backup bond, a listener uses the port that is active "
		  "at the start.",
	  .choices = ANY_INTERFACE },
	{ 'l', "-l", NULL, "Listen for one connection." },
	{ 's', "-s", "IP", "The listener's address, IPv4 or IPv6." },
	{ 'c', "-c", "IP", "The sender's address; its port is then PORT as well.",
	  .more = "The listener steers only that connection." },
	{ 'p', "-p", "PORT", "The listener's port; with `-l`, 0 takes a free one." },
	{ OPTION_MEM, "--mem", "KIND",
	  "`udmabuf` (default), `dmaplane[:NODE]`, `bar[:PROVIDER]` or `cuda[:N]`.",
	  .choices = BINDABLE_MEMORY },
	{ OPTION_POOL, "--pool", "SIZE",
	  "The size of each dma-buf; default 64M to receive, and 16M to send.",
	  .more = "Each receive queue has one, and a large ring makes the default larger." },
	{ OPTION_TIMEOUT, "--timeout", "SECONDS",
	  "Give up on a peer that makes no progress. By default a sender waits 30, and a "
	  "listener for ever.",
	  .more = "A listener still ends if the sender's host stops answering keepalives." },
	{ OPTION_JSON, "--json", NULL, "Print the result as one JSON object.",
	  .more = "If standard output carries the stream, it is the last line of standard error." },
	{},
};

static const struct usage_option receiving[] = {
	{ 'v', "-v", "N",
	  "Print no bytes, but check that they are 1 to N-1 and a newline, repeated.",
	  .more = "N is from 2 to 256." },
	{ 't', "-t", "QUEUE", "The first queue to bind; by default the last free one.",
	  .more = "The stream is steered to it." },
	{ 'q', "-q", "COUNT", "How many queues to bind. It goes with `-t`." },
	{ 'b', "-b", "SIZE", "The receive page size; by default the system's.",
	  .more = "It is a power of two up to 2M. Above the system's page size, `udmabuf` needs "
		  "huge pages." },
	{ 'n', "-n", NULL, "Only bind: leave header split, RSS and rules alone." },
	{ 'L', "-L", NULL, "Fail if any byte misses the dma-buf." },
	{},
};

static const struct usage_option sending[] = {
	{ OPTION_WAIT, "--wait", "SECONDS", "Wait this long for the listener to start." },
	{ 'z', "-z", "SIZE", "Split each send into chunks of at most SIZE.",
	  .more = "On gve, a send ends before a packet could have too many." },
	{},
};

static const struct usage_group groups[] = {
	{ "Options", options },
	{ "Options for receiving", receiving },
	{ "Options for sending", sending },
	{},
};

static const struct usage_text sections[] = {
	{ "Example",
	  "Use it to try a NIC, or one end of a link at a time. These commands validate a link:\n"
	  " netpath cat -f eth1 -l -s 192.0.2.2 -p 5201 -v 7\n"
	  " yes $'\\1\\2\\3\\4\\5\\6' | head -c 1G | netpath cat -f eth1 -s 192.0.2.2 -p 5201\n"
	  "The listener prints `Validated 1073741824 bytes`, or fails with the offset of the "
	  "first wrong byte. A sender ignores the options for receiving and a listener those for "
	  "sending, so one set of flags serves both ends." },
	{ "Receiving a stream",
	  "Receiving and trying a NIC need `CAP_NET_ADMIN`, and never use the agent. The "
	  "listener turns on header split and steering, moves other traffic off its queues, "
	  "binds them and adds a rule. Only then does the port open. Without `-c`, the rule "
	  "takes any sender until one has connected, and then only that connection. The listener "
	  "undoes all of this when it ends, also on SIGINT, SIGTERM and SIGHUP. After SIGKILL, "
	  "the next netpath program that receives on the NIC does.\n"
	  "Bytes can miss the dma-buf. They are called linear where the NIC did not split a "
	  "packet, and ordinary where they also come from a queue that is not bound. Both are "
	  "printed or validated in their place in the stream, and a warning at the end counts "
	  "them and gives the likely cause.\n"
	  "A raw stream has no credits, so the socket's receive buffer is held to half of what "
	  "the pool has beyond the NIC's ring. That relies on the driver charging each packet "
	  "for the pages that it occupies.\n"
	  "An IOMMU can lose the NIC's writes while TCP runs on. So the listener fills its pools "
	  "with random bytes, and fails before it prints a pool's first fragment if that still "
	  "holds them. Binary input whose first packet has a single byte is refused in the same "
	  "way one time in 256." },
	{ "Sending a stream",
	  "The sender succeeds once the peer's kernel has acknowledged every byte, and discards "
	  "what the peer sends. It cannot tell whether its NIC reads the right bytes, but `-v` "
	  "at the listener can. An end that fails or is interrupted resets the connection, so "
	  "that the other does not take a short stream for a whole one." },
	{ "Differences from ncdevmem",
	  "Linear and ordinary bytes are part of the stream, and `-L` refuses both. The first "
	  "mismatch is a failure, and `-v` prints one line in all. Each queue has a dma-buf of "
	  "its own, and queue 0 can be bound only with `-n`. Input is sent as it comes, with "
	  "many sends in flight, and not line by line.\n"
	  "Without addresses, `netpath cat` does what a listener does and undoes it, and "
	  "succeeds if the NIC can receive. It does not test that the kernel refuses bad "
	  "bindings or fewer channels. It runs no other program, and restores the RSS table that "
	  "it found." },
	{},
};

const struct command_usage cat_usage = {
	.name = "cat",
	.summary = "send or receive a raw TCP stream, with ncdevmem's flags",
	.forms = forms,
	.about = "Moves one raw TCP stream through device memory. The first form receives to "
		 "standard output, the second sends standard input, and the third tries the NIC "
		 "and restores it. The peer may be the kernel's ncdevmem, nc or socat. The "
		 "stream is neither authenticated nor encrypted.",
	.groups = groups,
	.sections = sections,
	.see_also = "nc(1)",
};

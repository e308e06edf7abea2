// SPDX-License-Identifier: MIT
#include "cli/usage/usage.h"

static const char *const forms[] = {
	"[--json | --prometheus] [--interval SECONDS]",
	NULL,
};

static const struct usage_option options[] = {
	{ OPTION_JSON, "--json", NULL, "Print one JSON object." },
	{ OPTION_PROMETHEUS, "--prometheus", NULL, "Print metrics in Prometheus's text format." },
	{ OPTION_INTERVAL, "--interval", "SECONDS",
	  "Measure rates for this long; default 0.25, and 0 for none." },
	{},
};

static const struct usage_group groups[] = {
	{ "Options", options },
	{},
};

static const struct usage_text sections[] = {
	{ "The tables",
	  "The first table has a row for each flow. The fastest come first, and then those with "
	  "the most tokens. `HELD` is the kernel's count of tokens where that can be read, and "
	  "`DROPS` is that of the flow's queue. The other columns are the library's, except that "
	  "a program without it has TCP's byte count.\n"
	  "The second table has what the kernel counts for each flow, and the third what it "
	  "counts for each bound queue. A stranger is a packet on such a queue that belongs to "
	  "none of its lanes. A fourth table lists the contexts that have lost a connection. `-` "
	  "means that a figure is unknown or does not apply." },
	{ "Sources",
	  "The figures come from five sources. What a source lacks is listed with its fix, and "
	  "the exit status stays 0. `NETPATH_BPF=guard` leaves out `tracers` and `sockets`, and "
	  "`NETPATH_BPF=off` also `guards`.\n"
	  "`processes`\tThe library's figures, from a sealed memfd in `/proc/PID/fd`. It needs "
	  "the process's user, or `CAP_SYS_PTRACE`.\n"
	  "`guards`\tGrants, bytes by queue, and strangers. It needs `CAP_SYS_ADMIN`.\n"
	  "`tracers`\tFragments and hold times. It needs `CAP_SYS_ADMIN` and BTF.\n"
	  "`sockets`\tThe tokens in every socket, counted where the kernel keeps them. It needs "
	  "`CAP_BPF`, `CAP_PERFMON` and BTF.\n"
	  "`queues`\tPool drops. It needs `CAP_SYS_ADMIN` for other network namespaces." },
	{ "What it cannot show",
	  "The sources are read one after another, so their figures agree exactly only at rest. "
	  "A flow's figures go when its socket does, and a context shows up to 4,096 lanes. "
	  "Small writes that travel on the control connection belong to no flow.\n"
	  "The tracer's counts of fragments and its hold times can miss a call on a busy CPU, "
	  "but the count of tokens held cannot. Only the lowest 1,920 tokens of a socket are "
	  "timed; those above are counted.\n"
	  "A program without the library shows only while it holds tokens or is traced, and "
	  "never as a sender. Untraced, it is found only through a descriptor, in this process "
	  "namespace or one below it." },
	{},
};

const struct command_usage stat_usage = {
	.name = "stat",
	.summary = "show the flows of this host, with their credit and tokens",
	.forms = forms,
	.about = "Shows the flows of every network namespace: each lane of a program that uses "
		 "libnetpath, and each other TCP socket that holds devmem tokens. It shows what "
		 "its privileges allow, and says what is missing; root sees everything.",
	.groups = groups,
	.sections = sections,
	.see_also = "netpath-top(1)",
};

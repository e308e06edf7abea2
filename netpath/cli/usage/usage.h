/* SPDX-License-Identifier: MIT */
/*
 * What each command takes and does, written once. The parser and --help read these tables, and
 * generate/ makes the man pages, the completion and the manual's reference from them. It runs
 * on the machine that builds, so this folder holds only data and uses nothing of the library.
 *
 * In a text, `backquotes` mark what is typed or printed. Each line is a paragraph, or an entry
 * of a list if a tab follows its term, or a line of an example if it starts with a space.
 * Every array ends in a zeroed entry.
 */
#ifndef NP_CLI_USAGE_H
#define NP_CLI_USAGE_H

#include <stdbool.h>
#include <stddef.h>

/* Each has a table NAME_usage in NAME.c here, and a function NAME_main(). */
/* clang-format off */
#define COMMANDS(X) \
	X(send) X(recv) X(serve) X(cat) X(bench) X(doctor) X(setup) X(agent) X(stat) X(top) \
	X(store) X(checkpoint)
/* clang-format on */

/* The long options. A short one is its letter. */
enum {
	OPTION_PATH = 256,
	OPTION_MEM,
	OPTION_DEV,
	OPTION_LANES,
	OPTION_QUEUES,
	OPTION_POOL,
	OPTION_RX_PAGE,
	OPTION_TRAFFIC_CLASS,
	OPTION_TIMEOUT,
	OPTION_WAIT,
	OPTION_ADVERTISE,
	OPTION_SECRET_FILE,
	OPTION_NO_AUTH,
	OPTION_NO_NIC_RESTART,
	OPTION_CHECKSUM,
	OPTION_JSON,
	OPTION_VERBOSE,
	OPTION_LAST_OF_TRANSFERS = OPTION_VERBOSE,

	OPTION_ADDRESS,
	OPTION_ALLOW_GROUP,
	OPTION_ALLOW_USER,
	OPTION_BATCH,
	OPTION_BLOCK,
	OPTION_BYTES,
	OPTION_CAPACITY,
	OPTION_CONNECT,
	OPTION_COUNT,
	OPTION_DEPTH,
	OPTION_DIR,
	OPTION_DRAM,
	OPTION_EPOCH,
	OPTION_EVICT,
	OPTION_FIX,
	OPTION_FORCE,
	OPTION_HTTP,
	OPTION_INTERVAL,
	OPTION_LISTEN,
	OPTION_MAX_CONNECTIONS,
	OPTION_MAX_QUEUES,
	OPTION_MAX_REGION,
	OPTION_MAX_RULES,
	OPTION_MODEL,
	OPTION_NAME,
	OPTION_NO_CPU_MAP,
	OPTION_PEER,
	OPTION_PROMETHEUS,
	OPTION_RAM,
	OPTION_READ,
	OPTION_READ_BACK,
	OPTION_REGION,
	OPTION_SCATTER,
	OPTION_SQPOLL,
	OPTION_STORE,
	OPTION_TAKE_OVER,
	OPTION_UNDO,
	OPTION_VERIFY,
};

/* What completion offers is a list of words, or one of these. */
#define ANY_FILE	"@file"
#define ANY_INTERFACE	"@interface"
#define ANY_USER	"@user"
#define ANY_GROUP	"@group"
#define BINDABLE_MEMORY "udmabuf dmaplane bar cuda"

struct usage_option {
	int id;
	const char *name; /* with its dashes */
	const char *value; /* such as "SIZE"; NULL for a flag */
	const char *help;
	const char *more; /* follows @help, except in --help */
	const char *choices; /* for completing the value */
};

struct usage_group {
	const char *title;
	const struct usage_option *options;
	const char *verb; /* if set, that verb takes these options and no others */
};

struct usage_text {
	const char *name;
	const char *text;
};

/* --help shows the members down to @groups. Those from @sections on may be NULL, as may @verbs. */
struct command_usage {
	const char *name;
	const char *summary;
	const char *const *forms; /* the usage lines, after "netpath NAME" */
	const char *about; /* one paragraph */
	const struct usage_text *verbs;
	const struct usage_group *groups;

	const struct usage_text *sections; /* the rest of the description */
	const char *operands; /* the choices for completing one */
	const char *exit_status; /* where it differs from that of netpath_usage */
	const char *environment; /* for the man page; the manual has a page of settings */
	const char *files;
	const char *see_also; /* names of man pages, as in "netpath-recv(1) cp(1)" */
};

#define DECLARE_USAGE(name) extern const struct command_usage name##_usage;
COMMANDS(DECLARE_USAGE)

/* What all commands have in common, and the list of them. */
extern const struct command_usage netpath_usage;
extern const struct command_usage *const command_usages[];

extern const struct usage_option transfer_option_table[];
#define TRANSFER_OPTIONS "Transfer options", transfer_option_table

#endif

/* SPDX-License-Identifier: MIT */
/* What the doctor found and changed, and the verdicts that follow from it. */
#ifndef NP_DOCTOR_REPORT_H
#define NP_DOCTOR_REPORT_H

#include "cli/options.h"
#include "nic/link.h"

#define REPORT_TEXT 512

/* From harmless to worst. */
enum status {
	STATUS_OK,
	STATUS_NOTE,
	STATUS_AUTO, /* netpath sets it up by itself */
	STATUS_STALE, /* a killed process left it */
	STATUS_SLOW,
	STATUS_UNKNOWN,
	STATUS_BLOCKED,
};

enum direction {
	NEITHER = 0,
	SEND = 1 << 0,
	RECEIVE = 1 << 1,
	BOTH = SEND | RECEIVE,
};

struct finding {
	const char *check;
	enum status status;
	enum direction affects;
	bool every_path; /* it is not about devmem alone */
	char message[REPORT_TEXT];
	char fix[REPORT_TEXT]; /* may be empty */
};

/* The findings about the host or about one interface. */
struct section {
	struct np_link link;
	char driver[32];
	bool handed_over; /* so the auto path receives on it with devmem */
	bool has_rdma;
	struct finding *findings;
	size_t count;
	size_t capacity;
};

struct change {
	const char *check;
	const struct section *section;
	bool done;
	char message[REPORT_TEXT];
};

/* The command line. What was not given is NULL. */
struct request {
	struct transfer_options options; /* its path decides the exit status */
	const char *interface;
	const char *read_back;
	char *peers; /* lists of addresses */
	char *stores;
	bool fix;
};

struct report {
	const struct request *request;

	struct section host;
	struct section *interfaces;
	size_t nr_interfaces;
	struct change *changes;
	size_t nr_changes;
	size_t changes_capacity;
	char memory[128]; /* the kinds that work here and suit devmem */
	bool incomplete; /* memory ran out */

	/* Where what is reported next belongs. */
	struct section *section;
	const char *check;
	enum direction affects;
	bool every_path;
};

/* Returns the finding, which lasts until the next one; never NULL. */
struct finding *report_add(struct report *report, enum status status, const char *format, ...)
	NP_PRINTF(3, 4);
void finding_fix(struct finding *finding, const char *format, ...) NP_PRINTF(2, 3);

/* For the library's messages, which read "cause; fix". */
struct finding *report_error(struct report *report, enum status status,
			     const struct netpath_error *err);

/* The same for a failure that blocks, with @fix if its message has none. */
void report_failure(struct report *report, const struct netpath_error *err, const char *fix);

/* Record what --fix did, or failed to do. */
void report_change(struct report *report, bool done, const char *format, ...) NP_PRINTF(3, 4);

/* The findings, the host's first, that bear on @direction of @interface; NULL after the last. */
const struct finding *report_next(const struct report *report, const struct section *interface,
				  enum direction direction, size_t *cursor);

/* STATUS_OK, STATUS_UNKNOWN or STATUS_BLOCKED. */
enum status report_verdict(const struct report *report, const struct section *interface,
			   enum direction direction);

/* The check that keeps the path in question from working, or whose fix failed; or NULL. */
const char *report_obstacle(const struct report *report);
void report_free(struct report *report);

void report_print_text(const struct report *report);
void report_print_json(const struct report *report);

#endif

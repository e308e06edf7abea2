// SPDX-License-Identifier: MIT
/* The report as text and as JSON. */
#include <stdarg.h>
#include <stdio.h>

#include "cli/doctor/report.h"
#include "cli/json.h"

static const char *const status_names[] = {
	[STATUS_OK] = "ok",	      [STATUS_NOTE] = "note", [STATUS_AUTO] = "auto",
	[STATUS_STALE] = "stale",     [STATUS_SLOW] = "slow", [STATUS_UNKNOWN] = "unknown",
	[STATUS_BLOCKED] = "blocked",
};

static const char *const direction_names[] = { [SEND] = "send", [RECEIVE] = "receive" };

static const char *verdict_name(enum status verdict)
{
	return verdict == STATUS_OK ? "ready" : status_names[verdict];
}

/* All text passes here, since names of interfaces and drivers can hold any bytes. */
static NP_PRINTF(1, 2) void line(const char *format, ...)
{
	char text[2 * REPORT_TEXT];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	np_copy_printable(text, sizeof(text), text, strlen(text));
	puts(text);
}

/* The checks, each once, that gave @status for one direction. */
struct check_names {
	const char *name[32];
	size_t count;
};

static void collect(struct check_names *names, const struct report *report,
		    const struct section *interface, enum direction direction, enum status status)
{
	const struct finding *finding;
	size_t cursor = 0;

	names->count = 0;
	while ((finding = report_next(report, interface, direction, &cursor))) {
		/* A check's findings are adjacent. */
		if (finding->status != status || names->count == ARRAY_SIZE(names->name) ||
		    (names->count && names->name[names->count - 1] == finding->check))
			continue;
		names->name[names->count++] = finding->check;
	}
}

static void print_findings(const struct section *section)
{
	for (size_t i = 0; i < section->count; i++) {
		const struct finding *finding = &section->findings[i];

		line("  %-8s%-14s%s", status_names[finding->status], finding->check,
		     finding->message);
		if (finding->fix[0])
			line("%24sfix: %s", "", finding->fix);
	}
	putchar('\n');
}

static void print_changes(const struct report *report)
{
	if (!report->nr_changes)
		return;
	puts("changes");
	for (size_t i = 0; i < report->nr_changes; i++) {
		const struct change *change = &report->changes[i];

		line("  %-8s%-14s%s", change->done ? "done" : "failed", change->check,
		     change->message);
	}
	putchar('\n');
}

static void append_checks(char text[REPORT_TEXT], const char *label, const struct report *report,
			  const struct section *interface, enum direction direction,
			  enum status status)
{
	struct check_names names;

	collect(&names, report, interface, direction, status);
	for (size_t i = 0; i < names.count; i++) {
		size_t used = strlen(text);

		snprintf(text + used, REPORT_TEXT - used, "%s%s", i ? ", " : label, names.name[i]);
	}
}

static void print_verdict(const struct report *report, const struct section *interface,
			  enum direction direction)
{
	enum status verdict = report_verdict(report, interface, direction);
	char text[REPORT_TEXT] = "";

	if (verdict == STATUS_OK) {
		snprintf(text, sizeof(text), " with --mem %s%s", report->memory,
			 direction == RECEIVE && !interface->handed_over ?
				 ", and --dev or --path devmem" :
				 "");
		append_checks(text, "; netpath sets up ", report, interface, direction,
			      STATUS_AUTO);
		append_checks(text, "; slowed by ", report, interface, direction, STATUS_SLOW);
	} else {
		append_checks(text, " by ", report, interface, direction, STATUS_BLOCKED);
		append_checks(text, "; cannot check ", report, interface, direction,
			      STATUS_UNKNOWN);
	}
	line("  %s %s: %s%s", interface->link.name, direction_names[direction],
	     verdict_name(verdict), text);
}

static void print_result(const struct report *report)
{
	enum netpath_path path = report->request->options.ctx.path;
	const char *obstacle = report_obstacle(report);

	if (obstacle)
		line("FAILED for the %s path: see '%s' above", netpath_path_name(path), obstacle);
	else if (path == NETPATH_PATH_AUTO)
		puts("OK: transfers work, by the tcp path wherever devmem is not ready");
	else
		line("OK: nothing blocks the %s path", netpath_path_name(path));
}

void report_print_text(const struct report *report)
{
	puts("host");
	print_findings(&report->host);
	for (size_t i = 0; i < report->nr_interfaces; i++) {
		line("interface %s", report->interfaces[i].link.name);
		print_findings(&report->interfaces[i]);
	}
	print_changes(report);
	puts("devmem TCP (where it is blocked, the tcp path remains)");
	for (size_t i = 0; i < report->nr_interfaces; i++) {
		print_verdict(report, &report->interfaces[i], SEND);
		print_verdict(report, &report->interfaces[i], RECEIVE);
	}
	if (!report->nr_interfaces)
		puts("  blocked: there is no interface");
	putchar('\n');
	print_result(report);
}

static void json_findings(struct json *json, const struct section *section)
{
	json_open(json, "checks", '[');
	for (size_t i = 0; i < section->count; i++) {
		const struct finding *finding = &section->findings[i];

		json_open(json, NULL, '{');
		json_string(json, "check", finding->check);
		json_string(json, "status", status_names[finding->status]);
		json_open(json, "affects", '[');
		for (int direction = SEND; direction <= RECEIVE; direction++)
			if (finding->affects & direction)
				json_string(json, NULL, direction_names[direction]);
		json_close(json, ']');
		json_string(json, "message", finding->message);
		json_string(json, "fix", finding->fix[0] ? finding->fix : NULL);
		json_close(json, '}');
	}
	json_close(json, ']');
}

static void json_verdict(struct json *json, const struct report *report,
			 const struct section *interface, enum direction direction)
{
	static const enum status listed[] = { STATUS_BLOCKED, STATUS_UNKNOWN, STATUS_AUTO,
					      STATUS_SLOW };
	struct check_names names;

	json_open(json, direction_names[direction], '{');
	json_string(json, "verdict", verdict_name(report_verdict(report, interface, direction)));
	for (size_t i = 0; i < ARRAY_SIZE(listed); i++) {
		collect(&names, report, interface, direction, listed[i]);
		json_open(json, status_names[listed[i]], '[');
		for (size_t at = 0; at < names.count; at++)
			json_string(json, NULL, names.name[at]);
		json_close(json, ']');
	}
	json_close(json, '}');
}

static void json_interface(struct json *json, const struct report *report,
			   const struct section *interface)
{
	json_open(json, NULL, '{');
	json_string(json, "name", interface->link.name);
	json_uint(json, "ifindex", interface->link.ifindex);
	json_string(json, "driver", interface->driver[0] ? interface->driver : NULL);
	json_findings(json, interface);
	json_verdict(json, report, interface, SEND);
	json_verdict(json, report, interface, RECEIVE);
	json_close(json, '}');
}

static void json_change(struct json *json, const struct change *change)
{
	const struct np_link *link = &change->section->link;

	json_open(json, NULL, '{');
	json_string(json, "check", change->check);
	json_string(json, "interface", link->ifindex ? link->name : NULL);
	json_bool(json, "done", change->done);
	json_string(json, "message", change->message);
	json_close(json, '}');
}

void report_print_json(const struct report *report)
{
	struct json json = {};

	json_open(&json, NULL, '{');
	json_bool(&json, "ok", !report_obstacle(report));
	json_string(&json, "path", netpath_path_name(report->request->options.ctx.path));
	json_open(&json, "host", '{');
	json_findings(&json, &report->host);
	json_close(&json, '}');
	json_open(&json, "interfaces", '[');
	for (size_t i = 0; i < report->nr_interfaces; i++)
		json_interface(&json, report, &report->interfaces[i]);
	json_close(&json, ']');
	json_open(&json, "changes", '[');
	for (size_t i = 0; i < report->nr_changes; i++)
		json_change(&json, &report->changes[i]);
	json_close(&json, ']');
	json_close(&json, '}');
}

// SPDX-License-Identifier: MIT
#include <stdarg.h>
#include <stdio.h>

#include "cli/doctor/report.h"

static struct finding *new_finding(struct report *report)
{
	struct section *section = report->section;
	struct finding *findings = np_grow(section->findings, &section->capacity,
					   section->count + 1, sizeof(*findings));
	static struct finding discarded;

	if (!findings) {
		report->incomplete = true;
		return &discarded;
	}
	section->findings = findings;
	return &findings[section->count++];
}

struct finding *report_add(struct report *report, enum status status, const char *format, ...)
{
	struct finding *finding = new_finding(report);
	va_list args;

	*finding = (struct finding){ report->check, status, report->affects };
	va_start(args, format);
	vsnprintf(finding->message, sizeof(finding->message), format, args);
	va_end(args);
	return finding;
}

void finding_fix(struct finding *finding, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(finding->fix, sizeof(finding->fix), format, args);
	va_end(args);
}

struct finding *report_error(struct report *report, enum status status,
			     const struct netpath_error *err)
{
	struct finding *finding = report_add(report, status, "%s", err->message);
	char *divide = strstr(finding->message, "; ");

	if (divide) {
		*divide = '\0';
		finding_fix(finding, "%s", divide + 2);
	}
	return finding;
}

void report_change(struct report *report, bool done, const char *format, ...)
{
	struct change *change = np_grow(report->changes, &report->changes_capacity,
					report->nr_changes + 1, sizeof(*change));
	va_list args;

	if (!change) {
		report->incomplete = true;
		return;
	}
	report->changes = change;
	change += report->nr_changes++;
	*change = (struct change){ report->check, report->section, done };
	va_start(args, format);
	vsnprintf(change->message, sizeof(change->message), format, args);
	va_end(args);
}

const struct finding *report_next(const struct report *report, const struct section *interface,
				  enum direction direction, size_t *cursor)
{
	const struct section *host = &report->host;

	while (*cursor < host->count + interface->count) {
		size_t at = (*cursor)++;
		const struct finding *finding = at < host->count ?
							&host->findings[at] :
							&interface->findings[at - host->count];

		if (finding->affects & direction)
			return finding;
	}
	return NULL;
}

enum status report_verdict(const struct report *report, const struct section *interface,
			   enum direction direction)
{
	enum status worst = STATUS_OK;
	const struct finding *finding;
	size_t cursor = 0;

	while ((finding = report_next(report, interface, direction, &cursor)))
		if (finding->status >= STATUS_UNKNOWN && finding->status > worst)
			worst = finding->status;
	return worst;
}

static bool section_blocks(const struct section *section)
{
	for (size_t i = 0; i < section->count; i++)
		if (section->findings[i].status == STATUS_BLOCKED)
			return true;
	return false;
}

bool report_passes(const struct report *report)
{
	for (size_t i = 0; i < report->nr_changes; i++)
		if (!report->changes[i].done)
			return false;
	for (size_t i = 0; i < report->nr_interfaces; i++)
		if (section_blocks(&report->interfaces[i]))
			return false;
	return !section_blocks(&report->host);
}

void report_free(struct report *report)
{
	for (size_t i = 0; i < report->nr_interfaces; i++)
		free(report->interfaces[i].findings);
	free(report->interfaces);
	free(report->host.findings);
	free(report->changes);
}

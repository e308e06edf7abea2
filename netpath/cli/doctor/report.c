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

	*finding = (struct finding){ report->check, status, report->affects, report->every_path };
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

void report_failure(struct report *report, const struct netpath_error *err, const char *fix)
{
	struct finding *finding = report_error(report, STATUS_BLOCKED, err);

	if (!finding->fix[0])
		finding_fix(finding, "%s", fix);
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

static const char *first_blocked(const struct section *section, bool for_devmem)
{
	for (size_t i = 0; i < section->count; i++) {
		const struct finding *finding = &section->findings[i];

		if (finding->status == STATUS_BLOCKED && (for_devmem || finding->every_path))
			return finding->check;
	}
	return NULL;
}

/* A named path needs one interface that can carry it. */
static const char *obstacle_to(const struct report *report, enum netpath_path path)
{
	const char *check = "interfaces";

	for (size_t i = 0; check && i < report->nr_interfaces; i++) {
		const struct section *interface = &report->interfaces[i];

		check = first_blocked(interface, path == NETPATH_PATH_DEVMEM);
		if (!check && path == NETPATH_PATH_RDMA && !interface->has_rdma)
			check = "rdma";
	}
	return check;
}

const char *report_obstacle(const struct report *report)
{
	enum netpath_path path = report->request->options.ctx.path;
	const char *check = first_blocked(&report->host, path == NETPATH_PATH_DEVMEM);

	for (size_t i = 0; !check && i < report->nr_changes; i++)
		if (!report->changes[i].done)
			check = report->changes[i].check;
	if (path == NETPATH_PATH_DEVMEM || path == NETPATH_PATH_RDMA)
		return check ?: obstacle_to(report, path);
	/* tcp needs no NIC. But whoever has handed one over counts on devmem there. */
	for (size_t i = 0; !check && i < report->nr_interfaces; i++)
		check = first_blocked(&report->interfaces[i],
				      path == NETPATH_PATH_AUTO &&
					      report->interfaces[i].handed_over);
	return check;
}

void report_free(struct report *report)
{
	for (size_t i = 0; i < report->nr_interfaces; i++)
		free(report->interfaces[i].findings);
	free(report->interfaces);
	free(report->host.findings);
	free(report->changes);
}

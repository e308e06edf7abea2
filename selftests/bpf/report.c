// SPDX-License-Identifier: MIT
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "engine/rig.h"
#include "report.h"

#define TERMS                                                                      \
	"def flows($way): [.flows[] | select(.pid == %d and .direction == $way)];" \
	"def rx(f): flows(\"receive\") | map(f) | add; def tx(f): flows(\"send\") | map(f) | add;"

static char report[64 * KiB];

void report_take(void)
{
	FILE *stat = popen("netpath stat --json --interval 0", "re");

	CHECK(stat);
	report[fread(report, 1, sizeof(report) - 1, stat)] = 0;
	CHECK(feof(stat));
	CHECK_EQ(pclose(stat), 0);
}

void report_check(const char *file, int line, const char *format, ...)
{
	char *condition, *command;
	va_list args;
	FILE *jq;

	va_start(args, format);
	CHECK(vasprintf(&condition, format, args) > 0);
	va_end(args);
	CHECK(asprintf(&command, "jq -en '" TERMS "input | %s' >/dev/null", getpid(), condition) >
	      0);
	jq = popen(command, "we");
	CHECK(jq && fputs(report, jq) >= 0);
	if (pclose(jq))
		rig_fail(file, line, "%s does not hold for %s", condition, report);
	free(command);
	free(condition);
}

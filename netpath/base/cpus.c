// SPDX-License-Identifier: MIT
#include <limits.h>
#include <sched.h>
#include <stdio.h>

#include "base/cpus.h"
#include "base/fork.h"

/* The file has "max PERIOD" or "QUOTA PERIOD". */
static u64 quota_of(const char *root, const char *cgroup)
{
	char path[2 * PATH_MAX], text[64] = "", *rest;
	u64 quota, period;
	FILE *file;

	snprintf(path, sizeof(path), "%s/sys/fs/cgroup%s/cpu.max", root, cgroup);
	file = np_fopen(path);
	if (!file)
		return UINT64_MAX;
	quota = strtoull(fgets(text, sizeof(text), file) ?: "", &rest, 10);
	period = strtoull(rest, NULL, 10);
	np_fclose(file);
	return quota && period ? DIV_ROUND_UP(quota, period) : UINT64_MAX;
}

static u64 least_quota(const char *root)
{
	u64 least = UINT64_MAX;
	char line[PATH_MAX];
	FILE *file;

	snprintf(line, sizeof(line), "%s/proc/self/cgroup", root);
	file = np_fopen(line);
	if (!file)
		return least;
	while (fgets(line, sizeof(line), file)) {
		char *cgroup = line + strlen("0::");

		if (strncmp(line, "0::", cgroup - line) != 0)
			continue;
		for (char *end = strchrnul(cgroup, '\n'); end; end = strrchr(cgroup, '/')) {
			*end = '\0';
			least = min_u64(least, quota_of(root, cgroup));
		}
	}
	np_fclose(file);
	return least;
}

u32 np_usable_cpus(const char *root)
{
	cpu_set_t cpus;
	/* The call fails where there are more CPUs than the set holds. */
	u64 count = sched_getaffinity(0, sizeof(cpus), &cpus) ? CPU_SETSIZE : CPU_COUNT(&cpus);

	return min_u64(count, least_quota(root));
}

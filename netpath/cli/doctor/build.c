// SPDX-License-Identifier: MIT
/* What netpath/configure.mk has left out of this build. Transfers work without any of it. */
#include "cli/doctor/checks.h"
#include "config.h"

static const struct part {
	bool built;
	const char *lack;
	const char *needs;
} parts[] = {
	{ NP_WITH_BPF,
	  "BPF programs, so the kernel enforces no credit and counts no tokens, and its agent attaches no containers",
	  "clang and libbpf 1.0" },
	{ NP_WITH_PTX, "compiled GPU kernels, so cuda memory needs NVRTC, which PyTorch has",
	  "clang" },
	{ NP_WITH_URING_LOOP, "event loop for io_uring, so it uses epoll", "liburing 2.3" },
	{ NP_WITH_NIXL, "NIXL plug-in", "a compiler for C++20" },
};

void check_build(struct report *report, const struct subject *subject)
{
	bool whole = true;

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		if (parts[i].built)
			continue;
		finding_fix(report_add(report, STATUS_NOTE, "this build has no %s", parts[i].lack),
			    "install the wheel, or build with %s", parts[i].needs);
		whole = false;
	}
	if (whole)
		report_add(report, STATUS_OK, "netpath %s was built with all its parts",
			   netpath_version());
}

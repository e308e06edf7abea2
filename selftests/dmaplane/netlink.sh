#!/bin/sh
# SPDX-License-Identifier: MIT
# The netlink family, ynl/dmaplane.py and the tracepoints. The cases share one
# Python process and simnic's harness, because ynl is slow to start in the VM.
PYTHONPATH=selftests/dmaplane/cases:ynl exec python3 selftests/simnic/cases/main.py \
	listing visibility dumps tracing

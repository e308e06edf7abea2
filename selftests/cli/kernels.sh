#!/bin/bash
# SPDX-License-Identifier: MIT
# The PTX that the library embeds, compiled by NVIDIA's assembler as a driver would.
# shellcheck source=selftests/lib/ktap.sh
. selftests/lib/ktap.sh

compiles() {
	local report

	report=$(build/toolkit/ptxas -v --warning-as-error -arch "$1" -o "$tmp/kernels.cubin" \
		build/embed/kernels.ptx 2>&1)
	expect_match "the report" "$report" "entry function 'netpath_copy' for '$1'"
	expect_match "the report" "$report" "entry function 'netpath_checksum' for '$1'"
	expect_match "the report" "$report" "entry function 'netpath_scan' for '$1'"
	expect_match "the report" "$report" "entry function 'netpath_executor' for '$1'"
	# Local memory would make a first launch allocate, and every later one slow.
	expect_eq "kernels that live in registers" \
		"$(grep -c ' 0 bytes stack frame, 0 bytes spill' <<<"$report")" 4
}

has_wide_accesses() {
	grep -qE 'ld\.global\.v(2\.[ub]64|4\.[ub]32)' build/embed/kernels.ptx
	grep -qE 'st\.global\.v(2\.[ub]64|4\.[ub]32)' build/embed/kernels.ptx
}

# Such a load may be served from before the executor's last fence.
has_no_incoherent_loads() {
	expect_eq "loads by the texture cache" "$(grep -c 'ld\.global\.nc' build/embed/kernels.ptx)" 0
}

for gpu in sm_60 sm_80 sm_90 sm_100 sm_120; do
	run_case "the kernels compile for $gpu" compiles $gpu
done
run_case "they load and store 16 bytes at a time" has_wide_accesses
run_case "none reads through a cache that fences do not clear" has_no_incoherent_loads
finish

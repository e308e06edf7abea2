#!/bin/bash
# SPDX-License-Identifier: MIT
# The NUMA benchmark, on the VM's two nodes.

# shellcheck source=selftests/lib/ktap.sh
. "$(dirname "$0")/../lib/ktap.sh"

numa=${BUILD:-build/guest}/selftests/bench/numa

prints_both_matrices() {
	local rates=' +[1-9][0-9]* +[1-9][0-9]*' n=$'\n' matrix output

	matrix=" MiB copies, MB/s$n +to 0 +to 1${n}from 0$rates${n}from 1$rates"
	output=$("$numa" 0.01)
	expect_match "the output" "$output" "^1$matrix$n${n}64$matrix\$"
}

names_a_refused_buffer() {
	local limit=/sys/module/dmaplane/parameters/user_limit_mb

	defer sh -c "echo $(<$limit) >$limit"
	echo 4 >$limit
	expect_failure "cannot allocate 64 MiB on node 0" "$numa" 0.01
}

run_case "it prints the matrices at 1 MiB and 64 MiB" prints_both_matrices
run_case "it names a buffer that it cannot have" names_a_refused_buffer
run_case "it refuses a bad argument" expect_failure "^usage:" "$numa" soon
finish

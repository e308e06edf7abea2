#!/bin/bash
# SPDX-License-Identifier: MIT
# In the VM: the rate of a devmem transfer with all BPF programs, against that with none.
# Fails if the median ratio is below the target.
#
# It also shows the programs' share of the busy CPU time. That leaves out the cost of
# reaching them, and includes that of timing them.
# shellcheck source=selftests/bench/ratios.sh
. "$(dirname "$0")/ratios.sh"

# Without this, programs that failed to load would cost nothing.
expect_programs() {
	local loaded

	loaded=$(bpftool prog show | grep -cE 'name (np_guard|np_token_out) ' || true)
	((loaded == $1)) || { echo "$loaded programs are loaded, not $1" >&2 && return 1; }
}

# serve_with LEVEL PROGRAMS
serve_with() {
	export NETPATH_BPF=$1
	serve devmem
	expect_programs "$2"
}

with() {
	serve_with all 2
	rate devmem --bytes "${BYTES:-256M}"
}

without() {
	serve_with off 0
	rate devmem --bytes "${BYTES:-256M}"
}

busy_ns() {
	awk -v hz="$(getconf CLK_TCK)" \
		'$1 == "cpu" { printf "%.0f\n", ($2 + $3 + $4 + $7 + $8) * 1e9 / hz }' /proc/stat
}

# The programs go with the server, so they are read in the middle of an endless transfer.
show_cpu_share() {
	local server client busy

	serve_with all 2
	server=$!
	client devmem --bytes 1024G &>/dev/null &
	client=$!
	sleep 3
	busy=$(busy_ns)
	sysctl -qw kernel.bpf_stats_enabled=1
	sleep 10
	sysctl -qw kernel.bpf_stats_enabled=0
	busy=$(($(busy_ns) - busy))
	bpftool -j prog show | jq -r '.[] | select(.run_cnt) | "\(.name) \(.run_cnt) \(.run_time_ns)"' |
		awk -v busy=$busy '{
			printf "%-16s %8d runs %8.0f ns each %6.2f%%\n", $1, $2, $3 / $2, 100 * $3 / busy
			total += $3
		} END {
			printf "the programs take %.2f%% of the busy CPU time\n", 100 * total / busy
			exit !total
		}'
	kill $client $server
	wait
}

show_cpu_share
report=$(compare "BAR to BAR with all programs, against none" 0.95 with without "${RUNS:-9}")
echo "$report"
[[ $report == *" is met"* ]]

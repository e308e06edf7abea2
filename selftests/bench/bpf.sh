#!/bin/bash
# SPDX-License-Identifier: MIT
# In the VM: the rate of a devmem transfer with all BPF programs, against that with
# none. They take turns, and each pair gives a ratio, since the machine's speed
# drifts. Fails if the median ratio is below the target.
#
# It also shows the programs' share of the busy CPU time, which a noisy host hardly
# changes. That leaves out the cost of reaching them, and includes that of timing them.
set -euo pipefail

bytes=${BYTES:-512M}
runs=${RUNS:-41}
target=0.95
address=192.0.2.2:7000
options=(--no-auth --path devmem --mem bar --json)

is_listening() {
	[[ $(ip netns exec b ss -Hltn "src $address") ]]
}

# Without this, programs that failed to load would cost nothing.
expect_programs() {
	local loaded

	loaded=$(bpftool prog show | grep -cE 'name (np_guard|np_token_out) ' || true)
	((loaded == $1)) || { echo "$loaded programs are loaded, not $1" >&2 && return 1; }
}

# serve LEVEL PROGRAMS
serve() {
	local deadline=$((SECONDS + 60))

	export NETPATH_BPF=$1
	ip netns exec b netpath bench --listen $address "${options[@]}" >/dev/null &
	until is_listening; do
		((SECONDS < deadline)) || return
		sleep 0.2
	done
	expect_programs "$2"
}

# rate LEVEL PROGRAMS: in MB/s
rate() {
	serve "$@" || return
	ip netns exec a netpath bench "${options[@]}" --bytes "$bytes" $address |
		jq '.bytes_per_second / 1e6' || return
	wait $!
}

busy_ns() {
	awk -v hz="$(getconf CLK_TCK)" \
		'$1 == "cpu" { printf "%.0f\n", ($2 + $3 + $4 + $7 + $8) * 1e9 / hz }' /proc/stat
}

# The programs go with the server, so they are read in the middle of an endless transfer.
show_cpu_share() {
	local server client busy

	serve all 2
	server=$!
	ip netns exec a netpath bench "${options[@]}" --bytes 1024G $address &>/dev/null &
	client=$!
	sleep 3
	busy=$(busy_ns)
	sysctl -qw kernel.bpf_stats_enabled=1
	sleep 20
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
echo "$bytes from BAR to BAR, in MB/s (emulated)"
printf '%-4s %10s %10s %8s\n' run without with ratio
for ((run = 0; run < runs; run++)); do
	# Neither always goes first.
	((run % 2)) || without=$(rate off 0)
	with=$(rate all 2)
	((run % 2 == 0)) || without=$(rate off 0)
	ratios[run]=$(awk "BEGIN { print $with / $without }")
	printf '%-4s %10.1f %10.1f %8.3f\n' $((run + 1)) "$without" "$with" "${ratios[run]}"
done
printf '%s\n' "${ratios[@]}" | sort -g | awk -v target=$target '{ v[NR] = $1 } END {
	median = (v[int((NR + 1) / 2)] + v[int(NR / 2) + 1]) / 2
	# The number of ratios below the true median is binomial.
	low = int((NR + 1) / 2 - 0.98 * sqrt(NR))
	printf "median ratio %.3f", median
	if (low >= 1)
		printf " (%.3f to %.3f with 95%% confidence)", v[low], v[NR + 1 - low]
	printf "; the target is at least %s\n", target
	exit median < target
}'

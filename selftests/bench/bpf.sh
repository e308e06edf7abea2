#!/bin/bash
# SPDX-License-Identifier: MIT
# In the VM: the rate of a devmem transfer with all BPF programs, against that with
# none. They take turns, and each pair gives a ratio, since the machine's speed
# drifts. Fails if the median ratio is below the target.
set -euo pipefail

bytes=${BYTES:-512M}
runs=${RUNS:-9}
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

# rate LEVEL PROGRAMS: in MB/s
rate() {
	local deadline=$((SECONDS + 60))

	export NETPATH_BPF=$1
	ip netns exec b netpath bench --listen $address "${options[@]}" >/dev/null &
	until is_listening; do
		((SECONDS < deadline)) || return
		sleep 0.2
	done
	expect_programs "$2" || return
	ip netns exec a netpath bench "${options[@]}" --bytes "$bytes" $address |
		jq '.bytes_per_second / 1e6' || return
	wait $!
}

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
	printf "median ratio %.3f; the target is at least %s\n", median, target
	exit median < target
}'

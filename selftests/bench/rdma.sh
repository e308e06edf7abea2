#!/bin/bash
# SPDX-License-Identifier: MIT
# In the VM: the RDMA engine's write bandwidth against ib_write_bw's, over the same
# Soft-RoCE link. The two take turns, since the machine's speed drifts. Fails if
# the ratio of their medians is below the target.
set -euo pipefail

size=${SIZE:-65536}
depth=${DEPTH:-128}
count=${COUNT:-2000}
runs=${RUNS:-7}
target=0.9
server=192.0.2.2

engine() {
	"${BUILD:-build/guest}/selftests/bench/rdma" "$size" "$depth" "$count"
}

is_listening() {
	[[ $(ip netns exec b rdma resource show cm_id) == *LISTEN* ]]
}

# Like the engine, it takes the path MTU from rdma_cm.
perftest() {
	local options=(--rdma_cm --size="$size" --tx-depth="$depth" --iters="$count")
	local deadline=$((SECONDS + 30)) report

	options+=(--CPU-freq --noPeak)
	ip netns exec b ib_write_bw "${options[@]}" --ib-dev=rxe_b >/dev/null &
	until is_listening; do
		((SECONDS < deadline)) || return
		sleep 0.1
	done
	report=$(ip netns exec a ib_write_bw "${options[@]}" --ib-dev=rxe_a $server) || return
	wait $! || return
	awk -v size="$size" '$1 == size { print $4; found = 1 } END { exit !found }' <<<"$report"
}

median() {
	printf '%s\n' "$@" | sort -g |
		awk '{ v[NR] = $1 } END { print (v[int((NR + 1) / 2)] + v[int(NR / 2) + 1]) / 2 }'
}

selftests/vm/rdma-setup
trap 'selftests/vm/rdma-setup off' EXIT

echo "$count writes of $size bytes, $depth in flight, in MiB/s (emulated)"
printf '%-8s %12s %12s\n' run engine ib_write_bw
for ((run = 0; run < runs; run++)); do
	# Neither always goes first.
	((run % 2)) || ours[run]=$(engine)
	theirs[run]=$(perftest)
	((run % 2 == 0)) || ours[run]=$(engine)
	printf '%-8s %12.1f %12.1f\n' $((run + 1)) "${ours[run]}" "${theirs[run]}"
done
awk -v ours="$(median "${ours[@]}")" -v theirs="$(median "${theirs[@]}")" -v target=$target 'BEGIN {
	printf "%-8s %12.1f %12.1f\n", "median", ours, theirs
	printf "ratio %.2f; the target is at least %s\n", ours / theirs, target
	exit ours / theirs < target
}'

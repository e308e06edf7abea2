#!/bin/bash
# SPDX-License-Identifier: MIT
# In the VM: devmem over a long round trip, against iperf3. The emulated CPUs cannot fill a short
# one. A window that binds at 200 ms here binds at 1 ms on a link that is 200 times as fast.
# shellcheck source=selftests/bench/ratios.sh
. "$(dirname "$0")/ratios.sh"

rtt_ms=${RTT_MS:-200}
runs=${RUNS:-3}
large_pool=${POOL:-256M}
# The BAR has no room for the larger pool.
bench+=(--mem udmabuf)

for namespace in a b; do
	tc -n $namespace qdisc replace dev sim0 root netem delay $((rtt_ms * 500))us limit 100000
	ip netns exec $namespace sysctl -q net.ipv4.tcp_slow_start_after_idle=0 \
		net.ipv4.tcp_wmem='4096 16384 33554432' net.ipv4.tcp_rmem='4096 131072 67108864'
done

# Slow start takes some 15 round trips, which are left out.
iperf3_rate() {
	ip netns exec b iperf3 -s -1 -B $host -p $port >/dev/null &
	await_listener
	ip netns exec a iperf3 -c $host -p $port -J -O $((rtt_ms / 50 + 1)) -t $((rtt_ms / 50 + 1)) |
		jq -e '.end.sum_received.bits_per_second / 8'
	wait $!
}

# devmem FILTER POOL OPTION...: a run, and FILTER of its result. An empty POOL is the default.
devmem() {
	local bench=("${bench[@]}" ${2:+--pool "$2"})

	serve devmem
	client devmem "${@:3}" | jq -e "select(.devmem_bytes == .bytes) | $1"
	wait $!
}

# The warm-up moves the region once, which gets a lane past slow start.
devmem_rate() {
	devmem .bytes_per_second "$1" --region 128M --depth 32 --bytes "${BYTES:-1G}" "${@:2}"
}

# Prints each row as its title, target, rate and ratio.
run_round() {
	local base pool operation rate flags

	base=$(iperf3_rate)
	echo "[\"iperf3\", null, $base, 1]"
	for pool in '' "$large_pool"; do
		for operation in write read; do
			flags=()
			[[ $operation == write ]] || flags=(--read)
			rate=$(devmem_rate "$pool" "${flags[@]}")
			jq -nc --arg title "devmem $operation, ${pool:-default} pool" --arg pool "$pool" \
				"[\$title, if \$pool == \"\" then 0.7 else 0.9 end, $rate, $rate / $base]"
		done
	done
}

for ((run = 0; run < runs; run++)); do run_round; done | jq -rs --arg rtt "$rtt_ms" '
	def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;
	["Emulated, round trip of \($rtt) ms", "MB/s", "Of iperf3", "Target", "Met"],
	(. as $all | .[:5][] | . as [$title, $target] | $all | map(select(.[0] == $title)) |
		(map(.[3]) | median) as $ratio |
		[$title, (map(.[2]) | median / 1e6 | round), ($ratio * 100 | round / 100)] +
		if $target then ["≥ \($target)", if $ratio < $target then "no" else "yes" end] else [] end) |
	@tsv' | table

microseconds=$(devmem .latency_us.p50 '' --block 1M --batch 1 --depth 1 --bytes 15M)
awk -v us="$microseconds" -v ms="$rtt_ms" 'BEGIN {
	printf "\nA write of 1 MiB on a warm lane takes %.2f round trips; the target is 1.\n", us / ms / 1000 }'

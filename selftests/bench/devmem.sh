#!/bin/bash
# SPDX-License-Identifier: MIT
# In the VM: the devmem path's rate against that of the alternatives, and its system calls.
# shellcheck source=selftests/bench/ratios.sh
. "$(dirname "$0")/ratios.sh"

parts="ncdevmem bounce scatter calls"
runs=${RUNS:-7}
volume=(--bytes 512M --verify)
scattered=(--block 32K --scatter)
stream_bytes=$((128 << 20))
files=$(mktemp -d)
trap 'rm -rf "$files"' EXIT
TIMEFORMAT='%U %S'

devmem() {
	serve devmem
	rate devmem "${volume[@]}" "$@"
}

bounced() {
	serve tcp
	rate tcp "${volume[@]}"
}

contiguous() {
	devmem --block 32K
}

shuffled() {
	devmem "${scattered[@]}"
}

# receive COMMAND...: the same sender feeds each receiver, and its clock counts.
receive() {
	local flags=(-f sim0 -s "$host" -p "$port")

	{ time ip netns exec b "$@" -l "${flags[@]}" >"$files/copy" 2>/dev/null; } 2>"$files/receiver" &
	await_listener
	{ time ip netns exec a netpath cat "${flags[@]}" --json <"$files/original" >"$files/result"; } \
		2>"$files/sender"
	wait $!
	cmp "$files/original" "$files/copy" >&2
	jq -rs '(.[0].bytes / pow(2; 30)) as $gibs |
		"\(.[0].bytes / .[0].seconds / 1e6) \((.[1] + .[2]) / $gibs) \((.[3] + .[4]) / $gibs)"' \
		"$files"/{result,sender,receiver}
}

run_ncdevmem() {
	head -c $((1 << 20)) /dev/urandom >"$files/part"
	for ((i = 0; i < stream_bytes >> 20; i++)); do echo "$files/part"; done | xargs cat >"$files/original"
	compare "netpath cat receiving, against ncdevmem" 1.5 "receive netpath cat" "receive ncdevmem" "$runs"
	rm "$files"/*
}

run_bounce() {
	compare "BAR to BAR, against bouncing through host memory" 2 devmem bounced "$runs"
}

run_scatter() {
	compare "Scattered 32 KiB blocks, against contiguous ones" 0.9 shuffled contiguous "$runs"
}

received_bytes() {
	ip netns exec b ss -Htin "sport = :$port" | grep -oP 'bytes_received:\K\d+' | jq -s add
}

# calls_of NAME PID BYTES: a tracepoint counted them, since strace would change the batching.
calls_of() {
	awk -v name="$1" -v threads=" $(cd "/proc/$2/task" && echo *) " -v mibs=$(($3 >> 20)) '
		/^{ common_pid/ && index(threads, " " $3 " ") { calls += $NF }
		END { printf "  %s: %.1f\n", name, calls / mibs; exit !calls }' "$files/calls"
}

# count_calls TITLE OPTION...: in the middle of an endless transfer.
count_calls() {
	local event=/sys/kernel/tracing/events/raw_syscalls/sys_enter server client bytes

	serve devmem
	server=$!
	client devmem --bytes 1024G "${@:2}" &>/dev/null &
	client=$!
	sleep 4
	echo hist:keys=common_pid >>$event/trigger
	bytes=$(received_bytes)
	echo hist:keys=common_pid:clear >>$event/trigger
	sleep 10
	cat $event/hist >"$files/calls"
	bytes=$(($(received_bytes) - bytes))
	echo '!hist:keys=common_pid' >>$event/trigger
	echo "System calls for each MiB, $1; the target is at most 8"
	calls_of sending $client $bytes
	calls_of receiving $server $bytes
	kill $client $server
	wait
}

run_calls() {
	mountpoint -q /sys/kernel/tracing || mount -t tracefs tracefs /sys/kernel/tracing
	count_calls contiguous 2>/dev/null
	count_calls "scattered 32 KiB blocks" "${scattered[@]}" 2>/dev/null
	serve devmem "$files/server"
	(client devmem >/dev/null)
	wait $!
	jq -r '"Fragments for each MiB, in pages of \(.rx_page_size): \(.fragments / .bytes * 1048576 | round)"' \
		"$files/server"
}

for part in ${PARTS:-$parts}; do
	[[ $(type -t "run_$part") ]] || { echo "PARTS has '$part'; use $parts" >&2 && exit 2; }
	"run_$part"
done

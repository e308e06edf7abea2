#!/bin/bash
# SPDX-License-Identifier: MIT
# A signal ends each command while its other end is stopped, or nobody reads its output.

# shellcheck source=selftests/lib/command.sh
. "$(dirname "$0")/../lib/command.sh"

# The promise is a second. The commands would wait for ten minutes, so this allows for a busy machine.
prompt=3
patient=(--timeout 600)

interrupt() {
	local pid=${1}_pid

	kill -TERM "${!pid}"
	finish_with "$1" 1 $prompt
	expect_message "$1" "interrupted by SIGTERM"
}

is_connected() {
	[[ $(ss -Htn state established dport "${address##*:}") ]]
}

stopped_store() {
	local action

	start server "$netpath" store serve --dir "$tmp/kv" --capacity 64M --listen "$host:0"
	wait_until_listening server
	pause "${server_pid:?}"
	defer kill -CONT "$server_pid"
	for action in "put key $0" "get key -" "delete key" ls stat check; do
		# shellcheck disable=SC2086 # an action is several words
		start client "$netpath" store $action --connect "$address" "${patient[@]}"
		wait_for 30 is_connected
		interrupt client
	done
}

# stopped_end STOPPED INTERRUPTED
stopped_end() {
	local pid=${1}_pid

	start_recv /dev/stderr "${patient[@]}"
	start_piped_send "${patient[@]}"
	echo started >&8
	wait_for 30 grep -q started "$tmp/recv.err"
	pause "${!pid}"
	defer kill -CONT "${!pid}"
	pid=${2}_pid
	kill -TERM "${!pid}"
	finish_with "$2" 1 $prompt
}

stopped_bench() {
	start server "$netpath" bench --listen "$host:0" "${patient[@]}"
	wait_until_listening server
	start client "$netpath" bench --bytes 1000G "${patient[@]}" "$address"
	wait_for 30 is_connected
	sleep 0.2
	pause "${server_pid:?}"
	defer kill -CONT "$server_pid"
	interrupt client
}

catches_sigterm() {
	[[ /proc/$1/exe -ef $netpath ]] &&
		((0x$(awk '/^SigCgt/ { print $2 }' "/proc/$1/status") & 1 << 14))
}

into_full_pipe() {
	exec "$@" >&7 2>&7
}

# full_pipe ARG...
full_pipe() {
	mkdir "$tmp/folder"
	mkfifo "$tmp/pipe"
	exec 7<>"$tmp/pipe"
	dd if=/dev/zero of="$tmp/pipe" bs=4096 oflag=nonblock 2>/dev/null || true
	start writer into_full_pipe "$netpath" "${@/#@/$tmp/}" --listen "$host:0"
	wait_for 30 catches_sigterm "${writer_pid:?}"
	sleep 0.2
	kill -TERM "$writer_pid"
	finish_with writer 1 $prompt
	expect_eq "what is left behind" "$(ls -A "$tmp/folder")" ""
}

run_case "recv, while its output is a full pipe" full_pipe recv --verbose @folder/file
run_case "a store's server, while its output is a full pipe" \
	full_pipe store serve --json --dir @kv --capacity 64M
run_case "a store's client, while the server is stopped" stopped_store
run_case "send, while recv is stopped" stopped_end recv send
run_case "recv, while send is stopped" stopped_end send recv
run_case "bench, while its server is stopped" stopped_bench
finish

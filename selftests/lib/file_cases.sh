# SPDX-License-Identifier: MIT
# shellcheck shell=bash disable=SC2034,SC2154 # the variables are command.sh's
# What send and recv must survive on every path. The suite that sources this sets
# $path_options, and defines "mark_state" and "expect_state" for its NIC.

expect_no_file() {
	expect_eq "what is left in the directory" "$(ls -A "$tmp/out")" ""
}

# Leaves a transfer open, with 6 MiB gone and descriptor 8 to feed it.
start_midway() {
	mkdir -p "$tmp/out"
	rm -f "$tmp/pipe"
	start_recv "$tmp/out/file" "${path_options[@]}" "$@"
	start_piped_send "${path_options[@]}" "$@"
	timeout 60 head -c 6M /dev/zero >&8
}

missing_file() {
	address=$host:9
	start_send "$tmp/absent" "${path_options[@]}"
	finish_with send 1
	expect_message send "cannot open .*/absent: No such file.*check"
	expect_json send '.errno == "ENOENT"'
}

refused_connection() {
	start_recv "$tmp/file" "${path_options[@]}"
	kill "$recv_pid"
	finish_with recv 1
	start_send /dev/null "${path_options[@]}"
	finish_with send 1 10
	expect_message send "cannot connect: Connection refused; start the listening end"
}

# killed VICTIM SURVIVOR
killed() {
	local victim=${1}_pid

	mark_state
	start_midway
	kill -KILL "${!victim}"
	finish_with "$2" 1 10
	expect_message "$2" "the peer went away"
	expect_no_file
	# Whoever comes next cleans up after a killed receiver.
	send_file /dev/null "${path_options[@]}"
	expect_state
}

interrupted() {
	mark_state
	start_midway
	kill -TERM "$recv_pid"
	finish_with recv 1 10
	finish_with send 1 10
	expect_message recv "interrupted by SIGTERM"
	expect_message send "the peer gave up: interrupted"
	expect_no_file
	expect_state
}

# stopped VICTIM SURVIVOR
stopped() {
	local victim=${1}_pid

	start_midway --timeout 2
	pause "${!victim}"
	finish_with "$2" 1 15
	expect_message "$2" "no progress for 2 s"
	kill -CONT "${!victim}"
	finish_with "$1" 1 15
	expect_no_file
}

slow_source() {
	start_midway --timeout 2
	sleep 3
	echo last >&8
	exec 8>&-
	finish_with send 0
	finish_with recv 0
	cmp "$tmp/out/file" <(head -c 6M /dev/zero && echo last)
}

# restarted_receiver TIMES
restarted_receiver() {
	local round started

	mark_state
	for ((round = 1; round <= $1; round++)); do
		started=$SECONDS
		start_recv "$tmp/file" "${path_options[@]}" --verbose
		((SECONDS - started <= 5)) || fail "start $round took $((SECONDS - started)) s"
		port=${address##*:}
		rm -f "$tmp/pipe"
		start_piped_send "${path_options[@]}"
		timeout 60 head -c 100K /dev/zero >&8
		wait_for 30 grep -q "lane 0 from" "$tmp/recv.err"
		expect_one_lane
		kill -KILL "$recv_pid"
		exec 8>&-
		wait "$recv_pid" "$send_pid" || true
	done
	send_file /dev/null "${path_options[@]}" --verbose
	expect_state
}

# What is the same on every path, or takes minutes in the VM.
run_slow_file_cases() {
	run_case "a missing file is reported" missing_file
	run_case "a refused connection is reported" refused_connection
	run_case "a source slower than the timeout succeeds" slow_source
	run_case "a receiver killed 20 times starts each time" restarted_receiver 20
}

run_file_cases() {
	run_case "a sender killed midway leaves no file" killed send recv
	run_case "a receiver killed midway leaves no file" killed recv send
	run_case "SIGTERM ends the receiver cleanly" interrupted
	run_case "a stopped receiver fails the sender in time" stopped recv send
	run_case "a stopped sender fails the receiver in time" stopped send recv
}

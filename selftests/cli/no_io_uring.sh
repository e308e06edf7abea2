#!/bin/bash
# SPDX-License-Identifier: MIT
# A seccomp profile that forbids io_uring, as Docker's default does.

# shellcheck source=selftests/lib/command.sh
. "$(dirname "$0")/../lib/command.sh"
# shellcheck source=selftests/lib/doctor.sh
. "$(dirname "$0")/../lib/doctor.sh"

doctor_says_so() {
	at_doctor=("$no_io_uring")
	doctor 1 --json lo
	expect_report 'found("io_uring"; "note"; "(forbidden by|left out of) .*uses epoll, and everything still works")'
}

doctor_agrees_with_transfers() {
	local expected=note

	random_file "$tmp/file" 4096
	send_file "$tmp/file"
	[[ $(jq -r .io_uring "$tmp/send.out") == false ]] || expected=ok
	doctor 1 --json lo
	expect_report "found(\"io_uring\"; \"$expected\"; \"\")"
}

a_file_arrives() {
	at_sender=("$no_io_uring")
	at_receiver=("$no_io_uring")
	random_file "$tmp/file" 20000001
	send_file "$tmp/file" --lanes 2
	expect_json send '.io_uring == false and .bytes == 20000001'
	expect_json recv '.io_uring == false and .bytes == 20000001'
}

run_case "doctor says that io_uring is forbidden" doctor_says_so
run_case "without the filter, doctor names the loop that transfers use" doctor_agrees_with_transfers
run_case "a file arrives on epoll" a_file_arrives
finish

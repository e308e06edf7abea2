#!/bin/bash
# SPDX-License-Identifier: MIT
# The examples on loopback.

# shellcheck source=selftests/lib/command.sh
. "$(dirname "$0")/../lib/command.sh"
# shellcheck source=selftests/lib/bitflip.sh
. "$(dirname "$0")/../lib/bitflip.sh"
# shellcheck source=selftests/lib/examples.sh
. "$(dirname "$0")/../lib/examples.sh"

memory=host

accounting() {
	echo "0 by devmem, $1 bounced"
}

notices_damage() {
	start_receiver receiver "$1"
	flip_bit_at $((MiB / 2))
	start_sender "$1" "$address"
	finish_with receiver 1
	expect_message receiver 'byte [0-9]+ arrived as 0x.., not 0x..$'
}

needs_the_secret() {
	start_receiver receiver write
	NETPATH_SECRET='some other secret altogether' start_sender write "$address"
	finish_with sender 1
	expect_message sender secret
}

# refuses STATUS REGEX ARG...
refuses() {
	start example "$BUILD/examples/write" "${@:3}"
	finish_with example "$1" 10
	expect_match "the message" "$(<"$tmp/example.err")" "$2"
}

refuses_bad_arguments() {
	refuses 2 '^usage: '
	refuses 2 '^usage: ' listen host 127.0.0.1:0
	refuses 2 '^usage: ' send host 127.0.0.1:0 127.0.0.1:0
	refuses 1 floppy recv floppy 127.0.0.1:0
	refuses 1 'no-port' recv host no-port
}

# prints EXAMPLE COUNT TEXT
prints() {
	start example "$BUILD/examples/$1" host "$tmp/kept" "$2"
	finish_with example 0
	expect_eq "the report of $1" "$(<"$tmp/example.out")" "$3"
}

loads_a_prefix() {
	prints stored_prefix 64 "loaded 0 blocks, and computed 4"
	prints stored_prefix 170 "loaded 4 blocks, and computed 6"
	prints stored_prefix 32 "loaded 2 blocks, and computed 0"
}

resumes() {
	prints resume 10 "restored 0 steps, and did 10"
	prints resume 25 "restored 10 steps, and did 15"
}

lost_report() {
	at_sender=(sh -c 'exec "$@" >/dev/full' -)
	start_receiver receiver write
	start_sender write "$address"
	finish_with sender 1
	expect_message sender "cannot write the result: No space left"
}

run_shared_cases
run_case "stored_prefix computes only what it has not stored" loads_a_prefix
run_case "resume goes on from its last checkpoint" resumes
for example in write kv_blocks lent_fragments weight_stream; do
	run_case "$example notices a damaged byte" notices_damage "$example"
done
run_case "a report that cannot be written is an error" lost_report
run_case "a wrong secret is refused" needs_the_secret
run_case "bad arguments are explained" refuses_bad_arguments
finish

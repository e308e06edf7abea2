# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# shellcheck disable=SC2154 # from command.sh and the suite
# The cases of examples/ that hold on every path. The suite sets $memory, and
# defines "accounting BYTES" to print how so many bytes are counted.

export NETPATH_SECRET='the secret of the examples'
MiB=$((1 << 20))

# start_receiver NAME EXAMPLE
start_receiver() {
	start "$1" "${at_receiver[@]}" "$BUILD/examples/$2" recv "$memory" "$host:$port"
	wait_until_listening "$1"
}

# start_sender EXAMPLE ADDR...
start_sender() {
	start sender "${at_sender[@]}" "$BUILD/examples/$1" send "$memory" "${@:2}"
}

# reports NAME VERB BYTES
reports() {
	finish_with "$1" 0
	expect_eq "the report of $1" "$(<"$tmp/$1.out")" "$2 $3 bytes: $(accounting "$3")"
}

# delivers EXAMPLE BYTES RECEIVERS
delivers() {
	local addresses=() i

	for ((i = 0; i < $3; i++)); do
		start_receiver "receiver$i" "$1"
		addresses+=("$address")
	done
	start_sender "$1" "${addresses[@]}"
	reports sender sent $(($2 * $3))
	for ((i = 0; i < $3; i++)); do
		reports "receiver$i" verified "$2"
	done
}

run_shared_cases() {
	run_case "write delivers its region" delivers write $((4 * MiB)) 1
	run_case "kv_blocks delivers a request" delivers kv_blocks $((6 * MiB)) 1
	run_case "lent_fragments consumes more than a pool" delivers lent_fragments $((24 * MiB)) 1
	run_case "weight_stream feeds three replicas" delivers weight_stream $((8 * MiB)) 3
}

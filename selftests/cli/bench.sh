#!/bin/bash
# SPDX-License-Identifier: MIT
# netpath bench on loopback.

# shellcheck source=selftests/lib/command.sh
. "$(dirname "$0")/../lib/command.sh"
# shellcheck source=selftests/lib/bench.sh
. "$(dirname "$0")/../lib/bench.sh"

# Some cases damage a byte at a known place in the one lane.
send_options+=(--lanes 1)
recv_options+=(--lanes 1)

accounting='.path == "tcp" and .devmem_bytes == 0 and .bounced_bytes == .bytes'

prints_text() {
	local end

	start_server
	start_client --verify --block 64K --region 1M --bytes 2M
	both_finish_with 0
	for end in client server; do
		expect_match "the report" "$(<"$tmp/$end.out")" '^2 writes of 16 x 64.0 KiB, .* 2.0 MiB in .*MB/s.*
path tcp: .*
latency in us: p50 [0-9.]+, p90 [0-9.]+, p99 [0-9.]+, p99.9 [0-9.]+, max [0-9.]+
CPU seconds per GiB: client [0-9.]+, server [0-9.]+
verified every byte'
	done
}

ignores_the_warm_up() {
	start_server
	flip_bit_at "$MiB"
	start_client --verify --region 2M --bytes 2M
	both_finish_with 0
}

checksums_transfers() {
	start_server
	flip_bit_at $((3 * MiB))
	start_client --checksum --region 2M --bytes 2M
	both_finish_with 1
	expect_message client checksum
}

bounds_the_region() {
	start_server --max-region 1M --json
	start_client --region 2M
	both_finish_with 1
	expect_message client "2.0 MiB exceeds the server's limit of 1.0 MiB.*--max-region"
	expect_json server '.errno == "E2BIG"'
}

outlives_mistakes() {
	start_server
	start_send /dev/null
	finish_with send 1
	expect_message send 'runs another command'
	start_client --no-cpu-map
	finish_with client 1
	expect_message client 'host memory always has a CPU mapping'
	start_client --region 1M --bytes 1M
	both_finish_with 0
}

# survives VICTIM SIGNAL SURVIVOR REGEX
survives() {
	local victim=${1}_pid

	start_server --timeout 1 --verbose
	start_client --timeout 1 --region 1M --bytes 100000G
	wait_for 30 grep -q 'lane 0' "$tmp/server.err"
	kill "-$2" "${!victim}"
	finish_with "$3" 1 10
	expect_match "the last message" "$(tail -n 1 "$tmp/$3.err")" "$4"
}

# refuses REGEX ARG...
refuses() {
	start bench "$netpath" bench "${@:2}"
	finish_with bench 2 10
	expect_message bench "$1"
}

refuses_bad_usage() {
	local to=127.0.0.1:0

	refuses 'either --listen ADDR or an ADDR'
	refuses 'either --listen ADDR or an ADDR' --listen $to $to
	refuses "block takes a size above 0.* not '0'" --block 0 $to
	refuses "bytes takes a size.* not '1X'" --bytes 1X $to
	refuses 'depth takes a number from 1 to 1024' --depth 1025 $to
	refuses 'raise --region or lower --block' --block 2M --region 1M $to
	refuses 'lower --batch or --depth' --block 1 --batch 16777216 --depth 2 $to
	refuses 'shuffles at most' --scatter --block 1 --region 1G $to
	refuses 'ask for less' --block 17179869183G --batch 2 $to
	refuses 'the client chooses the workload' --listen $to --verify
	refuses 'max-region goes with --listen' --max-region 1G $to
}

run_shared_cases
run_case "120,000 scattered blocks go in one call" measures \
	'.transfers == 1 and .bytes == 120000 * 64 and .region >= .bytes' \
	--block 64 --scatter --batch 120000 --region 8M
run_case "small blocks are batched by default, over several lanes" measures \
	'.batch == 1024 and .depth == 32 and .lanes == 3' --block 4K --region 8M --bytes 8M --lanes 3
run_case "the report is readable" prints_text
run_case "--verify fails both ends of a damaged write" notices_damage
run_case "--verify fails both ends of a damaged read" notices_damage --read --scatter --block 4K
run_case "--verify ignores damage to the warm-up" ignores_the_warm_up
run_case "--checksum fails a damaged transfer" checksums_transfers
run_case "the server bounds the region" bounds_the_region
run_case "the server outlives another command and a client's mistake" outlives_mistakes
run_case "the server gives up on a stopped client" survives client STOP server 'progress'
run_case "the client hears of an interrupted server" survives server TERM client 'interrupted by SIGTERM'
run_case "bad usage gets one message" refuses_bad_usage
finish

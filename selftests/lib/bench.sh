# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# shellcheck disable=SC2154 # from command.sh and the suite
# The cases of netpath bench that hold on every path. The suite sets $accounting
# to a jq condition on how the bytes of a run are counted.

# shellcheck source=selftests/lib/bitflip.sh
. "$(dirname "${BASH_SOURCE[0]}")/bitflip.sh"

MiB=$((1 << 20))

# start_server [OPTION...]
start_server() {
	start server "${at_receiver[@]}" "$netpath" bench --listen "$host:$port" \
		"${recv_options[@]}" "$@"
	wait_until_listening server
}

# start_client [OPTION...]
start_client() {
	start client "${at_sender[@]}" "$netpath" bench "${send_options[@]}" "$@" "$address"
}

both_finish_with() {
	finish_with client "$1"
	finish_with server "$1"
}

# measures CONDITION OPTION...: a verified run, of which both ends report the
# same figures, for which CONDITION holds.
measures() {
	start_server --json
	start_client --json --verify "${@:2}"
	both_finish_with 0
	# One run of jq, which is slow to start in the VM.
	printf '[%s, %s]' "$(<"$tmp/client.out")" "$(<"$tmp/server.out")" >"$tmp/both.out"
	expect_json both "map(del(.path_reason, .peer, .rx_page_size, .fragments, .tokens_held,
		.credit_stalls, .failovers, .resumptions)) | .[0] == .[1] and (.[0] | ($1) and ($accounting) and .verified and
		(.bytes_per_second * .seconds / .bytes - 1 | fabs) < 0.05 and
		.cpu_seconds_per_gib.client > 0 and .cpu_seconds_per_gib.server > 0 and
		([0, .latency_us[], .seconds * 1e6 + 1] | length == 7 and .[1] > 0 and . == sort))"
}

# The warm-up carries the first 2 MiB, and the timed part the next.
notices_damage() {
	start_server
	flip_bit_at $((3 * MiB))
	start_client --verify --region 2M --bytes 2M "$@"
	both_finish_with 1
	expect_message client 'verification failed: byte [0-9]+ of the destination is 0x'
	expect_message server 'verification failed: byte [0-9]+ of the destination is 0x'
}

run_shared_cases() {
	local operation options

	for operation in write read; do
		options=()
		[[ $operation == write ]] || options=(--read)
		run_case "${operation}s of large blocks leave the warm-up uncounted" measures \
			".operation == \"$operation\" and .bytes == 10 * $MiB and .transfers == 3" \
			"${options[@]}" --region 4M --bytes 10M
		run_case "scattered ${operation}s of odd blocks touch nothing else" measures \
			'.scatter and .bytes == 1500001 and .region == 2093567 and .transfers == 5' \
			"${options[@]}" --scatter --block 4097 --batch 90 --region 2M --bytes 1500001
	done
	# One at a time, the slower half of the transfers cannot outlast the run.
	run_case "one small block at a time measures latency" measures \
		'.transfers == 100 and .latency_us.p50 * 50 < .seconds * 1e6' \
		--block 4K --batch 1 --depth 1 --region 1M --bytes 400K
}

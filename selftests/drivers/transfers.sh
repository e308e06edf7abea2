#!/bin/bash
# SPDX-License-Identifier: MIT
# Transfers from BAR to BAR, on whichever driver the VM has.
# shellcheck source=selftests/lib/vm.sh
. selftests/lib/vm.sh
# shellcheck source=selftests/lib/bench.sh
. selftests/lib/bench.sh

path_options=(--path devmem --mem bar --pool 32M --timeout 30)
standard_mtu=1500 jumbo_mtu=9000
[[ $NETPATH_NIC != gve ]] || standard_mtu=1460 jumbo_mtu=8896

files=$(mktemp -d)
trap 'rm -rf "$files"' EXIT
random_file "$files/random" 16M
found=$(nic_state)

# at_end a|b COMMAND...
at_end() {
	ip netns exec "$@"
}

# Until the case ends.
set_mtu() {
	local end

	for end in a b; do
		defer ip -n $end link set sim0 mtu "$(at_end $end cat /sys/class/net/sim0/mtu)"
		ip -n $end link set sim0 mtu "$1"
	done
}

# These spare the start of jq, which is slow in the VM.
expect_no_bounce() {
	expect_match "the result of $1" "$(<"$tmp/$1.out")" '"bounced_bytes": ?0[,}]'
}

expect_silence() {
	expect_message "$1" '^$'
}

# bench OPTION...: a verified run, with nothing through host memory.
bench() {
	echo "bench $*"
	start_server --json "${path_options[@]}"
	start_client --json "${path_options[@]}" --verify "$@"
	both_finish_with 0
	expect_no_bounce client
	expect_no_bounce server
}

large_transfer() {
	bench --no-cpu-map --region 64M --bytes 64M
	expect_json client '.devmem_bytes == 67108864 and .verified'
	expect_nic_state "$found"
}

# scattered MTU TURN: the sizes are written and read in turn, so two calls try both with each.
scattered() {
	local block bytes read turn=$2

	set_mtu "$1"
	for block in 64 128 512 900 1000 1152 1536 4096 32768; do
		read=()
		((turn++ % 2 == 0)) || read=(--read)
		bytes=$((block < 4096 ? 512 * block : 2 * MiB))
		bench --scatter --block $block --region $bytes --bytes $bytes "${read[@]}"
	done
	expect_nic_state "$found"
}

# What IP has taken in at the receiver. Unlike a driver's counters, this survives a restart.
received_bytes() {
	local name fields

	while read -r name _ _ _ _ _ _ fields; do
		[[ $name != IpExt: ]] || received=${fields%% *}
	done <"/proc/$recv_pid/net/netstat"
}

has_received() {
	local received

	! has_exited "$recv_pid" || fail "the receiver has ended"
	received_bytes
	((received >= $1))
}

wait_until_moving() {
	local received

	received_bytes
	wait_for 30 has_received $((received + MiB / 4))
}

# Until release_sender, so that a transfer lasts as long as the case needs.
pace_sender() {
	at_end a tc qdisc replace dev sim0 root fq maxrate 8mbit
}

release_sender() {
	at_end a tc qdisc del dev sim0 root 2>/dev/null || true
}

# disturb FUNCTION...: call each while payload is flowing, and then let the rest go.
disturb() {
	local step

	for step; do
		wait_until_moving
		$step
	done
	wait_until_moving
	release_sender
	finish_with send 0
	finish_with recv 0
}

# survives PATH FUNCTION...
survives() {
	defer release_sender
	pace_sender
	start_recv "$tmp/received" "${path_options[@]}" --path "$1" --dev sim0
	start_send "$files/random" "${path_options[@]}" --path "$1" --dev sim0
	disturb "${@:2}"
	cmp "$files/random" "$tmp/received"
	expect_no_bounce send
	expect_no_bounce recv
	# An outage may cost connections, but must not be blamed on anything else.
	sed -i -E '/will be opened again|has been resumed/d' "$tmp/recv.err"
	expect_silence recv
	expect_nic_state "$found"
}

# flap a|b: for longer than a lane stalls before it suspects its pool.
flap() {
	at_end "$1" sh -c 'echo 1 >/proc/sys/net/ipv6/conf/sim0/keep_addr_on_down'
	defer ip -n "$1" link set sim0 up
	ip -n "$1" link set sim0 down
	sleep 1
	ip -n "$1" link set sim0 up
}

flap_sender() {
	flap a
}

flap_receiver() {
	flap b
}

unplug() {
	defer selftests/vm/nic-event plug
	selftests/vm/nic-event unplug
	sleep 1
	selftests/vm/nic-event plug
}

# resize a|b: to twice the size, and back.
resize() {
	local size

	size=$(at_end "$1" ethtool -g sim0 | awk '$1 == "RX:" { size = $2 } END { print size }')
	at_end "$1" ethtool -G sim0 rx $((2 * size))
	wait_until_moving
	at_end "$1" ethtool -G sim0 rx "$size"
}

resize_sender() {
	resize a
}

resize_receiver() {
	resize b
}

lose_everything() {
	at_end a tc qdisc replace dev sim0 root netem loss 100%
	sleep 1
	pace_sender
}

# A background job's input is /dev/null unless its own command redirects it.
exec_from() {
	exec "${@:2}" <"$1"
}

cat_is_listening() {
	! has_exited "$recv_pid" || fail "cat exited before it listened"
	[[ $(<"/proc/$recv_pid/net/tcp") =~ :$(printf %04X 5201)\ 0+:0000\ 0A ]]
}

cat_in_chunks() {
	local options=(cat -f sim0 -s "$host" -p 5201 --mem bar --timeout 30)

	head -c 3M "$files/random" >"$tmp/file"
	defer release_sender
	pace_sender
	start recv "${in_b[@]}" "$netpath" "${options[@]}" -l -L --pool 32M
	wait_for 30 cat_is_listening
	start send exec_from "$tmp/file" "${in_a[@]}" "$netpath" "${options[@]}" -z 128
	disturb flap_sender
	cmp "$tmp/file" "$tmp/recv.out"
	expect_nic_state "$found"
}

outages=(lose_everything flap_receiver flap_sender)
# simnic has no cable, but there each flap takes the peer's carrier away.
[[ $NETPATH_NIC == simnic ]] || outages+=(unplug)

run_case "64 MiB go from BAR to BAR" large_transfer
# CI tries both MTUs only on gve, which limits the fragments of a packet.
[[ $NETPATH_NIC != gve && -z ${NETPATH_LONG-} ]] ||
	run_case "scattered blocks arrive at the standard MTU" scattered $standard_mtu 0
run_case "scattered blocks arrive at the jumbo MTU" scattered $jumbo_mtu 1
run_case "devmem survives a stall, and a link flap at each end" survives devmem "${outages[@]}"
run_case "devmem survives a ring resize at each end" survives devmem resize_receiver resize_sender
run_case "auto does not take a link that is down for a dry pool" survives auto flap_receiver
run_case "cat sends in small chunks, and survives a link flap" cat_in_chunks
finish

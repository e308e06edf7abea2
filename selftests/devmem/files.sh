#!/bin/bash
# SPDX-License-Identifier: MIT
# Files arrive intact over devmem, however the NIC and the network behave.
# shellcheck source=selftests/lib/vm.sh
. selftests/lib/vm.sh

devmem=(--path devmem --mem bar --pool 4M)
large=$((13 * 1024 * 1024 + 1)) # over three times the pool
sizes=(0 1 4095 4097 "$large")
files=$(mktemp -d)
trap 'rm -rf "$files"' EXIT
for size in "${sizes[@]}"; do
	random_file "$files/$size" "$size"
done

# number NAME FIELD; jq is too slow under emulation to run for every file.
number() {
	[[ $(<"$tmp/$1.out") =~ \"$2\":\ ([0-9]+) ]] || fail "$1 printed no $2"
	value=${BASH_REMATCH[1]}
}

expect_number() {
	number "$1" "$2"
	expect_eq "$2 of $1" "$value" "$3"
}

expect_zero_copy() {
	expect_number "$1" devmem_bytes "$2"
	expect_number "$1" bounced_bytes 0
}

set_mtu() {
	ip -n a link set sim0 mtu "$1"
	ip -n b link set sim0 mtu "$1"
}

impair() {
	defer "${in_a[@]}" tc qdisc del dev sim0 root
	defer "${in_b[@]}" tc qdisc del dev sim0 root
	"${in_a[@]}" tc qdisc add dev sim0 root netem delay 1ms loss 2% reorder 20%
	"${in_b[@]}" tc qdisc add dev sim0 root netem loss 1%
}

# files_arrive HOST MTU MODE
files_arrive() {
	local size failures

	host=$1
	defer set_mtu 1500
	set_mtu "$2"
	[[ $3 != *uncoalesced* ]] || simnic_set coalesce 0
	[[ $3 != *packed* ]] || simnic_set pack 1
	[[ $3 != *split* ]] || simnic_set split_fail_every 7
	[[ $3 != *netem* ]] || impair
	failures=$(simnic_count alloc_fail)

	for size in "${sizes[@]}"; do
		# Each file costs seconds, however small. The large one ends in a short packet too.
		[[ ${NETPATH_LONG-} || $3 == coalesced || $size == "$large" ]] || continue
		send_file "$files/$size" "${devmem[@]}"
		expect_zero_copy send "$size"
		expect_number recv tokens_held 0
		[[ $3 == *split* ]] || expect_zero_copy recv "$size"
	done
	if [[ $3 == *split* ]]; then
		expect_json recv '.path == "devmem" and .bounced_bytes > 0 and .devmem_bytes > 0 and
			.bounced_bytes + .devmem_bytes == .bytes'
	fi
	[[ $3 != *netem* ]] ||
		expect_match "netem's counters" "$("${in_a[@]}" tc -s qdisc show dev sim0)" "dropped [1-9]"
	expect_eq "allocation failures" "$(simnic_count alloc_fail)" "$failures"
}

memory_kind() {
	send_file "$files/$large" --path devmem --mem "$1" --pool 8M --checksum
	expect_zero_copy send "$large"
	expect_zero_copy recv "$large"
}

a_directory() {
	local bytes=$((1 + 4095 + 4097 + large))

	start_recv "$tmp/received" "${devmem[@]}"
	start_send "$files" "${devmem[@]}"
	finish_with send 0
	finish_with recv 0
	diff -r "$files" "$tmp/received"
	expect_zero_copy send $bytes
	expect_zero_copy recv $bytes
}

# mixed SENDER_PATH RECEIVER_PATH
mixed() {
	local end

	send_options+=(--path "$1")
	recv_options+=(--path "$2")
	send_file "$files/$large" --mem bar --pool 4M
	for end in "send $1" "recv $2"; do
		expect_json "${end% *}" ".path == \"${end#* }\" and
			if .path == \"tcp\" then .bounced_bytes else .devmem_bytes end == .bytes and
			.devmem_bytes + .bounced_bytes == .bytes"
	done
}

# page_size POOL EXPECTED
page_size() {
	send_file "$files/$large" --mem dmaplane --dev sim0 --pool "$1"
	expect_json recv ".path == \"devmem\" and .rx_page_size == $2"
}

larger_than_the_bar() {
	local size=$((300 << 20))

	for _ in {1..24}; do
		cat "$files/$large"
	done | head -c $size >"$tmp/file"
	send_file "$tmp/file" --path devmem --mem bar
	expect_zero_copy recv $size
}

unprivileged_sender() {
	defer chmod "$(stat -c %a /dev/udmabuf)" /dev/udmabuf
	chmod 666 /dev/udmabuf
	chmod 755 "$files"
	at_sender+=(setpriv --reuid 65534 --regid 65534 --clear-groups)
	send_file "$files/$large" --path devmem --pool 4M
	expect_zero_copy send "$large"
}

# The receiver sees other addresses and ports than the sender uses, as behind NAT.
through_a_relay() {
	start_recv "$tmp/received" "${devmem[@]}" --dev sim0
	start relay "${in_a[@]}" socat -d -d TCP-LISTEN:7001,bind=127.0.0.1,fork,reuseaddr "TCP:$address"
	wait_for 30 grep -q "listening on" "$tmp/relay.err"
	address=127.0.0.1:7001
	start_send "$files/$large" --lanes 2
	finish_with send 0
	finish_with recv 0
	cmp "$files/$large" "$tmp/received"
	expect_zero_copy recv "$large"
}

# two_nics LANES OPTION...
two_nics() {
	local nic received

	defer selftests/vm/net-setup
	selftests/vm/net-setup 2
	send_file "$files/$large" "${devmem[@]}" --dev sim0,sim1 "${@:2}"
	expect_zero_copy send "$large"
	expect_zero_copy recv "$large"
	expect_number recv lanes "$1"
	for nic in sim0 sim1; do
		received=$("${in_b[@]}" cat /sys/class/net/$nic/statistics/rx_bytes)
		((received > large / 8)) || fail "$nic received only $received bytes"
	done
}

# Without NETPATH_LONG, each mode gets one of the four pairs of address and MTU, in turn.
turn=0
for mode in coalesced uncoalesced packed "uncoalesced, packed" "failed splits" netem; do
	for pair in 0 1 2 3; do
		[[ ${NETPATH_LONG-} || $pair == $((turn % 4)) ]] || continue
		mtu=$((pair < 2 ? 1500 : 9000))
		if ((pair % 2)); then
			run_case "files, IPv6, MTU $mtu, $mode" files_arrive '[2001:db8::2]' $mtu "$mode"
		else
			run_case "files, IPv4, MTU $mtu, $mode" files_arrive 192.0.2.2 $mtu "$mode"
		fi
	done
	turn=$((turn + 1))
done
run_long_case "files with every fault at once" \
	files_arrive 192.0.2.2 1500 "uncoalesced, packed, failed splits, netem"
for memory in udmabuf dmaplane dmaplane:1 bar:0; do
	run_case "$memory memory, with checksums" memory_kind $memory
done
run_case "a directory" a_directory
run_case "a plain sender feeds a devmem receiver" mixed tcp devmem
run_case "a devmem sender feeds a plain receiver" mixed devmem tcp
run_case "a small pool gets small pages" page_size 4M 4096
run_case "a larger pool buys credit" page_size 192M 4096
run_case "a pool with credit to spare gets larger pages" page_size 320M 8192
run_case "a file larger than the BAR streams through" larger_than_the_bar
run_case "one context uses two NICs" two_nics 2
run_case "and two queues on each" two_nics 4 --queues 2
run_case "lanes are steered behind address translation" through_a_relay
run_case "sending needs no privileges" unprivileged_sender
finish

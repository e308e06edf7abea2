#!/bin/bash
# SPDX-License-Identifier: MIT
# The commands on the rdma path, over Soft-RoCE.

# shellcheck source=selftests/lib/vm.sh
. "$(dirname "$0")/../lib/vm.sh"
# shellcheck source=selftests/lib/bench.sh
. "$(dirname "$0")/../lib/bench.sh"
# shellcheck source=selftests/lib/doctor.sh
. "$(dirname "$0")/../lib/doctor.sh"

setup=$(dirname "$0")/../vm/rdma-setup
send_options=(--no-auth --path rdma)
recv_options=("${send_options[@]}")
at_doctor=("${in_b[@]}")
accounting='.path == "rdma" and .devmem_bytes == 0'
size=$((3 * MiB + 7))
usual_path=devmem
[[ $NETPATH_NIC != virtio ]] || usual_path=tcp

# moves_file BOUNCED [OPTION...]
moves_file() {
	local end

	random_file "$tmp/file" $size
	send_file "$tmp/file" "${@:2}"
	for end in send recv; do
		expect_json $end "$accounting and .bytes == $size and .bounced_bytes == $1 and
			.seconds > 0 and (.path_reason | test(\"^rxe_[ab] on sim[01]\"))"
	done
}

moves_file_over_ipv6() {
	host='[2001:db8::2]'
	moves_file 0 --lanes 3 --traffic-class 104
	expect_json recv '.path_reason | test("in traffic class 104")'
}

measures_unmapped() {
	send_options+=(--no-cpu-map)
	recv_options+=(--no-cpu-map)
	measures ".bounced_bytes == 0 and .operation == \"read\"" --read --region 4M --bytes 6M
}

auto_never_picks_it() {
	send_options=(--no-auth --mem dmaplane)
	recv_options=("${send_options[@]}")
	random_file "$tmp/file" 100K
	send_file "$tmp/file" --pool 16M
	expect_json send ".path == \"$usual_path\""
}

# one_end_chooses SEND_PATH RECV_PATH WHO
one_end_chooses() {
	local end

	random_file "$tmp/file" 100K
	start_recv "$tmp/received" --path "$2"
	start_send "$tmp/file" --path "$1"
	for end in send recv; do
		finish_with $end 1 20
		expect_message $end "only the $3 end chose the rdma path; give both ends --path rdma"
	done
	[[ ! -e $tmp/received ]] || fail "a file appeared"
}

# refuses_to_listen REGEX ERRNO
refuses_to_listen() {
	start recv "${at_receiver[@]}" "$netpath" recv --listen "$host:0" --json \
		"${recv_options[@]}" "$tmp/received"
	finish_with recv 1 20
	expect_message recv "$1"
	expect_json recv ".errno == \"$2\""
}

# remove_device NAMESPACE, until the case ends
remove_device() {
	defer "$setup"
	ip netns exec "$1" rdma link delete "rxe_$1"
}

receiver_has_no_device() {
	remove_device b
	refuses_to_listen "sim0 has no RDMA device; .*'rdma link add rxe0 type rxe netdev sim0'" ENODEV
	doctor '0|1' --json sim0
	expect_report 'found("rdma"; "note"; "sim0 has no RDMA device => .*rdma link add")'
}

sender_has_no_device() {
	remove_device a
	random_file "$tmp/file" 100K
	start_recv "$tmp/received"
	start_send "$tmp/file"
	finish_with send 1 20
	finish_with recv 1 20
	expect_message send "sim[01] has no RDMA device"
	expect_message recv "the peer gave up: sim[01] has no RDMA device"
}

efa_is_ruled_out() {
	remove_device b
	# shellcheck disable=SC2016
	at_receiver+=(unshare --mount sh -c 'mount -t tmpfs none "$0" &&
		mkdir -p "$0/efa/0000:00:06.0" && exec "$@"' /sys/bus/pci/drivers)
	refuses_to_listen "the rdma path cannot use EFA, .*; use the tcp path" ENODEV
}

loopback_has_no_device() {
	host=127.0.0.1
	refuses_to_listen "a loopback address has no RDMA device; use the address of" ENODEV
}

unload_engine() {
	[[ ! -d /sys/module/dmaplane_rdma ]] || rmmod dmaplane_rdma 2>/dev/null
}

engine_is_missing() {
	defer sysctl -qw "kernel.modprobe=$(</proc/sys/kernel/modprobe)"
	sysctl -qw kernel.modprobe=/bin/false
	wait_for 10 unload_engine
	refuses_to_listen "the dmaplane_rdma module is missing; .*modprobe" EPROTONOSUPPORT
}

dmaplane_is_missing() {
	# shellcheck disable=SC2016
	at_receiver+=(unshare --mount sh -c 'mount -t tmpfs none /dev && exec "$@"' -)
	recv_options+=(--mem host)
	refuses_to_listen "the rdma path cannot open /dev/dmaplane: .*modprobe dmaplane" ENOENT
}

doctor_finds_the_device() {
	doctor '0|1' --json sim0
	expect_report 'found("rdma"; "ok"; "the rdma path can use")'
}

[[ -e /sys/class/infiniband/rxe_a ]] || trap '"$setup" off' EXIT
"$setup"
run_case "a file moves with no bounce, from dmaplane memory by default" moves_file 0 --checksum
run_case "a file moves over IPv6, on three lanes, in a traffic class" moves_file_over_ipv6
for memory in host udmabuf bar; do
	run_case "$memory memory is bounced and counted" moves_file $size --mem $memory
done
run_case "bench writes large blocks in place" measures '.bounced_bytes == 0' --region 4M --bytes 6M
run_case "bench reads memory that has no CPU mapping in place" measures_unmapped
run_case "auto never picks rdma" auto_never_picks_it
run_case "a sender that alone chose rdma fails both ends" one_end_chooses rdma tcp connecting
run_case "a receiver that alone chose rdma fails both ends" one_end_chooses auto rdma listening
run_case "a receiver without an RDMA device says so, as does doctor" receiver_has_no_device
run_case "a sender without an RDMA device tells both ends" sender_has_no_device
run_case "a host with EFA is not told to add Soft-RoCE" efa_is_ruled_out
run_case "a loopback address is refused" loopback_has_no_device
run_case "a missing RDMA engine is named" engine_is_missing
run_case "a missing /dev/dmaplane is named" dmaplane_is_missing
run_case "doctor finds the RDMA device" doctor_finds_the_device
finish

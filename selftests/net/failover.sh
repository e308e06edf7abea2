#!/bin/bash
# SPDX-License-Identifier: MIT
# Lanes and control connections that are lost, on the tcp path.
# shellcheck source=selftests/lib/hosts.sh
. "$(dirname "$0")/../lib/hosts.sh"
# shellcheck source=selftests/lib/failover.sh
. "$(dirname "$0")/../lib/failover.sh"

accounting='.path == "tcp"'
nics=(eth0 eth1)
send_options=(--dev 'eth0,eth1' --lanes 2 --timeout 10)
recv_options=("${send_options[@]}")

mute() {
	silence a "$1"
	silence b "$1"
}

unmute() {
	unsilence a "$1"
	unsilence b "$1"
}

# Only what b sends is lost.
half_mute() {
	silence a "$1"
}

half_unmute() {
	unsilence a "$1"
}

# shape NIC RATE
shape() {
	local name

	for name in a b; do
		tc -n $name qdisc replace dev "$1" root tbf rate "$2" burst 256k latency 50ms
	done
}

two_links() {
	hosts a b
	wire a eth0 192.0.2.1/24 b eth0 192.0.2.2/24
	wire a eth1 198.51.100.1/24 b eth1 198.51.100.2/24
	between a b 192.0.2.2
	shape eth0 200mbit
	shape eth1 200mbit
}

over_two_links() {
	two_links
	"$@"
}

# cut_connections HOST [FILTER...]
cut_connections() {
	on "$1" ss -HKt state established "${@:2}" >/dev/null
}

# Each byte of a file is written once, so none can be missing unseen.
file_outlives_resets() {
	local name

	random_file "$tmp/file" 40M
	start_recv "$tmp/received"
	start_send "$tmp/file"
	client_pid=$send_pid
	for name in a b a; do
		carries eth1 2
		cut_connections $name
	done
	finish_with send 0
	finish_with recv 0
	cmp "$tmp/file" "$tmp/received"
	expect_json send '.failovers >= 3 and .resumptions >= 3'
}

# As by a firewall whose rules are being reloaded.
rejected_briefly() {
	send_options=(--timeout 10)
	recv_options=(--timeout 10)
	start_server
	start_client --json --verify --block 256K --batch 1 --depth 2 --region 2M --bytes 16M
	carries eth0 2
	on b sh -c "nft 'table inet reload { chain input { type filter hook input priority 0;
		meta l4proto tcp reject with tcp reset; }; }'; sleep 0.3; nft delete table inet reload"
	both_finish_with 0
	expect_json client '.verified and .failovers + .resumptions > 0'
}

comes_up_with_one_lane() {
	mute eth1
	measures true --region 2M --bytes 4M
	expect_message client 'lane 1 to .* is down.*198.51.100.2.*no answer'
}

# The first transfer measures the links.
slow_link_holds_nothing_back() {
	shape eth0 800mbit
	shape eth1 16mbit
	measures '.bytes_per_second > 40e6' --block 8M --depth 1 --region 8M --bytes 96M
}

both_lost_for_good() {
	start_server --timeout 2
	start_client --timeout 2 --region 2M
	carries eth1 2
	mute eth0
	mute eth1
	finish_with client 1 4
	finish_with server 1 4
	expect_match "the message" "$(<"$tmp/client.err")" 'for 2 s'
}

# drop_large NIC...: small packets pass, so lanes open, and are lost again.
drop_large() {
	local nic

	for nic; do
		on b nft "table inet hole_$nic { chain input { type filter hook input priority 0;
			iifname $nic meta length > 1400 drop; }; }"
	done
}

one_mtu_black_hole() {
	drop_large eth1
	measures '.latency_us.max < 900e3' --block 256K --batch 1 --depth 4 --region 2M --bytes 72M
}

made_anew() {
	start_server
	start_client --verify --block 256K --batch 1 --depth 4 --region 2M --bytes 72M
	carries eth1 2
	ip -n a link delete eth1
	wire a eth1 198.51.100.1/24 b eth1 198.51.100.2/24
	carries eth1 4
	both_finish_with 0
}

mtu_black_hole() {
	drop_large eth0 eth1
	start_server --timeout 3
	start_client --timeout 3 --region 2M --block 1M --depth 1
	finish_with client 1 7
	finish_with server 1 4
	expect_match "the message" "$(<"$tmp/client.err")" 'no progress for 3 s.*went silent'
}

both_listen() {
	(($(on b ss -Htln | wc -l) >= 2))
}

balanced_over_replicas() {
	hosts a balancer b
	wire a eth0 192.0.2.1/24 balancer eth0 192.0.2.2/24
	wire balancer eth1 198.51.100.1/24 b eth0 198.51.100.2/24,198.51.100.3/24
	forward balancer
	ip -n b route add default via 198.51.100.1
	on balancer nft 'table ip nat { chain pre { type nat hook prerouting priority -100;
		dnat to numgen inc mod 2 map { 0 : 198.51.100.2, 1 : 198.51.100.3 }; }; }'
	start_on b one "$netpath" bench --listen 198.51.100.2:7000
	start_on b two "$netpath" bench --listen 198.51.100.3:7000
	wait_for 10 both_listen
	expect_failure 'load balancer takes it to another replica' \
		on a "$netpath" bench --region 2M --bytes 2M 192.0.2.2:7000
}

run_case "writes outlive the first NIC going down" \
	over_two_links loses_nic 0 take_down bring_back 72
run_case "reads outlive the first NIC going silent" \
	over_two_links loses_nic 0 mute unmute 72 --read
run_case "writes outlive the second NIC losing what comes back" \
	over_two_links loses_nic 1 half_mute half_unmute 72
run_case "reads outlive the second NIC going down" \
	over_two_links loses_nic 1 take_down bring_back 72 --read
run_case "a file outlives resets of all connections" over_two_links file_outlives_resets
run_case "a peer outlives a firewall that rejects for a moment" over_two_links rejected_briefly
run_case "a peer comes up with the lanes that work" over_two_links comes_up_with_one_lane
run_case "a NIC that drops large packets costs one pause" over_two_links one_mtu_black_hole
run_case "a NIC that is made anew is used again" over_two_links made_anew
run_case "a slow NIC does not hold back a fast one" over_two_links slow_link_holds_nothing_back
run_case "losing both NICs ends the peer by the deadline" over_two_links both_lost_for_good
run_case "so do lanes that are lost again and again" over_two_links mtu_black_hole
run_case "a lane that is balanced to another replica says so" balanced_over_replicas
finish

#!/bin/bash
# SPDX-License-Identifier: MIT
# Receiving on the port beneath a VLAN or a bond, and on two NICs that share a subnet.
# In a, a bridge stands for the switch:
#
#   a                            b
#   v5 - br0 -+- sim0 ----- sim0 -+- bond0 - v5
#             +- sim1 ----- sim1 -+

# shellcheck source=selftests/lib/agent.sh
. "$(dirname "$0")/../lib/agent.sh"
# shellcheck source=selftests/lib/doctor.sh
. "$(dirname "$0")/../lib/doctor.sh"
# shellcheck source=selftests/lib/nic.sh
. "$(dirname "$0")/../lib/nic.sh"

at_receiver=("${in_b[@]}")
at_doctor=("${in_b[@]}")
send_options=(--no-auth --lanes 1)
recv_options=(--no-auth --lanes 1 --mem udmabuf --pool 8M)
host=203.0.113.2

# in_namespace NAME COMMAND...: each is a line for ip.
in_namespace() {
	printf '%s\n' "${@:2}" | ip -n "$1" -batch -
}

# add_vlan NAMESPACE PARENT HOST
add_vlan() {
	defer ip -n "$1" link delete v5
	in_namespace "$1" "link add link $2 name v5 up type vlan id 5" \
		"address add 203.0.113.$3/24 dev v5"
}

add_vlans() {
	add_vlan a "$1" 1
	add_vlan b "$2" 2
}

# It stays for the cases that follow.
add_bond() {
	! ip -n b link show bond0 &>/dev/null || return 0
	in_namespace a 'link add br0 up type bridge' 'link set sim0 master br0' \
		'link set sim1 master br0' 'address flush dev sim0' 'address flush dev sim1' \
		'address add 192.0.2.1/24 dev br0'
	in_namespace b 'link add bond0 type bond mode active-backup miimon 50' \
		'address flush dev sim0' 'address flush dev sim1' \
		'link set sim0 down' 'link set sim1 down' \
		'link set sim0 master bond0' 'link set sim1 master bond0' \
		'link set bond0 up' 'address add 192.0.2.2/24 dev bond0'
	wait_for 10 turn_to sim0
}

turn_to() {
	ip -n b link set bond0 type bond active_slave "$1" 2>/dev/null
}

# received_on PORT OPTION...
received_on() {
	arrives_by_devmem "${@:2}"
	expect_json recv ".path_reason | startswith(\"$1 queue\")"
}

on_a_vlan() {
	local before

	add_vlans sim0 sim0
	before=$(nic_state)
	received_on sim0 --path devmem
	received_on sim0 --dev v5
	expect_nic_state "$before"
}

by_the_name_of_its_port() {
	add_vlans sim0 sim0
	defer ip -n a address add 192.0.2.1/24 dev sim0
	ip -n a address delete 192.0.2.1/24 dev sim0
	received_on sim0 --dev sim0
}

sending_is_ruled_out() {
	local cause='v5 is a VLAN, and the kernel cannot send with devmem TCP through one'

	add_vlans sim0 sim0
	random_file "$tmp/file" 1M
	start_recv /dev/null --path tcp
	start_send "$tmp/file" --path devmem --mem udmabuf --pool 8M
	finish_with send 1
	expect_message send "$cause"
	doctor 1 --json v5
	expect_report "found(\"driver\"; \"blocked\"; \"$cause\") and
		found(\"ports\"; \"ok\"; \"v5 receives on sim0\") and
		nic.send.blocked == [\"driver\"] and nic.receive.verdict == \"ready\""
}

on_a_bond() {
	add_bond
	host=192.0.2.2
	defer setup --undo bond0
	setup bond0
	expect_match "what setup says" "$(<"$tmp/setup.out")" \
		'^sim0 is set up.*sim1 is set up.*bond0 is a bond, and the kernel cannot send'
	turn_to sim1
	received_on sim1
}

through_the_agent() {
	add_bond
	add_vlans br0 bond0
	prepare_host
	start_agent --dev v5
	wait_for 10 turn_to sim0
	at_receiver+=("${as_worker[@]}")
	received_on sim0
	stop_agent
}

has_rules_on() {
	[[ $("${in_b[@]}" ethtool -n "$1") == *Filter:* ]]
}

has_no_rules() {
	! has_rules
}

follows_a_failover() {
	add_bond
	add_vlans br0 bond0
	random_file "$tmp/whole" 12M
	start_recv "$tmp/moved" --path devmem
	wait_for 10 turn_to sim0
	start_piped_send --timeout 60
	timeout 60 head -c 6M "$tmp/whole" >&8
	wait_for 20 has_rules
	turn_to sim1
	timeout 60 tail -c 6M "$tmp/whole" >&8
	wait_for 20 has_rules_on sim1
	wait_for 20 has_no_rules
	exec 8>&-
	finish_with send 0
	finish_with recv 0
	cmp "$tmp/whole" "$tmp/moved"
	expect_json recv '.path == "devmem" and .devmem_bytes > .bytes / 2'
}

other_modes_are_named() {
	defer ip -n b link delete bond1
	in_namespace b 'link add bond1 up type bond mode 802.3ad' "address add $host/24 dev bond1"
	refused 'bond1 is a bond that is not in active-backup mode'
}

# This also takes the bond apart.
on_one_subnet() {
	local namespace number=0

	add_bond
	in_namespace a 'link delete br0'
	in_namespace b 'link delete bond0'
	for namespace in a b; do
		ip netns exec $namespace sysctl -q net.ipv4.conf.all.{arp_ignore=1,arp_announce=2,rp_filter=2}
		in_namespace $namespace 'link set sim0 up' 'link set sim1 up' \
			"address add 192.0.2.$((++number))/24 dev sim0" \
			"address add 192.0.2.$((number + 2))/24 dev sim1"
	done
	ip -n b link set sim1 down
	start server "${in_b[@]}" "$netpath" bench --listen 192.0.2.2:0 --json --no-auth \
		"${devmem[@]}" --dev sim0,sim1 --lanes 2
	wait_until_listening server
	expect_message server 'sim1 is down, and will be set up for its first lane'
	ip -n b link set sim1 up
	start client "${in_a[@]}" "$netpath" bench --json --no-auth "${devmem[@]}" --dev sim0,sim1 \
		--lanes 2 --read --verify --region 4M --bytes 8M "$address"
	finish_with client 0
	finish_with server 0
	expect_zero_copy client server
	has_sent sim0
	has_sent sim1
}

has_sent() {
	(($("${in_b[@]}" cat "/sys/class/net/$1/statistics/tx_bytes") > 1 << 20))
}

modprobe -a 8021q bridge
modprobe bonding max_bonds=0
selftests/vm/net-setup 2
run_case "on a VLAN the port beneath receives with devmem" on_a_vlan
run_case "also if the port is what was named" by_the_name_of_its_port
run_case "the sender and the doctor say why a VLAN cannot send" sending_is_ruled_out
run_case "setup hands over a bond's ports, and the active one receives" on_a_bond
run_case "the agent serves a VLAN on a bond" through_the_agent
run_case "a lane follows its bond to the other port" follows_a_failover
run_case "a bond in another mode is named as the cause" other_modes_are_named
run_case "two NICs on one subnet both send, though one was down at first" on_one_subnet
selftests/vm/net-setup
finish

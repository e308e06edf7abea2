#!/bin/bash
# SPDX-License-Identifier: MIT
# netpath agent, with workers in a network namespace of their own:
#
#   namespace a          namespace b, the host          namespace pod
#   sim0 --------------- sim0 <- BPF -> netpath-N ----- np0 203.0.113.5 2001:db8:5::5
#
# shellcheck source=selftests/lib/agent.sh
. selftests/lib/agent.sh
# shellcheck source=selftests/lib/doctor.sh
. selftests/lib/doctor.sh

in_pod=(ip netns exec pod)
at_receiver=("${in_pod[@]}" "${as_worker[@]}")
host=203.0.113.5

make_pod() {
	prepare_host
	ip netns add pod
	defer ip netns delete pod
	ip -n a route add 203.0.113.0/24 via 192.0.2.2
	defer ip -n a route delete 203.0.113.0/24
	ip -n a route add 2001:db8:5::/64 via 2001:db8::2
	defer ip -n a route delete 2001:db8:5::/64
	start_agent --dev sim0
}

manage() {
	"${in_b[@]}" "$netpath" agent "$@"
}

attach() {
	manage attach --dev sim0 --address 203.0.113.5 --address 2001:db8:5::5 "$@" pod
}

receives_and_sends() {
	make_pod
	attach
	nic_is "bound=3 "
	transfer
	host='[2001:db8:5::5]'
	transfer
	at_doctor=("${at_receiver[@]}")
	doctor 0 --json np0
	expect_report 'found("driver"; "ok"; "leases") and nic.receive.verdict == "ready"'

	at_sender=("${at_receiver[@]}")
	at_receiver=("${in_a[@]}")
	for host in 192.0.2.1 '[2001:db8::1]'; do
		transfer
	done
	stop_agent
}

# pings NAMESPACE ADDRESS [OPTION...]
pings() {
	ip netns exec "$1" ping -q -c 1 -W 10 "${@:3}" "$2"
}

echo_requests_at_a() {
	# shellcheck disable=SC2016
	"${in_a[@]}" awk '$1 == "Icmp:" && !column { while ($++column != "InEchos"); next }
		$1 == "Icmp:" { print $column }' /proc/net/snmp
}

leaves_other_traffic_alone() {
	local requests

	make_pod
	attach
	random_file "$tmp/file" 1M
	at_receiver=("${in_b[@]}")
	for host in 192.0.2.2 '[2001:db8::2]'; do
		pings a "${host//[][]/}"
		send_file "$tmp/file" --path tcp --mem host
	done
	expect_eq "the packets that reached the pod" \
		"$("${in_pod[@]}" cat /sys/class/net/np0/statistics/rx_packets)" 0

	# The second request follows the first, so that one has had its chance by then.
	requests=$(echo_requests_at_a)
	ip -n pod address add 203.0.113.6 dev np0
	expect_failure "" pings pod 192.0.2.1 -I 203.0.113.6 -W 0.2
	pings pod 192.0.2.1 -I 203.0.113.5
	expect_eq "the requests that left the pod" $(($(echo_requests_at_a) - requests)) 1
	pings a 2001:db8:5::5
	stop_agent
}

attaches_and_detaches() {
	make_pod
	expect_failure "belongs to the host" manage attach --dev sim0 --address 192.0.2.2 pod
	expect_failure "too few free receive queues" attach --queues 4
	expect_failure "Permission denied" "${in_b[@]}" "${as_worker[@]}" "$netpath" agent detach pod
	expect_host_as_found

	attach --queues 2
	nic_is "bound=23 "
	begin_transfer victim 7
	begin_transfer survivor 8
	refusal "no free receive queue among the 2 that it leases"
	wait_for 30 nic_is "rules=2 "
	kill -KILL "${victim_recv_pid:?}"
	wait_for 30 nic_is "rules=1 "
	expect_failure "workers still receive" manage detach pod
	end_transfer 8
	finish_with survivor_recv 0
	cmp "$tmp/whole" "$tmp/survivor"
	expect_zero_copy survivor_recv
	exec 7>&-
	manage detach pod
	expect_host_as_found
	stop_agent
}

namespace_ends() {
	make_pod
	attach
	ip netns delete pod
	ip netns add pod
	wait_for 60 nic_is "^$before\$"
	stop_agent
}

agent_is_killed() {
	local leased

	make_pod
	attach
	leased=$(nic_state)
	kill_agent
	at_doctor=("${in_b[@]}")
	doctor '0|1' --fix sim0
	expect_eq "the state of a NIC with a lease" "$(nic_state)" "$leased"

	start_agent --dev sim0
	expect_host_as_found
	attach
	pings a 203.0.113.5
	stop_agent
}

run_case "a worker in a netkit namespace receives and sends, on IPv4 and IPv6" receives_and_sends
run_case "other traffic is untouched, and a forged source is dropped" leaves_other_traffic_alone
run_case "workers share the leases, which last until they are detached" attaches_and_detaches
run_case "a namespace that ends gives its queues back" namespace_ends
run_case "the next start deletes a killed agent's pairs" agent_is_killed
finish

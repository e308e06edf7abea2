#!/bin/bash
# SPDX-License-Identifier: MIT
# Losing one of two NICs, on the devmem path.
# shellcheck source=selftests/lib/agent.sh
. selftests/lib/agent.sh
# shellcheck source=selftests/lib/failover.sh
. selftests/lib/failover.sh

accounting='.path == "devmem" and .bounced_bytes == 0'
nics=(sim0 sim1)
at_receiver=("${in_b[@]}")
send_options=(--no-auth --path devmem --dev 'sim0,sim1' --lanes 2)
recv_options=("${send_options[@]}")

# impair NIC OPTION...: at a rate that makes a run outlast the case's steps.
impair() {
	local name

	for name in a b; do
		tc -n $name qdisc replace dev "$1" root netem rate 40mbit "${@:2}"
	done
}

mute() {
	impair "$1" loss 100%
}

unmute() {
	impair "$1" loss 0%
}

# All of a write lands, but its sender never hears so from TCP.
half_mute() {
	tc -n b qdisc replace dev "$1" root netem loss 100%
}

over_two_links() {
	defer selftests/vm/net-setup
	selftests/vm/net-setup 2
	unmute sim0
	unmute sim1
	"$@"
}

cut_far_end() {
	ip -n a link set "$1" down
}

# The route to the container went with the link.
mend_far_end() {
	ip -n a link set "$1" up
	ip -n a route add 203.0.113.6 via 198.51.100.2
}

# The server sends, has no privileges, and loses the second NIC's carrier.
worker_loses_carrier() {
	at_receiver+=("${as_worker[@]}")
	recv_options+=(--mem udmabuf --pool 8M)
	loses_nic 1 cut_far_end mend_far_end 64 --read
}

with_agent() {
	prepare_host
	start_agent --dev 'sim0,sim1'
	worker_loses_carrier
}

with_sysctl() {
	prepare_host
	"${in_b[@]}" sysctl -q net.ipv4.conf.all.arp_evict_nocarrier=0
	defer "${in_b[@]}" sysctl -q net.ipv4.conf.all.arp_evict_nocarrier=1
	recv_options=(--no-auth --dev 'sim0,sim1' --lanes 2)
	worker_loses_carrier
}

# The pause is then ARP's, but the lane comes back.
with_paused_agent() {
	prepare_host
	start_agent --dev 'sim0,sim1'
	at_receiver+=("${as_worker[@]}")
	start_server --mem udmabuf --pool 8M
	start_client --verify --block 256K --batch 1 --depth 4 --region 2M --bytes 48M --read
	carries sim1 3
	pause "$agent_pid"
	defer kill -CONT "$agent_pid"
	cut_far_end sim1
	wait_for 60 counts '.lanes_down > 0'
	mend_far_end sim1
	carries sim1 3
	kill -CONT "$agent_pid"
	both_finish_with 0
}

in_a_container() {
	local i address subnets=(192.0.2 198.51.100)

	prepare_host
	ip netns add pod
	defer ip netns delete pod
	start_agent --dev 'sim0,sim1'
	for i in 0 1; do
		address=203.0.113.$((5 + i))
		"${in_b[@]}" "$netpath" agent attach --dev sim$i --name np$i --address $address pod
		ip -n a route add $address via "${subnets[i]}.2"
	done
	ip -n pod route add 198.51.100.0/24 dev np1
	at_receiver=(ip netns exec pod)
	recv_options=(--no-auth --path devmem --dev 'np0,np1' --lanes 2)
	host=203.0.113.5
	worker_loses_carrier
}

run_case "writes outlive the first NIC going down" over_two_links loses_nic 0 take_down bring_back 96
run_case "reads outlive the first NIC going silent" over_two_links loses_nic 0 mute unmute 96 --read
run_case "writes outlive the second NIC losing what comes back" \
	over_two_links loses_nic 1 half_mute unmute 96
run_case "reads outlive the second NIC going down" \
	over_two_links loses_nic 1 take_down bring_back 96 --read
run_case "a worker that has the agent outlives a lost carrier" over_two_links with_agent
run_case "so does one in a container" over_two_links in_a_container
run_case "so does one on a host that keeps its neighbours" over_two_links with_sysctl
run_case "a paused agent keeps no lane down" over_two_links with_paused_agent
finish

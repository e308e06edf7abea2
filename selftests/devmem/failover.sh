#!/bin/bash
# SPDX-License-Identifier: MIT
# Losing one of two NICs, on the devmem path.
# shellcheck source=selftests/lib/vm.sh
. selftests/lib/vm.sh
# shellcheck source=selftests/lib/failover.sh
. selftests/lib/failover.sh

accounting='.path == "devmem" and .bounced_bytes == 0'
nics=(sim0 sim1)
send_options+=(--path devmem --dev 'sim0,sim1' --lanes 2)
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

run_case "writes outlive the first NIC going down" over_two_links loses_nic 0 take_down bring_back 96
run_case "reads outlive the first NIC going silent" over_two_links loses_nic 0 mute unmute 96 --read
run_case "writes outlive the second NIC losing what comes back" \
	over_two_links loses_nic 1 half_mute unmute 96
run_case "reads outlive the second NIC going down" \
	over_two_links loses_nic 1 take_down bring_back 96 --read
finish

#!/bin/bash
# SPDX-License-Identifier: MIT
# A served store and a standby on host b, and their client and primary on a, over two links.
# They have the default timeout and silence, and exit if a call fails or a byte is wrong.
# shellcheck source=selftests/lib/hosts.sh
. "$(dirname "$0")/../lib/hosts.sh"
# shellcheck source=selftests/lib/soak.sh
. "$(dirname "$0")/../lib/soak.sh"

patience=10
lasting=(server standby client primary)
# The figures reach the output although the case passes.
exec 5>&1

# start_service HOST NAME OPTION...
start_service() {
	start_on "$1" "$2" "$BUILD/selftests/soak/service" -i "${interfaces[$1]}" -p tcp "${@:3}" "$2"
	wait_for $patience has_said "$2" "listening on|connecting to"
}

declare -A interfaces=([a]='eth0,eth1' [b]='eth0,eth1')
silence_ms=0

# The links are slow enough that a fault nearly always meets bytes in flight.
two_links() {
	local name nic

	hosts a b
	wire a eth0 192.0.2.1/24 b eth0 192.0.2.2/24
	wire a eth1 198.51.100.1/24 b eth1 198.51.100.2/24
	for name in a b; do
		for nic in eth0 eth1; do
			tc -n $name qdisc replace dev $nic root tbf rate 200mbit burst 64k latency 50ms
		done
	done
}

start_store() {
	start_service b server -l 192.0.2.2:7100 -f "$tmp/store"
	start_service a client -c 192.0.2.2:7100
}

start_checkpoints() {
	start_service b standby -l 192.0.2.2:7200 -f "$tmp/log" -w 20 -s $silence_ms
	start_service a primary -c 192.0.2.2:7200
}

with_services() {
	two_links
	start_store
	start_checkpoints
	go_on client primary standby
	"$@"
}

take_down() {
	ip -n a link set "$1" down
}

mute() {
	silence a "$1"
	silence b "$1"
}

rest_or_go_on() {
	signal USR1 client
	signal USR1 primary
	ask client primary
}

all_show() {
	local name

	for name in "${lasting[@]}"; do
		wait_for $patience shows "$name" "$@"
	done
}

# The standby has all that was committed, and the primary's leave is the first that it reports.
finish_in_order() {
	local value

	rest_or_go_on
	figure primary epoch
	signal TERM primary
	finish_with primary 0
	finish_with standby 0
	expect_match "what the standby said" "$(<"$tmp/standby.err")" \
		"has closed its checkpointer.*took over at epoch $value\$"
}

# loses_nic NIC FAULT [idle]: eth0 has the control connections too.
loses_nic() {
	[[ -z ${3-} ]] || rest_or_go_on
	"$2" "$1"
	if [[ ${3-} ]]; then
		# Longer than the standby would wait.
		sleep 1.3
		rest_or_go_on
	fi
	go_on client primary standby
	if [[ $1 == eth0 ]]; then
		all_show resumptions '> 0'
	else
		all_show failovers '> 0'
	fi
	finish_in_order
}

short_silence_outlives_nic() {
	silence_ms=100
	with_services loses_nic eth0 mute
}

outlive_resets() {
	local name count=0

	for name in a b; do
		on $name ss -HKt state established >/dev/null
		all_show resumptions "> $((count++))"
		go_on client primary standby
	done
	finish_in_order
}

now_ms() {
	echo $((${EPOCHREALTIME/[.,]/} / 1000))
}

# primary_is_found SIGNAL REGEX LEAST_MS MOST_MS: the standby then takes over, and compares.
primary_is_found() {
	local lasting=(standby primary) began took

	two_links
	start_checkpoints
	go_on primary standby
	signal USR1 primary
	ask primary
	began=$(now_ms)
	signal "$1" primary
	wait_for $patience has_said standby "the primary is gone"
	took=$(($(now_ms) - began))
	finish_with standby 0
	expect_match "what the standby said" "$(<"$tmp/standby.err")" "$2.*took over"
	((took >= $3 && took < $4)) || fail "that took $took ms"
	echo "# found after $took ms" >&5
}

# Only the primary has a second NIC, and the standby has to know.
stopped_primary_is_found() {
	interfaces[b]=eth0
	primary_is_found STOP 'silent for 1[0-9]{3} ms' 800 3000
}

killed_client_holds_up_nobody() {
	local lasting=(server client)

	two_links
	start_store
	go_on client
	signal KILL client
	finish_with client 137
	start_service a client -c 192.0.2.2:7100
	go_on client
	wait_for 3 shows server peers '== 1'
}

for state in '' idle; do
	when=${state:+while idle}
	for nic in eth0 eth1; do
		run_case "both outlive $nic going down ${when:-at work}" \
			with_services loses_nic $nic take_down $state
		run_case "both outlive $nic going silent ${when:-at work}" \
			with_services loses_nic $nic mute $state
	done
done
run_case "so does a standby with a short silence" short_silence_outlives_nic
run_case "both outlive resets of all connections" with_services outlive_resets
run_case "a killed primary is found before the core gives it up" \
	primary_is_found KILL 'may have been killed' 0 900
run_case "a stopped primary is given the time to change NICs" stopped_primary_is_found
run_case "a killed client is dropped, and the next one served" killed_client_holds_up_nobody
finish

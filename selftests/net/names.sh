#!/bin/bash
# SPDX-License-Identifier: MIT
# Host names, with several addresses and with a name server that does not answer.
# shellcheck source=selftests/lib/exported.sh
. "$(dirname "$0")/../lib/exported.sh"

# Resolvers prefer the IPv6 address of "peer".
dual_stack() {
	hosts a b
	wire a eth0 192.0.2.1/24,2001:db8::1/64 b eth0 192.0.2.2/24,2001:db8::2/64
	add_name peer 2001:db8::2 192.0.2.2
	random_file "$tmp/file" 1M
}

silent_addresses() {
	dual_stack
	add_name peer 2001:db8::{3..9}
	mute b meta nfproto ipv6
	between a b 192.0.2.2
	start_recv "$tmp/received"
	address=peer:${address##*:}
	start_send "$tmp/file" --timeout 1.5
	finish_with send 0
	finish_with recv 0
	cmp "$tmp/file" "$tmp/received"
}

stopped_listener() {
	dual_stack
	serve_on b stopped '[2001:db8::2]:7000'
	pause "${stopped_pid:?}"
	serve_on b server 192.0.2.2:7000 ADVERTISE=peer
	reads_from a server peer:7000
}

connections_are() {
	[[ $(on "$1" ss -Htn state established | wc -l) == "$2" ]]
}

# The listener answers both attempts at once.
no_stray_peer() {
	dual_stack
	serve_on b server peer:7000
	pause "${server_pid:?}"
	start_on a reader "$exported" read "$tmp/server.ticket"
	wait_for 10 connections_are a 2
	kill -CONT "$server_pid"
	finish_with reader 0
	expect_peers server 1
}

answer_beats_silence() {
	dual_stack
	mute b meta nfproto ipv6
	serve_on b server 192.0.2.2:7000 NETPATH_SECRET=another
	expect_failure "different secrets" on a "$netpath" send "$tmp/file" peer:7000
}

listens_on_all() {
	local ip

	dual_stack
	add_name peer 192.0.2.77 192.0.2.2
	between a b peer
	for ip in 192.0.2.2 '[2001:db8::2]'; do
		start_recv "$tmp/received"
		port=${address##*:}
		expect_eq "the announcement" "$(<"$tmp/recv.err")" \
			"netpath: listening on [2001:db8::2]:$port and 192.0.2.2:$port"
		address=$ip:$port port=0
		start_send "$tmp/file"
		finish_with send 0
		finish_with recv 0
	done
}

one_family_off() {
	hosts a
	on a sysctl -q net.ipv6.conf.lo.disable_ipv6=1
	serve_on a server localhost:7000
	reads_from a server 127.0.0.1:7000
}

taken_at_one_address() {
	dual_stack
	serve_on b other 192.0.2.2:7000
	expect_failure "192.0.2.2:7000: Address already in use" \
		on b "$netpath" recv --listen peer:7000 "$tmp/received"
}

exposure() {
	dual_stack
	add_name mixed ::1 192.0.2.2
	expect_failure "anyone could connect to 192.0.2.2" \
		on b env -u NETPATH_SECRET "$netpath" recv --listen mixed:0 "$tmp/received"
}

# Each look-up would take a minute.
silent_name_server() {
	hosts a
	mute a udp dport 53
	export RES_OPTIONS=timeout:30
}

slow_names_delay_nothing() {
	silent_name_server
	serve_on a server 127.0.0.1:0
	start_on a reader "$exported" read "$tmp/server.ticket" worker-{1..32}.test:7000
	finish_with reader 0 10
}

slow_name_times_out() {
	silent_name_server
	start_on a send "$netpath" send --timeout 0.2 /dev/null worker.test:7000
	finish_with send 1 10
	expect_message send "no answer for 0.2 s"
}

asks_name_server() {
	[[ $(on a ss -Hun dport 53) ]]
}

slow_name_is_interrupted() {
	silent_name_server
	start_on a recv "$netpath" recv --listen worker.test:7000 "$tmp/received"
	wait_for 10 asks_name_server
	kill -TERM "$recv_pid"
	finish_with recv 1 5
	expect_message recv "interrupted by SIGTERM"
}

run_case "silent addresses of a name do not use up the deadline" silent_addresses
run_case "nor does one that connects and then says nothing" stopped_listener
run_case "two addresses of one listener make one peer" no_stray_peer
run_case "a refusal by one address is reported although another is silent" answer_beats_silence
run_case "a listener takes all of its name's addresses that it has, on one port" listens_on_all
run_case "localhost works without IPv6" one_family_off
run_case "a port that is taken at one address is an error" taken_at_one_address
run_case "no address of a name is exposed without a secret" exposure
run_case "a silent name server delays no other peer, and no exit" slow_names_delay_nothing
run_case "a look-up counts against the timeout" slow_name_times_out
run_case "a signal ends a listener's look-up" slow_name_is_interrupted
finish

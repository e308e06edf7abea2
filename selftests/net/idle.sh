#!/bin/bash
# SPDX-License-Identifier: MIT
# Peers with nothing to say: firewalls that forget them, and hosts that vanish.
# shellcheck source=selftests/lib/hosts.sh
. "$(dirname "$0")/../lib/hosts.sh"

has_read() {
	(($(bytes_through b eth0 rx) >= $1 << 20))
}

# start_idle_send TIMEOUT: the lanes are up, and the sender waits for its pipe.
start_idle_send() {
	hosts a wall b
	wire a eth0 192.0.2.1/24 wall eth0 192.0.2.254/24
	wire b eth0 198.51.100.1/24 wall eth1 198.51.100.254/24
	ip -n a route add default via 192.0.2.254
	ip -n b route add default via 198.51.100.254
	forward wall
	on wall nft 'table ip wall { chain forward { type filter hook forward priority 0; policy drop;
		ct state established accept; ct state new tcp flags syn accept; }; }'
	on wall sysctl -q net.netfilter.nf_conntrack_tcp_loose=0 \
		net.netfilter.nf_conntrack_tcp_timeout_established="$2"
	between a b 198.51.100.1
	random_file "$tmp/half" 16M
	start_recv "$tmp/received" --timeout "$1"
	start_piped_send --timeout "$1"
	cat "$tmp/half" >&8
	wait_for 10 has_read 8
}

# pauses TIMEOUT LIMIT SECONDS CONDITION
pauses() {
	start_idle_send "$1" "$2"
	sleep "$3"
	cat "$tmp/half" >&8
	exec 8>&-
	finish_with send 0
	finish_with recv 0
	cat "$tmp/half" "$tmp/half" | cmp - "$tmp/received"
	expect_json send "$4"
}

host_vanishes() {
	start_idle_send 2 600
	silence wall eth0
	finish_with recv 1 3
}

run_case "keepalives hold a firewall open" pauses 2 2 3 '.failovers + .resumptions == 0'
run_case "what a hastier firewall forgets is opened again" pauses 30 1 2 '.failovers > 0'
run_case "an end that waits learns by the deadline that the other host is gone" host_vanishes
finish

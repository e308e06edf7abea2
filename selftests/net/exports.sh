#!/bin/bash
# SPDX-License-Identifier: MIT
# Whatever a listener exports or prints can be connected to: a wildcard, link-local, behind NAT.
# shellcheck source=selftests/lib/exported.sh
. "$(dirname "$0")/../lib/exported.sh"

pods() {
	hosts a b
	wire a eth0 192.0.2.1/24 b eth0 192.0.2.2/24
	random_file "$tmp/file" 1M
}

# wildcard HOST [VARIABLE=VALUE...]
wildcard() {
	pods
	serve_on b server "$1:7000" "${@:2}"
	reads_from a server 192.0.2.2:7000
	between a b "$1"
	send_file "$tmp/file"
}

only_loopback() {
	hosts a
	serve_on a server 0.0.0.0:7000
	reads_from a server 127.0.0.1:7000
}

# Both hosts have a bridge for containers, with the same address, and use the same port.
same_address_on_both() {
	local name

	hosts a b
	for name in a b; do
		wire $name docker0 172.17.0.1/16 $name container -
	done
	wire a eth0 192.0.2.1/24 b eth0 192.0.2.2/24
	serve_on a neighbour 0.0.0.0:7000
	serve_on b server 0.0.0.0:7000
	expect_eq "the first address" "$address" 172.17.0.1:7000
	reads_from a server 192.0.2.2:7000
	expect_peers neighbour 0
	expect_peers server 1
}

restarted() {
	pods
	serve_on b first 0.0.0.0:7000
	kill "${first_pid:?}"
	finish_with first 143
	serve_on b second 0.0.0.0:7000
	expect_failure ": the peer has restarted" on a "$exported" read "$tmp/first.ticket"
	expect_peers second 0
}

# link_local HOST INTERFACE IP: its only address.
link_local() {
	ip -n "$1" address flush dev "$2"
	ip -n "$1" address add "$3/64" dev "$2"
}

# The ends have different names and indexes for their link, and a has another before it.
one_link() {
	hosts a b c
	wire a other - c eth0 -
	wire a left - b right -
	link_local b right fe80::2
	random_file "$tmp/file" 1M
}

# link_local_listener HOST [VARIABLE=VALUE...]
link_local_listener() {
	one_link
	serve_on b server "$1:7000" "${@:2}"
	expect_eq "the address" "$address" '[fe80::2]:7000'
	reads_from a server '[fe80::2%left]:7000'
	reads_from b server '[fe80::2%right]:7000'
	between a b "$1"
	send_file "$tmp/file"
}

typed_scope() {
	one_link
	between a b '[fe80::2%right]'
	start_recv "$tmp/received" --dev right
	port=${address##*:}
	expect_failure "name an interface of this host" \
		on a "$netpath" send "$tmp/file" "[fe80::2%right]:$port"
	address="[fe80::2%left]:$port"
	start_send "$tmp/file" --dev other,left
	finish_with send 0
	finish_with recv 0
	cmp "$tmp/file" "$tmp/received"
}

# both_carry INTERFACE...: of a, in a transfer to $address.
both_carry() {
	local name

	on a "$netpath" bench --dev "$1,$2" --lanes 2 --bytes 64M --region 16M --verify "$address"
	for name; do
		(($(bytes_through a "$name" tx) > 1 << 20)) || fail "$name carried no payload"
	done
}

two_links() {
	hosts a b
	wire a a0 - b b0 -
	wire a a1 - b b1 -
	link_local b b0 fe80::2
	link_local b b1 fe80::3
	start_on b server "$netpath" bench --listen '[fe80::3]:0' --dev b0,b1
	wait_until_listening server
	both_carry a1 a0
}

# a --- router --- b, which has a second, private NIC. The router takes port 80 to b's 7000, and
# leaves other ports as they are. It drops what is sent to a private address.
nat() {
	hosts a router b c
	wire a eth0 198.51.100.2/24 router outside 198.51.100.1/24
	wire b eth0 10.0.0.5/24 router inside 10.0.0.1/24
	wire b eth1 10.0.1.5/24 "${1:-c}" eth1 10.0.1.6/24
	ip -n a route add default via 198.51.100.1
	ip -n b route add default via 10.0.0.1
	forward router
	on router nft 'table ip nat { chain input { type nat hook prerouting priority -100;
		ip daddr 10.0.0.0/8 drop
		ip daddr 203.0.113.9 tcp dport 80 dnat to 10.0.0.5:7000
		ip daddr 203.0.113.9 dnat to 10.0.0.5; }; }'
}

# floating LISTEN ADVERTISE REACHED [VARIABLE=VALUE...]
floating() {
	nat
	add_name public 203.0.113.9
	serve_on b server "$1" ADVERTISE="$2" "${@:4}"
	expect_eq "the address" "$address" "$3"
	reads_from a server "$3"
	reads_from a server "$3" INTERFACES=eth0
}

commands_advertise() {
	nat
	random_file "$tmp/file" 1M
	between a b 0.0.0.0
	recv_options=(--advertise 203.0.113.9 --dev 'eth0,eth1')
	send_file "$tmp/file" --lanes 4

	start_on b store "$netpath" store serve --dir "$tmp/store" --capacity 8M \
		--listen 10.0.0.5:0 --advertise 203.0.113.9
	wait_until_listening store
	on a "$netpath" store put --connect "$address" block "$tmp/file"
	on a "$netpath" store get --connect "$address" block "$tmp/copy"
	cmp "$tmp/file" "$tmp/copy"

	expect_failure "--advertise takes the HOST" \
		on b "$netpath" recv --listen 0.0.0.0:0 --advertise 0.0.0.0 "$tmp/received"
}

shared_fabric() {
	nat a
	start_on b server "$netpath" bench --listen 10.0.0.5:0 --dev eth0,eth1 --advertise 203.0.113.9
	wait_until_listening server
	both_carry eth0 eth1
}

run_case "0.0.0.0 hands out the host's address" wildcard 0.0.0.0
run_case "so does [::], on IPv4" wildcard '[::]'
run_case "and 0.0.0.0 with a named interface" wildcard 0.0.0.0 INTERFACES=eth0
run_case "a host with no other address hands out loopback" only_loopback
run_case "another process at one of the addresses is passed over" same_address_on_both
run_case "a restarted process refuses the old address" restarted
run_case "a link-local address is found from any host" link_local_listener '[fe80::2%right]'
run_case "a listener finds the link of its address" link_local_listener '[fe80::2]'
run_case "[::] hands out a link-local address if there is no other" link_local_listener '[::]'
run_case "a typed scope is the connecting host's" typed_scope
run_case "two links with only link-local addresses both carry payload" two_links
run_case "a floating address is advertised" floating 10.0.0.5:7000 203.0.113.9 203.0.113.9:7000
run_case "so are a name and a port" floating 0.0.0.0:7000 public:80 public:80
run_case "lanes pass NAT although interfaces are named" \
	floating 10.0.0.5:7000 203.0.113.9:80 203.0.113.9:80 INTERFACES=eth1,eth0
run_case "also if only the private one is" \
	floating 10.0.0.5:7000 203.0.113.9:80 203.0.113.9:80 INTERFACES=eth1
run_case "the commands and the store advertise" commands_advertise
run_case "a subnet that both ends name is used beside NAT" shared_fabric
finish

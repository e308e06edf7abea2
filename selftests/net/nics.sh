#!/bin/bash
# SPDX-License-Identifier: MIT
# Which NIC a lane uses, where the routing table would choose another.
# shellcheck source=selftests/lib/hosts.sh
. "$(dirname "$0")/../lib/hosts.sh"
# shellcheck source=selftests/lib/bench.sh
. "$(dirname "$0")/../lib/bench.sh"
# shellcheck source=selftests/lib/doctor.sh
. "$(dirname "$0")/../lib/doctor.sh"

accounting='.path == "tcp"'
send_options=(--dev 'eth0,eth1' --lanes 2 --timeout 5)
recv_options=("${send_options[@]}")

# configure HOST SETTING...: for all of its IPv4 interfaces.
configure() {
	local setting

	for setting in "${@:2}"; do
		on "$1" sysctl -q net.ipv4.conf.{all,eth0,eth1}."$setting"
	done
}

# one_subnet PREFIX LENGTH: a has the addresses 1 and 2, and b has 3 and 4.
one_subnet() {
	hosts a b
	switch s
	plug a eth0 "${1}1/$2" s
	plug a eth1 "${1}2/$2" s
	plug b eth0 "${1}3/$2" s
	plug b eth1 "${1}4/$2" s
	configure a arp_ignore=1 arp_announce=2 rp_filter=2
	configure b arp_ignore=1 arp_announce=2 rp_filter=2
	between a b "${1}3"
	[[ $1 != *:* ]] || host=[$host]
}

# two_subnets PREFIX PREFIX LENGTH
two_subnets() {
	hosts a b
	wire a eth0 "${1}1/$3" b eth0 "${1}2/$3"
	wire a eth1 "${2}1/$3" b eth1 "${2}2/$3"
	between a b "${1}2"
	[[ $1 != *:* ]] || host=[$host]
}

# carried HOST INTERFACE rx|tx
carried() {
	(($(bytes_through "$@") > 2 * MiB)) || fail "$2 of $1 has no $3 payload"
}

carried_nothing() {
	(($(bytes_through "$@") < MiB)) || fail "$2 of $1 has $3 payload"
}

all_carried() {
	local where

	for where in {a,b}\ eth{0,1}\ {rx,tx}; do
		# shellcheck disable=SC2086 # three words
		carried $where
	done
}

both_ways() {
	measures true --bytes 16M --region 8M
	measures true --bytes 16M --region 8M --read
}

both_carry() {
	one_subnet "$@"
	both_ways
	all_carried
	expect_message server '^$'
	expect_message client '^$'
}

on_a_wildcard() {
	one_subnet 192.0.2. 24
	host=0.0.0.0
	start_server
	address=192.0.2.4:${address##*:}
	start_client --verify --bytes 16M --region 8M --read
	both_finish_with 0
	carried b eth0 tx
	carried b eth1 tx
}

# Only the listener has IPv6.
on_both_families() {
	two_subnets 192.0.2. 198.51.100. 24
	bring_up b eth0 2001:db8::2/64
	bring_up b eth1 2001:db8:1::2/64
	host='[::]'
	start_server
	address=192.0.2.2:${address##*:}
	start_client --verify --bytes 16M --region 8M
	both_finish_with 0
	carried b eth1 rx
}

second_alone() {
	one_subnet 192.0.2. 24
	ip -n s link set b-eth0 nomaster
	host=192.0.2.4
	send_options=(--timeout 5)
	recv_options=(--dev eth1)
	both_ways
	carried_nothing b eth0 tx
}

# beyond_router PREFIX PREFIX PREFIX LENGTH: c is on the second subnet, behind the router r.
# The third joins r to b's eth2.
beyond_router() {
	one_subnet "$1" "$4"
	hosts r c
	forward r
	plug r eth0 "${1}9/$4" s
	wire r eth1 "${2}9/$4" c eth0 "${2}1/$4"
	wire r eth2 "${3}9/$4" b eth2 "${3}1/$4"
	on r sysctl -q net.ipv4.conf.all.rp_filter=2
	ip -n c route add default via "${2}9"
	at_sender=(ip netns exec c)
	send_options=(--timeout 5)
}

# As where only a management NIC has a gateway.
answered_by_a_third() {
	beyond_router "$@"
	ip -n b route add default via "${3}9"
	both_ways
	carried b eth2 tx
	expect_message server 'came in on eth[01], but its payload leaves by eth2'
}

# routed_to_the_second metrics|multipath, and the arguments of beyond_router
routed_to_the_second() {
	beyond_router "${@:2}"
	if [[ $1 == multipath ]]; then
		ip -n b route add default nexthop via "${2}9" dev eth0 weight 255 \
			nexthop via "${2}9" dev eth1
	else
		ip -n b route add "${3}0/$5" via "${2}9" dev eth0 metric 1
		ip -n b route add "${3}0/$5" via "${2}9" dev eth1 metric 2
	fi
	ip -n s link set b-eth0 nomaster
	host=${2}4
	[[ $2 != *:* ]] || host=[$host]
	recv_options=(--dev eth1)
	measures true --bytes 16M --region 8M
}

# routes_change COMMAND...: while b listens, with a gateway on eth0 at first.
routes_change() {
	beyond_router "${ipv4[@]}"
	ip -n b route add default via 192.0.2.9 dev eth0 metric 1
	ip -n b route add default via 203.0.113.9 metric 3
	host=0.0.0.0
	start_server
	"$@"
	# Nothing shows when the listener has caught up, which takes it 20 ms.
	sleep 0.5
	address=$host:${address##*:}
	start_client --verify --bytes 4M --region 2M
	both_finish_with 0
}

# That takes its routes away, and sends no message about them.
first_flaps() {
	ip -n b link set eth0 down
	ip -n b link set eth0 up
	wait_for 5 is_running b eth0
	host=192.0.2.3
}

second_gets_many_routes() {
	local i

	for i in {0..49}; do
		echo "route add 198.18.$i.0/24 via 192.0.2.9 dev eth1"
	done | ip -n b -batch -
	ip -n b route add 198.51.100.0/24 via 192.0.2.9 dev eth0 metric 1
	ip -n b route add 198.51.100.0/24 via 192.0.2.9 dev eth1 metric 2
	ip -n s link set b-eth0 nomaster
	host=192.0.2.4
}

on_one_host() {
	one_subnet 192.0.2. 24
	between b b 192.0.2.4
	both_ways
}

# setting_is_named REGEX SETTING...
setting_is_named() {
	local words

	one_subnet 192.0.2. 24
	configure b "${@:2}"
	at_doctor=(ip netns exec b)
	doctor 1 --json eth1
	expect_report "found(\"subnet\"; \"slow\"; \"eth1 shares a subnet with eth0.*$1\")"
	start_server
	expect_message server "shares a subnet with .*$1"
	[[ $(<"$tmp/server.err") =~ run\ \'([^\']+)\' ]]
	read -ra words <<<"${BASH_REMATCH[1]}"
	kill "${server_pid:?}"
	on b "${words[@]}" >/dev/null
	doctor 1 --json eth1
	expect_report 'found("subnet"; "ok"; "")'
	both_ways
	all_carried
}

despite_flux() {
	one_subnet 192.0.2. 24
	configure a arp_ignore=0 arp_announce=0
	configure b arp_ignore=0 arp_announce=0
	both_ways
}

with_source_routing() {
	one_subnet 192.0.2. 24
	configure b arp_ignore=0 arp_filter=1 rp_filter=1
	ip -n b route add 192.0.2.0/24 dev eth1 table 101
	ip -n b rule add from 192.0.2.4 table 101
	both_ways
	all_carried
	expect_message server '^$'
}

# bound_lanes HOST: the interfaces to which its connections are bound.
bound_lanes() {
	on "$1" ss -Htn state established | grep -o '%eth[01]' | sort -u | xargs
}

lanes_are_bound() {
	[[ $(bound_lanes a) == '%eth0 %eth1' && $(bound_lanes b) == '%eth0 %eth1' ]]
}

# An unbound lane would follow the default route once its own is gone.
stay_on_their_nics() {
	two_subnets 192.0.2. 198.51.100. 24
	ip -n b route add default via 192.0.2.1
	start_recv /dev/null
	start_piped_send --timeout 10
	head -c 16M /dev/zero >&8
	wait_for 5 lanes_are_bound
	exec 8>&-
	finish_with send 0
	finish_with recv 0
}

# The control connection has to be opened again, past the NIC that the routes prefer.
# first_is_lost HOST
first_is_lost() {
	one_subnet 192.0.2. 24
	random_file "$tmp/file" 32M
	start_recv "$tmp/received"
	start_piped_send --timeout 10
	head -c 16M "$tmp/file" >&8
	ip -n s link set "$1-eth0" nomaster
	tail -c 16M "$tmp/file" >&8
	exec 8>&-
	finish_with send 0
	finish_with recv 0
	cmp "$tmp/file" "$tmp/received"
}

feeds_second_nic() {
	head -c 8M /dev/zero >&8
	(($(bytes_through a eth1 tx) > 2 * MiB))
}

joins_a_running_peer() {
	two_subnets 192.0.2. 198.51.100. 24
	ip -n a link set eth1 down
	start_recv /dev/null
	start_piped_send --timeout 10
	head -c 16M /dev/zero >&8
	ip -n a link set eth1 up
	wait_for 10 feeds_second_nic
	exec 8>&-
	finish_with send 0
	finish_with recv 0
}

# leaves_by_another COMMAND...: which routes b's answers through eth1.
leaves_by_another() {
	two_subnets 192.0.2. 198.51.100. 24
	configure a rp_filter=0
	configure b rp_filter=0
	ip -n b route add 192.0.2.1 via 198.51.100.1 table 101
	ip -n b "$@"
	send_options=(--timeout 5)
	recv_options=(--dev eth0)
	both_ways
	carried b eth1 tx
	carried_nothing b eth0 tx
}

is_settled() {
	[[ -z $(ip -n "$1" -6 address show tentative) ]]
}

# comes_up_later DOWN PREFIX PREFIX LENGTH: DOWN is the host whose eth1 is.
comes_up_later() {
	two_subnets "${@:2}"
	on a sysctl -q net.ipv6.conf.all.keep_addr_on_down=1
	ip -n "$1" link set eth1 down
	if [[ $2 == *:* ]]; then
		# Without a carrier it stays tentative.
		on b sysctl -q net.ipv6.conf.eth1.{accept_dad=1,dad_transmits=0,router_solicitation_delay=0}
		ip -n b address delete "${3}2/$4" dev eth1
		ip -n b address add "${3}2/$4" dev eth1
	fi
	start_server
	ip -n "$1" link set eth1 up
	wait_for 5 is_running a eth1
	wait_for 5 is_running b eth1
	wait_for 5 is_settled b
	start_client --verify --bytes 16M --region 8M
	both_finish_with 0
	carried b eth1 rx
}

gets_its_address_later() {
	two_subnets 192.0.2. 198.51.100. 24
	ip -n b link set eth1 down
	ip -n b address flush dev eth1
	host=0.0.0.0
	start_server
	expect_message server 'eth1 is down and has no address'
	bring_up b eth1 198.51.100.2/24
	wait_for 5 is_running a eth1
	address=192.0.2.2:${address##*:}
	start_client --verify --bytes 16M --region 8M
	both_finish_with 0
	carried b eth1 rx
}

ipv4=(192.0.2. 198.51.100. 203.0.113. 24)
ipv6=(2001:db8:: 2001:db8:0:10:: 2001:db8:0:20:: 60)

run_case "two NICs on one subnet both carry payload both ways" both_carry 192.0.2. 24
run_case "so they do with IPv6" both_carry 2001:db8:: 64
run_case "so they do after a wildcard listen" on_a_wildcard
run_case "so they do with source routing and strict filters" with_source_routing
run_case "the second is reached while the first loses everything" second_alone
run_case "so it is from behind a router" routed_to_the_second metrics "${ipv4[@]}"
run_case "so it is there with IPv6" routed_to_the_second metrics "${ipv6[@]}"
run_case "so it is with a multipath route" routed_to_the_second multipath "${ipv4[@]}"
run_case "a peer whose route back is a third NIC connects" answered_by_a_third "${ipv4[@]}"
run_case "so does one with IPv6" answered_by_a_third "${ipv6[@]}"
run_case "so does one whose route back has moved there" routes_change first_flaps
run_case "a route that is added later counts" routes_change second_gets_many_routes
run_case "a file outlives the listener's first NIC" first_is_lost b
run_case "and the connecting end's" first_is_lost a
run_case "such a host reaches itself" on_one_host
run_case "ARP flux is named, with its cure" setting_is_named 'ARP flux' arp_ignore=0 arp_announce=0
run_case "strict rp_filter is named, with its cure" setting_is_named rp_filter rp_filter=1
run_case "arp_filter is named, with its cure" setting_is_named arp_filter arp_filter=1
run_case "transfers work despite ARP flux" despite_flux
run_case "lanes keep to the family of the first connection" on_both_families
run_case "both ends of each lane are bound to their NIC" stay_on_their_nics
run_case "a more specific route is obeyed" leaves_by_another route add 192.0.2.1 via 198.51.100.1
run_case "a routing rule is obeyed" leaves_by_another rule add from 192.0.2.2 table 101
run_case "a NIC that is down at the start is used later" comes_up_later b 192.0.2. 198.51.100. 24
run_case "so is one with IPv6 and no carrier" comes_up_later a 2001:db8:: 2001:db8:1:: 64
run_case "so is the connecting end's, by a peer that is running" joins_a_running_peer
run_case "so is one that has no address yet" gets_its_address_later
finish

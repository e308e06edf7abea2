#!/bin/bash
# SPDX-License-Identifier: MIT
# A client that starts before its server. Each server comes later than the client's timeout.
# shellcheck source=selftests/lib/exported.sh
. "$(dirname "$0")/../lib/exported.sh"

patient=(--wait 60 --timeout 1)

network() {
	hosts a b
	wire a eth0 192.0.2.1/24,2001:db8::1/64 b eth0 192.0.2.2/24,2001:db8::2/64
	random_file "$tmp/file" 1M
	between a b 192.0.2.2
	port=7000 address=192.0.2.2:7000 recv_options=(--verbose)
}

# arrives_after [COMMAND...]: which mends the network once the receiver has started.
arrives_after() {
	start_send "$tmp/file" "${patient[@]}"
	sleep 1.2
	start_recv "$tmp/received"
	"$@"
	finish_with send 0 10
	finish_with recv 0
	cmp "$tmp/file" "$tmp/received"
}

# Once the name resolves, its first address is silent.
unknown_name() {
	network
	mute b meta nfproto ipv6
	address=peer:7000
	arrives_after add_name peer 2001:db8::2 192.0.2.2
}

refused_beside_silence() {
	network
	mute b meta nfproto ipv6
	add_name peer 2001:db8::2 192.0.2.2
	address=peer:7000
	arrives_after
}

store_client() {
	network
	start_on a put "$netpath" store put --connect "$address" "${patient[@]}" block "$tmp/file"
	sleep 1.2
	start_on b store "$netpath" store serve --dir "$tmp/store" --capacity 8M --listen "$address"
	finish_with put 0 10
	on a "$netpath" store get --connect "$address" block "$tmp/copy"
	cmp "$tmp/file" "$tmp/copy"
}

# gives_up REGEX ADDR [OPTION...]
gives_up() {
	network
	mute b tcp dport 7001
	serve_on b server 192.0.2.2:7002 NETPATH_SECRET=another
	address=$2
	start_send "$tmp/file" "${@:3}"
	finish_with send 1 10
	expect_message send "$1"
}

interrupted() {
	network
	start_send "$tmp/file" --wait 60
	start_on a put "$netpath" store put --connect "$address" --wait 60 block "$tmp/file"
	sleep 0.5
	kill "$send_pid" "${put_pid:?}"
	finish_with send 1 5
	finish_with put 1 5
	expect_message send "interrupted"
	expect_message put "interrupted"
}

run_case "a sender waits for its receiver's name" unknown_name
run_case "and for one address while another is silent" refused_beside_silence
run_case "a store's client waits for its server" store_client
run_case "by default a refusal is final" gives_up "Connection refused.*--wait" 192.0.2.2:7000
run_case "the wait ends in the last refusal" gives_up "Connection refused" 192.0.2.2:7000 --wait 0.2
run_case "or in the name's error" gives_up "cannot resolve 'peer'" peer:7000 --wait 0.2
run_case "or in the timeout" gives_up "no answer" 192.0.2.2:7001 --wait 0.2 --timeout 0.2
run_case "a wrong secret ends the wait" gives_up "different secrets" 192.0.2.2:7002 --wait 60
run_case "and so does a signal" interrupted
finish

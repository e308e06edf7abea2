#!/bin/bash
# SPDX-License-Identifier: MIT
# A name that stands for several store servers, as a headless service's does.
# shellcheck source=selftests/lib/hosts.sh
. "$(dirname "$0")/../lib/hosts.sh"

service=stores:7100

# serve N ADDRESS: the store in directory N.
serve() {
	start "server$1" "$netpath" store serve --dir "$tmp/$1" --capacity 8M --listen "$2:7100" --verbose
	wait_until_listening "server$1"
}

stop() {
	local pid=server${1}_pid

	kill "${!pid}"
	finish_with "server$1" 0
}

# resolve_to ADDRESS...: in one write, since a client may be reading.
resolve_to() {
	printf '%-1024s\n' "$(printf '%s stores\n' "$@")" | dd of=/etc/hosts bs=4k iflag=fullblock conv=notrunc status=none
}

with_names() {
	cp /etc/hosts "$tmp/hosts"
	defer cp "$tmp/hosts" /etc/hosts
	echo 'multi on' >"$tmp/host.conf"
	export RESOLV_HOST_CONF=$tmp/host.conf
	"$@"
}

fill() {
	local key

	for key in {1..30}; do
		echo "$key" | "$netpath" store put --connect $service "$key" -
	done
}

# figure ADDRESSES FIELD
figure() {
	"$netpath" store stat --connect "$1" --json | jq ".$2"
}

client_has() {
	[[ $(tail -n 1 "$tmp/client.out") == "$1" ]]
}

a_name_is_followed() {
	serve 1 127.0.1.1
	serve 2 127.0.1.2
	serve 3 127.0.1.3
	start client "$BUILD/selftests/tools/store_client" $service
	wait_for 5 client_has 0
	resolve_to 127.0.1.1
	wait_for 5 client_has 1
	resolve_to 127.0.1.2 127.0.1.3
	wait_for 15 client_has 2

	# A name server that never answers.
	# shellcheck disable=SC2016 # Perl's
	start dns perl -MIO::Socket -e '$s = IO::Socket::INET->new(LocalAddr => "127.0.0.1:53", Proto => "udp");
		$s->recv($_, 512); print "asked\n"; close STDOUT; sleep'
	resolve_to '#'
	wait_for 15 test -s "$tmp/dns.out"
	stop 3
	wait_for 2 client_has 1
	expect_eq "the counts" "$(xargs <"$tmp/client.out")" "0 1 2 1"
}

a_new_address_moves_nothing() {
	serve 1 127.0.1.1
	serve 2 127.0.1.2
	serve 3 127.0.1.3
	resolve_to 127.0.1.{1,2,3}
	fill
	stop 1
	serve 1 127.0.1.9
	resolve_to 127.0.1.{3,9,2}
	expect_eq "the check" "$("$netpath" store check --connect $service)" "30 blocks are intact"
	expect_eq "the servers" "$(figure "127.0.1.2:7100, 127.0.1.9:7100 $service" servers)" 3
}

one_server_with_many_addresses() {
	serve 1 0.0.0.0
	resolve_to 127.0.1.{1..40} ::1
	echo text | "$netpath" store put --connect $service key -
	expect_eq "the servers" "$(figure $service servers)" 1
	expect_eq "the blocks" "$(figure $service blocks)" 1
	expect_eq "the deletion" "$("$netpath" store delete --connect $service key)" "deleted 1 of 1"
}

copies() {
	echo text | "$netpath" store put --dir "$tmp/1" key -
	cp -a "$tmp/1" "$tmp/2"
	serve 1 127.0.1.1
	serve 2 127.0.1.2
	resolve_to 127.0.1.{1,2}
	expect_eq "the servers" "$(figure $service servers)" 2

	# By now it has its id.
	cp -a "$tmp/2" "$tmp/3"
	serve 3 127.0.1.3
	resolve_to 127.0.1.{1,2,3}
	expect_eq "the servers" "$(figure $service servers 2>"$tmp/warning")" 1
	expect_match "the warning" "$(<"$tmp/warning")" "serve copies of one store.*store format"
	expect_failure "serve copies of one store" "$netpath" store ls --connect 127.0.1.2:7100,127.0.1.3:7100
}

# It is not restarted, and no client is left that has missed it.
a_paused_server() {
	serve 1 127.0.1.1
	serve 2 127.0.1.2
	resolve_to 127.0.1.{1,2}
	fill
	pause "${server1_pid:?}"
	"$netpath" store delete --connect $service {1..30}
	stop 2
	kill -CONT "$server1_pid"
	expect_eq "the blocks" "$("$netpath" store ls --connect $service)" ""
	expect_match "the warning" "$(figure $service blocks 2>&1)" "going on without .*127.0.1.2:7100"
	serve 2 127.0.1.2
	expect_eq "the blocks" "$("$netpath" store ls --connect $service)" ""
	expect_eq "the blocks on its disk" "$(figure 127.0.1.1:7100 blocks)" 0
}

run_case "a client follows a name, and does not wait for it" with_names a_name_is_followed
run_case "a server's new address moves no block" with_names a_new_address_moves_nothing
run_case "many addresses of one server are one member" with_names one_server_with_many_addresses
run_case "copies of a store are told apart, or named" with_names copies
run_case "what is deleted while a server is paused stays so" with_names a_paused_server
finish

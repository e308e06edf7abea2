#!/bin/bash
# SPDX-License-Identifier: MIT
# netpath cat: what it refuses before it needs a NIC.
# shellcheck source=selftests/lib/command.sh
. "$(dirname "$0")/../lib/command.sh"

# refuses STATUS REGEX ARG...
refuses() {
	start cat "$netpath" cat "${@:3}"
	finish_with cat "$1" 10
	expect_message cat "$2"
	expect_eq "standard output" "$(<"$tmp/cat.out")" ""
}

# usage REGEX ARG...
usage() {
	run_case "usage error: cat ${*:2}" refuses 2 "$1.*see 'netpath cat --help'" "${@:2}"
}

help_names_every_flag() {
	local help flag

	help=$("$netpath" cat --help)
	for flag in -{f,l,s,c,p,v,t,q,z,b,n,L} --{mem,pool,timeout,json}; do
		expect_match "the help" "$help" " $flag "
	done
	expect_match "the list of commands" "$("$netpath" --help)" "  cat "
}

fails_in_json() {
	start cat "$netpath" cat -f lo --json
	finish_with cat 1 10
	expect_json cat '.errno == "EOPNOTSUPP" and (.error | test("loopback"))'
}

needs_its_input() {
	expect_failure "cannot use standard input" \
		sh -c 'exec "$@" <&-' - "$netpath" cat -f lo -s 127.0.0.1 -p 5201
}

run_case "the help names every flag" help_names_every_flag
usage "name the interface with -f"
usage "-f needs a value" -f
usage "unknown option -x" -f lo -x
usage "unknown option --lanes" -f lo --lanes 2
usage "unexpected '127.0.0.1'" -f lo 127.0.0.1 5201
usage "address with -s" -f lo -l -p 5201
usage "address with -s" -f lo -c 127.0.0.1
usage "port with -p" -f lo -s 127.0.0.1
usage "only a listener can take port 0" -f lo -s 127.0.0.1 -p 0
usage "-p takes a port" -f lo -s 127.0.0.1 -p 65536
usage "-s takes an IPv4 or IPv6 address" -f lo -s 127.0.0.1:5201
usage "both be IPv4 or both be IPv6" -f lo -s ::1 -c 127.0.0.1 -p 5201
usage "both -t and -q" -f lo -t 1
usage "both -t and -q" -f lo -q 1
usage "-t takes a queue" -f lo -t -1 -q 1
usage "-q takes a number" -f lo -t 1 -q 0
usage "-v takes the length" -f lo -v 1
usage "-v takes the length" -f lo -v 257
usage "-z takes a size" -f lo -z much
usage "-b takes a power of two" -f lo -b 12K
usage "-b takes a power of two" -f lo -b 0x800
usage "--mem takes memory that a NIC can bind" -f lo --mem host
usage "--pool takes a size" -f lo --pool 0
usage "--timeout takes seconds" -f lo --timeout 0
run_case "an unknown interface is named" refuses 1 "nosuch0" -f nosuch0
run_case "a listener refuses loopback" refuses 1 loopback -f lo -l -s 127.0.0.1 -p 5201 -b 0x4000
run_case "a sender refuses loopback" refuses 1 loopback -f lo -s ::ffff:127.0.0.1 -c 127.0.0.1 -p 5201
run_case "a failure is also printed as JSON" fails_in_json
run_case "a sender needs its standard input" needs_its_input
finish

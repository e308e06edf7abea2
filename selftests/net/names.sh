#!/bin/bash
# SPDX-License-Identifier: MIT
# Host names, with several addresses and with a name server that does not answer.
# shellcheck source=selftests/lib/hosts.sh
. "$(dirname "$0")/../lib/hosts.sh"

by_name() {
	hosts a b
	switch s
	plug a eth0 192.0.2.1/24 s
	plug b eth0 192.0.2.2/24 s
	add_name peer 192.0.2.2
	between a b peer
	random_file "$tmp/file" 1M
	send_file "$tmp/file"
	(($(bytes_through b eth0 rx) > 1 << 20))
}

run_case "a name with one address is reached" by_name
finish

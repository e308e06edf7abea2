# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# For suites whose hosts meet by an exported address. See tools/exported.c.

# shellcheck source=selftests/lib/hosts.sh
. "$(dirname "${BASH_SOURCE[0]}")/hosts.sh"

exported=$PWD/$BUILD/selftests/tools/exported

# serve_on HOST NAME ADDR [VARIABLE=VALUE...]: sets $address to the first that it exports.
serve_on() {
	start_on "$1" "$2" env "${@:4}" "$exported" serve "$tmp/$2.ticket" "$3"
	wait_until_listening "$2"
}

# reads_from HOST NAME ADDR [VARIABLE=VALUE...]: by NAME's ticket, which leads to ADDR.
reads_from() {
	local reached

	reached=$(on "$1" env "${@:4}" "$exported" read "$tmp/$2.ticket")
	expect_eq "the peer's address" "$reached" "$3"
}

# expect_peers NAME COUNT
expect_peers() {
	expect_eq "the peers of $1" "$(grep -c accepted "$tmp/$1.err" || true)" "$2"
}

# mute HOST MATCH...: it drops the packets that arrive and that nft matches so.
mute() {
	on "$1" nft "table inet mute { chain input { type filter hook input priority 0; ${*:2} drop; }; }"
}

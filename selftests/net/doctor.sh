#!/bin/bash
# SPDX-License-Identifier: MIT
# What netpath doctor says of the path in use, of the secret, and of peers and stores.
# shellcheck source=selftests/lib/hosts.sh
. "$(dirname "$0")/../lib/hosts.sh"
# shellcheck source=selftests/lib/doctor.sh
. "$(dirname "$0")/../lib/doctor.sh"

network() {
	hosts a b
	wire a eth0 192.0.2.1/24 b eth0 192.0.2.2/24
	between a b 192.0.2.2
	at_doctor=(ip netns exec a)
}

start_store() {
	start_on b store "$netpath" store serve --ram 64M --listen 192.0.2.2:0
	wait_until_listening store
}

status_follows_the_path() {
	network
	doctor 0
	expect_match "the last line" "$(tail -n 1 "$tmp/doctor.out")" '^OK: .* tcp path'
	doctor 0 --json --path tcp eth0
	expect_report '.ok and .path == "tcp" and nic.receive.verdict == "blocked"'
	doctor 1 --json eth0
	expect_report '(.ok | not) and .path == "devmem"'
	doctor 1 --path devmem
	doctor 1 --json --path rdma
	expect_report 'found("rdma"; "note"; "=> .")'

	ip -n a link set eth0 down
	doctor 0
	doctor 1 --path tcp eth0
	expect_match "the last line" "$(tail -n 1 "$tmp/doctor.out")" "^FAILED .*'link'"
	at_doctor=()
	doctor 0
}

secret_is_judged() {
	doctor 0 --json
	expect_report 'found("secret"; "ok"; "from NETPATH_SECRET")'
	NETPATH_SECRET=tiny doctor 0 --json
	expect_report 'found("secret"; "note"; "guessed")'
	NETPATH_SECRET='' doctor 0 --json
	expect_report 'found("secret"; "note"; "none.*=> .*NETPATH_SECRET_FILE")'
	doctor 1 --json --secret-file "$tmp/secret"
	expect_report 'found("secret"; "blocked"; "cannot open.*=> .")'
	install -m 644 /dev/stdin "$tmp/secret" <<<"$NETPATH_SECRET"
	doctor 0 --json --secret-file "$tmp/secret"
	expect_report 'found("secret"; "note"; "every user may read")'
	! grep -F "$NETPATH_SECRET" "$tmp/doctor.out" || fail "the report shows the secret"
}

peer_is_asked() {
	network
	start_recv "$tmp/received"
	doctor 0 --json --peer "$address"
	expect_report "found(\"peer\"; \"ok\"; \"^$address answers\")"
	doctor 0 --peer "$address" --secret-file <(echo "$NETPATH_SECRET")
	NETPATH_SECRET=that-of-some-other-hosts doctor 1 --json --peer "$address"
	expect_report 'found("peer"; "blocked"; "secret")'
	doctor 1 --json --store "$address" --timeout 2
	expect_report 'found("store"; "blocked"; "=> .")'

	random_file "$tmp/file" 1M
	start_send "$tmp/file"
	finish_with send 0
	finish_with recv 0
	cmp "$tmp/file" "$tmp/received"
}

program_sees_no_peer() {
	network
	start_on b recv "$BUILD/examples/write" recv host 192.0.2.2:0
	wait_until_listening recv
	for _ in {1..20}; do
		doctor 0 --peer "$address"
		expect_eq "its stderr" "$(<"$tmp/doctor.err")" ""
	done
	on a "$BUILD/examples/write" send host "$address"
	finish_with recv 0
}

each_store_is_asked() {
	network
	start_store
	doctor 0 --json --store "$address" --peer "$address"
	expect_report 'found("store"; "ok"; "1 server, using 0 .* of 64") and found("peer"; "ok"; "")'
	doctor 1 --json --store "192.0.2.2:9, $address" --store no-such-name:9
	expect_report 'found("store"; "blocked"; "192.0.2.2:9.*refused") and found("store"; "ok"; "") and
		found("store"; "blocked"; "no-such-name")'
}

silence_ends_in_time() {
	network
	start_store
	# shellcheck disable=SC2154 # from start
	pause "$store_pid"
	SECONDS=0
	doctor 1 --json --timeout 1 --peer "$address" --store "$address"
	((SECONDS < 20)) || fail "it took $SECONDS s"
	expect_report 'found("peer"; "blocked"; "") and found("store"; "blocked"; "")'
}

run_case "the exit status follows the path in question" status_follows_the_path
run_case "the secret is judged, and not shown" secret_is_judged
run_case "a peer is asked, and goes on listening" peer_is_asked
run_case "a program that takes its first peer does not see the doctor" program_sees_no_peer
run_case "each store of a list is asked" each_store_is_asked
run_case "a silent listener fails at the timeout" silence_ends_in_time
finish

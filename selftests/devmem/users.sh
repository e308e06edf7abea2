#!/bin/bash
# SPDX-License-Identifier: MIT
# Who is admitted on loopback. It runs in the VM, since changing users takes root.

# shellcheck source=selftests/lib/command.sh
. "$(dirname "$0")/../lib/command.sh"

# users RECEIVER SENDER
users() {
	at_receiver=(setpriv --reuid "$1" --regid "$1" --clear-groups)
	at_sender=(setpriv --reuid "$2" --regid "$2" --clear-groups)
	chmod 777 "$tmp"
	cp "$netpath" "$tmp/"
	netpath=$tmp/netpath
	random_file "$tmp/file" 1K
}

admitted() {
	users "$1" "$2"
	send_file "$tmp/file" "${@:3}"
}

with_a_secret() {
	export NETPATH_SECRET=shared
	admitted 1000 1001
}

# The receiver goes on waiting, and takes its own user's file.
stranger() {
	users "$1" 1001
	host=$2
	start_recv "$tmp/received"
	start_send "$tmp/file" --no-auth
	finish_with send 1
	expect_message send "refused by the peer: .* user $1 listens while user 1001 connects"
	at_sender=("${at_receiver[@]}")
	start_send "$tmp/file"
	finish_with send 0
	finish_with recv 0
	cmp "$tmp/file" "$tmp/received"
}

# To this receiver, every other user seems to have its own id.
unmapped() {
	users 1000 1001
	at_receiver+=(unshare --map-user 65534)
	start_recv "$tmp/received"
	start_send "$tmp/file" --no-auth
	finish_with send 1
	expect_message send "a user namespace hides who is at the connecting end"
}

impostor() {
	users 1001 1000
	start_recv "$tmp/received" --no-auth
	start_send "$tmp/file"
	finish_with send 1
	expect_message send "user 1001 listens while user 1000 connects"
	[[ ! -e $tmp/received ]] || fail "the file arrived"
}

run_case "a user is admitted by their own listener" admitted 1000 1000
run_case "root is admitted by a user's listener" admitted 1000 0
run_case "another user is refused" stranger 1000 127.0.0.1
run_case "root refuses another user, over IPv6" stranger 0 "[::1]"
run_case "a user that the listener's namespace does not map is refused" unmapped
run_case "a client refuses another user's listener" impostor
run_case "another user is admitted with a secret" with_a_secret
run_case "another user is admitted with --no-auth" admitted 1000 1001 --no-auth
finish

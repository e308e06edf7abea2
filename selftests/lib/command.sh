# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# For suites that run the netpath command, natively or in the VM.

# shellcheck source=selftests/lib/ktap.sh
. "$(dirname "${BASH_SOURCE[0]}")/ktap.sh"

# What runs before netpath at each end; a suite or a case may set these.
at_sender=()
at_receiver=()
# Options for one end only.
send_options=()
recv_options=()
host=127.0.0.1
port=0
# shellcheck disable=SC2034 # start sets them, for the suites
recv_pid='' send_pid=''
netpath=$(command -v "$PWD/${BUILD:?must name the build directory; use make test}/netpath")
[[ ! -x /usr/local/bin/netpath || $BUILD != build/guest ]] || netpath=/usr/local/bin/netpath

# start NAME COMMAND...: run it in the background, with its output in $tmp/NAME.out
# and $tmp/NAME.err, and its pid in $NAME_pid. Ending the case ends it.
start() {
	local name=$1

	shift
	[[ -e $tmp/$name.err ]] || defer cat "$tmp/$name.err"
	: >"$tmp/$name.err"
	"$@" >"$tmp/$name.out" 2>"$tmp/$name.err" &
	printf -v "${name}_pid" %s $!
}

has_exited() {
	local state

	! read -r _ _ state _ 2>/dev/null <"/proc/$1/stat" || [[ $state == Z ]]
}

has_stopped() {
	! grep -qsE '^State:\s[RSD]' "/proc/$1"/task/*/status
}

# pause PID. Its other threads go on until one has run and taken the signal.
pause() {
	kill -STOP "$1"
	wait_for 60 has_stopped "$1"
}

# finish_with NAME STATUS [SECONDS]: what was started exits, in time, with STATUS.
finish_with() {
	local pid=${1}_pid status=0

	wait_for "${3:-120}" has_exited "${!pid}"
	wait "${!pid}" || status=$?
	expect_eq "the exit status of $1" $status "$2"
}

# wait_until_listening NAME: sets $address from what a listener with port 0 prints.
wait_until_listening() {
	local pid=${1}_pid deadline=$((SECONDS + 30))

	until [[ $(<"$tmp/$1.err") =~ listening\ on\ ([^[:space:]]+) ]]; do
		! has_exited "${!pid}" || fail "$1 exited before it listened"
		((SECONDS <= deadline)) || fail "$1 did not listen in time"
		sleep 0.02
	done
	address=${BASH_REMATCH[1]}
}

# start_recv FILE [OPTION...]
start_recv() {
	start recv "${at_receiver[@]}" "$netpath" recv --listen "$host:$port" --json \
		"${recv_options[@]}" "${@:2}" "$1"
	wait_until_listening recv
}

# start_send FILE [OPTION...]
start_send() {
	start send "${at_sender[@]}" "$netpath" send --json "${send_options[@]}" "${@:2}" "$1" "$address"
}

# send_file FILE [OPTION...]: FILE arrives intact, with the options at both ends.
send_file() {
	start_recv "$tmp/received" "${@:2}"
	start_send "$@"
	finish_with send 0
	finish_with recv 0
	cmp "$1" "$tmp/received"
	rm "$tmp/received"
}

# expect_json NAME CONDITION: a jq condition holds for what NAME printed.
expect_json() {
	jq -e "$2" "$tmp/$1.out" >/dev/null || fail "'$2' does not hold for $1: $(<"$tmp/$1.out")"
}

# expect_message NAME REGEX: NAME printed exactly one message, which matches.
expect_message() {
	local messages

	messages=$(grep -v 'listening on' "$tmp/$1.err" || true)
	[[ $messages != *$'\n'* ]] || fail "$1 printed several messages: $messages"
	expect_match "the message of $1" "$messages" "$2"
}

# random_file NAME SIZE
random_file() {
	head -c "$2" /dev/urandom >"$1"
}

# start_piped_send [OPTION...]: send what the case writes to descriptor 8.
start_piped_send() {
	mkfifo "$tmp/pipe"
	start_send "$tmp/pipe" "$@"
	exec 8>"$tmp/pipe"
}

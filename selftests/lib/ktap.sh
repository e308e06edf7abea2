# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# The frame of a shell suite, on the kernel's KTAP helpers:
#
#	sends_a_file() { ...; }
#	run_case "a file arrives" sends_a_file ARG...
#	finish
#
# Each case runs in a subshell under "set -e", in which any failing command
# fails the case. It gets an empty directory, $tmp. Its output shows only if
# it fails. Its background jobs are killed and its deferred commands run, in
# reverse, however it ends.

# shellcheck disable=SC1091
. "${KSRC:?must name the kernel source; use make test}/tools/testing/selftests/kselftest/ktap_helpers.sh"

# defer COMMAND...: run COMMAND when the case ends.
defer() {
	deferred=("$(printf '%q ' "$@")" "${deferred[@]}")
}

fail() {
	echo "failed: $*" >&2
	exit 1
}

# expect_eq WHAT ACTUAL EXPECTED
expect_eq() {
	[[ $2 == "$3" ]] || fail "$1 is '$2', expected '$3'"
}

# expect_match WHAT TEXT REGEX
expect_match() {
	[[ $2 =~ $3 ]] || fail "$1 is '$2', expected a match of '$3'"
}

# expect_failure REGEX COMMAND...: COMMAND fails, and its output matches.
expect_failure() {
	local pattern=$1 output

	shift
	output=$("$@" 2>&1) && fail "'$*' succeeded"
	expect_match "the output of '$*'" "$output" "$pattern"
}

# wait_for SECONDS COMMAND...: poll until COMMAND succeeds.
wait_for() {
	local deadline=$((SECONDS + $1))

	shift
	until "$@"; do
		((SECONDS <= deadline)) || fail "timed out waiting for '$*'"
		sleep 0.05
	done
}

end_case() {
	local status=$? command pid

	trap - ERR
	set +e
	for pid in $(jobs -p); do
		# In this order: SIGCONT can hang LeakSanitizer in a process that is exiting.
		kill -CONT "$pid" 2>/dev/null && kill "$pid" 2>/dev/null
	done
	wait
	for command in "${deferred[@]}"; do
		eval "$command"
	done
	exit $status
}

# run_case NAME FUNCTION [ARG...]; NETPATH_CASES, a regex, selects by name, and
# NETPATH_LEFT_OUT, another, deselects.
run_case() {
	local name=$1 log status

	shift
	[[ $name =~ ${NETPATH_CASES:-} ]] || return 0
	[[ -z ${NETPATH_LEFT_OUT-} || ! $name =~ $NETPATH_LEFT_OUT ]] || return 0
	tmp=$(mktemp -d)
	log=$tmp.log
	(
		set -eE
		deferred=()
		trap end_case EXIT
		trap 'echo "failed: ${BASH_SOURCE[0]}:$LINENO: $BASH_COMMAND" >&2' ERR
		"$@"
	) >"$log" 2>&1
	status=$?
	if ((status == 0)); then
		ktap_test_pass "$name"
	else
		sed 's/^/# /' "$log"
		ktap_test_fail "$name"
	fi
	rm -rf "$tmp" "$log"
}

# A slow repeat of another case, which CI has no time for. "make test-long" sets NETPATH_LONG.
run_long_case() {
	[[ -z ${NETPATH_LONG-} ]] || run_case "$@"
}

finish() {
	ktap_set_plan $((KTAP_TESTNO - 1))
	ktap_finished
}

ktap_print_header

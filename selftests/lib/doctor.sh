# SPDX-License-Identifier: MIT
# shellcheck shell=bash disable=SC2034
# For suites that run netpath doctor. Source command.sh or vm.sh first.

# What runs before the doctor; a case may set it.
at_doctor=()
as_nobody=(setpriv --reuid 65534 --regid 65534 --clear-groups)
with_cuda_double=(env "LD_LIBRARY_PATH=$PWD/$BUILD/selftests/cuda/double${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}")
no_io_uring=$PWD/$BUILD/selftests/tools/no_io_uring

# doctor STATUSES [ARG...]: its exit status matches the regex; sets $status, and
# leaves the output in $tmp/doctor.out and $tmp/doctor.err.
doctor() {
	status=0
	timeout 60 "${at_doctor[@]}" "${netpath:?}" doctor "${@:2}" \
		>"${tmp:?}/doctor.out" 2>"$tmp/doctor.err" || status=$?
	[[ $status =~ ^($1)$ ]] ||
		fail "doctor ${*:2} ended with $status, not $1: $(cat "$tmp"/doctor.{out,err})"
}

# expect_report CONDITION: for jq, where "nic" is the first interface, and
# found(CHECK; STATUS; REGEX) looks at "message => fix" there and on the host.
expect_report() {
	# shellcheck disable=SC2016
	expect_json doctor 'def nic: .interfaces[0];
		def found($check; $status; $text): any(.host.checks[], nic.checks[]?;
			.check == $check and .status == $status and
			("\(.message) => \(.fix)" | test($text)));'"$1"
}

# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# shellcheck disable=SC2154 # from command.sh
# For suites that run netpath stat. Source command.sh or vm.sh first.

# What runs before it; a case may set it.
at_stat=()

# run_stat [OPTION...]: it succeeds in silence, and its output is in $tmp/stat.out.
run_stat() {
	timeout 120 "${at_stat[@]}" "$netpath" stat "$@" >"$tmp/stat.out" 2>"$tmp/stat.err" ||
		fail "stat $* ended with $?: $(<"$tmp/stat.err")"
	expect_eq "the stderr of stat $*" "$(<"$tmp/stat.err")" ""
}

# For jq: of(PID) is the one flow of that process, and lacks(SOURCE; REGEX) looks
# at "message => fix".
# shellcheck disable=SC2016
stat_terms='def all_of($pid): [.flows[] | select(.pid == $pid)];
	def of($pid): all_of($pid) | if length == 1 then .[0] else error("\(length) flows") end;
	def lacks($source; $text): any(.missing[];
		.source == $source and ("\(.message) => \(.fix)" | test($text)));'

# expect_stat CONDITION: for the last run.
expect_stat() {
	expect_json stat "$stat_terms $1"
}

# stat_shows CONDITION: for a new run, so that wait_for can use it.
stat_shows() {
	run_stat --json --interval 0
	jq -e "$stat_terms $1" "$tmp/stat.out" >/dev/null 2>&1
}

# expect_line NAME REGEX: a whole line of NAME's output matches.
expect_line() {
	grep -qxE -- "$2" "$tmp/$1.out" || fail "no line matches '$2' in: $(<"$tmp/$1.out")"
}

# Each line of the last run is a comment or a sample, and no series comes twice.
expect_valid_metrics() {
	local label='[a-z]+="([]!#-[^-~]|\\[\\"])+"'

	expect_eq "what is not a metric" "$(LC_ALL=C grep -vxE \
		"# [ -~]+|netpath_[a-z_]+\{$label(,$label)*\} [0-9]+(\.[0-9]+)?" "$tmp/stat.out" || true)" ""
	expect_eq "what comes twice" "$(sed 's/ [0-9.]*$//' "$tmp/stat.out" | sort | uniq -d)" ""
}

# forge MODE [ARG]: see the tool. Sets $forger_pid.
forge() {
	start forger "$PWD/$BUILD/selftests/tools/forge_stats" "$@"
	wait_for 30 grep -q ready "$tmp/forger.err"
}

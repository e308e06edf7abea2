#!/bin/bash
# SPDX-License-Identifier: MIT
# netpath stat and top without BPF. The host may have other flows than these.

# shellcheck source=selftests/lib/command.sh
. "$(dirname "$0")/../lib/command.sh"
# shellcheck source=selftests/lib/doctor.sh
. "$(dirname "$0")/../lib/doctor.sh"
# shellcheck source=selftests/lib/stat.sh
. "$(dirname "$0")/../lib/stat.sh"

export NETPATH_BPF=off
forger_pid=''
MiB=$((1 << 20))

# A transfer that has moved some bytes, and waits for more on descriptor 8.
start_transfer() {
	start_recv /dev/null --lanes 1
	start_piped_send --path tcp --lanes 1
	head -c $((16 * MiB)) /dev/zero >&8
	wait_for 30 stat_shows "[of($recv_pid, $send_pid).library.bytes] == [16 * $MiB, 16 * $MiB]"
}

shows_both_ends() {
	start_transfer
	expect_stat "of($send_pid) as \$tx | of($recv_pid) as \$rx |
		\$tx.direction == \"send\" and \$rx.direction == \"receive\" and
		\$tx.remote == \"$address\" and \$rx.local == \"$address\" and \$tx.local == \$rx.remote and
		(\$tx.peer | endswith(\":$recv_pid\")) and (\$rx.peer | endswith(\":$send_pid\"))"
	expect_stat "all(of($send_pid, $recv_pid); .process == \"netpath\" and .path == \"tcp\" and
		.interface == \"lo\" and .queue == null and .netns == $(stat -Lc %i /proc/self/ns/net) and
		.bytes_per_second == null and all(.kernel[]; . == null) and
		.library == {bytes: (16 * $MiB), devmem_bytes: 0, bounced_bytes: (16 * $MiB),
			credit_bytes: null, credit_stalls: 0, fragments: 0, tokens_held: 0, unsteers: 0})"

	run_stat
	expect_line stat ' *FLOW +PID +PROCESS +PEER +DIR +PATH +QUEUE +RATE +BYTES +CREDIT +HELD +STALLS +BOUNCED +DROPS'
	expect_line stat " *[0-9]+ +$recv_pid netpath +\S+:$send_pid +rx +tcp +lo +0/s +16.0M +- +0 +0 +16.0M +-"
	run_stat --prometheus
	expect_valid_metrics
	expect_line stat "netpath_flow_info.*pid=\"$send_pid\".*direction=\"send\",path=\"tcp\".*interface=\"lo\"\} 1"
	expect_line stat "netpath_flow_library_bytes_total.*pid=\"$send_pid\".* $((16 * MiB))"
}

# A renamed field would break someone's dashboard.
names_are_kept() {
	forge cookie 1
	run_stat --json --interval 0
	expect_stat "keys == [\"contexts\", \"flows\", \"missing\", \"queues\"] and (of($forger_pid)"' |
		keys == ["bytes_per_second", "direction", "flow", "ifindex", "interface", "kernel",
			"library", "local", "netns", "path", "peer", "pid", "process", "queue", "remote"] and
		(.kernel | keys) == ["fragments_handed_out", "fragments_returned", "granted_bytes",
			"hold_times", "own_queue_bytes", "past_grant_bytes", "past_grant_packets",
			"pool_drops", "received_bytes", "tcp_received_bytes", "tokens_held",
			"wrong_queue_bytes", "wrong_queues"])'
}

measures_a_rate() {
	start_transfer
	start feeder bash -c 'while head -c 1M /dev/zero >&8; do sleep 0.02; done'
	run_stat --json --interval 2
	# The interval lasted at least 2 s, and had no more bytes than came since the feeder started.
	expect_stat "of($recv_pid) | .bytes_per_second > 0 and
		.bytes_per_second * 2 <= .library.bytes - 16 * $MiB"
}

flows_go_with_their_process() {
	start_transfer
	kill -KILL "$send_pid"
	finish_with recv 1
	run_stat --json
	expect_stat "all_of($send_pid) + all_of($recv_pid) == []"
}

says_what_is_missing() {
	run_stat --json
	expect_stat 'all(lacks("guards", "tracers", "sockets"; "NETPATH_BPF is .off. => unset it"); .)'
	run_stat
	expect_line stat "missing the tokens of every program: NETPATH_BPF is 'off'; unset it"
	run_stat --prometheus
	expect_line stat 'netpath_source_up\{source="guards"\} 0'
	doctor '0|1' --json
	expect_report 'found("bpf_guard"; "note"; "^transfers work.*NETPATH_BPF.* => unset it")'

	export NETPATH_BPF=some
	expect_failure "NETPATH_BPF is 'some'; set it to" "$netpath" stat
	doctor 1 --json
	expect_report 'found("bpf_guard"; "blocked"; "=> set it to all, guard or off")'
}

works_unprivileged() {
	if ((EUID == 0)); then
		chmod 755 "$tmp"
		cp "$netpath" "$tmp/netpath"
		netpath=$tmp/netpath
		at_stat=("${as_nobody[@]}")
		at_sender=("${as_nobody[@]}")
		at_receiver=("${as_nobody[@]}")
	fi
	start_transfer
	expect_stat "all(of($recv_pid, $send_pid); .path == \"tcp\")"
	((EUID != 0)) || expect_stat 'lacks("processes"; "closed to this one => run as")'
}

hostile_names_are_escaped() {
	local shown='a\\x1b\[2J\\x0a"\\x5c\\x20\\xff\\xc2\\x9b\}' label

	forge names $'a\e[2J\n"\\ \xff\xc2\x9b}'
	run_stat --json --interval 0
	expect_stat "of($forger_pid)"' | [.process, .peer, .interface] | unique ==
		["a\u001b[2J\n\"\\ \ufffd\u009b}"]'
	expect_eq "its control characters" "$(LC_ALL=C grep -caP '[\0-\x1f\xff]|\xc2\x9b' "$tmp/stat.out" || true)" 0

	run_stat --interval 0
	expect_line stat " *[0-9]+ +$forger_pid $shown +$shown +rx +tcp +$shown:7 .*"
	"$netpath" top --count 1 >"$tmp/top.out"
	expect_line top " *[0-9]+ +$forger_pid $shown +$shown +rx +tcp +$shown:7 .*"

	run_stat --prometheus --interval 0
	expect_valid_metrics
	label='"a\\x1b[2J\\x0a\"\\x5c\\x20\\xff\\xc2\\x9b}"'
	grep -F "process=$label,peer=$label," "$tmp/stat.out" | grep -qF "interface=$label,"
}

noise_is_harmless() {
	forge noise
	run_stat --json --interval 0.01
	expect_stat "all_of($forger_pid) | length == 200 and all(.path == null and (.peer | length) <= 63)"
	run_stat --prometheus --interval 0.01
	expect_valid_metrics
	run_stat --interval 0.01
	expect_eq "its lines that are not ASCII" "$(LC_ALL=C grep -ca '[^ -~]' "$tmp/stat.out" || true)" 0
}

# forged MODE CONDITION: where $pid is the forger.
forged() {
	forge "$1"
	run_stat --json --interval 0
	expect_stat "$forger_pid as \$pid | $2"
}

survives_a_low_file_size_limit() {
	at_receiver=(prlimit --fsize=65536)
	recv_options=(--verbose)
	random_file "$tmp/file" 30000
	send_file "$tmp/file"
	grep -q "'netpath stat' will not show this context: .*ulimit -f" "$tmp/recv.err"
}

top_prints_counted_frames() {
	start_transfer
	"$netpath" top --count 3 --interval 0.05 >"$tmp/top.out"
	expect_eq "its frames" "$(grep -c '^netpath top at ' "$tmp/top.out")" 3
	expect_eq "the receiver's rows" "$(grep -c " $recv_pid netpath .* 0/s " "$tmp/top.out")" 3
	expect_eq "its escape sequences" "$(grep -c $'\e' "$tmp/top.out" || true)" 0
}

script_from() {
	SHELL=/bin/bash TERM=xterm exec script -qfec "$2" /dev/null <"$1"
}

# top_on_a_terminal KEY
top_on_a_terminal() {
	forge full
	mkfifo "$tmp/keys"
	exec 7<>"$tmp/keys"
	start top script_from "$tmp/keys" "trap : INT; stty rows 12 cols 60; stty -g >$tmp/before;
		env --default-signal $netpath top --interval 0.1 && stty -g >$tmp/after"
	wait_for 60 grep -q 'and [0-9]* more' "$tmp/top.out"
	printf %s "$1" >&7
	finish_with top 0 30
	cmp "$tmp/before" "$tmp/after"
	expect_match "its output" "$(<"$tmp/top.out")" $'^\e\\[\\?1049h.*q quits.*\e\\[\\?1049l$'
	# A frame is what lies between two moves to the top left corner.
	perl -0777 -ne 'for (split /\e\[H/) { s/\e\[[?0-9]*[a-zA-Z]|\r//g; my @lines = split /\n/;
		exit 1 if @lines > 12 || grep { length >= 60 } @lines }' "$tmp/top.out"
}

usage_is_checked() {
	local words status

	for words in "stat --json --prometheus" "stat --interval -1" "stat --interval" "stat lo" \
		"stat --count 1" "top --count 0" "top --interval 0" "top --json" "top lo"; do
		status=0
		# shellcheck disable=SC2086
		"$netpath" $words >"$tmp/usage.out" 2>"$tmp/usage.err" || status=$?
		expect_eq "the status of '$words'" $status 2
		expect_message usage "; see 'netpath ${words%% *} --help'"
	done
	expect_match "the help" "$("$netpath" stat --help)" '^usage: netpath stat'
	expect_match "the help" "$("$netpath" top --help)" '^usage: netpath top'
}

run_case "both ends of a tcp lane show in every format" shows_both_ends
run_case "the JSON fields keep their names" names_are_kept
run_case "a lane that moves has a rate" measures_a_rate
run_case "flows go with their process" flows_go_with_their_process
run_case "stat and doctor say what is missing" says_what_is_missing
run_case "a user sees their own lanes" works_unprivileged
run_case "hostile names are escaped in every format" hostile_names_are_escaped
run_case "statistics full of noise are harmless" noise_is_harmless
# shellcheck disable=SC2016
{
	run_case "statistics of another release are reported" forged newer \
		'all_of($pid) == [] and lacks("processes"; "another release")'
	run_case "statistics that could shrink are ignored" forged unsealed 'all_of($pid) == []'
	run_case "a forked child does not show its parent's lanes" forged forked \
		'[.flows[] | select(.flow == $pid * 16777216).pid] == [$pid]'
	run_case "full statistics are reported" forged full \
		'(all_of($pid) | length) == 4096 and lacks("processes"; "only 4096 lanes")'
}
run_case "a low limit on file sizes costs only the statistics" survives_a_low_file_size_limit
run_case "top prints a count of frames" top_prints_counted_frames
run_case "top fits a terminal, and restores it on q" top_on_a_terminal q
run_case "top restores the terminal on Ctrl-C" top_on_a_terminal $'\3'
run_case "wrong usage gives status 2" usage_is_checked
finish

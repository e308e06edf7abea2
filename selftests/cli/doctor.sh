#!/bin/bash
# SPDX-License-Identifier: MIT
# netpath doctor on whatever host runs the tests, so never with --fix.

# shellcheck source=selftests/lib/command.sh
. "$(dirname "$0")/../lib/command.sh"
# shellcheck source=selftests/lib/doctor.sh
. "$(dirname "$0")/../lib/doctor.sh"

json_has_its_shape() {
	doctor '0|1' --json
	expect_report "keys == [\"changes\", \"host\", \"interfaces\", \"ok\", \"path\"] and
		.changes == [] and .ok == ($status == 0)"
	expect_report '[.host.checks[], .interfaces[].checks[]] | all(
		keys == ["affects", "check", "fix", "message", "status"] and
		(.status | IN("ok", "note", "auto", "stale", "slow", "unknown", "blocked")) and
		.affects - ["send", "receive"] == [] and
		(.fix != null or (.status | IN("ok", "note"))))'
	expect_report '["build", "secret", "kernel", "privileges", "agent", "memory", "io_uring", "socket_limits",
		"open_files", "orphans"] - [.host.checks[].check] == []'
}

checks_every_interface_but_loopback() {
	local names

	names=$(ip -j link | jq -c '[.[] | select(.link_type != "loopback").ifname] | sort')
	doctor '0|1' --json
	expect_report "[.interfaces[].name] | sort == $names"
}

loopback_is_blocked() {
	doctor 1 --json lo
	expect_report '(.interfaces | length) == 1 and found("driver"; "blocked"; "loopback.*=>.*tcp path") and
		(nic | keys == ["checks", "driver", "ifindex", "name", "receive", "send"]) and
		all(nic | .send, .receive; keys == ["auto", "blocked", "slow", "unknown", "verdict"] and
			.verdict == "blocked" and any(.blocked[]; . == "driver"))'
	doctor 1 lo
	expect_match "the end of the report" "$(tail -n 4 "$tmp/doctor.out")" \
		'lo send: blocked by .*driver.*lo receive: blocked by .*driver.*FAILED for the devmem path'
}

usage_is_checked() {
	doctor 0 --help
	grep -q '^usage: netpath doctor' "$tmp/doctor.out"
	doctor 2 --mend
	expect_message doctor 'unknown option --mend'
	doctor 2 lo lo
	expect_message doctor 'at most one interface'
	doctor 2 --read-back 127.0.0.1:1
	expect_message doctor 'needs the interface to test'
	doctor 2 --read-back nowhere lo
	expect_message doctor 'nowhere'
	doctor 2 --read-back 127.0.0.1:1 --mem gpu lo
	expect_message doctor 'takes .*udmabuf, dmaplane, bar or cuda'
	doctor 2 --mem cuda lo
	expect_message doctor 'goes with --read-back'
	doctor 2 --path tcp --read-back 127.0.0.1:1 lo
	expect_message doctor 'only the devmem path'
	doctor 2 --peer 127.0.0.1:1,nowhere
	expect_message doctor 'nowhere'
	doctor 2 --store ''
}

unknown_interface_is_an_error() {
	doctor 1 --json $'no\e[2Jsuch'
	expect_message doctor "there is no interface 'no\?\[2Jsuch'; 'ip link' lists them"
	expect_report '.errno == "ENODEV"'
	doctor 1 ''
	expect_message doctor "there is no interface ''"
}

works_unprivileged() {
	if ((EUID == 0)); then
		# The checkout may be closed to other users.
		chmod 755 "$tmp"
		cp "$netpath" "$tmp/netpath"
		netpath=$tmp/netpath
		at_doctor=("${as_nobody[@]}")
	fi
	doctor 1 --json --path devmem
	expect_report 'found("privileges"; "blocked"; "=> .*(root|/run/netpath)") and
		found("memory"; "ok"; "^host") and all(.interfaces[]; .receive.verdict == "blocked")'
	expect_eq "its stderr" "$(<"$tmp/doctor.err")" ""
}

gpus_are_checked() {
	at_doctor=("${with_cuda_double[@]}")
	doctor 1 --json lo
	expect_report 'found("memory"; "ok"; "^cuda: available, but not for the devmem path") and
		found("gpu_dmabuf"; "note"; "no dma-bufs from cuda:1.*=> .*open kernel modules")'
	at_doctor+=(CUDA_DOUBLE=small_bar)
	doctor 1 --json lo
	expect_report 'found("gpu_dmabuf"; "ok"; "^cuda:0 .* exports") and
		found("gpu_bar1"; "note"; "256 MiB of BAR1.* 4096 MiB of memory => .*resizable BAR")'
	at_doctor+=(CUDA_DOUBLE=static_bar)
	doctor 1 --json lo
	expect_report 'found("gpu_bar1"; "ok"; "262144 MiB of BAR1, which covers its 185344 MiB")'
}

few_files_are_noted() {
	at_doctor=(prlimit --nofile=64)
	doctor 1 --json lo
	expect_report 'found("open_files"; "note"; "only 64 files.*=> .*ulimit -n")'
}

run_case "the JSON report has its shape, and agrees with the exit status" json_has_its_shape
run_case "every interface but loopback is checked" checks_every_interface_but_loopback
run_case "loopback is blocked in both directions" loopback_is_blocked
run_case "wrong usage gives status 2" usage_is_checked
run_case "an unknown interface is one printable error" unknown_interface_is_an_error
run_case "it works unprivileged" works_unprivileged
run_case "each GPU's dma-bufs and BAR1 are checked" gpus_are_checked
run_case "a low limit on open files is noted" few_files_are_noted
finish

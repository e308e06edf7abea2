#!/bin/bash
# SPDX-License-Identifier: MIT
# netpath stat, top and doctor with the kernel's figures, and where those cannot be had.

# shellcheck source=selftests/lib/vm.sh
. "$(dirname "$0")/../lib/vm.sh"
# shellcheck source=selftests/lib/doctor.sh
. "$(dirname "$0")/../lib/doctor.sh"
# shellcheck source=selftests/lib/stat.sh
. "$(dirname "$0")/../lib/stat.sh"

export NETPATH_BPF=all
leaker_pid='' forger_pid='' top_pid=''
leak_port=5301
MiB=$((1 << 20))
recv_options+=(--path devmem --dev sim0 --pool 16M)
send_options+=(--path devmem)
without_btf=(unshare -m sh -c 'mount -t tmpfs none /sys/kernel/btf && exec "$@"' -)

bound_queue() {
	nic_state | sed 's/.*bound=\([0-9]*\).*/\1/'
}

delete_rules() {
	local rule

	for rule in $(rule_ids); do
		"${in_b[@]}" ethtool -N sim0 delete "$rule"
	done
}

# The receiver only keeps a pool bound. The leaker borrows its queue, as a stranger.
leak() {
	at_receiver+=(env NETPATH_BPF=guard)
	start_recv /dev/null
	queue=$(bound_queue)
	"${in_b[@]}" ethtool -N sim0 flow-type tcp4 dst-port $leak_port action "$queue"
	defer delete_rules
	start leaker "${in_b[@]}" "$PWD/$BUILD/selftests/tools/leak_tokens" $leak_port
	wait_until_listening leaker
	"${in_a[@]}" bash -c "head -c 320000 /dev/zero >/dev/tcp/$host/$leak_port"
	wait_for 60 test -s "$tmp/leaker.out"
	delete_rules
	read -r got kept <"$tmp/leaker.out"
	# More than two levels of the kernel's tree can hold.
	((got > 4096 && kept < got))
}

finds_a_leak() {
	leak
	run_stat --json --interval 0
	expect_stat ".missing == [] and (.flows | length) == 1 and (of($leaker_pid) |
		.process == \"leak_tokens\" and .library == null and .path == \"devmem\" and
		.local == \"$host:$leak_port\" and .interface == \"sim0\" and .queue == $queue and
		.netns == $(stat -Lc %i /run/netns/b) and .kernel.tokens_held == $kept and
		.kernel.tcp_received_bytes >= 320000 and .kernel.hold_times == null and
		.kernel.pool_drops != null) and (.queues | length) == 1 and (.queues[0] |
		.queue == $queue and .stranger_bytes > 320000 and .stranger_packets > 0 and
		.last_stranger_local == \"$host:$leak_port\")"

	# A process that claims the socket on its board does not hide who has it.
	forge cookie "$(jq '.flows[0].flow' "$tmp/stat.out")"
	run_stat --interval 0
	expect_line stat " *[0-9]+ +$leaker_pid leak_tokens +192.0.2.1:[0-9]+ +rx +devmem +sim0:$queue +- +312.5K +- +$kept +- +- +[0-9]+"
	expect_line stat " *[0-9]+ +$forger_pid forge_stats .*"
}

# The sum lies between what the buckets' lower and upper bounds add up to.
expect_sum_fits_buckets() {
	awk -F '"' '{ value = $NF; sub(/.* /, "", value) }
		/^netpath_flow_kernel_token_hold_seconds_bucket/ {
			bound = $(NF - 1) == "+Inf" ? 4295 : $(NF - 1)
			least += (value - tokens) * previous
			most += (value - tokens) * bound
			tokens = value
			previous = bound
		}
		/^netpath_flow_kernel_token_hold_seconds_sum/ { sum = value + 0 }
		END { exit !(sum > 0 && sum >= least && sum <= most) }' "$tmp/stat.out" ||
		fail "the sum of hold times does not fit: $(grep token_hold "$tmp/stat.out")"
}

top_traces_every_program() {
	start top "$netpath" top --interval 0.5
	wait_for 120 grep -q FLOW "$tmp/top.out"
	leak
	wait_for 60 grep -qE "^ *[0-9]+ +- +- +- +- +$got +$((got - kept)) +<" "$tmp/top.out"
	run_stat --prometheus --interval 0
	expect_valid_metrics
	expect_line stat "netpath_flow_kernel_tokens_held.*pid=\"$leaker_pid\".* $kept"
	expect_line stat "netpath_flow_kernel_fragments_handed_out_total.*\"leak_tokens\".* $got"
	expect_line stat 'netpath_flow_kernel_token_hold_seconds_bucket.*le="\+Inf"\} [1-9][0-9]*'
	expect_sum_fits_buckets
	expect_line stat "netpath_queue_stranger_packets_total.*interface=\"sim0\",queue=\"$queue\"\} [1-9][0-9]*"
	kill "$top_pid"
	finish_with top 0
}

# A transfer that has moved 4 MiB, and waits for more on descriptor 8.
start_transfer() {
	start_recv /dev/null
	start_piped_send --timeout 120
	head -c $((4 * MiB)) /dev/zero >&8
}

finish_transfer() {
	exec 8>&-
	finish_with send 0
	finish_with recv 0
}

shows_wrong_queues() {
	local drops

	export NETPATH_BPF=guard
	recv_options=(--no-auth --mem udmabuf --dev sim0 --pool 16M)
	start_transfer
	wait_for 60 stat_shows "of($recv_pid).library.bytes == 4 * $MiB"
	delete_rules
	head -c $((4 * MiB)) /dev/zero >&8
	wait_for 60 stat_shows "of($recv_pid) | .library.bytes == 8 * $MiB and .path == \"tcp\""
	drops=$("${in_b[@]}" ethtool -S sim0 | sed -n "s/.*rx_queue_$(bound_queue)_alloc_fail://p")
	expect_stat "of($recv_pid) | .library.bounced_bytes == 4 * $MiB and
		(.kernel.received_bytes / $MiB | floor) == 8 and
		.kernel.wrong_queue_bytes >= 4 * $MiB and
		.kernel.wrong_queue_bytes == .kernel.wrong_queues[0].bytes and
		.kernel.wrong_queues[0].queue != .queue and
		.kernel.pool_drops == $drops"
	finish_transfer
}

unprivileged() {
	at_stat=("${in_b[@]}" "${as_nobody[@]}")
	at_doctor=("${at_stat[@]}")
	run_stat --json
	expect_stat 'lacks("guards"; "CAP_SYS_ADMIN => run as root") and
		all(lacks("tracers", "sockets"; "CAP_BPF and CAP_PERFMON => grant them"); .) and
		lacks("processes"; "closed to this one => run as")'
	doctor '0|1' --json sim0
	expect_report 'found("bpf_guard"; "note"; "^transfers work.*CAP_BPF and CAP_NET_ADMIN => grant") and
		found("bpf_tracing"; "note"; "^transfers work.*CAP_PERFMON => grant") and
		found("bpf_views"; "note"; "CAP_SYS_ADMIN => run as root")'
	at_doctor=("${in_b[@]}")
	doctor 0 --json sim0
	expect_report 'all(found("bpf_guard", "bpf_tracing", "bpf_views"; "ok"; ""); .)'
}

btf_is_hidden() {
	at_receiver+=("${without_btf[@]}")
	at_stat=("${without_btf[@]}")
	at_doctor=("${in_b[@]}" "${without_btf[@]}")
	start_transfer
	wait_for 60 stat_shows "of($recv_pid) | .library.bytes == 4 * $MiB"
	expect_stat "(of($recv_pid) | (.kernel.received_bytes / $MiB | floor) == 4 and
		.library.fragments > 0 and
		.kernel.tokens_held == null) and [.missing[].source] == [\"tracers\", \"sockets\"] and
		lacks(\"sockets\"; \"no /sys/kernel/btf/vmlinux => .*CONFIG_DEBUG_INFO_BTF\")"
	finish_transfer
	expect_json recv ".devmem_bytes == 4 * $MiB and .bounced_bytes == 0"
	doctor 0 --json sim0
	expect_report 'found("bpf_guard"; "ok"; "") and
		found("bpf_tracing"; "note"; "^transfers work.*vmlinux => .*CONFIG_DEBUG_INFO_BTF")'
}

run_case "a program that leaked its tokens shows with their number" finds_a_leak
run_case "top traces the tokens of every program" top_traces_every_program
run_case "payload on the wrong queue shows" shows_wrong_queues
run_case "unprivileged, stat and doctor say what is missing" unprivileged
run_case "without BTF a transfer works, and both say what is missing" btf_is_hidden
finish

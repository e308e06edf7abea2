#!/bin/bash
# SPDX-License-Identifier: MIT
# netpath doctor on simnic and netdevsim, in the receiver's namespace.

# shellcheck source=selftests/lib/vm.sh
. "$(dirname "$0")/../lib/vm.sh"
# shellcheck source=selftests/lib/doctor.sh
. "$(dirname "$0")/../lib/doctor.sh"

at_doctor=("${in_b[@]}")

journal_files() {
	[[ ! -e /run/netpath ]] || find /run/netpath -printf '%p %i %s %C@\n'
}

# start_receiver NAME: one that has bound a queue and steered a lane, and waits
# for its sender to read more than the $tmp/file that went into descriptor $feed.
start_receiver() {
	local before

	before=$(rule_ids)
	start "$1" "${in_b[@]}" "$netpath" recv --listen "$host:0" --no-auth --json --path devmem \
		--pool 8M "$tmp/$1.file"
	wait_until_listening "$1"
	mkfifo "$tmp/$1.pipe"
	start "to_$1" "${in_a[@]}" "$netpath" send --no-auth "$tmp/$1.pipe" "$address"
	exec {feed}>"$tmp/$1.pipe"
	# A lane opens with the first block.
	[[ -e $tmp/file ]] || random_file "$tmp/file" 300000
	timeout 20 cat "$tmp/file" >&"$feed"
	wait_for 10 rules_differ_from "$before"
}

rules_differ_from() {
	[[ $(rule_ids) != "$1" ]]
}

kill_hard() {
	local pid=${1}_pid

	kill -KILL "${!pid}"
	finish_with "$1" 137 10
}

healthy() {
	local state files

	state=$(nic_state) files=$(journal_files)
	doctor 0 --json
	expect_report '.ok and [.interfaces[].name] == ["sim0"] and nic.driver == "simnic" and
		nic.send.verdict == "ready" and nic.receive.verdict == "ready" and
		nic.receive.auto == ["header_split"] and found("memory"; "ok"; "^bar") and
		found("io_uring"; "ok"; "") and found("queues"; "ok"; "^3 of 4") and
		found("rules"; "ok"; "^0 of 1024")'
	doctor 0 sim0
	expect_match "the verdicts" "$(tail -n 4 "$tmp/doctor.out")" \
		'sim0 send: ready with --mem udmabuf\|dmaplane\|bar.*sim0 receive: ready'
	expect_eq "the NIC's state" "$(nic_state)" "$state"
	expect_eq "/run/netpath" "$(journal_files)" "$files"
}

# profile NAME VERDICT CONDITION
profile() {
	simnic_set profile "$1"
	doctor 0 --json sim0
	expect_report "nic.receive.verdict == \"$2\" and $3"
}

counts_once_handed_over() {
	defer "${in_b[@]}" "$netpath" setup --undo sim0
	defer ip -n b link set sim0 up
	ip -n b link set sim0 down
	doctor 0
	ip -n b link set sim0 up
	"${in_b[@]}" "$netpath" setup sim0
	doctor 0
	ip -n b link set sim0 down
	doctor 1
	doctor 0 --path tcp
}

netdevsim_cannot() {
	modprobe netdevsim
	"${in_b[@]}" sh -c 'echo 77 1 4 >/sys/bus/netdevsim/new_device'
	defer sh -c 'echo 77 >/sys/bus/netdevsim/del_device'
	doctor 0 --json --path devmem
	expect_report '(.interfaces | map({(.driver): [.send, .receive | .blocked]}) | add) ==
		{simnic: [[], []], netdevsim: [["driver"], ["driver"]]}'
}

names_are_tamed() {
	local name=$'x\e[2J"\xc2\x9b\xff'

	ip -n b link add "$name" type veth peer name other
	defer ip -n b link delete other
	doctor 1 "$name"
	grep -qF 'x?[2J"??? send: blocked' "$tmp/doctor.out"
	expect_eq "unprintable text" "$(LC_ALL=C tr -d ' -~\n' <"$tmp/doctor.out")" ""
	doctor 1 --json "$name"
	grep -qF '"name": "x\u001b[2J\"\u009b\ufffd"' "$tmp/doctor.out"
}

others_things_are_left() {
	local queue

	simnic_set profile generic
	"${in_b[@]}" "$nic_tool" xdp sim0
	defer ip -n b link set sim0 xdpgeneric off
	for queue in 1 2 3; do
		"${in_b[@]}" ethtool -N sim0 flow-type tcp4 dst-port $queue action $queue loc $((queue - 1))
	done
	simnic_write rule_limit 3
	doctor 1 --json --fix sim0
	expect_report '.changes == [] and nic.send.verdict == "ready" and
		nic.receive.blocked == ["queues", "rules", "xdp"] and
		found("xdp"; "blocked"; "=> .*ip link set sim0 xdp off")'
}

offloads_and_limits_are_fixed() {
	local rmem

	rmem=$("${in_b[@]}" sysctl -n net.ipv4.tcp_rmem)
	defer "${in_b[@]}" sysctl -q "net.ipv4.tcp_rmem=$rmem"
	defer "${in_b[@]}" ethtool -K sim0 tx on sg on tso on tx-tcp-mangleid-segmentation off
	"${in_b[@]}" sysctl -q net.ipv4.tcp_rmem='4096 8192 65536'
	"${in_b[@]}" ethtool -K sim0 tx off sg off tso off
	doctor 1 --json sim0
	expect_report 'nic.send.blocked == ["offloads"] and nic.receive.verdict == "ready" and
		found("offloads"; "blocked"; "=> .*ethtool -K sim0 sg on") and
		found("socket_limits"; "slow"; "tcp_rmem=\"4096 8192 4194304\"")'
	doctor 0 --json --fix sim0
	expect_report '(.changes | length == 4 and all(.done)) and
		nic.send.slow == [] and nic.receive.slow == []'
}

unprivileged() {
	defer chmod "$(stat -c %a /dev/udmabuf)" /dev/udmabuf
	chmod 666 /dev/udmabuf
	at_doctor+=("${as_nobody[@]}")
	doctor 1 --json sim0
	expect_report 'nic.send.verdict == "ready" and nic.receive.blocked == ["privileges"] and
		nic.receive.unknown == ["driver"] and found("rules"; "ok"; "") and
		found("memory"; "note"; "^dmaplane.*denied")'
}

leftovers_beside_a_live_receiver() {
	local state alone crowded files feed live_feed

	state=$(nic_state)
	start_receiver live
	live_feed=$feed alone=$(nic_state)
	start_receiver victim
	kill_hard victim

	crowded=$(rule_ids) files=$(journal_files)
	doctor 0 --json sim0
	expect_report 'found("leftovers"; "stale"; "1 queue and 1 rule.*=> .*--fix") and
		found("leftovers"; "ok"; "live processes hold 1 queue") and found("queues"; "ok"; "^2 of 4")'
	at_doctor=("${in_b[@]}" "${as_nobody[@]}")
	doctor 1 --json sim0
	expect_report 'found("leftovers"; "ok"; "hold 1 queue") and found("leftovers"; "unknown"; "")'
	expect_eq "the rules" "$(rule_ids)" "$crowded"
	expect_eq "/run/netpath" "$(journal_files)" "$files"

	at_doctor=("${in_b[@]}")
	doctor 0 --json --fix sim0
	expect_report '[.changes[] | [.check, .interface, .done]] == [["leftovers", "sim0", true]] and
		found("leftovers"; "ok"; "no killed process")'
	expect_eq "the NIC's state" "$(nic_state)" "$alone"

	timeout 20 cat "$tmp/file" >&"$live_feed"
	exec {live_feed}>&- {feed}>&-
	finish_with live 0 20
	cmp <(cat "$tmp/file" "$tmp/file") "$tmp/live.file"
	expect_json live '.devmem_bytes == 600000'
	expect_nic_state "$state"
}

leftovers_of_the_last_user() {
	local state feed

	simnic_set profile mlx5
	state=$(nic_state)
	start_receiver victim
	kill_hard victim

	at_doctor=()
	doctor 1 --json --fix lo
	expect_report '.changes == [] and found("orphans"; "stale"; "another network namespace")'
	at_doctor=("${in_b[@]}" "${as_nobody[@]}")
	doctor 1 --json --fix sim0
	expect_report 'found("leftovers"; "stale"; "") and [.changes[].done] == [false]'
	at_doctor=("${in_b[@]}")
	doctor 0 --fix sim0
	grep -q 'done .*cleared 1 queue and 1 rule on sim0' "$tmp/doctor.out"
	expect_nic_state "$state"
}

orphans_are_removed() {
	local files namespace

	files=$(compgen -G '/run/netpath/*' || true)
	ip netns add doomed
	for namespace in b doomed; do
		ip -n $namespace link add doomed type veth
		# It cannot set a veth up, but makes the lock file first.
		ip netns exec $namespace "$nic_tool" hold doomed </dev/null || true
	done
	doctor 0 --json --fix sim0
	expect_report '.changes == []'
	# Without CAP_SYS_ADMIN every other namespace seems to be gone.
	ip netns exec b setpriv --bounding-set -sys_admin --inh-caps -sys_admin \
		"$netpath" doctor sim0 >"$tmp/doctor.out"
	expect_eq "its orphans" "$(grep -c 'that is gone' "$tmp/doctor.out" || true)" 0
	ip -n b link delete doomed
	ip netns delete doomed
	wait_for 10 has_two_orphans
	doctor 0 --json --fix sim0
	expect_report '[.changes[].done] == [true, true] and found("orphans"; "ok"; "")'
	expect_eq "/run/netpath" "$(compgen -G '/run/netpath/*' || true)" "$files"
}

has_two_orphans() {
	doctor 0 sim0
	(($(grep -c 'stale .*that is gone' "$tmp/doctor.out") == 2))
}

io_uring_is_forbidden() {
	at_sender+=("$no_io_uring")
	at_receiver+=("$no_io_uring")
	random_file "$tmp/file" 1000001
	send_file "$tmp/file" --path devmem --pool 8M
	expect_json send '.io_uring == false and .devmem_bytes == 1000001'
	expect_json recv '.io_uring == false and .devmem_bytes == 1000001'

	at_doctor=("${at_receiver[@]}")
	doctor 0 sim0
	grep -q 'forbidden by a seccomp filter .*uses epoll' "$tmp/doctor.out"
	at_doctor=("${in_b[@]}")
	defer sysctl -q kernel.io_uring_disabled=0
	sysctl -q kernel.io_uring_disabled=2
	doctor 0 sim0
	grep -q 'forbidden by the sysctl kernel.io_uring_disabled .*uses epoll' "$tmp/doctor.out"
}

# Earlier suites leave the lock files of the NICs that they removed.
rm -f /run/netpath/*.lock

run_case "a healthy NIC is ready, and nothing changes" healthy
run_case "mlx5: netpath will turn on split and GRO" profile mlx5 ready \
	'nic.receive.auto == ["header_split", "offloads"] and found("rules"; "ok"; "^0 of 1024")'
run_case "gve: netpath will turn on split and ntuple" profile gve ready \
	'nic.receive.auto == ["header_split", "ntuple"] and
	found("header_split"; "auto"; "is off.*=> .*netpath setup sim0")'
run_case "bnxt: netpath will clear the threshold" profile bnxt unknown \
	'found("threshold"; "auto"; "is 640.*=> .*netpath setup sim0") and found("rules"; "ok"; "of 5120")'
run_case "netdevsim is blocked by its driver" netdevsim_cannot
run_case "control characters in a name do not get out" names_are_tamed
run_case "XDP and rules of others are reported, and left by --fix" others_things_are_left
run_case "offloads and socket limits are reported, then fixed" offloads_and_limits_are_fixed
run_case "an unprivileged user learns what can be known" unprivileged
run_case "leftovers are cleared beside a live receiver" leftovers_beside_a_live_receiver
run_case "leftovers of the last user are cleared, and the NIC restored" leftovers_of_the_last_user
run_case "files of interfaces and namespaces that are gone are removed" orphans_are_removed
run_case "a blocked NIC fails the default path only once it is handed over" counts_once_handed_over
run_case "devmem works where io_uring is forbidden, and doctor says why" io_uring_is_forbidden
finish

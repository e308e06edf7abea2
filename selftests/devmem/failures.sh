#!/bin/bash
# SPDX-License-Identifier: MIT
# netpath send and recv over devmem when something goes wrong.
# shellcheck source=selftests/lib/vm.sh
. selftests/lib/vm.sh
# shellcheck source=selftests/lib/file_cases.sh
. selftests/lib/file_cases.sh

path_options=(--path devmem --mem bar --pool 4M)

mark_state() {
	# A profile under which there is something to undo.
	simnic_set profile gve
	path_options+=(--pool 8M)
	before=$(nic_state)
}

expect_state() {
	expect_nic_state "$before"
}

expect_one_lane() {
	expect_match "the NIC's state" "$(nic_state)" "rules=1 bound=3 "
}

# full_disk SOURCE: a file's size is known in advance, a pipe's is not.
full_disk() {
	mkdir "$tmp/out"
	mount -t tmpfs -o size=2M small "$tmp/out"
	defer umount "$tmp/out"
	random_file "$tmp/file" 8M
	start_recv "$tmp/out/file" "${path_options[@]}"
	if [[ $1 == file ]]; then
		start_send "$tmp/file" "${path_options[@]}"
	else
		start_send <(cat "$tmp/file") "${path_options[@]}"
	fi
	finish_with recv 1
	finish_with send 1
	expect_message recv "cannot write .*/out/file: No space left on device; free some space"
	expect_message send "the peer gave up: cannot write .*No space left"
	expect_no_file
}

delete_rule_midway() {
	random_file "$tmp/file" 12M
	mkdir "$tmp/out"
	start_recv "$tmp/out/file" "${path_options[@]}" --path "$1" --dev sim0
	start_piped_send "${path_options[@]}"
	head -c 6M "$tmp/file" >&8
	wait_for 30 has_rules
	wait_for 30 received_at_least $(($2 + (4 << 20)))
	"${in_b[@]}" ethtool -N sim0 delete "$(rule_ids)"
	tail -c 6M "$tmp/file" >&8 || true
	exec 8>&-
}

received_at_least() {
	(($(simnic_count bytes) >= $1))
}

rule_deleted_auto() {
	delete_rule_midway auto "$(simnic_count bytes)"
	finish_with send 0
	finish_with recv 0
	cmp "$tmp/file" "$tmp/out/file"
	expect_json recv '.devmem_bytes > 0 and .bounced_bytes >= 6291456 and
		.devmem_bytes + .bounced_bytes == .bytes and (.path_reason | test("rule.*deleted"))'
}

rule_deleted_strict() {
	delete_rule_midway devmem "$(simnic_count bytes)"
	finish_with recv 1
	finish_with send 1
	expect_message recv "steering rule of a lane was deleted from sim0"
	expect_message send "the peer gave up: the steering rule"
	expect_no_file
}

link_down() {
	start_midway --timeout 2
	defer selftests/vm/net-setup
	ip -n b link set sim0 down
	head -c 1M /dev/zero >&8 || true
	finish_with send 1 20
	finish_with recv 1 20
	# The transfer's deadline and the control connection's pass together.
	expect_message send "(no progress|has not answered) for 2 s|connection failed"
	expect_no_file
}

# link_flap WHEN: the sender has more to send "during" the outage, or only "after" it.
link_flap() {
	local before

	before=$(simnic_count bytes)
	defer selftests/vm/net-setup
	random_file "$tmp/file" 12M
	start_recv "$tmp/received" "${path_options[@]}" --timeout 120
	start_piped_send "${path_options[@]}" --timeout 120
	head -c 6M "$tmp/file" >&8
	wait_for 60 received_at_least $((before + (4 << 20)))
	sleep 1
	ip -n a link set sim0 down
	[[ $1 == during ]] || sleep 1
	[[ $1 == during ]] || ip -n a link set sim0 up
	tail -c 6M "$tmp/file" >&8 &
	exec 8>&-
	sleep 1
	ip -n a link set sim0 up
	finish_with send 0
	finish_with recv 0
	cmp "$tmp/file" "$tmp/received"
	expect_json send '.bounced_bytes == 0'
}

run_file_cases
[[ -z ${NETPATH_LONG-} ]] || run_slow_file_cases
run_case "a receiver killed twice starts each time" restarted_receiver 2
run_case "a full disk is reported before the transfer" full_disk file
run_case "a full disk is reported during the transfer" full_disk pipe
run_case "auto bounces once its rule is deleted" rule_deleted_auto
run_case "devmem fails once its rule is deleted" rule_deleted_strict
run_case "a link that goes down fails both ends in time" link_down
run_case "a sender waits for its link to come back" link_flap during
run_case "a sender goes on after its link was down" link_flap after
finish

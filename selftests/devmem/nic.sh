#!/bin/bash
# SPDX-License-Identifier: MIT
# The library sets a NIC up as each driver wants it, shares it, and leaves it as found.
# shellcheck source=selftests/lib/vm.sh
. selftests/lib/vm.sh
# shellcheck source=selftests/lib/nic.sh
. selftests/lib/nic.sh

add_foreign_rule() {
	"${in_b[@]}" ethtool -K sim0 ntuple on
	# bnxt and fbnic choose locations themselves.
	"${in_b[@]}" ethtool -N sim0 flow-type tcp4 dst-port "$1" action "$2" ${3:+loc $3}
}

use_profile() {
	simnic_set profile "$1"
	random_file "$tmp/file" 1M
}

set_up_and_restored() {
	local before

	use_profile "$1"
	before=$(nic_state)
	start_recv "$tmp/received" "${devmem[@]}"
	expect_match "the NIC's state" "$(nic_state)" \
		"^$2 .* split=2 threshold=0 rules=0 bound=3 rss=[012]+$"
	start_send "$tmp/file" "${devmem[@]}"
	finish_with send 0
	finish_with recv 0
	cmp "$tmp/file" "$tmp/received"
	expect_json recv '.devmem_bytes == .bytes and .bounced_bytes == 0'
	expect_nic_state "$before"
	# Had split stayed on explicitly, binding would work without setting it.
	expect_failure "header split is off|threshold of sim0 is not zero" \
		"${in_b[@]}" timeout 20 "$netpath" cat -f sim0 -n --pool 16M
}

full_rule_table() {
	local before rules

	use_profile "$1"
	simnic_write rule_limit 2
	add_foreign_rule 1 1 "$([[ $1 == @(bnxt|fbnic) ]] || echo 1)"
	rules=$("${in_b[@]}" ethtool -n sim0)
	before=$(nic_state)

	# One location is left: the first lane takes it, and the second finds none.
	send_file "$tmp/file" "${devmem[@]}"
	expect_json recv '.path == "devmem" and .bounced_bytes == 0'
	send_file "$tmp/file" --mem bar --pool 16M --dev sim0 --lanes 2
	expect_json recv '.path == "tcp" and (.path_reason | test("rule table of sim0 is full"))'

	start_recv "$tmp/received" "${devmem[@]}" --lanes 2
	start_send "$tmp/file" "${devmem[@]}"
	finish_with recv 1
	finish_with send 1
	expect_message recv "rule table of sim0 is full; use fewer lanes or peers, or delete"
	expect_eq "the other rules" "$("${in_b[@]}" ethtool -n sim0)" "$rules"
	expect_nic_state "$before"
}

# A rule without the source would fit, and take in other hosts' payload.
full_source_table() {
	use_profile fbnic
	for source in 198.51.100.{1..8}; do
		"${in_b[@]}" ethtool -N sim0 flow-type tcp4 src-ip "$source" action 1
	done
	send_file "$tmp/file" --mem bar --pool 16M --dev sim0
	expect_json recv '.path == "tcp" and (.path_reason | test("rule table of sim0 is full"))'
}

administrator_settings_survive() {
	local before

	use_profile generic
	defer "${in_b[@]}" ethtool -X sim0 default
	"${in_b[@]}" ethtool -X sim0 weight 1 0 3 1
	"${in_b[@]}" ethtool -G sim0 tcp-data-split on
	"${in_b[@]}" "$nic_tool" threshold sim0 128
	add_foreign_rule 1 3 5
	before=$(nic_state)
	start_recv "$tmp/received" "${devmem[@]}"
	# Queue 3 has someone's rule, and queue 1 was given no traffic.
	expect_match "the NIC's state" "$(nic_state)" "bound=2 rss=[03]+$"
	kill "$recv_pid"
	finish_with recv 1
	expect_nic_state "$before"
}

# refusal REGEX [OPTION...]: devmem fails with the cause, and auto falls back with it.
refusal() {
	local before named=(--dev "$interface")

	[[ $host != 127.* ]] || named=()
	before=$(nic_state "$interface")
	refused "$@"
	falls_back "$@" "${named[@]}"
	expect_nic_state "$before" "$interface"
}

xdp_attached() {
	use_profile generic
	defer ip -n b link set sim0 xdpgeneric off
	"${in_b[@]}" "$nic_tool" xdp sim0
	refusal "sim0 has an XDP program.*detach it with 'ip link set sim0 xdp off'"
}

# fbnic does not accelerate RFS, and mlx5 only with a feature that a receiver leaves off.
rfs_set_up() {
	local table=/sys/class/net/sim0/queues/rx-3/rps_flow_cnt

	use_profile "$1"
	"${in_b[@]}" sh -c "echo 64 >$table"
	defer "${in_b[@]}" sh -c "echo 0 >$table"
	if [[ $1 != bnxt ]]; then
		send_file "$tmp/file" "${devmem[@]}"
		[[ $1 == mlx5 ]] || return 0
		"${in_b[@]}" ethtool -K sim0 ntuple on
	fi
	refusal "accelerated RFS would steer other programs' flows on sim0 into a pool; write 0"
	"${in_b[@]}" "$netpath" doctor --json sim0 >"$tmp/doctor.out" || true
	expect_json doctor 'any(.. | objects; .check == "arfs" and .status == "blocked")'
}

split_off() {
	use_profile generic
	"${in_b[@]}" ethtool -G sim0 tcp-data-split off
	refusal "header split is off on sim0.*'netpath setup sim0'" --no-nic-restart
}

threshold_set() {
	use_profile generic
	"${in_b[@]}" ethtool -G sim0 tcp-data-split on
	"${in_b[@]}" "$nic_tool" threshold sim0 256
	refusal "threshold of sim0 is not zero.*'netpath setup sim0'" --no-nic-restart
}

offload_off() {
	use_profile generic
	defer "${in_a[@]}" ethtool -K sim0 tx on
	"${in_a[@]}" ethtool -K sim0 tx off
	send_file "$tmp/file" --mem bar --pool 16M
	expect_json send '.path == "tcp" and (.path_reason | test("ethtool -K sim0 tx on"))'
}

pool_too_small() {
	use_profile mlx5
	refusal "pool of 2048 KiB is too small for the 2048 KiB that sim0 keeps posted" --pool 2M
	arrives_by_devmem "${devmem[@]}" --pool "$(grep -oP 'at least \K[0-9]+' "$tmp/recv.out")K"
}

pages_too_large() {
	use_profile generic
	# The kernel's devmem.py may have left huge pages behind; no such pool gets them.
	refusal "not contiguous enough for 16 KiB pages.*vm.nr_hugepages" \
		--mem udmabuf --pool 17M --rx-page 16K
}

too_many_queues() {
	use_profile generic
	refusal "too few free receive queues among its 4.*'ethtool -L sim0 combined 8'" --queues 4
}

unprivileged_receiver() {
	use_profile generic
	in_b+=(setpriv --bounding-set -net_admin)
	at_receiver=("${in_b[@]}")
	refusal "needs CAP_NET_ADMIN"
}

# two_processes SIGNAL: how the first of them ends.
two_processes() {
	local before

	use_profile mlx5
	before=$(nic_state)
	start first "${in_b[@]}" "$netpath" recv --listen $host:0 --no-auth "${devmem[@]}" "$tmp/first"
	wait_until_listening first
	start_recv "$tmp/received" "${devmem[@]}"
	expect_match "the NIC's state" "$(nic_state)" "bound=23 rss=[01]+$"
	start_piped_send "${devmem[@]}"
	cat "$tmp/file" >&8
	wait_for 30 has_rules

	# shellcheck disable=SC2154 # start sets it
	kill "-$1" "$first_pid"
	wait "$first_pid" || true
	expect_match "the NIC's state" "$(nic_state)" "gro=1 .* split=2 .* rules=1 bound=2 "
	cat "$tmp/file" >&8
	exec 8>&-
	finish_with send 0
	finish_with recv 0
	cmp "$tmp/received" <(cat "$tmp/file" "$tmp/file")
	expect_json recv '.devmem_bytes == .bytes and .bounced_bytes == 0'
	expect_nic_state "$before"
}

# Two linked netdevsim ports, one in each namespace, named nsim0.
add_netdevsim() {
	local bus=/sys/bus/netdevsim id=0 namespace ports=()

	modprobe netdevsim
	for namespace in a b; do
		id=$((id + 1))
		ip netns exec $namespace sh -ec "
			echo $id 1 4 >$bus/new_device
			ip link set \$(ls $bus/devices/netdevsim$id/net) name nsim0
			ip address add 198.51.100.$id/24 dev nsim0
			ip link set nsim0 up"
		defer sh -c "echo $id >$bus/del_device"
		ports+=("$(ip netns exec $namespace cat /sys/class/net/nsim0/ifindex)")
	done
	echo "3:${ports[0]} 4:${ports[1]}" 3</run/netns/a 4</run/netns/b >$bus/link_device
	host=198.51.100.2
	interface=nsim0
	random_file "$tmp/file" 1M
}

netdevsim_receiving() {
	add_netdevsim
	refusal "nsim0 cannot receive with devmem TCP \(Device doesn't support DMA\); use another NIC"
	expect_json send '.path == "tcp" and (.path_reason | test("does not support netmem TX"))'
}

netdevsim_sending() {
	add_netdevsim
	start_recv "$tmp/received" --path tcp
	start_send "$tmp/file" "${devmem[@]}"
	finish_with send 1
	finish_with recv 1
	expect_message send "nsim0 cannot send with devmem TCP \(Driver does not support netmem TX\)"
	[[ ! -e $tmp/received ]]
}

# netdevsim_settings SPLIT HOW_IT_ENDS
netdevsim_settings() {
	local before holder

	add_netdevsim
	"${in_b[@]}" ethtool -G nsim0 tcp-data-split "$1"
	"${in_b[@]}" "$nic_tool" threshold nsim0 200
	before=$(nic_state nsim0)
	mkfifo "$tmp/input"
	"${in_b[@]}" "$nic_tool" hold nsim0 <"$tmp/input" >"$tmp/holder" &
	holder=$!
	exec 8>"$tmp/input"
	wait_for 30 grep -q holding "$tmp/holder"
	expect_match "the NIC's state" "$(nic_state nsim0)" "split=2 threshold=0"

	if [[ $2 == killed ]]; then
		kill -KILL $holder
		wait $holder || true
		expect_match "the NIC's state" "$(nic_state nsim0)" "split=2 threshold=0"
		"${in_b[@]}" "$nic_tool" hold nsim0 </dev/null
	else
		exec 8>&-
		wait $holder
	fi
	expect_nic_state "$before" nsim0
}

loopback() {
	at_sender=("${in_b[@]}")
	host=127.0.0.1
	random_file "$tmp/file" 1M
	refusal "lo is the loopback interface"
}

# A host reaches its own NIC's address over loopback, which would drop unreadable payload.
own_address() {
	at_sender=("${in_b[@]}")
	random_file "$tmp/file" 1M
	send_file "$tmp/file" --mem bar --pool 16M --dev sim0
	expect_json send '.path == "tcp"'
}

run_case "generic is set up and restored" set_up_and_restored generic "ntuple=1 gro=1"
run_case "mlx5 is set up and restored" set_up_and_restored mlx5 "ntuple=0 gro=1"
run_case "gve is set up and restored" set_up_and_restored gve "ntuple=1 gro=1"
run_case "bnxt is set up and restored" set_up_and_restored bnxt "ntuple=1 gro=1"
run_case "fbnic is set up and restored" set_up_and_restored fbnic "ntuple=1 gro=0"
# On the first netpath picks a rule's location, and on the second the driver does.
for profile in mlx5 bnxt; do
	run_case "$profile with a full rule table" full_rule_table $profile
done
for profile in generic gve fbnic; do
	run_long_case "$profile with a full rule table" full_rule_table $profile
done
run_case "fbnic with no room for a source address gets no wider rule" full_source_table
run_case "the administrator's settings survive" administrator_settings_survive
run_case "an XDP program is named as the cause" xdp_attached
for profile in bnxt mlx5 fbnic; do
	run_case "$profile with RFS receives only if that is not accelerated" rfs_set_up $profile
done
run_case "header split that is off is named as the cause" split_off
run_case "a split threshold is named as the cause" threshold_set
run_case "a missing offload is named as the cause" offload_off
run_case "a pool too small for the ring is named as the cause" pool_too_small
run_case "memory in small pieces is named as the cause" pages_too_large
run_case "a lack of queues is named as the cause" too_many_queues
run_case "a lack of privileges is named as the cause" unprivileged_receiver
run_case "loopback is named as the cause" loopback
run_case "the host's own address falls back to tcp" own_address
run_case "two processes share a NIC, and the last restores it" two_processes TERM
run_case "killing one of two processes spares the other" two_processes KILL
run_case "netdevsim is refused for receiving, and auto falls back" netdevsim_receiving
run_case "netdevsim is refused for sending" netdevsim_sending
run_case "netdevsim is set up and restored" netdevsim_settings off exited
run_case "netdevsim is restored after a kill" netdevsim_settings auto killed
finish

#!/bin/bash
# SPDX-License-Identifier: MIT
# Mixed transfers for SOAK_SECONDS over two links, while peers are killed, either link fails,
# connections are reset and packets are lost.
#
#   namespace a                          namespace b
#   plain   (host, tcp)        ------>   hub     (bar, devmem)
#   steady  (dmaplane, devmem) ------>   hub
#   steady                     <------   sharer  (udmabuf, auto), on the NICs of hub
#   client  (dmaplane, devmem) ------>   server  (host, tcp), of a store
#   primary (udmabuf, devmem)  ------>   standby (host, tcp)
#
# plain and sharer are killed and started again. The others live throughout, never lose each
# other, and are measured at rest between stretches of faults.
# shellcheck source=selftests/lib/vm.sh
. selftests/lib/vm.sh
# shellcheck source=selftests/lib/soak.sh
. selftests/lib/soak.sh

seconds=${SOAK_SECONDS:-60}
seed=${NETPATH_SEED:-$SRANDOM}
stretches=$((seconds < 360 ? 2 : seconds / 120))
patience=300
results=$(mktemp -d)
trap 'rm -rf "$results"' EXIT
: >"$results/samples"
# The figures reach the output while the case that prints them is still running.
exec 5>&1

# The namespace, the program and its options. An emulated primary can pause for seconds.
declare -A arguments=(
	[hub]="b node -m bar -p devmem -w 100 -l 192.0.2.2:7000"
	[steady]="a node -m dmaplane -p devmem -w 100 -l 192.0.2.1:7000 -c 192.0.2.2:7000"
	[plain]="a node -m host -p tcp -w 100 -l 192.0.2.1:0 -c 192.0.2.2:7000"
	[sharer]="b node -m udmabuf -p auto -w 100 -l 192.0.2.2:0 -c 192.0.2.1:7000"
	[server]="b service -m host -p tcp -l 192.0.2.2:7100 -f $results/store"
	[client]="a service -m dmaplane -p devmem -w 1000 -c 192.0.2.2:7100"
	[standby]="b service -m host -p tcp -w 3000 -l 192.0.2.2:7200 -f $results/log -s 30000"
	[primary]="a service -m udmabuf -p devmem -w 1000 -c 192.0.2.2:7200"
)
nics=(sim0 sim1)
nodes=(hub steady)
lasting=("${nodes[@]}" server client standby primary)
connectors=(steady client primary)
victims=(plain sharer)

# What each figure may be at a rest; with +, how far it may exceed that of the first rest.
declare -A limits=(
	[heap]=+$((128 << 10))
	# The library makes up to 16 stages, its bounce buffers, on demand.
	[anonymous_kib]=+$((16 << 10))
	[slab_kib]=+$((8 << 10))
	# Without the bindings for gathering: at most one for each worker and NIC.
	[descriptors]=+0
	[threads]=+0
	# Without the stages. A victim's binding can outlast it, until its CPU gets a packet.
	[dmabufs]=+8
	[peers]=1
	[tokens]=0
	[lanes_down]=0
	# One for each lane between hub and steady, and for each to client.
	[rules]=6
)
NETPATH_SECRET=$(head -c 32 /dev/urandom | base64)
# What malloc keeps for each thread would count as in use.
export NETPATH_SECRET NETPATH_BPF=guard GLIBC_TUNABLES=glibc.malloc.tcache_count=0

# start_nodes NAME...: they would leave this script too little of two emulated CPUs.
start_nodes() {
	local name words

	for name; do
		read -ra words <<<"${arguments[$name]}"
		start "$name" ip netns exec "${words[0]}" nice -n 15 \
			"$BUILD/selftests/soak/${words[1]}" -i sim0,sim1 -t 90000 -r "$RANDOM$RANDOM" \
			"${words[@]:2}" "$name"
	done
}

# await_start NAME...: from then on they take signals.
await_start() {
	local name

	for name; do
		wait_for $patience has_said "$name" "listening on|connecting to"
	done
}

stop_node() {
	signal TERM "$1"
	finish_with "$1" 0 $patience
}

# kill_victim NAME SIGNAL: HUP has it die in the middle of a transfer.
kill_victim() {
	await_start "$1"
	signal "$2" "$1"
	finish_with "$1" 137 $patience
	start_nodes "$1"
	echo kill >>"$results/faults"
}

# Work has to go on over the other link, unless the outage is only a flap.
outage() {
	sleep "$((RANDOM % 2)).$((RANDOM % 8 + 2))"
	[[ $1 == flap ]] || go_on "${connectors[@]}"
	echo "$1" >>"$results/faults"
}

# take_down NAMESPACE NIC flap|down
take_down() {
	ip -n "$1" link set "$2" down
	outage "$3"
	ip -n "$1" link set "$2" up
}

# netem NIC PERCENT
netem() {
	tc -n a qdisc replace dev "$1" root netem delay 1ms loss "$2%" reorder 10%
	tc -n b qdisc replace dev "$1" root netem loss "$2%"
}

mute() {
	netem "$1" 100
	outage mute
	netem "$1" $((RANDOM % 3 + 1))
}

all_lanes_are_up() {
	local name

	ask "${connectors[@]}"
	for name in "${connectors[@]}"; do
		[[ ${figures[$name]} == *' lanes_down=0 '* ]] || return
	done
}

# reset NAMESPACE: the connections of each link in turn, so every control connection too. A peer
# that had none left would get only a second to come back, which is too little under emulation.
reset() {
	local subnet name value

	for subnet in 198.51.100.0/24 192.0.2.0/24; do
		wait_for $patience all_lanes_are_up
		ip netns exec "$1" ss -HKt state established dst $subnet >/dev/null
		for name in "${connectors[@]}"; do
			figure "$name" failovers
			wait_for $patience shows "$name" failovers "> $value"
		done
	done
	echo reset >>"$results/faults"
}

change_weather() {
	netem "${nics[RANDOM % 2]}" $((RANDOM % 3 + 1))
	simnic_write coalesce $((RANDOM % 2))
	simnic_write pack $((RANDOM % 2))
	simnic_write split_fail_every $((RANDOM % 3 ? 0 : 7))
}

faults=("take_down a sim0 down" "kill_victim plain HUP" "kill_victim sharer HUP" change_weather
	"reset a" "kill_victim plain KILL" "kill_victim sharer KILL" "mute sim1"
	"take_down b sim1 down" "take_down a sim0 flap" "take_down b sim1 flap" "mute sim0" "reset b"
	change_weather)
# Even stretches start with the first four, and odd ones with the next four.
nr_sure=4

# says NAME TEXT: the node's figures start with TEXT.
says() {
	ask "$1"
	[[ ${figures[$1]} == "$2"* ]]
}

# The services exit if they lose each other, but steady would connect again.
expect_together() {
	expect_alive "${lasting[@]}"
	! grep "lost 'hub'" "$tmp/steady.err" || fail "steady has lost hub"
	! grep "lost 'steady'" "$tmp/hub.err" || fail "hub has lost steady"
}

dropped_packets() {
	{ tc -n a -s qdisc show dev sim0 && tc -n b -s qdisc show dev sim0; } |
		awk '$6 == "(dropped" { sum += $7 } END { print sum + 0 }'
}

has_dropped_packets() {
	(($(dropped_packets) > 0))
}

# run_stretch NUMBER END: however slow the machine is, it has four of the faults, in
# turn, and ends only when both victims have done every kind of round.
run_stretch() {
	local count name

	start_nodes "${victims[@]}"
	for ((count = 0; count < nr_sure || SECONDS < $2; count++)); do
		sleep $((count < nr_sure ? 0 : RANDOM % 3)).5
		${faults[count < nr_sure ? $1 % 2 * nr_sure + count : RANDOM % ${#faults[@]}]}
		expect_together
	done
	wait_for $patience has_dropped_packets
	await_start "${victims[@]}"
	for name in "${victims[@]}"; do
		wait_for $patience says "$name" "links=1 warm=1 "
		stop_node "$name"
	done
}

# field NAME FILE: the number after "NAME:".
field() {
	awk -v name="$1:" '$1 == name { print $2 }' "$2"
}

rule_count() {
	local namespace nic

	for namespace in a b; do
		for nic in "${nics[@]}"; do
			ip netns exec $namespace ethtool -n "$nic"
		done
	done | awk '$1 == "Total" { sum += $2 } END { print sum }'
}

# As the kernel counts them, in the sockets. Nothing if it cannot.
kernel_tokens() {
	NETPATH_BPF=all "$netpath" stat --json --interval 0 |
		jq '[.flows[] | select(.direction == "receive").kernel.tokens_held] |
		    select(length > 0 and all(. != null)) | add'
}

# Prints a line for each lasting process, once only its idle link is left, and one for the kernel.
sample() {
	local name pid value stages=0 dmabufs at_rest="links=1 warm=1 busy=0 "

	for name in "${nodes[@]}"; do
		wait_for $patience says "$name" "$at_rest"
	done
	# They answer only between rounds.
	ask client primary
	ask "${lasting[@]}"
	for name in "${lasting[@]}"; do
		pid=${name}_pid
		echo "$name ${figures[$name]#"$at_rest"}" \
			"anonymous_kib=$(field RssAnon "/proc/${!pid}/status")"
		figure "$name" stages
		stages=$((stages + value))
	done
	dmabufs=$(awk '/^Total .* objects/ { print $2 }' /sys/kernel/debug/dma_buf/bufinfo)
	echo kernel "tokens=$(kernel_tokens)" "rules=$(rule_count)" \
		"dmabufs=$((dmabufs - stages))" "slab_kib=$(field SUnreclaim /proc/meminfo)"
}

# within_limits FILE FIGURE...: holds for every sample in FILE. Each figure must occur.
within_limits() {
	local figure

	for figure in "${@:2}"; do
		awk -v figure="$figure" -v limit="${limits[$figure]}" '
			match($0, " " figure "=[^ ]*") {
				value = substr($0, RSTART, RLENGTH)
				sub(/.*=/, "", value)
				if (!($1 in most))
					most[$1] = limit + (limit ~ /^\+/ ? value : 0)
				if (value == "" || value + 0 > most[$1]) {
					print $1 " has " figure "=" value ", and may have " most[$1]
					bad = 1
				}
				seen = 1
			}
			END { exit bad || !seen }' "$1" || return
	done
}

# Some things are freed late, the more so on a slow machine. A leak never is, so a
# sample that is over a limit counts only if it stays so.
rest() {
	local name deadline=$((SECONDS + patience / 2))

	for name in "${lasting[@]}"; do
		signal USR1 "$name"
	done
	while :; do
		sample >"$tmp/sample"
		head -qn $((${#lasting[@]} + 1)) "$results/samples" "$tmp/sample" >"$tmp/pair"
		within_limits "$tmp/pair" "${!limits[@]}" >/dev/null && break
		((SECONDS < deadline)) || break
		sleep 1
	done
	cat "$tmp/sample" >>"$results/samples"
	sed "s/^/# $SECONDS s: /" "$tmp/sample" >&5
	for name in "${lasting[@]}"; do
		signal USR1 "$name"
	done
}

all_nics() {
	local nic

	for nic in "${nics[@]}"; do
		"${in_a[@]}" "$nic_tool" state "$nic"
		nic_state "$nic"
	done
	compgen -G '/run/netpath/*.journal' || true
}

soak() {
	local name stretch began=$SECONDS value

	RANDOM=$seed
	selftests/vm/net-setup 2
	all_nics >"$results/nics-before"
	netem sim0 1
	netem sim1 1
	start_nodes hub server standby
	await_start hub server standby
	start_nodes "${connectors[@]}"
	await_start "${connectors[@]}"
	# Alone at first, so that their lanes spread over all their workers.
	for name in "${nodes[@]}"; do
		wait_for $patience says "$name" "links=1 warm=1 "
	done
	go_on client primary
	for ((stretch = 0; stretch < stretches; stretch++)); do
		run_stretch $stretch $((began + (stretch + 1) * seconds / stretches))
		rest
	done
	expect_together
	signal USR1 client
	signal USR1 primary
	ask client primary
	figure primary epoch
	for name in "${nodes[@]}" client server primary; do
		signal TERM "$name"
	done
	for name in "${nodes[@]}" client server primary; do
		finish_with "$name" 0 $patience
	done
	finish_with standby 0 $patience
	expect_match "what the standby said" "$(<"$tmp/standby.err")" \
		"has closed its checkpointer.*took over at epoch $value\$"
	all_nics >"$results/nics-after"
	echo "# $SECONDS s: $(sort "$results/faults" | uniq -c | awk '{ printf "%s=%s ", $2, $1 }')dropped=$(dropped_packets)" >&5
	for name in "${nodes[@]}"; do
		sed -n "s/^node: lost/$name lost/p" "$tmp/$name.err"
	done | sort | uniq -c | sed 's/^/# /' >&5
}

# flat FIGURE...
flat() {
	expect_eq "the number of rests" "$(grep -c ^kernel "$results/samples")" $stretches
	within_limits "$results/samples" "$@"
}

# rising NAME FIGURE: from each rest to the next.
rising() {
	local value values previous=0

	mapfile -t values < <(grep -oP "^$1 .*\\b$2=\\K[0-9]+" "$results/samples")
	expect_eq "the number of samples of $2 for $1" ${#values[@]} $stretches
	for value in "${values[@]}"; do
		((value > previous)) || fail "$2 of $1 stood still: ${values[*]}"
		previous=$value
	done
}

traffic_met_faults() {
	local name figure

	for name in "${nodes[@]}"; do
		for figure in checked devmem losses; do
			rising "$name" $figure
		done
	done
}

services_went_on() {
	rising client checked
	rising client devmem
	rising primary devmem
	rising standby checked
}

all_failed_over() {
	local name

	for name in "${lasting[@]}"; do
		rising "$name" failovers
		rising "$name" resumptions
	done
	grep -q ' resent=[1-9]' "$results/samples" || fail "nothing was ever sent again"
	flat lanes_down
}

nics_are_as_found() {
	flat rules
	diff "$results"/nics-{before,after}
}

echo "# $seconds s in $stretches stretches; NETPATH_SEED=$seed"
run_case "no byte is wrong, and every transfer completes once" soak
run_case "transfers went on over devmem while peers were lost" traffic_met_faults
run_case "blocks and checkpoints went on being compared" services_went_on
run_case "lanes failed over and came back, and control connections were resumed" all_failed_over
run_case "memory does not grow" flat heap anonymous_kib slab_kib
run_case "descriptors, threads, peers and dma-bufs do not grow" flat descriptors threads peers dmabufs
run_case "the kernel has all its tokens back at every rest" flat tokens
run_case "rules do not pile up, and the NICs are left as found" nics_are_as_found
finish

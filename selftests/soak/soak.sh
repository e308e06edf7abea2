#!/bin/bash
# SPDX-License-Identifier: MIT
# Mixed transfers for SOAK_SECONDS, while peers are killed, links flap and packets are lost.
#
#   namespace a                          namespace b
#   plain   (host, tcp)        ------>   hub     (bar, devmem)
#   steady  (dmaplane, devmem) ------>   hub
#   steady                     <------   sharer  (udmabuf, auto), on the NIC of hub
#
# hub and steady live throughout, and are measured at rest between stretches of
# faults. plain and sharer are killed and started again.
# shellcheck source=selftests/lib/vm.sh
. selftests/lib/vm.sh

seconds=${SOAK_SECONDS:-60}
seed=${NETPATH_SEED:-$SRANDOM}
stretches=$((seconds < 360 ? 2 : seconds / 120))
patience=300
results=$(mktemp -d)
trap 'rm -rf "$results"' EXIT
: >"$results/samples"
# The figures reach the output while the case that prints them is still running.
exec 5>&1

declare -A arguments=(
	[hub]="b bar devmem 192.0.2.2:7000"
	[steady]="a dmaplane devmem 192.0.2.1:7000 192.0.2.2:7000"
	[plain]="a host tcp 192.0.2.1:0 192.0.2.2:7000"
	[sharer]="b udmabuf auto 192.0.2.2:0 192.0.2.1:7000"
)
lasting=(hub steady)
victims=(plain sharer)

# What each figure may be at a rest; with +, how far it may exceed that of the first rest.
declare -A limits=(
	[heap]=+$((128 << 10))
	# The library makes up to 16 stages, its bounce buffers, on demand.
	[anonymous_kib]=+$((16 << 10))
	[slab_kib]=+$((8 << 10))
	[descriptors]=+0
	[threads]=+0
	# Without the stages. A victim's binding can outlast it, until its CPU gets a packet.
	[dmabufs]=+8
	[peers]=1
	[tokens]=0
	# One for each lane between hub and steady.
	[rules]=4
)
NETPATH_SECRET=$(head -c 32 /dev/urandom | base64)
# What malloc keeps for each thread would count as in use.
export NETPATH_SECRET NETPATH_BPF=guard GLIBC_TUNABLES=glibc.malloc.tcache_count=0

signal() {
	local pid=${2}_pid

	kill "-$1" "${!pid}"
}

expect_alive() {
	local name pid

	for name; do
		pid=${name}_pid
		! has_exited "${!pid}" || fail "$name has exited"
	done
}

is_listening() {
	expect_alive "$1"
	[[ $(<"$tmp/$1.err") == *"listening on"* ]]
}

start_node() {
	local namespace memory path listen peer

	read -r namespace memory path listen peer <<<"${arguments[$1]}"
	start "$1" ip netns exec "$namespace" "$BUILD/selftests/soak/node" "$1" "$memory" "$path" \
		"$RANDOM$RANDOM" "$listen" ${peer:+"$peer"}
	wait_for $patience is_listening "$1"
}

stop_node() {
	signal TERM "$1"
	finish_with "$1" 0 $patience
}

# kill_victim NAME SIGNAL: HUP has it die in the middle of a transfer.
kill_victim() {
	signal "$2" "$1"
	finish_with "$1" 137 $patience
	start_node "$1"
	echo kill >>"$results/faults"
}

flap() {
	ip -n "$1" link set sim0 down
	sleep "$((RANDOM % 2)).$((RANDOM % 8 + 2))"
	ip -n "$1" link set sim0 up
	echo flap >>"$results/faults"
}

# netem OPERATION PERCENT
netem() {
	tc -n a qdisc "$1" dev sim0 root netem delay 1ms loss "$2%" reorder 10%
	tc -n b qdisc "$1" dev sim0 root netem loss "$2%"
}

change_weather() {
	netem change $((RANDOM % 3 + 1))
	simnic_write coalesce $((RANDOM % 2))
	simnic_write pack $((RANDOM % 2))
	simnic_write split_fail_every $((RANDOM % 3 ? 0 : 7))
}

faults=("kill_victim plain HUP" "kill_victim sharer HUP" "flap a" change_weather
	"kill_victim plain KILL" "kill_victim sharer KILL" "flap b" change_weather)

has_reported() {
	expect_alive "$1" "${lasting[@]}"
	mapfile -t reports <"$tmp/$1.out"
	((${#reports[@]} > $2))
}

# says NAME TEXT: the node's figures, which it leaves in $figures, start with TEXT.
says() {
	local reports

	mapfile -t reports <"$tmp/$1.out"
	signal USR2 "$1"
	wait_for $patience has_reported "$1" ${#reports[@]}
	figures=${reports[-1]}
	[[ $figures == "$2"* ]]
}

dropped_packets() {
	{ tc -n a -s qdisc show dev sim0 && tc -n b -s qdisc show dev sim0; } |
		awk '$6 == "(dropped" { sum += $7 } END { print sum + 0 }'
}

has_dropped_packets() {
	(($(dropped_packets) > 0))
}

# run_stretch NUMBER END: however slow the machine is, it has one half of the faults, in
# turn, and ends only when both victims have done every kind of round.
run_stretch() {
	local count name figures

	for name in "${victims[@]}"; do
		start_node "$name"
	done
	for ((count = 0; count < 4 || SECONDS < $2; count++)); do
		sleep $((1 + RANDOM % 3))
		${faults[count < 4 ? $1 % 2 * 4 + count : RANDOM % 8]}
		expect_alive "${lasting[@]}"
	done
	wait_for $patience has_dropped_packets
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
	ip netns exec "$1" ethtool -n sim0 | awk '$1 == "Total" { print $2 }'
}

# As the kernel counts them, in the sockets. Nothing if it cannot.
kernel_tokens() {
	NETPATH_BPF=all "$netpath" stat --json --interval 0 |
		jq '[.flows[] | select(.direction == "receive").kernel.tokens_held] |
		    select(length > 0 and all(. != null)) | add'
}

# Prints a line for each lasting node, once only their idle link is left, and one for the kernel.
sample() {
	local name pid figures stages=0 dmabufs at_rest="links=1 warm=1 busy=0 "

	for name in "${lasting[@]}"; do
		wait_for $patience says "$name" "$at_rest"
	done
	for name in "${lasting[@]}"; do
		pid=${name}_pid
		wait_for $patience says "$name" "$at_rest"
		echo "$name ${figures#"$at_rest"} anonymous_kib=$(field RssAnon "/proc/${!pid}/status")"
		[[ $figures =~ stages=([0-9]+) ]]
		stages=$((stages + BASH_REMATCH[1]))
	done
	dmabufs=$(awk '/^Total .* objects/ { print $2 }' /sys/kernel/debug/dma_buf/bufinfo)
	echo kernel "tokens=$(kernel_tokens)" "rules=$(($(rule_count a) + $(rule_count b)))" \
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
		head -qn 3 "$results/samples" "$tmp/sample" >"$tmp/pair"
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

both_nics() {
	"${in_a[@]}" "$nic_tool" state sim0
	nic_state
	compgen -G '/run/netpath/*.journal' || true
}

soak() {
	local name stretch began figures

	RANDOM=$seed
	defer selftests/vm/net-setup
	both_nics >"$results/nics-before"
	netem add 1
	for name in "${lasting[@]}"; do
		start_node "$name"
	done
	# Alone at first, so that their lanes spread over all their workers.
	for name in "${lasting[@]}"; do
		wait_for $patience says "$name" "links=1 warm=1 "
	done
	began=$SECONDS
	for ((stretch = 0; stretch < stretches; stretch++)); do
		run_stretch $stretch $((began + (stretch + 1) * seconds / stretches))
		rest
	done
	for name in "${lasting[@]}"; do
		stop_node "$name"
	done
	both_nics >"$results/nics-after"
	echo "# $SECONDS s: kills=$(grep -c kill "$results/faults")" \
		"flaps=$(grep -c flap "$results/faults") dropped=$(dropped_packets)" >&5
	for name in "${lasting[@]}"; do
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

	for name in "${lasting[@]}"; do
		for figure in checked devmem losses; do
			rising "$name" $figure
		done
	done
}

nics_are_as_found() {
	flat rules
	diff "$results"/nics-{before,after}
}

echo "# $seconds s in $stretches stretches; NETPATH_SEED=$seed"
run_case "no byte is wrong, and every transfer completes once" soak
run_case "transfers went on over devmem while peers were lost" traffic_met_faults
run_case "memory does not grow" flat heap anonymous_kib slab_kib
run_case "descriptors, threads, peers and dma-bufs do not grow" flat descriptors threads peers dmabufs
run_case "the kernel has all its tokens back at every rest" flat tokens
run_case "rules do not pile up, and the NICs are left as found" nics_are_as_found
finish

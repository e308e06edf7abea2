#!/bin/bash
# SPDX-License-Identifier: MIT
# netpath cat against ncdevmem, nc, socat and itself, from namespace a to b.
# shellcheck source=selftests/lib/vm.sh
. "$(dirname "$0")/../lib/vm.sh"

port=5201
size=$((3 * 1024 * 1024 + 17))
files=$(mktemp -d)
trap 'rm -rf "$files"' EXIT
random_file "$files/random" $size
yes $'\1\2\3\4\5\6' | head -c $size >"$files/pattern"
found=$(nic_state)

is_listening() {
	local pid=${1}_pid table

	# The process may not have entered namespace b yet, but nothing else has the port.
	! has_exited "${!pid}" || fail "$1 exited before it listened"
	table=$(</proc/"${!pid}"/net/tcp)$(</proc/"${!pid}"/net/tcp6)
	[[ $table =~ :$(printf %04X $port)\ 0+:0000\ 0A ]]
}

# listen_with COMMAND...
listen_with() {
	start recv "${in_b[@]}" "$@"
	wait_for 20 is_listening recv
}

# listen [OPTION...]
listen() {
	listen_with "$netpath" cat -f sim0 -l -s "$host" -p $port --pool 8M "$@"
}

# send_with FILE COMMAND...
send_with() {
	timeout 30 "${in_a[@]}" "${@:2}" <"$1"
}

# send FILE [OPTION...]
send() {
	send_with "$1" "$netpath" cat -f sim0 -s "$host" -p $port --pool 1M "${@:2}"
}

# A background job's input is /dev/null unless its own command redirects it.
exec_from() {
	exec "${@:2}" <"$1"
}

# start_sender FILE [OPTION...]
start_sender() {
	start send exec_from "$1" "${in_a[@]}" "$netpath" cat -f sim0 -s "$host" -p $port \
		--pool 1M "${@:2}"
}

# listener_ends STATUS: it does, and leaves the NIC as it was.
listener_ends() {
	finish_with recv "$1" 20
	expect_nic_state "$found"
}

# received FILE [CONDITION]: the listener printed FILE, and its result meets CONDITION.
received() {
	listener_ends 0
	cmp "$1" "$tmp/recv.out"
	[[ ${2-} ]] || return 0
	tail -n 1 "$tmp/recv.err" >"$tmp/result.out"
	expect_json result "$2"
}

probes() {
	start probe "${in_b[@]}" "$netpath" cat -f sim0 -t 2 -q 2 --pool 4M --json
	finish_with probe 0 20
	expect_json probe '.first_queue == 2 and .queues == 2 and .can_send'
	expect_nic_state "$found"
}

# ncdevmem sends a line at a time and waits for each, so keep the lines few.
from_ncdevmem() {
	head -c 20000 "$files/random" >"$tmp/file"
	listen -c 192.0.2.1 -L --json
	send_with "$tmp/file" ncdevmem -f sim0 -s "$host" -c 192.0.2.1 -p $port 2>/dev/null
	received "$tmp/file" '.devmem_bytes == 20000 and .remote == "192.0.2.1:5201"'
}

to_ncdevmem() {
	head -c 300000 "$files/random" >"$tmp/file"
	listen_with ncdevmem -f sim0 -l -s "$host" -c 192.0.2.1 -p $port -L
	send "$tmp/file" -c 192.0.2.1 -z 1000
	received "$tmp/file"
}

# from_plain HOST COMMAND...
from_plain() {
	host=$1
	listen --json
	send_with "$files/random" "${@:2}"
	received "$files/random" ".devmem_bytes == $size and .bounced_bytes == 0"
}

# to_plain HOST COMMAND...
to_plain() {
	host=$1
	listen_with "${@:2}"
	send "$files/random" --json >"$tmp/send.out"
	received "$files/random"
	expect_json send ".devmem_bytes == $size"
}

# mixed_bytes MEMORY
mixed_bytes() {
	simnic_set split_fail_every 7
	simnic_set pack 1
	listen --json --mem "$1"
	send "$files/random" --mem "$1"
	received "$files/random" '.linear_bytes > 0 and .ordinary_bytes > 0 and .devmem_bytes > 0'
	expect_match "the warning" "$(<"$tmp/recv.err")" "bytes missed the dma-buf: the NIC did not split"
}

validates() {
	simnic_set split_fail_every 7
	listen -v 7 --json
	send "$files/pattern"
	listener_ends 0
	expect_json recv ".validated and .bytes == $size and .linear_bytes > 0 and .devmem_bytes > 0"
}

names_the_first_mismatch() {
	{ head -c 700001 "$files/pattern" && printf XX; } >"$tmp/file"
	listen -v 7
	start_sender "$tmp/file"
	listener_ends 1
	expect_message recv "at offset 700001: expected 0x02, got 0x58"
}

# The rule matches the source port as well, and nc does not use that one.
refuses_host_bytes() {
	listen -L -c 192.0.2.1
	start send exec_from "$files/random" "${in_a[@]}" nc -N "$host" $port
	listener_ends 1
	expect_message recv "ordinary bytes at offset 0 .* -L forbids.* drop -c"
}

late_listener() {
	start_sender "$files/random" --wait 60
	sleep 0.5
	start recv "${in_b[@]}" "$netpath" cat -f sim0 -l -s "$host" -p $port --pool 8M
	finish_with send 0
	received "$files/random"
}

only_binds() {
	expect_failure "header split is off" "${in_b[@]}" "$netpath" cat -f sim0 -n --pool 4M
	defer "${in_b[@]}" ethtool -G sim0 tcp-data-split auto
	"${in_b[@]}" ethtool -G sim0 tcp-data-split on
	found=$(nic_state)
	listen -n -t 1 -q 2
	expect_eq "the NIC's state" "$(nic_state)" "${found/bound=/bound=12}"
	kill -TERM "${recv_pid:?}"
	listener_ends 1
	expect_message recv "interrupted by SIGTERM"
}

large_pages() {
	listen -b 16K --mem dmaplane --pool 16M --json
	send "$files/random"
	received "$files/random" ".devmem_bytes == $size and .fragments < $size / 4096"
}

# While the listener is stopped, only its receive buffer holds the sender back.
pool_never_runs_dry() {
	local failures

	simnic_set coalesce 0
	failures=$(simnic_count alloc_fail)
	listen --pool 2M
	pause "${recv_pid:?}"
	start_sender "$files/random"
	sleep 1
	kill -CONT "$recv_pid"
	finish_with send 0 20
	received "$files/random"
	expect_eq "the count of empty pools" "$(simnic_count alloc_fail)" "$failures"
}

# Leaves a stream open, with its first line delivered.
open_stream() {
	listen
	mkfifo "$tmp/pipe"
	start_sender "$tmp/pipe"
	exec 8>"$tmp/pipe"
	echo first >&8
	wait_for 20 test -s "$tmp/recv.out"
}

# interrupt NAME SIGNAL OTHER: both ends fail, so neither takes the stream for whole.
interrupt() {
	local pid=${1}_pid

	open_stream
	kill "-$2" "${!pid}"
	finish_with send 1 20
	listener_ends 1
	expect_message "$1" "interrupted by SIG$2"
	expect_message "$3" "lost the connection"
}

steers_only_its_sender() {
	open_stream
	expect_eq "the rules' sources" "$("${in_b[@]}" ethtool -n sim0 | grep -o 'Src IP addr: .*')" \
		"Src IP addr: 192.0.2.1 mask: 0.0.0.0"
	kill "$send_pid"
	listener_ends 1
}

killed_sender() {
	open_stream
	kill -KILL "$send_pid"
	listener_ends 1
	expect_message recv "lost the connection"
}

times_out() {
	listen
	pause "${recv_pid:?}"
	expect_failure "took nothing for 0.5 s" send /dev/zero --timeout 0.5
	kill -CONT "$recv_pid"
	listener_ends 1
	expect_failure "nobody connected in 0.1 s" "${in_b[@]}" "$netpath" cat -f sim0 -l \
		-s "$host" -p $port --pool 4M --timeout 0.1
}

# lost_writes_fail MEMORY: with zeros, which a new pool would otherwise hold anyway.
lost_writes_fail() {
	head -c 100000 /dev/zero >"$tmp/file"
	simnic_set lose_writes 1
	listen --mem "$1"
	start_sender "$tmp/file"
	listener_ends 1
	expect_message recv "does not read back, .* IOMMU .*iommu.passthrough"
	expect_eq "the bytes printed" "$(wc -c <"$tmp/recv.out")" 0
}

explains_failures() {
	local probe=("${in_b[@]}" "$netpath" cat -f sim0)

	expect_failure "Connection refused; start the listener" send /dev/null
	expect_failure "too small .* at least 2048 KiB" "${probe[@]}" --pool 1M
	expect_failure "queue 4 of sim0 is not free" "${probe[@]}" --pool 4M -t 3 -q 2
	expect_nic_state "$found"
}

run_case "the probe binds queues and restores the NIC" probes
run_case "from ncdevmem" from_ncdevmem
run_case "to ncdevmem, in chunks" to_ncdevmem
run_case "from nc" from_plain 192.0.2.2 nc -N 192.0.2.2 $port
run_case "to nc" to_plain 192.0.2.2 nc -d -l 192.0.2.2 $port
run_case "from socat, over IPv6" from_plain 2001:db8::2 socat -u - "TCP6:[2001:db8::2]:$port"
run_case "to socat, over IPv6" to_plain 2001:db8::2 socat -u TCP6-LISTEN:$port,reuseaddr -
run_case "linear and ordinary bytes keep their order" mixed_bytes udmabuf
run_case "they do from BAR to BAR as well" mixed_bytes bar
run_case "-v validates every kind of byte" validates
run_case "-v names the first mismatch" names_the_first_mismatch
run_case "writes that miss the pool end the stream" lost_writes_fail udmabuf
run_case "they do in a BAR as well" lost_writes_fail bar
run_case "-L refuses bytes in host memory" refuses_host_bytes
run_case "once connected, the rule takes no other sender" steers_only_its_sender
run_case "--wait lets the sender start first" late_listener
run_case "-n only binds" only_binds
run_case "-b sets the page size" large_pages
run_case "a stalled listener does not empty its pool" pool_never_runs_dry
run_case "an interrupted listener restores the NIC" interrupt recv INT send
run_case "an interrupted sender resets the stream" interrupt send TERM recv
run_case "a killed sender resets the stream" killed_sender
run_case "--timeout ends waits" times_out
run_case "failures name the fix" explains_failures
finish

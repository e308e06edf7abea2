#!/bin/bash
# SPDX-License-Identifier: MIT
# netpath bench from BAR to BAR, with no CPU mapping at either end.

# shellcheck source=selftests/lib/vm.sh
. "$(dirname "$0")/../lib/vm.sh"
# shellcheck source=selftests/lib/bench.sh
. "$(dirname "$0")/../lib/bench.sh"

accounting='.path == "devmem" and .devmem_bytes == .bytes and .bounced_bytes == 0'
devmem=(--no-auth --path devmem --mem bar --no-cpu-map)
# Smaller pools are quicker to set up.
send_options=("${devmem[@]}" --pool 16M)
recv_options=("${send_options[@]}")

# A read needs the most: a pool at each end.
defaults_fit() {
	local before

	send_options=("${devmem[@]}")
	recv_options=("${devmem[@]}")
	before=$(nic_state)
	measures ".region == 32 * $MiB" --read --bytes 4M
	expect_nic_state "$before"
}

writes_unprivileged() {
	at_sender+=(setpriv --bounding-set=-all --inh-caps=-all)
	measures ".bytes == $MiB" --region 1M --bytes 1M
}

# The relay reads the payload, so it has to be sent from host memory.
notices_damage_in_the_bar() {
	send_options=(--no-auth)
	notices_damage --scatter --block 32K
}

# ioctls NUMBER: how many of that dmaplane ioctl the server made.
ioctls() {
	grep -cE "_IOC\(.*0xd9, $1," "$tmp/trace" || true
}

# Host pages have a mapping, so filling and verifying them takes no copy by the module.
places_through_a_channel() {
	recv_options=(--no-auth --path devmem --mem dmaplane --pool 16M)
	at_receiver+=(strace -f -e trace=ioctl -o "$tmp/trace")
	measures ".bytes == 4 * $MiB" --checksum --region 1M --bytes 4M
	expect_eq "the number of channels made" "$(ioctls 0x20)" 1
	# A probe ends in the library's own memory, so payload on either side of it can miss the channel.
	expect_match "the number of DMAPLANE_IOC_COPY calls" "$(ioctls 0x5)" '^[012]$'
}

run_shared_cases
run_case "the default region fits the BAR, and the NIC is left as found" defaults_fit
run_case "a client that writes needs no capability" writes_unprivileged
run_case "--verify finds damage in unmapped memory" notices_damage_in_the_bar
run_case "fragments are placed through a channel" places_through_a_channel
finish

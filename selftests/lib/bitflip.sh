# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# shellcheck disable=SC2154 # from command.sh

# flip_bit_at OFFSET: point $address at a relay that damages that byte of each
# connection to the old one. Only lanes carry enough to get to a large OFFSET.
flip_bit_at() {
	start relay "${at_sender[@]}" "$BUILD/selftests/tools/bitflip" "${address%:*}" "${address##*:}" "$1"
	wait_until_listening relay
}

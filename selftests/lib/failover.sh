# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# shellcheck disable=SC2154 # from command.sh and the suite
# Losing one of two NICs, on any path. The hosts are the namespaces a and b, and $nics names
# their two interfaces. The suite sets $accounting as for bench.sh, and defines "mute NIC" and
# "unmute NIC", between which that link loses every packet and stays up.

# shellcheck source=selftests/lib/bench.sh
. "$(dirname "${BASH_SOURCE[0]}")/bench.sh"
# shellcheck source=selftests/lib/stat.sh
. "$(dirname "${BASH_SOURCE[0]}")/stat.sh"

take_down() {
	ip -n b link set "$1" down
}

bring_back() {
	ip -n b link set "$1" up
}

# traffic NIC: both ways, as a counts it.
traffic() {
	ip netns exec a cat "/sys/class/net/$1/statistics/"{rx,tx}_bytes | awk '{ sum += $1 } END { print sum }'
}

has_carried() {
	! has_exited "$client_pid" || fail "the client has exited"
	(($(traffic "$1") >= $2))
}

# carries NIC MIB: that much more, soon.
carries() {
	wait_for 60 has_carried "$1" $(($(traffic "$1") + $2 * MiB))
}

# What the client's context counts, for a jq condition.
counts() {
	stat_shows ".contexts[] | select(.pid == $client_pid) | $1"
}

# loses_nic INDEX FAULT CURE MIB OPTION...: the first NIC has the control connection too.
# A transfer's latency includes the pause.
loses_nic() {
	local lost=${nics[$1]} other=${nics[1 - $1]}

	start_server --json --checksum
	start_client --json --checksum --verify --block 256K --batch 1 --depth 4 --region 2M \
		--bytes "$4M" "${@:5}"
	carries "$lost" 3
	"$2" "$lost"
	wait_for 60 counts '.failovers > 0 and .lanes_down > 0'
	carries "$other" 2
	"$3" "$lost"
	carries "$lost" 3
	both_finish_with 0
	expect_json client "($accounting) and .verified and .failovers > 0 and .latency_us.max < 2e6 and
		($1 == 1 or .resumptions > 0)"
	echo "# paused for $(jq '.latency_us.max / 1e3 | floor' "$tmp/client.out") ms" >&5
}

# The figures reach the output although the case passes.
exec 5>&1

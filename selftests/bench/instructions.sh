#!/bin/bash
# SPDX-License-Identifier: MIT
# In the VM, whose clock must count instructions: those of the library's threads for each
# received devmem fragment. instructions.sh [COMMAND] also measures another build of netpath.
# shellcheck source=selftests/bench/ratios.sh
. "$(dirname "$0")/ratios.sh"

sampler=build/guest/selftests/bench/sampler
period_ns=20011
region=$((8 << 20))
bench+=(--lanes 1 --queues 1 --pool 64M --rx-page "${RX_PAGE:-16K}")
files=$(mktemp -d)
trap 'rm -rf "$files"' EXIT

# The CPUs share the clock, so one would be charged for the other's instructions.
echo 0 >/sys/devices/system/cpu/cpu1/online
echo '<4>netpath-vm: expect interrupt throttling disabled' >/dev/kmsg
sysctl -qw kernel.perf_cpu_time_max_percent=0

# Taking a sample uses up part of the period, so a known loop tells what one stands for.
$sampler "$files/samples" $period_ns $sampler 20
weight=$((20000000 / $(grep -cv '^-' "$files/samples")))

# profile COMMAND: prints its columns, and leaves the figure of each function in a file.
profile() {
	local fragments

	cp "$1" "$files/netpath"
	bench[0]=$files/netpath
	ip netns exec b $sampler "$files/samples" $period_ns \
		"${bench[@]}" --path devmem --listen $host:$port >"$files/result" &
	await_listener
	(client devmem --region $region --bytes "${BYTES:-512M}" >/dev/null)
	wait $!
	# The samples include the warm-up, and the counter does not.
	fragments=$(jq -e 'select(.devmem_bytes == .bytes) | .fragments * (1 + .region / .bytes)' "$files/result")
	{ nm -t d "$1" | awk '$2 ~ /[tT]/ { print $1 + 0, 0, $3 }' && sed 's/$/ 1/' "$files/samples"; } |
		sort -k 1,1n -k 2,2n |
		awk -v weight=$weight -v fragments="$fragments" '
			BEGIN { name = "(shared libraries)" }
			!$2 { name = $3 }
			$2 { samples[name]++ }
			END { for (name in samples) print samples[name] * weight / fragments "\t" name }' |
		sort -rn >"$files/profile"
	awk -F '\t' -v samples="$(grep -cv '^-' "$files/samples")" \
		-v per_mib="$(jq '.fragments / .bytes * 1048576' "$files/result")" '
		{ sum[$2 ~ /^\(/] += $1 }
		END { printf "%.0f\t±%.0f%%\t%.0f\t%.0f\n", sum[0], 200 / sqrt(samples), sum[1], per_mib }
	' "$files/profile"
}

rows=($'Instructions for each fragment\tOwn\tError\tShared libraries\tFragments for each MiB')
[[ -z ${1-} ]] || rows+=("${BASE:-$1}"$'\t'"$(profile "$1")")
rows+=($'this tree\t'"$(profile build/guest/netpath)")
printf '%s\n' "${rows[@]}" | table
[[ -z ${1-} ]] || printf '%s\n' "${rows[@]}" | awk -F '\t' 'NR == 2 { base = $2 }
	NR == 3 { printf "\nThe ratio of their own is %.2f; the target is at most 0.5.\n", $2 / base }'
echo
awk -F '\t' 'BEGIN { print "Function\tInstructions" } NR <= 16 { printf "%s\t%.0f\n", $2, $1 }' \
	"$files/profile" | table

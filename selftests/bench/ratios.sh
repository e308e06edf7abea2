# shellcheck shell=bash
# SPDX-License-Identifier: MIT
# For the VM's benchmarks: transfers from namespace a to b, and ratios of their rates.
set -euo pipefail
shopt -s inherit_errexit

host=192.0.2.2
port=7000
bench=(netpath bench --no-auth --mem bar --json)

await_listener() {
	local deadline=$((SECONDS + 60))

	until [[ $(ip netns exec b ss -Hltn "sport = :$port") ]]; do
		((SECONDS < deadline))
		sleep 0.2
	done
}

# serve PATH [RESULT]: leaves the server in $!.
serve() {
	ip netns exec b "${bench[@]}" --path "$1" --listen $host:$port >"${2-/dev/null}" &
	await_listener
}

# client PATH OPTION...: becomes the client, so call it in a subshell.
client() {
	exec ip netns exec a "${bench[@]}" --path "$@" $host:$port
}

# rate PATH OPTION...: against the server in $!. Prints MB/s and the CPU time of both ends.
rate() {
	client "$@" | jq -r '"\(.bytes_per_second / 1e6) \(.cpu_seconds_per_gib | "\(.client) \(.server)")"'
	wait $!
}

# compare TITLE TARGET OURS THEIRS RUNS
# OURS and THEIRS are commands that print as rate does. They take turns, and each
# round gives a ratio, since the machine's speed drifts.
compare() {
	local run ours theirs

	for ((run = 0; run < $5; run++)); do
		((run % 2)) && ours=$($3)
		theirs=$($4)
		((run % 2)) || ours=$($3)
		echo "[[${ours// /,}], [${theirs// /,}]]"
	done | jq -rs --arg title "$1" --argjson target "$2" --arg ours "$3" --arg theirs "$4" '
		def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;
		def hundredths: . * 100 | round / 100;
		def side($name): transpose | "  \($name): \(.[0] | median | round) MB/s" +
			" (\(.[0] | min | round) to \(.[0] | max | round)), CPU seconds per GiB" +
			" \(.[1] | median | hundredths) sending, \(.[2] | median | hundredths) receiving";
		(map(.[0][0] / .[1][0]) | sort) as $ratios |
		# The number of ratios below the true median is binomial.
		([(length + 1) / 2 - 0.98 * (length | sqrt) | floor, 1] | max) as $rank |
		"\($title), emulated: \($ratios | median | hundredths)" +
		" (\($ratios[$rank - 1] | hundredths) to \($ratios[-$rank] | hundredths));" +
		" the target of \($target) is \(if ($ratios | median) < $target then "missed" else "met" end)",
		(map(.[0]) | side($ours)), (map(.[1]) | side($theirs))'
}

# Lines of cells with tabs between them, as reStructuredText. The first is the heading.
table() {
	jq -Rrn '[inputs | split("\t")] | (transpose | map(map(length) | max)) as $widths |
		($widths | map("=" * .)) as $rule | $rule, .[0], $rule, .[1:][], $rule |
		[., $widths] | transpose | map((.[0] + " " * .[1])[:.[1]]) | join(" ") | sub(" +$"; "")'
}

# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# For suites that source command.sh: the stores in selftests/fixtures/version-1-stores.tar.gz.

# expect_whole STORE: it has all that was put, before this release has written to it and after.
# shellcheck disable=SC2154 # command.sh sets netpath
expect_whole() {
	local extra number

	for extra in 0 1; do
		expect_eq "the check" "$("$netpath" store check --dir "$1")" "$((202 + extra)) blocks are intact"
		for number in 3 99 201; do
			expect_eq "a block" "$("$netpath" store get --dir "$1" "block $number" -)" "block $number"
		done
		"$netpath" store get --dir "$1" long - | cmp <(yes netpath | head -c 2500000)
		"$netpath" store get --dir "$1" empty - | cmp /dev/null
		expect_failure "no block" "$netpath" store get --dir "$1" "block 100" -
		echo new | "$netpath" store put --dir "$1" --model label new -
	done
	# The order of use is kept too: block 1 was loaded late, and this evicts one block.
	head -c 851969 /dev/zero | "$netpath" store put --dir "$1" last -
	head -c 16384 /dev/zero | "$netpath" store put --dir "$1" beyond -
	expect_failure "no block" "$netpath" store get --dir "$1" "block 2" -
	expect_eq "a block" "$("$netpath" store get --dir "$1" "block 1" -)" "block 1"
	expect_eq "a block" "$("$netpath" store get --dir "$1" "block 4" -)" "block 4"
}

#!/bin/bash
# SPDX-License-Identifier: MIT
# What send reads arrives as one version of the file, or both ends fail.
# shellcheck source=selftests/lib/command.sh
. selftests/lib/command.sh

size=24M # more than the window and a pipe hold

# pause_midway FILE: send has read the head of FILE, and cannot get to its end.
pause_midway() {
	rm -f "$tmp/slow"
	mkfifo "$tmp/slow"
	exec 8<>"$tmp/slow"
	start_recv "$tmp/slow" 8<&-
	start_send "$1" 8<&-
	timeout 60 head -c 1 <&8 >"$tmp/copy"
}

# go_on STATUS: both ends finish with it, and $tmp/copy has what arrived.
go_on() {
	exec 9<"$tmp/slow" 8<&-
	timeout 60 cat <&9 >>"$tmp/copy"
	exec 9<&-
	finish_with send "$1"
	finish_with recv "$1"
}

# expect_refusal HOW
expect_refusal() {
	expect_message send "$1 while it was being read; try again"
	expect_message recv "the peer gave up: .* $1 while it was being read"
}

rewrite() { printf new | dd of="$1" conv=notrunc status=none; }
shrink() { truncate -s 20M "$1"; }
grow() { echo more >>"$1"; }

rewrite_quietly() {
	touch -r "$1" "$tmp/times"
	rewrite "$1"
	touch -r "$tmp/times" "$1"
}

replace() {
	echo new >"$1.new"
	mv "$1.new" "$1"
}

relabel() {
	ln "$1" "$1.link"
	chmod 600 "$1"
}

# map FILE: a writer dirties the first page now, and stores to it again at store_again.
map() {
	mkfifo "$tmp/cue"
	start mapper python3 -c '
import mmap, sys
with open(sys.argv[1], "r+b") as file, mmap.mmap(file.fileno(), 0) as pages:
    pages[0] = 1
    print("mapped", flush=True)
    open(sys.argv[2]).read()
    pages[0] = 2' "$1" "$tmp/cue"
	wait_for 60 grep -q mapped "$tmp/mapper.out"
}

store_again() {
	: >"$tmp/cue"
	finish_with mapper 0
}

# is_refused CHANGE HOW [FILE]
is_refused() {
	local file=${3:-$tmp/file}

	[[ -e $file ]] || truncate -s $size "$file"
	pause_midway "$file"
	"$1" "$file"
	go_on 1
	expect_refusal "$2"
}

# is_harmless CHANGE [FILE]
is_harmless() {
	local file=${2:-$tmp/file}

	[[ -e $file ]] || random_file "$file" $size
	cp "$file" "$tmp/original"
	pause_midway "$file"
	"$1" "$file"
	go_on 0
	cmp "$tmp/original" "$tmp/copy"
}

# mapped_writer DIRECTORY
mapped_writer() {
	local file

	file=$(mktemp -p "${1:-$tmp}")
	defer rm "$file"
	truncate -s $size "$file"
	map "$file"
	is_refused store_again changed "$file"
}

has_settled() {
	(($(date +%s) - $(stat -c %Z "$1") > 3))
}

# The times of a file are believed once they are older than any clock's tick.
settled_files() {
	random_file "$tmp/replaced" $size
	truncate -s $size "$tmp/rewritten" "$tmp/mapped"
	map "$tmp/mapped"
	wait_for 30 has_settled "$tmp/mapped"
	is_refused store_again changed "$tmp/mapped"
	is_refused rewrite_quietly changed "$tmp/rewritten"
	is_harmless replace "$tmp/replaced"
}

has_connected() {
	[[ $(ss -Htn state established dport = "${address##*:}") ]]
}

destination_stays() {
	echo old >"$tmp/target"
	truncate -s $size "$tmp/file"
	start_recv "$tmp/target"
	pause "$recv_pid"
	start_send "$tmp/file"
	wait_for 30 has_connected
	grow "$tmp/file"
	kill -CONT "$recv_pid"
	finish_with send 1
	finish_with recv 1
	expect_refusal grew
	expect_eq "the destination" "$(<"$tmp/target")" old
}

sizes_that_lie() {
	local file

	for file in /proc/version /sys/class/net/lo/address; do
		start_recv "$tmp/received"
		start_send $file
		finish_with send 0
		finish_with recv 0
		expect_eq "the copy of $file" "$(<"$tmp/received")" "$(<$file)"
	done
	# This differs at each read.
	start_recv "$tmp/received"
	start_send /proc/sys/kernel/random/uuid
	finish_with send 0
	finish_with recv 0
	expect_match "the copy" "$(<"$tmp/received")" '^[-0-9a-f]{36}$'
}

input_partly_read() {
	printf 'head\nrest\n' >"$tmp/file"
	start_recv "$tmp/received"
	{ read -r _ && timeout 60 "$netpath" send - "$address"; } <"$tmp/file"
	finish_with recv 0
	expect_eq "the copy" "$(<"$tmp/received")" rest
}

run_case "a file that is rewritten fails both ends" is_refused rewrite changed
run_case "also if its mtime is put back" is_refused rewrite_quietly changed
run_case "a file that shrinks fails both ends" is_refused shrink shrank
# An append changes the mtime before the size, and send may look between the two.
run_case "a file that grows fails both ends" is_refused grow '(grew|changed)'
run_case "a store through a mapping fails both ends" mapped_writer
run_case "also on a file system in memory" mapped_writer /dev/shm
run_case "a file that is replaced arrives as it was" is_harmless replace
run_case "a new link and mode are no change" is_harmless relabel
run_case "the same holds for files that have long been quiet" settled_files
run_case "a change leaves the destination as it was" destination_stays
run_case "files of /proc and /sys arrive as they read" sizes_that_lie
run_case "standard input is sent from where it stands" input_partly_read
finish

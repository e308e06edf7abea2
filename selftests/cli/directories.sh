#!/bin/bash
# SPDX-License-Identifier: MIT
# A directory arrives whole or not at all, and no name from the wire leaves the destination.
# shellcheck source=selftests/lib/command.sh
. selftests/lib/command.sh

offer=$PWD/$BUILD/selftests/tools/offer
refuse=$PWD/$BUILD/selftests/tools/refuse

# with_trees CASE [ARG...]: $src is to be sent. $dest, alone in $out, has older files.
with_trees() {
	src=$tmp/src out=$tmp/out dest=$tmp/out/dest
	umask 022
	mkdir -p "$src/sub" "$src/tail" "$dest/sub"
	echo new | tee "$src/file" "$src/sub/file" "$src/sub/more" >"$src/tail/file"
	echo old | tee "$dest/file" "$dest/sub/file" >"$dest/sub/other"
	"$@"
}

# transfer STATUS DESTINATION [SOURCE]
transfer() {
	start_recv "$2"
	start_send "${3:-$src}"
	finish_with send "$1"
	finish_with recv "$1"
}

# both_say REGEX: the receiver gave up for this reason.
both_say() {
	expect_message recv "$1"
	expect_message send "the peer gave up: .*$1"
}

describe() {
	(cd "$1" && find . -printf '%p %y %m %i %l\n' -type f -exec cksum {} + | sort)
}

remember() { before=$(describe "$out"); }
is_as_before() { [[ $(describe "$out") == "$before" ]]; }
expect_no_change() { expect_eq "the destination" "$(describe "$out")" "$before"; }

drop_privileges() {
	((EUID == 0)) || return 0
	at_receiver=(setpriv --reuid 1000 --regid 1000 --clear-groups)
	at_sender=("${at_receiver[@]}")
	cp "$netpath" "$tmp/"
	netpath=$tmp/netpath
	chown -R 1000:1000 "$tmp"
}

arrives() {
	local name

	mkdir -p "$src/empty/too" "$src/.hidden"
	for name in "a b" $'line\nbreak' $'\xff\xfe' -rf - ... 'back\slash' "$(printf %0255d 0)"; do
		printf %s "$name" >"$src/.hidden/$name"
	done
	touch "$src/!first" "$src/sub/empty" "$src/~last"
	random_file "$src/sub/large" 20000001
	transfer 0 "$out/new"
	diff -r "$src" "$out/new"
	expect_eq "the parent" "$(ls -A "$out")" $'dest\nnew'
	for name in send recv; do
		expect_json $name ".files == 16 and .bytes == $(find "$src" -type f -exec cat {} + | wc -c)"
	done
}

nothing_but_names() {
	mkdir "$tmp/empty"
	transfer 0 "$out/new" "$tmp/empty"
	expect_json recv '.files == 0 and .bytes == 0'
	rmdir "$out/new"
	touch "$tmp/empty/file"
	transfer 0 "$out/new" "$tmp/empty"
	diff -r "$tmp/empty" "$out/new"
}

spellings() {
	mkdir "$out"/{b,c,d}
	ln -s c "$out/link"
	transfer 0 "$out/a//" "$src/"
	transfer 0 "$out/b/" "$src/."
	transfer 0 "$out/link"
	cd "$out/d"
	transfer 0 . ../../src
	for name in a b c d; do
		diff -r "$src" "$out/$name"
	done
}

merges() {
	ln "$dest/file" "$tmp/link"
	chmod 750 "$dest/sub"
	transfer 0 "$dest"
	expect_eq "the difference" "$(diff -r "$src" "$dest")" "Only in $dest/sub: other"
	expect_eq "the other link" "$(<"$tmp/link")" old
	expect_eq "a directory's mode" "$(stat -c %a "$dest/sub")" 750
	expect_eq "the parent" "$(ls -A "$out")" dest
}

modes() {
	chmod 6777 "$src/file"
	chmod 444 "$src/sub/file"
	chmod 600 "$src/sub/more"
	chmod 3555 "$src/tail"
	defer chmod 755 "$src/tail"
	umask 027
	transfer 0 "$out/new"
	cd "$out/new"
	expect_eq "the modes" "$(stat -c %a file sub/file sub/more tail | xargs)" "750 640 600 750"
}

inherits_from_destination() {
	((EUID)) || chgrp 1001 "$dest"
	chmod g+s "$dest"
	transfer 0 "$dest"
	expect_eq "a new directory" "$(stat -c '%g %a' "$dest/tail")" "$(stat -c '%g %a' "$dest")"
}

snapshot() {
	mkdir -p "$tmp/blobs" "$tmp/snapshots/main"
	random_file "$tmp/blobs/1" 1M
	ln -s ../../blobs/1 "$tmp/snapshots/main/model.safetensors"
	ln -s "$src" "$tmp/snapshots/main/once"
	ln -s "$src" "$tmp/snapshots/main/twice"
	transfer 0 "$out/new" "$tmp/snapshots/main"
	diff -r "$tmp/snapshots/main" "$out/new"
	expect_eq "the links" "$(find "$out/new" -type l)" ""
}

# unsendable REGEX: nobody listens, so it is found before connecting.
unsendable() {
	start send "${at_sender[@]}" "$netpath" send --json "$src" 127.0.0.1:1
	finish_with send 1
	expect_message send "$1"
	rm -rf "$src"/sub/bad*
}

bad_sources() {
	local bad=$src/sub/bad

	ln -s absent "$bad"
	unsendable "$bad is a symbolic link to nothing; remove it"
	ln -s bad "$bad"
	unsendable "$bad is a loop of symbolic links; remove it"
	ln -s .. "$bad"
	unsendable "$bad leads back to a directory that holds it; remove"
	ln -s /dev/null "$bad"
	unsendable "$bad is a device.*move it away"
	python3 -c 'import socket, sys; socket.socket(socket.AF_UNIX).bind(sys.argv[1])' "$bad"
	unsendable "$bad is a socket"
	mkfifo "$bad"$'\e[2J\n\xff'
	unsendable 'bad\\x1b\[2J\\x0a\\xff is a pipe'
	mkdir -p "$bad/$(printf 'd/%.0s' {1..63})"
	unsendable "lies more than 64 levels deep"
	mkdir -p "$bad/$(printf '%0250d/' {1..17})"
	unsendable '^netpath: \.\.\.0+17 has too long a name'
	drop_privileges
	install -m 0 /dev/null "$bad"
	unsendable "cannot read $bad: Permission denied"
	mkdir -m 0 "$bad"
	unsendable "cannot read $bad: Permission denied"
}

# expect_stale REGEX
expect_stale() {
	finish_with send 1
	finish_with recv 1
	expect_json send '.errno == "ESTALE"'
	expect_message recv "the peer gave up: .*$1"
	expect_no_change
}

has_connected() {
	[[ $(ss -Htn state established dport = "${address##*:}") ]]
}

# changes_after_listing COMMAND...
changes_after_listing() {
	start_recv "$dest"
	pause "$recv_pid"
	start_send "$src"
	wait_for 30 has_connected
	"$@"
	kill -CONT "$recv_pid"
	expect_stale "${*: -1} changed while its directory was being read"
}

has_begun() {
	[[ $(find "$out" -name large -size +0) ]]
}

changing_sources() {
	remember
	changes_after_listing truncate -s 9 "$src/sub/file"
	changes_after_listing rm "$src/sub/file"

	truncate -s 1G "$src/large"
	start_recv "$dest"
	start_send "$src"
	wait_for 30 has_begun
	pause "$recv_pid"
	printf new | dd of="$src/large" conv=notrunc status=none
	kill -CONT "$recv_pid"
	expect_stale "large changed while it was being read"

	ln -sf /proc/version "$src/large"
	start_recv "$dest"
	start_send "$src"
	expect_stale "large is not as long as its size says"
}

wrong_kinds() {
	local name

	remember
	mkfifo "$tmp/pipe"
	exec 8<>"$tmp/pipe"
	for name in "$dest/file" "$tmp/pipe" -; do
		start recv "$netpath" recv --listen "$host:0" "$name"
		wait_until_listening recv
		start_send "$src"
		finish_with send 1
		finish_with recv 1
		both_say "the sender has a directory, but $name is not one"
	done
	for name in "$dest" "$out/new/"; do
		transfer 1 "$name" "$src/file"
		both_say "the sender has one file, but $name names a directory"
	done
	ln -s absent "$tmp/dangling"
	expect_failure "link to nothing" timeout 20 "$netpath" recv --listen "$host:0" "$tmp/dangling/"
	expect_failure "cannot create" timeout 20 "$netpath" recv --listen "$host:0" "$out/absent/new/"
	expect_no_change
}

# start_offer DESTINATION DATA LINE...: see selftests/tools/offer.c.
start_offer() {
	printf '%s\n' "${@:3}" >"$tmp/listing"
	start_recv "$1"
	# shellcheck disable=SC2016
	start send sh -c 'exec "$@" <"$0"' "$tmp/listing" "$offer" "$address" "$2"
}

root="0 40755 0" file="100644 1" folder="40755 0"

# turned_down REGEX LINE...: before any data moves.
turned_down() {
	remember
	start_offer "$dest" x "${@:2}"
	finish_with send 1
	finish_with recv 1
	expect_message recv "$1"
	expect_message send "$1"
	expect_eq "how far the sender got" "$(<"$tmp/send.out")" ""
	expect_no_change
}

bad_names() {
	local name

	for name in "$out/escaped" ../escaped sub/../../escaped sub/file sub/ .. . "" a@b ..@; do
		turned_down "is not a plain name" "$root" "1 $file $name"
	done
	turned_down "'..' is not a plain name" "$root" "1 $folder .." "2 $file escaped"
	turned_down "'\?\[2J/' is not" "$root" "1 $file "$'\e[2J/'
	turned_down "'a' comes twice" "$root" "1 $file a" "1 $file a"
	turned_down "'a' comes twice" "$root" "1 $folder a" "2 $file z" "1 $file a"
	turned_down "'a' comes twice" "$root" "1 $file a" "1 $file b" "1 $file a"
}

bad_listings() {
	turned_down "neither a file nor a directory" "$root" "1 120777 1 link"
	turned_down "neither a file nor a directory" "$root" "1 20666 0 device"
	turned_down "in no directory" "$root" "1 $file a" "2 $file b"
	turned_down "in no directory" "$root" "2 $file a"
	turned_down "in no directory" "$root" "0 $folder a"
	turned_down malformed "0 $folder .."
	turned_down malformed "0 $file"
	turned_down malformed "$root" "1 $file name" "<"
	turned_down malformed "=1"
}

limits() {
	turned_down "too long a name" "$root" "1 $file $(printf %0256d 0)"
	turned_down "too long a name" "$root" "$(seq -f "%g $folder $(printf %0250d 0)" 17)"
	turned_down "too deep" "$root" "$(seq -f "%g $folder d" 65)"
	turned_down "more than 2000000 files" "$root" "=2000002"
	turned_down "too many files or bytes" "$root" "1 $file a" "1 100644 18446744073709551615 b"
	turned_down "No space left" "$root" "1 100644 $((1 << 60)) a"
}

wrong_lengths() {
	local data

	remember
	for data in x:fewer xyz:more; do
		start_offer "$dest" "${data%:*}" "$root" "1 $file a" "1 $file b"
		finish_with send 1
		finish_with recv 1
		expect_message recv "the sender sent ${data#*:} bytes than it listed"
		expect_no_change
	done
}

clashes() {
	mkfifo "$dest/pipe"
	mkdir "$dest/"$'\e'
	turned_down "dest/sub is a directory, where the sender has a file" "$root" "1 $file sub"
	turned_down "dest/file is a file, where the sender has a directory" "$root" "1 $folder file"
	turned_down "dest/pipe is a pipe" "$root" "1 $file pipe"
	turned_down 'dest/\\x1b is a directory' "$root" "1 $file "$'\e'
	drop_privileges
	chmod a-w "$dest/file" "$dest/sub"
	defer chmod u+w "$dest/sub"
	turned_down "cannot write .*dest/file: Permission denied" "$root" "1 $file file"
	turned_down "cannot write .*sub/a: Permission denied" "$root" "1 $folder sub" "2 $file a"
}

links_in_destination() {
	mkdir "$out/outside"
	echo old >"$out/outside/file"
	ln -s ../outside "$dest/tail"
	turned_down "dest/tail is a symbolic link" "$root" "1 $folder tail" "2 $file file"
	rm "$dest/tail"
	ln -sf ../outside/file "$dest/file"
	ln -s ../../outside/absent "$dest/sub/more"
	transfer 0 "$dest"
	expect_eq "what is outside" "$(cd "$out/outside" && grep -r '')" file:old
	expect_eq "the links" "$(find "$dest" -type l)" ""
}

# hold DESTINATION: all data is written, and the transfer ends at let_go.
hold() {
	[[ -p $tmp/cue ]] || mkfifo "$tmp/cue"
	# The last sender's words would pass for this one's until it has started.
	: >"$tmp/send.out"
	start_offer "$1" xy "$root" "1 $file file" "1 $folder sub" "2 $file file" "wait $tmp/cue"
	wait_for 30 grep -q written "$tmp/send.out"
}

# let_go STATUS
let_go() {
	: >"$tmp/cue"
	finish_with send "$1"
	finish_with recv "$1"
}

changes_only_at_the_end() {
	before=$(describe "$dest" && stat -c %y "$dest")
	hold "$dest"
	expect_eq "the destination midway" "$(describe "$dest" && stat -c %y "$dest")" "$before"
	expect_eq "the waiting folder" "$(stat -c %a "$out"/.netpath-*)" 700
	let_go 0
	expect_eq "the files" "$(cat "$dest/file" "$dest/sub/file")" xy
	hold "$out/new"
	[[ ! -e $out/new ]]
	let_go 0
	expect_eq "the files" "$(cat "$out/new/file" "$out/new/sub/file")" xy
}

link_appears_midway() {
	hold "$dest"
	mv "$dest/sub" "$out/outside"
	ln -s ../outside "$dest/sub"
	let_go 1
	expect_message recv "dest/sub is a symbolic link"
	expect_eq "the files" "$(cat "$dest/file" "$out/outside/file")" $'old\nold'
}

signals() {
	local name

	remember
	for name in "$dest" "$out/new"; do
		hold "$name"
		kill -KILL "$send_pid"
		finish_with recv 1
		expect_no_change
		hold "$name"
		kill -TERM "$recv_pid"
		finish_with recv 1
		kill "$send_pid"
		expect_no_change
		hold "$name"
		kill -KILL "$recv_pid" "$send_pid"
		wait_for 30 is_as_before
	done
}

# fsync() comes after the renames, so they have to be undone.
late_errors() {
	local call name

	remember
	for call in close syncfs fsync; do
		at_receiver=("$refuse" "$call")
		for name in "$dest" "$out/new"; do
			transfer 1 "$name"
			both_say "cannot write $name.*free some space"
			expect_no_change
		done
	done
}

closed_parent() {
	drop_privileges
	chmod 555 "$out"
	defer chmod 755 "$out"
	remember
	at_receiver=("$refuse" fsync "${at_receiver[@]}")
	transfer 1 "$dest"
	expect_no_change
	at_receiver=("${at_receiver[@]:2}")
	merges
}

mount_points() {
	# shellcheck disable=SC2016
	at_receiver=(unshare -rm sh -c 'mount --bind "$0" "$0" && exec "$@"' "$dest/sub")
	remember
	transfer 1 "$dest"
	both_say "dest/sub is a mount point"
	expect_no_change
	at_receiver[-1]=$dest
	merges
}

# In memory, since the disk's speed is not at issue.
many_files() {
	local deep

	src=$(mktemp -dp /dev/shm) dest=$(mktemp -dp /dev/shm)
	defer rm -r "$src" "$dest"
	deep=$src/$(printf 'd/%.0s' {1..63})
	mkdir -p "$deep" "$src"/{1..500}
	echo deep >"$deep/file"
	seq 19999 | split -l 1 -a 4 - "$src/"
	ulimit -n 256
	for _ in added replaced; do
		transfer 0 "$dest"
		expect_json recv '.files == 20000'
	done
	diff -r "$src" "$dest"
}

progress() {
	local end on_a_terminal=(python3 -c '
import os, pty, sys
sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))')

	random_file "$src/large" 5M
	start recv "${on_a_terminal[@]}" "$netpath" recv --listen "$host:0" "$dest"
	wait_for 30 grep -q "listening on" "$tmp/recv.out"
	address=$(grep -om1 "$host:[0-9]*" "$tmp/recv.out")
	start send "${on_a_terminal[@]}" "$netpath" send "$src" "$address"
	for end in send recv; do
		finish_with $end 0
		expect_match "the terminal of $end" "$(<"$tmp/$end.out")" \
			$'B of 5.0 MiB, [0-5] of 5 files\r\e\\[K(sent|received) 5 files, 5.0 MiB in'
	done
	transfer 0 "$dest"
	expect_eq "the progress elsewhere" "$(<"$tmp/send.err")" ""
}

tree_case() {
	run_case "$1" with_trees "${@:2}"
}

tree_case "files and directories of any name and size arrive" arrives
tree_case "a directory with no bytes arrives" nothing_but_names
tree_case "slashes, dots and a link name the same directories" spellings
tree_case "files of the same name are replaced, and others stay" merges
tree_case "modes are kept under the umask, without set-ID bits" modes
tree_case "new files get the destination's group" inherits_from_destination
tree_case "the sender follows symbolic links" snapshot
tree_case "what cannot be sent is named before connecting" bad_sources
tree_case "a file that changes fails both ends" changing_sources
tree_case "a directory and a file do not take each other's place" wrong_kinds
tree_case "names that lead elsewhere or come twice are refused" bad_names
tree_case "links, devices and malformed listings are refused" bad_listings
tree_case "a listing past a limit is refused" limits
tree_case "the data must be as long as was listed" wrong_lengths
tree_case "clashes are refused before data moves" clashes
tree_case "no link in the destination is followed" links_in_destination
tree_case "nor one that appears during the transfer" link_appears_midway
tree_case "the destination changes only at the end" changes_only_at_the_end
tree_case "a signal to either end leaves nothing" signals
tree_case "an error of the disk leaves the destination as it was" late_errors
tree_case "the destination's parent need not be writable" closed_parent
tree_case "the destination may be a mount point, but not hold one" mount_points
tree_case "20,000 files and 64 levels arrive with 256 descriptors" many_files
tree_case "a terminal shows bytes and files of their totals" progress
finish

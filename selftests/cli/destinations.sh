#!/bin/bash
# SPDX-License-Identifier: MIT
# recv leaves a destination as cp would, or as it was. store get and checkpoint restore
# write through the same code.
# shellcheck source=selftests/lib/command.sh
. selftests/lib/command.sh

refuse=$PWD/$BUILD/selftests/tools/refuse

# in_folder CASE [ARG...]: with $file, which holds "old", alone in $out.
in_folder() {
	out=$tmp/out file=$tmp/out/file
	mkdir "$out"
	echo old >"$file"
	echo "new content" >"$tmp/new"
	"$@"
}

# transfer STATUS [SOURCE]: to the receiver that is listening.
transfer() {
	start_send "${2:-$tmp/new}"
	finish_with send "$1"
	finish_with recv "$1"
}

# receive NAME [SOURCE]
receive() {
	start_recv "$1"
	transfer 0 "${2-}"
}

# fail_midway [CHECK]: the receiver that is listening writes some data, and the sender gives up.
fail_midway() {
	rm -f "$tmp/pipe"
	start_piped_send --path tcp
	# The window is full before this ends, so a slot has been saved.
	timeout 60 head -c 17M /dev/zero >&8
	"$@"
	kill "$send_pid"
	finish_with send 1
	exec 8>&-
	finish_with recv 1
}

# is_refused NAME REGEX
is_refused() {
	expect_failure "$2" timeout 20 "${at_receiver[@]}" "$netpath" recv --listen "$host:0" "$1"
}

# holds FILE TEXT
holds() {
	expect_eq "the content of $1" "$(<"$1")" "$2"
}

only_the_file_is_left() {
	[[ $(ls -A "$out") == file ]]
}

drop_privileges() {
	((EUID == 0)) || return 0
	at_receiver=(setpriv --reuid 1000 --regid 1000 --clear-groups)
	cp "$netpath" "$tmp/"
	netpath=$tmp/netpath
	chown -R 1000:1000 "$tmp"
}

# give_acl FILE access|default: user 1234 may read.
give_acl() {
	python3 -c '
import os, struct, sys
entries = (1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)
acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
os.setxattr(sys.argv[1], "system.posix_acl_" + sys.argv[2], acl)
os.setxattr(sys.argv[1], "user.origin", b"a test")' "$@"
}

attributes() {
	python3 -c '
import os, sys
name, status = sys.argv[1], os.stat(sys.argv[1])
print(status.st_uid, status.st_gid, oct(status.st_mode), status.st_nlink,
      sorted((key, os.getxattr(name, key)) for key in os.listxattr(name)))' "$1"
}

keeps_attributes() {
	local before

	before=$(attributes "$file")
	receive "$file"
	holds "$file" "new content"
	expect_eq "the attributes" "$(attributes "$file")" "$before"
	only_the_file_is_left
}

# start_redirected_recv REDIRECTIONS NAME; they may name $file.
start_redirected_recv() {
	start recv env file="$file" bash -c "exec \"\$@\" $1" - "$netpath" recv --listen "$host:0" "$2"
	wait_until_listening recv
}

appends() {
	local name expected=old

	ln -s /dev/stdout "$tmp/link"
	for name in - /dev/stdout /dev/fd/1 /proc/self/fd/1 "$tmp/link" /dev/fd/7; do
		# shellcheck disable=SC2016
		start_redirected_recv '>>"$file" 7>&1' "$name"
		transfer 0
		expected+=$'\nnew content'
		holds "$file" "$expected"
	done
}

has_grown() {
	(($(stat -c %s "$file") > 4))
}

append_is_undone() {
	start_recv /dev/fd/7 7>>"$file"
	fail_midway has_grown
	holds "$file" old
}

report_stays_out() {
	# shellcheck disable=SC2016
	start_redirected_recv '1<>"$file"' "$file"
	transfer 0
	holds "$file" "new content"
	expect_match "the report" "$(<"$tmp/recv.err")" "received 12 B"
	is_refused_with_json /dev/fd/1
	is_refused_with_json "$tmp/command.out"
}

is_refused_with_json() {
	start command "$netpath" recv --json --listen "$host:0" "$1"
	finish_with command 2 20
	expect_message command "cannot share standard output"
}

bad_descriptors() {
	is_refused /dev/fd/7 "open that descriptor for writing" 7<"$file"
	is_refused /dev/fd/7 "open that descriptor for writing" 7<&-
	holds "$file" old
}

descriptor_of_another() {
	exec 7<"$file"
	receive "/proc/$BASHPID/fd/7"
	expect_eq "what the descriptor reads" "$(cat <&7)" "new content"
}

owner_and_acl() {
	((EUID)) || chown 1000:1001 "$file"
	give_acl "$file" access
	exec 7<"$file"
	keeps_attributes
	expect_eq "what an earlier reader reads" "$(cat <&7)" old
}

default_acl() {
	give_acl "$out" default
	keeps_attributes
	"${at_receiver[@]}" cp "$tmp/new" "$out/by-cp"
	receive "$out/fresh"
	expect_eq "a new file's attributes" "$(attributes "$out/fresh")" "$(attributes "$out/by-cp")"
}

hard_links() {
	ln "$file" "$tmp/link"
	start_recv "$file"
	fail_midway
	holds "$tmp/link" old
	random_file "$tmp/long" 1000001
	receive "$file" "$tmp/long"
	cmp "$tmp/long" "$tmp/link"
	keeps_attributes
	holds "$tmp/link" "new content"
}

symbolic_links() {
	ln -s out/file "$tmp/first"
	ln -s "$tmp/first" "$tmp/second"
	receive "$tmp/second"
	holds "$file" "new content"
	rm "$file"
	is_refused "$tmp/second" "a symbolic link to nothing"
	[[ -L $tmp/first && -L $tmp/second && ! -e $file ]]
}

read_only_file() {
	drop_privileges
	chmod 444 "$file"
	is_refused "$file" "cannot write .*Permission denied"
	holds "$file" old
}

file_of_another() {
	drop_privileges
	((EUID)) || chown 1000:1001 "$file"
	chmod 666 "$file"
	keeps_attributes
}

read_only_folder() {
	drop_privileges
	chmod 555 "$out"
	defer chmod 755 "$out"
	start_recv "$file"
	fail_midway
	holds "$file" old
	keeps_attributes
	TMPDIR=$tmp/absent is_refused "$file" "in $tmp/absent: No such file.*set TMPDIR"
}

# late_error CALL REGEX
late_error() {
	at_receiver=("$refuse" "$1")
	start_recv "$file"
	transfer 1
	expect_message send "the peer gave up: cannot write .*$2"
	start_recv /dev/fd/7 7>>"$file"
	transfer 1
	holds "$file" old
	only_the_file_is_left
}

# In a mount namespace of its own, with $out on a disk of 1 MiB.
on_a_small_disk() {
	# shellcheck disable=SC2016
	start holder unshare -rm sh -c 'mount -t tmpfs -o size=1M none "$0" && echo old >"$0/file" &&
		ln "$0/file" "$0/link" && echo mounted && exec sleep 600' "$out"
	wait_for 30 grep -q mounted "$tmp/holder.out"
	# shellcheck disable=SC2154 # start sets it
	out=/proc/$holder_pid/root$out
}

# The first does not fit at all. The second fits as a temporary file, but not once more in the file.
full_disk() {
	local size

	on_a_small_disk
	for size in 2M 700K; do
		random_file "$tmp/large" $size
		start_recv "$out/file"
		transfer 1 "$tmp/large"
		expect_message send "the peer gave up: cannot write .*No space left"
		holds "$out/link" old
	done
}

temp_file_is_private() {
	expect_eq "its folder" "$(stat -c '%F %a' "$out"/.netpath-*)" "directory 700"
}

named_temp_files() {
	drop_privileges
	at_receiver=("$refuse" tmpfile "${at_receiver[@]}")
	start_recv "$file"
	fail_midway temp_file_is_private
	only_the_file_is_left
	start_recv "$file"
	kill -KILL "$recv_pid"
	wait_for 30 only_the_file_is_left
	holds "$file" old
	default_acl
}

store_is_no_destination() {
	"$netpath" store put --dir "$out/kv" key "$tmp/new"
	# shellcheck disable=SC2016
	expect_failure "part of the store" bash -c 'exec "$@" 1<>"$0"' "$out/kv/store.catalog" \
		"$netpath" store get --dir "$out/kv" key -
	"$netpath" store get --dir "$out/kv" key /dev/stdout >>"$file"
	holds "$file" $'old\nnew content'
}

json_stays_out() {
	expect_failure "cannot share standard output" "$netpath" store get --json --dir "$out" key /dev/fd/1
	expect_failure "cannot share standard output" \
		"$netpath" checkpoint restore --json "$file" region /dev/stdout
}

# The store has descriptors of its own, which no name may reach.
unopened_descriptors() {
	echo content | "$netpath" store put --dir "$tmp/store" key -
	for fd in {4..24}; do
		[[ -e /dev/fd/$fd ]] ||
			expect_failure "/dev/fd/$fd" "$netpath" store get --dir "$tmp/store" key "/dev/fd/$fd"
	done
}

listening_port() {
	[[ $(ss -Hltnp) =~ (127.0.0.1:[0-9]+)[^$'\n']*pid=$recv_pid, ]] && address=${BASH_REMATCH[1]}
}

closed_stderr() {
	start recv bash -c 'exec "$@" 2>&-' - "$netpath" recv --listen "$host:0" "$file"
	wait_for 30 listening_port
	transfer 0
	holds "$file" "new content"
}

folder_case() {
	run_case "$1" in_folder "${@:2}"
}

folder_case "every name of a descriptor appends where that does" appends
folder_case "a failed transfer takes back what it appended" append_is_undone
folder_case "the report stays out of the data" report_stays_out
folder_case "a descriptor that cannot be written is refused" bad_descriptors
folder_case "another process keeps the file that it has open" descriptor_of_another
folder_case "owner, ACL and attributes stay, and the file changes in one step" owner_and_acl
folder_case "a default ACL applies to new files only" default_acl
folder_case "hard links get the new content, or keep the old" hard_links
folder_case "symbolic links are followed, and a dangling one is refused" symbolic_links
folder_case "a read-only file is refused" read_only_file
folder_case "another user's file stays theirs" file_of_another
folder_case "a file in a read-only folder is written" read_only_folder
folder_case "an error of fsync fails both ends" late_error fsync "No space left"
folder_case "an error of close fails both ends" late_error close "quota exceeded"
folder_case "a full disk fails both ends and harms nothing" full_disk
folder_case "a temporary file that needs a name is private, and never stays" named_temp_files
folder_case "store get appends, but not to the store" store_is_no_destination
folder_case "store get and checkpoint restore keep JSON out of the data" json_stays_out
folder_case "a descriptor that the user has not opened is refused" unopened_descriptors
folder_case "messages for a closed stream stay out of the data" closed_stderr
finish

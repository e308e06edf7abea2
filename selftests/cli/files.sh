#!/bin/bash
# SPDX-License-Identifier: MIT
# netpath send and recv over loopback.
# shellcheck source=selftests/lib/command.sh
. selftests/lib/command.sh
# shellcheck source=selftests/lib/file_cases.sh
. selftests/lib/file_cases.sh

path_options=(--path tcp)

# Loopback has no NIC state and no rules.
mark_state() { :; }
expect_state() { :; }
expect_one_lane() { :; }

arrives() {
	host=$1
	random_file "$tmp/file" "$2"
	send_file "$tmp/file" "${@:3}"
	for end in send recv; do
		expect_json $end ".path == \"tcp\" and .bytes == $2 and .seconds > 0 and
			.files == 1 and .devmem_bytes == 0 and .bounced_bytes == $2"
	done
}

unprivileged() {
	if ((EUID == 0)); then
		at_sender=(setpriv --reuid 1000 --regid 1000 --clear-groups)
		at_receiver=("${at_sender[@]}")
		chmod 777 "$tmp"
		cp "$netpath" "$tmp/"
		netpath=$tmp/netpath
	fi
	arrives 127.0.0.1 20000001
}

replaces_only_when_complete() {
	echo old >"$tmp/target"
	chmod 640 "$tmp/target"
	ln -s target "$tmp/link"
	start_recv "$tmp/link"
	start_piped_send
	head -c 6M /dev/zero >&8
	expect_eq "the file midway" "$(<"$tmp/target")" old
	exec 8>&-
	finish_with recv 0
	expect_eq "the file's size and mode" "$(stat -c '%s %a' "$tmp/target")" "6291456 640"
	[[ -L $tmp/link ]]
}

standard_streams() {
	random_file "$tmp/file" 9M
	start recv "$netpath" recv --listen 127.0.0.1:0 -
	wait_until_listening recv
	timeout 60 "$netpath" send - "$address" <"$tmp/file" >"$tmp/summary"
	finish_with recv 0
	cmp "$tmp/file" "$tmp/recv.out"
	expect_match "the summary" "$(<"$tmp/summary")" "^sent 9.0 MiB in .*path tcp: host memory"
}

full_device() {
	random_file "$tmp/file" 1M
	start_recv /dev/full
	start_send "$tmp/file"
	finish_with recv 1
	finish_with send 1
	expect_message recv "cannot write /dev/full: No space left on device; free some space"
	expect_message send "the peer gave up: cannot write /dev/full: No space left"
}

second_sender() {
	start_midway
	expect_failure "the peer gave up: it is busy" timeout 20 "$netpath" send /dev/null "$address"
	exec 8>&-
	finish_with recv 0
	expect_json recv '.bytes == 6291456'
}

secrets() {
	unset NETPATH_SECRET
	printf 'correct horse \r\n' | iconv -t UTF-16 >"$tmp/secret"
	start_recv "$tmp/received" --secret-file "$tmp/secret"
	expect_failure "different secrets; give both" \
		env NETPATH_SECRET=wrong timeout 10 "$netpath" send /dev/null "$address"
	expect_failure "only the listening end has a secret" \
		timeout 10 "$netpath" send /dev/null "$address"
	NETPATH_SECRET=$'correct horse\n' timeout 10 "$netpath" send "$0" "$address"
	finish_with recv 0
	cmp "$0" "$tmp/received"
}

# refused STATUS REGEX ARG...
refused() {
	start command "$netpath" "${@:3}"
	finish_with command "$1" 10
	expect_message command "$2"
}

bad_input() {
	unset NETPATH_SECRET
	refused 2 "takes a FILE or DIR, and an ADDR" send file
	refused 2 "takes --listen ADDR" recv file
	refused 2 "'::1:80' is not an address; write" send file ::1:80
	refused 2 "is not an address" send file 127.0.0.1:65536
	refused 2 "--path takes auto, devmem, tcp or rdma, not 'fast'" send --path fast file 127.0.0.1:1
	refused 2 "--mem takes" send --mem floppy file 127.0.0.1:1
	refused 2 "--lanes takes a number from 1 to 16" send --lanes 17 file 127.0.0.1:1
	refused 2 "--traffic-class takes a number from 0 to 255" send --traffic-class 256 file 127.0.0.1:1
	refused 2 "--traffic-class needs --path rdma" send --traffic-class 104 file 127.0.0.1:1
	refused 2 "--pool takes a size" send --pool 99999999999999G file 127.0.0.1:1
	refused 2 "--timeout takes seconds" send --timeout nan file 127.0.0.1:1
	refused 2 "--timeout needs a value" send file 127.0.0.1:1 --timeout
	refused 2 "unknown option --fast" send --fast file 127.0.0.1:1
	expect_failure "is a directory" "$netpath" send - 127.0.0.1:1 <"$tmp"
	refused 1 "cannot create .*No such file" recv --listen 127.0.0.1:0 "$tmp/absent/file"
	refused 1 "no interface 'absent0'" recv --dev absent0 --listen 127.0.0.1:0 "$tmp/file"
	refused 1 "NETPATH_SECRET.*--no-auth" recv --listen 0.0.0.0:0 "$tmp/file"
	refused 1 "host memory cannot be bound" send --path devmem --mem host "$0" 127.0.0.1:1
	[[ ! -e $tmp/file ]]
}

too_few_descriptors() {
	start_recv "$tmp/received" --timeout 2
	prlimit --pid "$recv_pid" --nofile=20
	start_send /dev/null --timeout 2 --lanes 16
	finish_with recv 1
	finish_with send 1
	expect_match "the messages" "$(<"$tmp/recv.err")" "Too many open files; raise the limit"
}

lost_report() {
	at_sender=(sh -c 'exec "$@" >/dev/full' -)
	at_receiver=("${at_sender[@]}")
	start_recv "$tmp/received"
	start_send "$0"
	for end in send recv; do
		finish_with $end 1
		expect_message $end "cannot write the result: No space left"
	done
}

text_stays_text() {
	start command "$netpath" send --json $'a"b\\c\n\xff\xc3\xa9' 127.0.0.1:1
	finish_with command 1
	expect_json command '.error | contains("a\"b\\c\n\ufffd\u00e9")'
}

for size in 0 1 4095 4097 40000001; do
	run_case "$size bytes arrive over IPv4" arrives 127.0.0.1 $size
	run_case "$size bytes arrive over IPv6" arrives '[::1]' $size
done
run_case "four lanes and checksums" arrives 127.0.0.1 40000001 --lanes 4 --checksum
run_case "neither end needs privileges" unprivileged
run_case "a file is replaced only when complete" replaces_only_when_complete
run_case "standard input and output stream through" standard_streams
run_case "a full device is reported at both ends" full_device
run_case "a second sender is turned away" second_sender
run_case "only the right secret gets in" secrets
run_case "bad input gets one message" bad_input
run_case "a lack of descriptors is named" too_few_descriptors
run_case "a report that cannot be written is an error" lost_report
run_case "outside text is escaped in JSON" text_stays_text
run_file_cases
run_slow_file_cases
finish

#!/bin/bash
# SPDX-License-Identifier: MIT
# The store on an NVMe-oF namespace, which this kernel both exports and attaches over TCP.

# shellcheck source=selftests/lib/vm.sh
. "$(dirname "$0")/../lib/vm.sh"
# shellcheck source=selftests/lib/stored.sh
. "$(dirname "$0")/../lib/stored.sh"

nqn=nqn.2026-01.test.netpath:store
subsystem=/sys/kernel/config/nvmet/subsystems/$nqn
nvmet_port=/sys/kernel/config/nvmet/ports/1

export_namespace() {
	modprobe -a nvmet-tcp nvme-tcp
	mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
	truncate -s 32M "$tmp/flash"
	mkdir "$subsystem" "$subsystem/namespaces/1" $nvmet_port
	defer rmdir $nvmet_port "$subsystem/namespaces/1" "$subsystem"
	echo 1 >"$subsystem/attr_allow_any_host"
	echo 1 >"$subsystem/namespaces/1/buffered_io"
	echo -n "$tmp/flash" >"$subsystem/namespaces/1/device_path"
	echo 1 >"$subsystem/namespaces/1/enable"
	echo tcp >$nvmet_port/addr_trtype
	echo ipv4 >$nvmet_port/addr_adrfam
	echo 127.0.0.1 >$nvmet_port/addr_traddr
	echo 4420 >$nvmet_port/addr_trsvcid
	ln -s "$subsystem" $nvmet_port/subsystems/
	defer rm "$nvmet_port/subsystems/$nqn"
}

find_device() {
	device=$(compgen -G '/dev/nvme*n1')
}

attach() {
	export_namespace
	nvme connect -t tcp -a 127.0.0.1 -s 4420 -n $nqn --keep-alive-tmo 120
	defer nvme disconnect -n $nqn
	wait_for 60 find_device
}

passes_its_tests() {
	attach
	NETPATH_CASES='' NETPATH_TEST_DEVICE=$device "$BUILD/selftests/disk/$1" | tee "$tmp/results"
	expect_match "the totals" "$(tail -n 1 "$tmp/results")" "pass:[1-9][0-9]* fail:0 .* skip:0"
}

version_1_opens() {
	attach
	tar -xzOf selftests/fixtures/version-1-stores.tar.gz device |
		dd of="$device" bs=1M iflag=fullblock conv=fsync status=none
	expect_whole "$device"
}

never_formats_unasked() {
	local before

	attach
	echo "a file system" | dd of="$device" conv=fsync status=none
	before=$(head -c 1M "$tmp/flash" | cksum)
	expect_failure "holds no store, and was left alone" "$netpath" store put --dir "$device" a /dev/null
	expect_eq "the device" "$(head -c 1M "$tmp/flash" | cksum)" "$before"
	expect_eq "the format" "$("$netpath" store format --dir "$device")" "made an empty store of 14.0 MiB"
	"$netpath" store put --dir "$device" a /dev/null
}

# shellcheck disable=SC2154 # start sets the pids
serves_over_devmem() {
	attach
	random_file "$tmp/file" 9000001
	"$netpath" store format --dir "$device"
	"$netpath" store put --dir "$device" block "$tmp/file"
	start server "${in_a[@]}" "$netpath" store serve --dir "$device" --listen 192.0.2.1:0 \
		--no-auth --json
	wait_until_listening server
	start get "${in_b[@]}" "$netpath" store get --connect "$address" --no-auth --json \
		--mem bar --dev sim0 block "$tmp/back"
	finish_with get 0
	cmp "$tmp/file" "$tmp/back"
	expect_json get '.devmem_bytes == 9000001 and .bounced_bytes == 0'
	kill "$server_pid"
	finish_with server 0
	expect_json server '.hits == 1 and .io_uring and .direct_io and .registered_buffers'
}

# A second namespace on the same flash. No lock of this kernel's spans the two.
attach_twice() {
	attach
	mkdir "$subsystem/namespaces/2"
	defer rmdir "$subsystem/namespaces/2"
	echo 1 >"$subsystem/namespaces/2/buffered_io"
	echo -n "$tmp/flash" >"$subsystem/namespaces/2/device_path"
	echo 1 >"$subsystem/namespaces/2/enable"
	twin=${device%1}2
	wait_for 60 test -b "$twin"
}

# serve_as NAME BOOT MACHINE DEVICE: a server on a host with that name, boot id and machine id.
serve_as() {
	echo "$2" >"$tmp/boot_id"
	echo "$3" >"$tmp/machine-id"
	# shellcheck disable=SC2016 # for the inner shell
	start server unshare -um sh -ec 'echo "$1" >/proc/sys/kernel/hostname
		[ "$2" = same ] || mount --bind "$4/boot_id" /proc/sys/kernel/random/boot_id
		[ "$3" = same ] || mount --bind "$4/machine-id" /etc/machine-id
		shift 4; exec "$@"' - "$1" "$2" "$3" "$tmp" \
		"$netpath" store serve --dir "$4" --listen 127.0.0.1:0
	wait_until_listening server
}

# shellcheck disable=SC2154
crash_as() {
	serve_as "$@" "$device"
	kill -KILL "$server_pid"
	finish_with server 137
}

put() {
	echo "$1" | "$netpath" store put --dir "$device" "${@:2}" a -
}

another_host_is_refused() {
	attach
	"$netpath" store format --dir "$device"
	crash_as elsewhere other other
	expect_failure "another writer, on host elsewhere.*--take-over" put text
	expect_failure "another writer, on host elsewhere" "$netpath" store format --dir "$device"
	put text --take-over
	crash_as "$HOSTNAME" other other
	expect_failure "another writer, on a second host.*--take-over" put text
}

a_host_gets_its_store_back() {
	attach
	"$netpath" store format --dir "$device"
	crash_as container same other
	put text
	crash_as "$HOSTNAME" earlier same
	put text
}

# shellcheck disable=SC2154
a_clone_is_told_apart() {
	local before

	attach_twice
	"$netpath" store format --dir "$device"
	put old
	serve_as "$HOSTNAME" other same "$twin"
	expect_failure "another writer, on a second host.*alive" put new
	expect_failure "alive" put new --take-over

	pause "$server_pid"
	put new
	before=$(cksum <"$tmp/flash")
	kill -CONT "$server_pid"
	expect_failure "taken over" "$netpath" store put --connect "$address" a "$0"
	expect_failure "taken over" "$netpath" store get --connect "$address" a -
	expect_failure "taken over" "$netpath" store delete --connect "$address" a
	kill "$server_pid"
	finish_with server 0
	expect_eq "the device" "$(cksum <"$tmp/flash")" "$before"
	expect_eq "the block" "$("$netpath" store get --dir "$device" a -)" new
}

run_case "the store passes its tests on NVMe-oF" passes_its_tests store_test
run_case "and those with kills and damage" passes_its_tests store_damage_test
run_case "a device of version 1 opens whole" version_1_opens
run_case "a device is formatted only when told" never_formats_unasked
run_case "a get goes from NVMe-oF into a client's BAR with no bounce" serves_over_devmem
run_case "a device that another host has open is refused" another_host_is_refused
run_case "a host gets its store back in another container, and after a reboot" a_host_gets_its_store_back
run_case "a clone is refused while it lives, and stops once it is displaced" a_clone_is_told_apart
finish

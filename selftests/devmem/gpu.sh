#!/bin/bash
# SPDX-License-Identifier: MIT
# The commands on cuda memory, which the driver's double takes from the BAR.

# shellcheck source=selftests/lib/vm.sh
. "$(dirname "$0")/../lib/vm.sh"
# shellcheck source=selftests/lib/doctor.sh
. "$(dirname "$0")/../lib/doctor.sh"

at_doctor=("${in_b[@]}" "${with_cuda_double[@]}")

file_arrives() {
	random_file "$tmp/file" 5000003
	start recv "${in_b[@]}" "${with_cuda_double[@]}" "$netpath" recv --listen "$host:0" \
		--no-auth --json --path devmem --mem cuda --pool 16M "$tmp/copy"
	wait_until_listening recv
	start send "${in_a[@]}" "${with_cuda_double[@]}" "$netpath" send --no-auth --json \
		--path devmem --mem cuda:1 "$tmp/file" "$address"
	finish_with send 0
	finish_with recv 0
	cmp "$tmp/file" "$tmp/copy"
	expect_json send '.devmem_bytes == 5000003 and .bounced_bytes == 0'
	expect_json recv '.devmem_bytes == 5000003 and .bounced_bytes == 0'
}

# read_back STATUS [OPTION...]: the doctor and the server both end with STATUS.
read_back() {
	local state

	state=$(nic_state)
	start server "${in_a[@]}" "$netpath" bench --listen 192.0.2.1:0 --no-auth --path tcp
	wait_until_listening server
	doctor "$1" --json --read-back "$address" "${@:2}" sim0
	finish_with server "$1"
	expect_eq "the NIC's state" "$(nic_state)" "$state"
}

writes_read_back() {
	read_back 0
	expect_report 'found("read_back"; "ok"; "4096 KiB to cuda memory") and
		found("gpu_dmabuf"; "ok"; "^cuda:0") and nic.receive.verdict == "ready"'
}

lost_writes_are_found() {
	at_doctor+=(CUDA_DOUBLE=lose_dma)
	read_back 1
	expect_report 'found("read_back"; "blocked"; "the IOMMU .*=> .*iommu.passthrough") and
		nic.receive.blocked == ["read_back"] and nic.send.verdict == "ready"'
}

# modules_say VERSION STATUS TEXT
modules_say() {
	mount -t tmpfs none /proc/driver
	defer umount /proc/driver
	mkdir /proc/driver/nvidia
	echo "NVRM version: NVIDIA UNIX $1  580.95.05  Release Build" >/proc/driver/nvidia/version
	doctor 0 --json
	expect_report "found(\"gpu_modules\"; \"$2\"; \"$3\")"
}

run_case "a file goes from GPU to GPU with no bounce" file_arrives
run_case "the doctor reads back what the NIC wrote" writes_read_back
run_case "writes that never reach the GPU fail that, and the IOMMU is named" lost_writes_are_found
run_case "the open kernel modules pass" modules_say "Open Kernel Module for x86_64" ok "open"
run_case "the proprietary ones are noted" modules_say "x86_64 Kernel Module" note "=> .*nvidia-open"
finish

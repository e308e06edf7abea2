#!/bin/bash
# SPDX-License-Identifier: MIT
# A source build in Debian 11, which has no clang here, and older libraries than Ubuntu 22.04.
# shellcheck source=selftests/lib/command.sh
. selftests/lib/command.sh
# shellcheck source=selftests/lib/doctor.sh
. selftests/lib/doctor.sh

GUEST_ROOT=$(netpath/packaging/build-old-tree) || exit
export GUEST_ROOT
inside=(timeout 900 selftests/vm/in-guest-tree env -u NETPATH_IN_GUEST)
settings=(-s -j"$(nproc)" O=build/bare EMBED=build/bare/embed EXTRA_CFLAGS=-Werror)

use_the_build() {
	netpath=build/bare/netpath
	at_doctor=("${inside[@]}")
}

builds() {
	"${inside[@]}" make "${settings[@]}"
}

names_missing_packages() {
	local output

	output=$("${inside[@]}" PKG_CONFIG_LIBDIR=/none make "${settings[@]}" CC=none CXX=none 2>&1) &&
		fail "it built"
	expect_match "the output" "$output" "apt install gcc .*liburing-dev.*dnf install gcc .*liburing-devel"
	expect_eq "other complaints" "$(grep -iE 'error:|not found|denied' <<<"$output" || true)" ""
}

doctor_says_what_it_lacks() {
	use_the_build
	doctor 0 --json
	expect_report 'found("build"; "note"; "no BPF programs.*=> .*clang and libbpf 1.0") and
		found("build"; "note"; "no compiled GPU kernels.*=> .*clang") and
		found("build"; "note"; "io_uring.*=> .*liburing 2.3") and
		found("bpf_guard"; "note"; "this build has no BPF") and
		found("io_uring"; "note"; "left out of this build")'
}

# transfers COMMAND
transfers() {
	"${inside[@]}" bash -ec "cd \$(mktemp -d) && trap 'rm -r \$PWD' EXIT
		/checkout/$1 store put --dir store key /usr/bin/perl
		/checkout/$1 store get --dir store key block
		/checkout/$1 recv --listen 127.0.0.1:0 copy 2>log &
		until grep -q listening log; do kill -0 \$! && sleep 0.1; done
		/checkout/$1 send block \$(grep -o '127[^ ]*' log)
		wait \$! && cmp copy /usr/bin/perl"
}

# Outside the tree, where NVRTC and the driver's double are.
compiles_its_gpu_kernels() {
	netpath=build/bare/netpath
	at_sender=("${with_cuda_double[@]}" selftests/install/old-libraries)
	at_receiver=("${at_sender[@]}")
	random_file "$tmp/file" 3M
	NETPATH_NVRTC='' expect_failure "no compiled GPU kernels, and NVRTC is not found" \
		"${at_sender[@]}" "$netpath" send --mem cuda "$tmp/file" 127.0.0.1:9
	NETPATH_NVRTC=build/toolkit/nvrtc/libnvrtc.so.12 send_file "$tmp/file" --mem cuda --checksum
}

run_case "it builds with no warning" builds
run_case "missing packages are named for apt and dnf, before any compiler runs" names_missing_packages
run_case "the doctor says what the build lacks" doctor_says_what_it_lacks
run_case "its command stores and sends a file" transfers build/bare/netpath
run_case "so does the wheel's, which needs nothing newer" transfers build/portable/netpath
run_case "NVRTC compiles its GPU kernels" compiles_its_gpu_kernels
finish

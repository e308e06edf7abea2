#!/bin/bash
# SPDX-License-Identifier: MIT
# Which lines of a guest's console fail a run.

# shellcheck source=selftests/lib/ktap.sh
. "$(dirname "$0")/../lib/ktap.sh"

booted='netpath-vm: booted'
rxe='rxe_a: qp#22 make_send_cqe: non-flush error status = 10'
splat='WARNING: net/core/devmem.c:1 at net_devmem_unbind_dmabuf+0x1/0x2'

# reports WARNINGS LINE...
reports() {
	expect_eq "the warnings" "$(printf '[    1.000000] %s\r\n' "${@:2}" |
		selftests/vm/kernel-warnings | tr -d '\r' | cut -c 16-)" "$1"
}

run_case "a message of the boot" reports "" "no such table" "$booted"
run_case "a splat in the boot" reports "$splat" "$splat" "$booted"
run_case "a message after the boot" reports "bad state" "$booted" "bad state"
run_case "an announced message" reports "bad state" \
	"$booted" "netpath-vm: expect bad queue" "bad queue" "bad state"
run_case "an announcement that has ended" reports "bad state" \
	"$booted" "netpath-vm: expect ." "bad queue" "netpath-vm: expect" "bad state"
run_case "a splat though all is announced" reports "$splat" "$booted" "netpath-vm: expect ." "$splat"
run_case "the rate limit of a known message" reports "" \
	"$booted" "$rxe" "make_send_cqe: 1 callbacks suppressed" "$rxe"
run_case "the rate limit of an announced message, later" reports "" \
	"$booted" "netpath-vm: expect ." "bad queue" "netpath-vm: expect" "poll: 30 callbacks suppressed"
run_case "the rate limit of any other message" reports "bad state" \
	"$booted" "bad state" "poll: 30 callbacks suppressed"
finish

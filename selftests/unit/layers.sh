#!/bin/bash
# SPDX-License-Identifier: MIT
# The check of the layers' order, on trees of one file.

# shellcheck source=selftests/lib/ktap.sh
. "$(dirname "$0")/../lib/ktap.sh"

# check FILE HEADER: prints the complaint, if any, and the status.
check() {
	local tree status=0

	tree=$(mktemp -d)
	mkdir -p "$tree/${1%/*}"
	echo "#include $2" >"$tree/$1"
	selftests/lint/layers "$tree" 2>&1 || status=$?
	rm -r "$tree"
	echo "status $status"
}

allowed() {
	expect_eq "the verdict" "$(check "$1" "$2")" "status 0"
}

refused() {
	expect_match "the verdict" "$(check "$1" "$2")" "^$1:1: .*$3.*status 1$"
}

run_case "its own folder" allowed path/tcp/a.c '"path/lane.h"'
run_case "an earlier layer" allowed core/a.c '"session/wire.h"'
run_case "a system header" allowed base/a.c '<sys/socket.h>'
run_case "a service on another" allowed store/a.c '"rpc/server.h"'
run_case "a later layer" refused memory/cuda/a.cu '"nic/nic.h"' "comes before"
run_case "a later layer in angle brackets" refused base/a.h '<core/peer.h>' "comes before"
run_case "a later layer by a relative path" refused nic/a.c '"../path/lane.h"' "comes before"
run_case "the event loop in the session" refused session/a.c '"base/loop.h"' "no I/O"
run_case "a socket in the session" refused session/a.c '<sys/socket.h>' "no I/O"
run_case "the core in a service" refused store/a.c '"core/peer.h"' "public API"
run_case "the library's inside in Python" refused python/native/a.c '"memory/key.h"' "public API"
run_case "an unknown folder" refused misc/a.c '<stdio.h>' "not a layer"
finish

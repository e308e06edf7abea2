#!/bin/bash
# SPDX-License-Identifier: MIT
# The shared library and its header, as a program that uses them sees them.
# shellcheck source=selftests/lib/ktap.sh
. selftests/lib/ktap.sh

header=netpath/include/netpath.h

declared() {
	sed -nE '/^typedef/d; s/^[a-z].*[ *](netpath_[a-z_]+)\(.*/\1/p' $header | sort
}

exports_match() {
	diff <(declared) <(nm -D --defined-only "$BUILD/libnetpath.so" |
		awk '$2 != "A" { sub(/@.*/, "", $3); print $3 }' | sort)
}

documented() {
	local function comment

	"$KSRC/scripts/kernel-doc" -none -Wall -Werror $header
	for function in $(declared); do
		comment=$(sed -n "/^ \* $function() - /,/\*\//p" $header)
		expect_match "the comment on $function" "$comment" "Context: Any"
	done
}

strict_c() {
	cc -std=c99 -pedantic -Wall -Wextra -Werror -fsyntax-only $header
}

run_case "the library exports exactly what its header declares" exports_match
run_case "every function documents its arguments, result and threading" documented
run_case "the header is strict C99" strict_c
finish

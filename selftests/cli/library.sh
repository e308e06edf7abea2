#!/bin/bash
# SPDX-License-Identifier: MIT
# The shared library and its headers, as a program that uses them sees them.
# shellcheck source=selftests/lib/ktap.sh
. selftests/lib/ktap.sh

headers=(netpath/include/*.h)

declared() {
	sed -nE '/^typedef/d; s/^[a-z].*[ *](netpath_[a-z_]+)\(.*/\1/p' "${headers[@]}" | sort
}

exports_match() {
	diff <(declared) <(nm -D --defined-only "$BUILD/libnetpath.so" |
		awk '$2 != "A" { sub(/@.*/, "", $3); print $3 }' | sort)
}

documented() {
	local function comment

	"$KSRC/scripts/kernel-doc" -none -Wall -Werror "${headers[@]}"
	for function in $(declared); do
		comment=$(sed -n "/^ \* $function() - /,/\*\//p" "${headers[@]}")
		expect_match "the comment on $function" "$comment" "Context: Any"
	done
}

strict_c() {
	cc -std=c99 -pedantic -Wall -Wextra -Werror -fsyntax-only -Inetpath/include "${headers[@]}"
}

run_case "the library exports exactly what its headers declare" exports_match
run_case "every function documents its arguments, result and threading" documented
run_case "the headers are strict C99" strict_c
finish

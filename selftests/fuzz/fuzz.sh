#!/bin/bash
# SPDX-License-Identifier: MIT
# Run each fuzzer for FUZZ_SECONDS. Its corpus, which the next run starts from,
# and any input that makes it fail are kept under $BUILD.

# shellcheck source=selftests/lib/ktap.sh
. "$(dirname "$0")/../lib/ktap.sh"

survives() {
	local corpus=$BUILD/corpus/$1 artifacts=$BUILD/artifacts/$1

	mkdir -p "$corpus" "$artifacts"
	"$BUILD/selftests/fuzz/$1" -max_total_time="${FUZZ_SECONDS:?}" -timeout=10 -max_len=2048 \
		-len_control=0 -verbosity=0 -print_funcs=0 -artifact_prefix="$artifacts/" "$corpus"
}

# Going by the sources, a fuzzer that was not built is a failure.
for source in "$(dirname "$0")"/*_fuzz.c; do
	fuzzer=$(basename "$source" .c)
	run_case "$fuzzer" survives "$fuzzer"
done
finish

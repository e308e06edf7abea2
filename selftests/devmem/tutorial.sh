#!/bin/bash
# SPDX-License-Identifier: MIT
# The tutorial's steps with devmem and a GPU, which the driver's double stands in for.

# shellcheck source=selftests/lib/vm.sh
. "$(dirname "$0")/../lib/vm.sh"
# shellcheck source=selftests/lib/manual.sh
. "$(dirname "$0")/../lib/manual.sh"

interface=sim0

works() {
	local state name

	state=$(nic_state)
	export NETPATH_SECRET="only for this test"
	export LD_LIBRARY_PATH=$PWD/$BUILD/selftests/cuda/double
	mkdir "$tmp/a"
	random_file "$tmp/a/data.bin" 4M
	follow "$tutorial" "With devmem"
	cmp "$tmp/a/data.bin" "$tmp/b/copy.bin"
	follow "$tutorial" "On a GPU"
	for name in a b; do
		grep '^{' "$tmp/$name.said" >"$tmp/bench.out"
		expect_json bench '.devmem_bytes > 0 and .bounced_bytes == 0'
	done
	expect_nic_state "$state"
}

run_case "the tutorial works with devmem and on a GPU" works
finish

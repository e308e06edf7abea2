#!/bin/bash
# SPDX-License-Identifier: MIT
# The examples of the README and the tutorial, with the package and the command that pip installs.
# install/pip.sh follows their steps to install, and devmem/tutorial.sh the rest of the tutorial.
# shellcheck source=selftests/lib/hosts.sh
. "$(dirname "$0")/../lib/hosts.sh"
# shellcheck source=selftests/lib/manual.sh
. "$(dirname "$0")/../lib/manual.sh"

unset NETPATH_SECRET

readme_program() {
	expect_eq "what it prints" "$(timeout 120 python "$(examples "$readme" netpath python)")" True
}

tutorial_with_tcp() {
	hosts a b
	wire a eth1 192.0.2.1/24 b eth1 192.0.2.2/24
	follow "$tutorial" "One host"
	follow "$tutorial" "Two hosts"
	cmp "$tmp/a/data.bin" "$tmp/b/copy.bin"
	save_programs "$tutorial" "From Python"
	follow "$tutorial" "From Python"
	grep -qF "B prints \`\`$(tail -n 1 "$tmp/b.said")\`\`" "$tutorial" || fail "B printed something else"
}

tutorial_tensors() {
	save_programs "$tutorial" "On a GPU"
	expect_eq "what it prints" "$(timeout 120 python "$tmp/a/tensors.py")" True
}

has_no_other_examples() {
	expect_eq "the tutorial's sections" "$(grep -B 1 '^===' "$tutorial" | grep '^[A-Z]' | paste -sd,)" \
		"Tutorial,Install,One host,Two hosts,From Python,With devmem,On a GPU,What next"
	expect_eq "the README's examples" "$(grep -oP '^`{3}\K.+' "$readme" | xargs)" "sh sh python"
}

run_case "the README's program runs" readme_program
run_case "the tutorial works from one host to two, and from Python" tutorial_with_tcp
run_case "its program with tensors runs on the CPU" tutorial_tensors
run_case "neither has an example that no test knows" has_no_other_examples
finish

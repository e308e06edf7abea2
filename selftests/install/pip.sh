#!/bin/bash
# SPDX-License-Identifier: MIT
# pip installs the package and the command outside the checkout: from the wheel, from a git URL,
# and from a clone, as the README says.
# shellcheck source=selftests/lib/command.sh
. selftests/lib/command.sh
# shellcheck source=selftests/lib/manual.sh
. selftests/lib/manual.sh
# shellcheck source=selftests/lib/doctor.sh
. selftests/lib/doctor.sh

top=$PWD
wheel=$(echo "$top"/build/wheel/*.whl)
unset PYTHONPATH MAKEFLAGS MAKELEVEL

# The pinned versions, so that a new release of a tool cannot fail this test.
pin_versions() {
	{ cat "$top/netpath/python/requirements.txt" &&
		grep -E '^(numpy|safetensors)==' "$top/selftests/python/requirements.txt"; } >"$tmp/pins.txt"
	export PIP_CONSTRAINT=$tmp/pins.txt
}

# transfers_with VENV: by its package and by its command.
transfers_with() {
	cd "$tmp"
	expect_eq "what the README's program prints" \
		"$(timeout 120 "$1/bin/python" "$(examples "$readme" netpath python)")" True
	netpath=$1/bin/netpath
	random_file file 3M
	send_file file
	doctor 0 --json
}

# installs REQUIREMENT
installs() {
	pin_versions
	/usr/bin/python3 -m venv --without-pip "$tmp/venv"
	timeout 900 "$PIP" --python "$tmp/venv/bin/python" install -q "$1"
	transfers_with "$tmp/venv"
}

# A repository of its own, so that what is tested is the working tree.
publish() {
	local git=(env GIT_CONFIG_GLOBAL=/dev/null git --git-dir "$tmp/netpath.git")

	"${git[@]}" init -q --bare
	"${git[@]}" --work-tree . add --all
	"${git[@]}" --work-tree . -c user.name=test -c user.email=test@example.invalid commit -qm test
}

from_the_wheel() {
	local file

	expect_match "its name" "$wheel" "-cp310-abi3-.*manylinux_2_28_"
	installs "$wheel"
	expect_report 'found("build"; "ok"; "all its parts")'
	for file in venv/bin/netpath venv/lib/*/site-packages/netpath/{_native.abi3,nixl/libplugin_NETPATH}.so; do
		expect_eq "what $file needs of the system" "$(ldd "$file" | awk '$2 == "=>" &&
			$3 !~ /netpath\.libs/ && $1 !~ /^lib(c|m|dl|pthread|z|gcc_s|stdc\+\+)\.so/')" ""
	done
}

has_licences() {
	local names library

	names=$(python3 -m zipfile -l "$wheel")
	expect_match "the bundled libraries" "$names" 'netpath.libs/libsodium'
	for library in $(grep -oP 'netpath.libs/\K[a-z]+' <<<"$names") lib{bpf,uring,mnl,microhttpd} xxhash; do
		expect_match "the licences" "$names" "licenses/bundled/$library"
	done
}

from_git() {
	publish
	CFLAGS=-O0 CXX=no-such-compiler CLANG=no-such-compiler installs "git+file://$tmp/netpath.git"
	expect_report 'found("build"; "note"; "no NIXL plug-in") and found("build"; "note"; "no BPF")'
	expect_match "the NIXL plug-in" "$(venv/bin/python -m netpath.nixl 2>&1)" "without a C\+\+ compiler"
}

# The tutorial's steps are the README's and one more.
from_a_clone() {
	local steps

	steps=$(examples "$tutorial" Install sh)
	expect_eq "the README's steps" "$(sed 's/ *#.*//' "$(examples "$readme" netpath sh | tail -n 1)")" \
		"$(head -n -1 "$steps")"
	publish
	pin_versions
	git clone -q "$tmp/netpath.git" "$tmp/clone"
	CFLAGS=-O0 timeout 900 env -C "$tmp/clone" bash -e "$steps"
	expect_eq "what git now sees" "$(git -C "$tmp/clone" status --short)" ""
	transfers_with "$tmp/clone/.venv"
}

# Its other line is "make test".
demo() {
	timeout 1800 bash -ec "$(head -n 1 "$(examples "$readme" netpath sh | head -n 1)")" | tee "$tmp/demo"
	expect_match "what it printed" "$(<"$tmp/demo")" devmem
}

run_case "the wheel needs only glibc 2.28, and transfers" from_the_wheel
run_case "each library in the wheel has its licence" has_licences
run_case "a git URL installs and transfers, with only a C compiler" from_git
run_case "so does a clone, by the steps of the README and the tutorial" from_a_clone
run_case "the README's demo runs" demo
finish

#!/bin/bash
# SPDX-License-Identifier: MIT
# pip installs the package into a new venv, from the wheel and from a git URL.
# shellcheck source=selftests/lib/ktap.sh
. selftests/lib/ktap.sh

top=$PWD
unset PYTHONPATH MAKEFLAGS MAKELEVEL

# installs_from REQUIREMENT
installs_from() {
	cd "$tmp"
	cp "$top/selftests/install/transfer.py" .
	# The pinned versions, so that a new release of a tool cannot fail this test.
	{ cat "$top/netpath/python/requirements.txt" &&
		grep -E '^(numpy|safetensors)==' "$top/selftests/python/requirements.txt"; } >pins.txt
	/usr/bin/python3 -m venv --without-pip venv
	PIP_CONSTRAINT=$tmp/pins.txt timeout 900 "$PIP" --python venv/bin/python install -q \
		--no-compile "$1"
	expect_match "where the package lies" "$(timeout 120 venv/bin/python transfer.py)" "^$tmp/venv/"
}

# A repository of its own, so that what is tested is the working tree.
installs_from_git() {
	local git=(env GIT_CONFIG_GLOBAL=/dev/null git --git-dir "$tmp/netpath.git")

	"${git[@]}" init -q --bare
	"${git[@]}" --work-tree . add --all
	"${git[@]}" --work-tree . -c user.name=test -c user.email=test@example.invalid commit -qm test
	CXX=no-such-compiler installs_from "git+file://$tmp/netpath.git"
	expect_match "the NIXL plug-in" "$(venv/bin/python -m netpath.nixl 2>&1)" "without a C\+\+ compiler"
}

has_licences() {
	local names library

	names=$(python3 -m zipfile -l "$1")
	expect_match "the bundled libraries" "$names" 'netpath.libs/libsodium'
	while read -r library; do
		expect_match "the licences" "$names" "licenses/bundled/$library"
	done < <(grep -oP 'netpath.libs/\K[a-z]+' <<<"$names")
}

run_case "each library in the wheel has its licence" has_licences "$top"/build/wheel/*.whl
run_case "the wheel installs and transfers" installs_from "$top"/build/wheel/*.whl
run_case "a git URL installs and transfers, with no C++ compiler" installs_from_git
finish

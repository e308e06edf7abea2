# SPDX-License-Identifier: MIT
# shellcheck shell=bash disable=SC2034,SC2154 # it shares variables with the suites
# For suites that run the examples of the README and the tutorial, as they are written.
# Source command.sh first.
#
# Hosts A and B work in $tmp/a and $tmp/b, in the network namespaces a and b.

readme=$PWD/README.md
tutorial=$PWD/Documentation/tutorial.rst

# examples FILE SECTION LANGUAGE: write each to a file, and print their names in order.
examples() {
	local folder

	folder=$(mktemp -d -p "$tmp")
	awk -v section="$2" -v language="$3" -v folder="$folder" '
		function begin(kind) {
			inside = 1
			file = title == section && kind == language ? folder "/" NR : ""
			if (file)
				print file
		}
		FILENAME ~ /\.md$/ && /^```/ { if (inside) inside = 0; else begin(substr($0, 4)); next }
		FILENAME ~ /\.rst$/ && /^[^ ]/ { inside = 0 }
		inside { if (FILENAME ~ /\.rst$/) sub(/^    /, ""); if (file && NF) print >file; next }
		/^\.\. code:: / { begin($3) }
		/^#+ / { title = substr($0, length($1) + 2) }
		/^===/ { title = last }
		{ last = $0 }' "$1" | grep . || fail "$1 has no example in $3 under '$2'"
}

# lines_for HOST FILE: what follows "# On A", "# On B" or "# On A and B". The default is A.
lines_for() {
	awk -v host="${1^}" '/^# On / { named = $0; next } (named ? named : "A") ~ host' "$2"
}

# scp OPTION FILE HOST: to B's home.
scp() {
	cp "$1" "$2" ../b.home/
}

# follow FILE SECTION: run its commands, on both hosts at once, one example after the other.
# What a host has exported stays set. Its output gathers in $tmp/HOST.said.
follow() {
	local files file name

	files=$(examples "$1" "$2" sh)
	for file in $files; do
		for name in a b; do
			mkdir -p "$tmp/$name"{,.home} && touch "$tmp/$name.env"
			start "$name" ip netns exec $name env -C "$tmp/$name" HOME="$tmp/$name.home" \
				bash -ec "$(declare -f scp)
				. ../$name.env
				$(lines_for $name "$file" | sed "s/eth1/${interface:-eth1}/")
				export -p >../$name.env"
		done
		for name in a b; do
			finish_with $name 0 300
			cat "$tmp/$name".{out,err} | tee -a "$tmp/$name.said"
		done
	done
}

# save_programs FILE SECTION: on both hosts, under the names that their first lines give.
save_programs() {
	local files file name

	files=$(examples "$1" "$2" python)
	for file in $files; do
		read -r _ name <"$file"
		install -D "$file" "$tmp/a/$name"
		install -D "$file" "$tmp/b/$name"
	done
}

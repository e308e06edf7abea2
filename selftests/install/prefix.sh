#!/bin/bash
# SPDX-License-Identifier: MIT
# make install: the files, and programs that are built against them alone.
# shellcheck source=selftests/lib/command.sh
. selftests/lib/command.sh

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root="$stage/with space"
prefix=$stage/prefix
netpath=$prefix/bin/netpath
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig

commands() {
	"$netpath" --help | sed -nE 's/^  ([a-z]+) .*/\1/p'
}

refuses_a_relative_prefix() {
	expect_match "the message" "$(make -s install DESTDIR="$tmp/" PREFIX=here 2>&1)" \
		"absolute path"
	[[ ! -e $tmp/here ]] || fail "something was installed"
}

# DESTDIR leaves no trace, so the tree works once it is moved to its prefix.
installs() {
	(umask 077 && make -s install DESTDIR="$root" PREFIX="$prefix")
	[[ ! -e $prefix ]] || fail "something was installed outside DESTDIR"
	mv "$root$prefix" "$prefix"
	expect_eq "what lies outside the prefix" "$(find "$root" ! -type d)" ""
	expect_eq "what others cannot read" "$(find "$prefix" ! -perm -o=r)" ""
	expect_eq "the version" "netpath $(pkg-config --modversion netpath)" "$("$netpath" --version)"
}

sends_a_file() {
	random_file "$tmp/file" 3M
	cd "$tmp"
	send_file file
}

headers_stand_alone() {
	local header

	for header in netpath/include/*.h kmod/uapi/*.h; do
		header=${header#netpath/include/}
		echo "#include <${header/kmod\/uapi/dmaplane}>" >"$tmp/use.c"
		# shellcheck disable=SC2046 # several flags
		cc -Wall -Werror -fsyntax-only $(pkg-config --cflags netpath) "$tmp/use.c"
	done
}

static_exports() {
	expect_eq "other symbols" \
		"$(nm -g --defined-only -j "$prefix/lib/libnetpath.a" | grep -vE '^(netpath_|$)|:$' || true)" ""
}

# example shared|static
example() {
	local flags

	cp examples/write.c examples/example.h "$tmp"
	cd "$tmp"
	if [[ $1 == shared ]]; then
		flags="$(pkg-config --cflags --libs netpath) -Wl,-rpath,$prefix/lib"
	else
		flags=$(pkg-config --cflags --libs --static netpath | sed 's/-lnetpath/-l:libnetpath.a/')
	fi
	# shellcheck disable=SC2086 # several flags
	cc -o write write.c $flags
	expect_eq "uses of the installed shared library" "$(ldd write | grep -c "=> $prefix/lib/libnetpath.so")" \
		"$([[ $1 == shared ]] && echo 1 || echo 0)"
	start recv ./write recv host 127.0.0.1:0
	wait_until_listening recv
	timeout 60 ./write send host "$address"
	finish_with recv 0
	expect_match "the receiver's report" "$(<recv.out)" "^verified [1-9]"
}

# page NAME.SECTION: as plain text, with each paragraph on one line.
page() {
	groff -man -Tascii -P-cbou -rLL=2000n -rHY=0 "$prefix/share/man/man${1##*.}/$1"
}

man_pages_are_clean() {
	local file name

	for file in "$prefix"/share/man/man?/*; do
		expect_eq "groff's warnings for $file" "$(groff -man -ww -z "$file" 2>&1)" ""
	done
	for name in $(page libnetpath.3 | grep -oE 'netpath_[a-z_]+\(' | tr -d '('); do
		grep -q "\b$name(" "$prefix"/include/*.h || fail "libnetpath.3 names $name, but no header does"
	done
}

# entries COMMAND: its verbs and options, as --help lists them, with the names of their values.
entries() {
	"$netpath" "$1" --help | sed -nE 's/^  ([a-z]+|--?[a-zA-Z-]+( [A-Z][^ ]*)?)(  .*)?$/\1/p'
}

man_pages_are_whole() {
	local command entry count=0

	for command in $(commands); do
		expect_match "netpath.1" "$(page netpath.1)" "netpath-$command\(1\)"
		page "netpath-$command.1" | sed -E 's/^ +//; s/$/ /' >"$tmp/page"
		while read -r entry; do
			awk -v entry="$entry " 'index($0, entry) == 1 { found = 1 } END { exit !found }' \
				"$tmp/page" || fail "netpath-$command.1 lacks $entry"
			count=$((count + 1))
		done < <(entries "$command")
		! grep -F '`' "$tmp/page" || fail "netpath-$command.1 shows markup"
	done
	((count > 100)) || fail "only $count verbs and options were found"
	expect_match "a backslash and a quote" "$(page netpath-cat.1)" "yes \\$'[\\]1[\\]2"
}

# As in a cross build, nothing that CC makes can run here.
generated_without_the_target_compiler() {
	make -s O="$tmp/out" CC=false "$tmp/out/usage/netpath.1" "$tmp/out/usage/completion.bash"
	cmp "$tmp/out/usage/netpath.1" "$prefix/share/man/man1/netpath.1"
	cmp "$tmp/out/usage/completion.bash" "$prefix/share/bash-completion/completions/netpath"
}

help_is_wrapped() {
	local command

	for command in $(commands); do
		"$netpath" "$command" --help >"$tmp/help"
		expect_eq "long lines and markup in the help of $command" \
			"$(grep -E '.{81}|`' "$tmp/help" || true)" ""
		expect_eq "netpath help $command" "$("$netpath" help "$command")" "$(<"$tmp/help")"
	done
}

# offers EXPECTED WORD...: what Tab offers after "netpath WORD...".
offers() {
	local COMP_WORDS=("$netpath" "${@:2}") COMP_CWORD=$(($# - 1)) COMPREPLY

	_netpath "$netpath" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}" || true
	expect_eq "the completion of '${*:2}'" "${COMPREPLY[*]}" "$1"
}

completion() {
	local command

	# shellcheck source=netpath/packaging/completion.bash
	. "$prefix/share/bash-completion/completions/netpath"
	expect_match "the registration" "$(complete -p netpath)" "-F _netpath"
	offers "$(commands | xargs) --help --version" ""
	offers "--no-auth --no-nic-restart" recv --no
	offers "--listen" recv --li
	offers "devmem" send --path d
	offers "udmabuf" bench --json --mem u
	offers "tcp" send --path = t
	offers "udmabuf dmaplane bar cuda" cat --mem ""
	offers "lo" cat -f lo
	offers "lo" setup --force lo
	offers "" send --lanes ""
	offers "attach detach" agent ""
	offers "--allow-user --allow-group" agent --a
	offers "root" agent --allow-user root
	offers "--dev --address --queues --name --help" agent attach -
	offers "--help" agent detach -
	offers "put get delete drop ls models stat check serve format" store ""
	offers "stat serve" store --dir /tmp s
	offers "" store get s
	offers "--connect" store get --con
	offers "ls verify restore" checkpoint ""
	offers "--epoch" checkpoint ls --e
	offers "" no-such-command --
	for command in $(commands); do
		[[ $command == agent ]] ||
			offers "$(entries "$command" | grep -o '^-[^ ]*' | xargs) --help" "$command" -
	done
}

run_case "make install keeps to DESTDIR and PREFIX" installs
run_case "a relative PREFIX is refused" refuses_a_relative_prefix
run_case "the installed command sends a file" sends_a_file
run_case "each installed header compiles alone" headers_stand_alone
run_case "a program links the shared library through pkg-config" example shared
run_case "a program links the static library through pkg-config" example static
run_case "the static library exports only the API" static_exports
run_case "the man pages format cleanly, and name only functions that exist" man_pages_are_clean
run_case "they have every command, verb and option" man_pages_are_whole
run_case "they and the completion need only HOSTCC" generated_without_the_target_compiler
run_case "--help fits 80 columns, and 'help COMMAND' gives the same" help_is_wrapped
run_case "bash completes commands, verbs, options and values" completion
finish

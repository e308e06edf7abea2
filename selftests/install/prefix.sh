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

# What help and man page must agree on: options, and the numbers of defaults and limits.
facts() {
	grep -oE -- '--[a-z][a-z-]+| -[a-zA-Z]\b|\b(default|up to) [0-9]+(\.[0-9]+)?[KMG]?' |
		sed 's/^ *//' | sort -u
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

man_pages_match_help() {
	local command verb

	expect_eq "the commands of netpath.1" \
		"$(page netpath.1 | sed -n '/^COMMANDS/,/^TRANSFER/p' | grep -oP 'netpath-\K[a-z]+' | sort)" \
		"$(commands | sort)"
	for command in $(commands); do
		page "netpath-$command.1" >"$tmp/page"
		"$netpath" "$command" --help >"$tmp/help"
		while read -r verb; do
			grep -qF "netpath $command $verb" "$tmp/page" || fail "netpath-$command.1 lacks $verb"
		done < <(sed -nE "s/^(usage:)? +netpath $command ([a-z|]+)( .*)?$/\2/p" "$tmp/help")
		if grep -q 'The transfer options of' "$tmp/page"; then
			page netpath.1 | sed -n '/^TRANSFER OPTIONS/,/^ENVIRONMENT/p' >>"$tmp/page"
		fi
		diff -u --label "netpath $command --help" <(facts <"$tmp/help") \
			--label "netpath-$command.1" <(facts <"$tmp/page")
	done
}

# offers EXPECTED WORD...: what Tab offers after "netpath WORD...".
offers() {
	local COMP_WORDS=("$netpath" "${@:2}") COMP_CWORD=$(($# - 1)) COMPREPLY

	_netpath "$netpath" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}" || true
	expect_eq "the completion of '${*:2}'" "${COMPREPLY[*]}" "$1"
}

completion() {
	# shellcheck source=netpath/packaging/completion.bash
	. "$prefix/share/bash-completion/completions/netpath"
	expect_match "the registration" "$(complete -p netpath)" "-F _netpath"
	offers "$(commands | xargs) --help --version" ""
	offers "--no-auth --no-nic-restart" recv --no
	offers "--listen" recv --li
	offers "devmem" send --path d
	offers "udmabuf" bench --json --mem u
	offers "lo" cat -f lo
	offers "" send --lanes ""
	offers "attach detach" agent ""
	offers "check delete drop format get ls models put serve stat" store ""
	offers "--connect" store get --con
	offers "ls restore verify" checkpoint ""
	offers "--epoch" checkpoint ls --e
	offers "" no-such-command --
}

run_case "make install keeps to DESTDIR and PREFIX" installs
run_case "a relative PREFIX is refused" refuses_a_relative_prefix
run_case "the installed command sends a file" sends_a_file
run_case "each installed header compiles alone" headers_stand_alone
run_case "a program links the shared library through pkg-config" example shared
run_case "a program links the static library through pkg-config" example static
run_case "the static library exports only the API" static_exports
run_case "the man pages format cleanly, and name only functions that exist" man_pages_are_clean
run_case "they agree with --help on commands, verbs, options and defaults" man_pages_match_help
run_case "bash completes commands, verbs, options and values" completion
finish

#!/bin/bash
# SPDX-License-Identifier: MIT
# How the guest's packages are found on other hosts than Debian's current release.
# The archives are folders that the cases make and sign, so nothing is fetched.
# shellcheck source=selftests/lib/ktap.sh
. selftests/lib/ktap.sh
# shellcheck source=selftests/vm/lib.sh
. selftests/vm/lib.sh
# shellcheck source=selftests/vm/apt.sh
. selftests/vm/apt.sh

"$vm_dir/install-packages" gpg gpg-agent mmdebstrap || exit
unset NETPATH_MIRROR

# keys NAME...: each is exported as $tmp/NAME.gpg.
keys() {
	local name

	export GNUPGHOME=$tmp/gnupg
	mkdir -m 700 "$GNUPGHOME"
	defer gpgconf --kill gpg-agent
	for name; do
		gpg -q --batch --passphrase '' --quick-generate-key "$name" ed25519 sign never
		gpg --export "=$name" >"$tmp/$name.gpg"
	done
}

# release LABEL SUITE SIGNER PACKAGE [KEY]: in the archive $tmp/LABEL. Its one package holds KEY.
release() {
	local archive=$tmp/$1 files=$tmp/files-$1-$2 index=main/binary-amd64/Packages

	mkdir -p "$files/DEBIAN" "$archive/dists/$2/${index%/*}"
	printf '%s\n' "Package: $4" 'Version: 1' 'Architecture: all' 'Description: test' \
		'Maintainer: test <test@example.invalid>' >"$files/DEBIAN/control"
	[[ -z ${5-} ]] || install -D "$tmp/$5.gpg" "$files/usr/share/keyrings/$4.gpg"
	dpkg-deb -b "$files" "$archive/$2.deb"
	(
		cd "$archive/dists/$2"
		cat "$files/DEBIAN/control" - >$index <<-EOF
			Filename: $2.deb
			Size: $(stat -c %s "$archive/$2.deb")
			SHA256: $(sha256sum <"$archive/$2.deb" | cut -c 1-64)
		EOF
		gpg --clearsign -u "=$3" -o InRelease <<-EOF
			Label: $1
			Codename: $2
			Date: $(date -Ru)
			Architectures: amd64
			Components: main
			SHA256:
			 $(sha256sum <$index | cut -c 1-64) $(stat -c %s $index) $index
		EOF
	)
}

# host LABEL [PACKAGE]: apt's only source has that label and package, and the keyring only "old".
host() {
	keys old middle new stranger
	release "$1" own old "${2:-own}"
	work=$tmp/work keyring=$tmp/old.gpg
	mkdir -p "$work" "$tmp"/host/{etc/apt/{apt.conf,preferences}.d,var/{lib/apt/lists,cache/apt}}
	echo "deb [arch=amd64 signed-by=$keyring] file:$tmp/$1 own main" >"$tmp/host/etc/apt/sources.list"
	export APT_CONFIG=$tmp/apt.conf
	cat >"$APT_CONFIG" <<-EOF
		Dir "$tmp/host";
		Dir::State::Status "/dev/null";
		APT::Default-Release "own";
		APT::Sandbox::User "$(id -un)";
	EOF
}

# debian SIGNER...: of bullseye, bookworm and trixie, whose keyrings hold the next one's key.
debian() {
	export NETPATH_MIRROR=file:$tmp/Debian
	release Debian bullseye "$1" debian-archive-keyring middle
	release Debian bookworm "$2" debian-archive-keyring new
	release Debian trixie "$3" wanted
	release Debian trixie-backports "$3" backported
}

# expect_packages NAME...
expect_packages() {
	fetch_package_lists
	expect_eq "the packages" "$(guest_apt apt-cache pkgnames | sort | xargs)" "$*"
}

prefers_the_setting() {
	host Debian
	apt-get update
	expect_eq "the mirror" "$(NETPATH_MIRROR=file:/elsewhere find_mirror)" file:/elsewhere
}

takes_the_hosts_source() {
	host Debian
	# shellcheck disable=SC2317 # find_mirror calls it; sudo would drop APT_CONFIG
	as_root() { "$@"; }
	expect_eq "the mirror" "$(find_mirror)" "file:$tmp/Debian/"
}

asks_mmdebstrap() {
	local mirror

	host Ubuntu
	apt-get update
	mirror=$(find_mirror)
	expect_match "the mirror" "$mirror" '^https?://[^ ]+/debian$'
	grep -qF "'$mirror'" "$(command -v mmdebstrap)"
	! grep 'apt-get update' "$work/mirror.log" || fail "mmdebstrap went on"
}

keeps_a_good_keyring() {
	host Ubuntu
	debian old old old
	expect_packages backported wanted
	expect_eq "the keyring" "$keyring" "$tmp/old.gpg"
}

# renews_the_keyring SIGNER...
renews_the_keyring() {
	host Ubuntu
	debian "$@"
	expect_packages backported wanted
}

# refuses SIGNER...
refuses() {
	host Ubuntu
	debian "$@"
	expect_failure 'no key at hand verifies it' fetch_package_lists
	expect_eq "the packages" "$(guest_apt apt-cache pkgnames wanted)" ""
}

refuses_a_changed_keyring() {
	host Ubuntu
	debian old middle new
	cp "$tmp/Debian/bookworm.deb" "$tmp/Debian/bullseye.deb"
	expect_failure 'no key at hand verifies it' fetch_package_lists
}

names_the_setting() {
	host Ubuntu
	NETPATH_MIRROR=file:$tmp/Ubuntu expect_failure 'cannot fetch Debian trixie.*NETPATH_MIRROR' \
		fetch_package_lists
}

needs_no_old_backports() {
	host Ubuntu
	debian old middle new
	suite=bullseye expect_packages debian-archive-keyring
}

# installs AVAILABLE: what install-packages has apt install for dh-dkms, where none is installed.
installs() {
	host Ubuntu "$1"
	apt-get update
	mkdir "$tmp/bin"
	ln -s /bin/false "$tmp/bin/dpkg-query"
	ln -s /usr/bin/env "$tmp/bin/sudo"
	ln -s /bin/echo "$tmp/bin/apt-get"
	PATH=$tmp/bin:$PATH NETPATH_CACHE=$tmp "$vm_dir/install-packages" dh-dkms
	expect_match "apt's arguments" "$(<"$tmp/apt.log")" "^install .*-recommends $1\$"
}

run_case "NETPATH_MIRROR comes first" prefers_the_setting
run_case "then the host's Debian source, even before apt has lists" takes_the_hosts_source
run_case "then mmdebstrap's default" asks_mmdebstrap
run_case "a keyring that verifies the release is kept" keeps_a_good_keyring
run_case "an old keyring is renewed through two releases" renews_the_keyring old middle new
run_case "a release that cannot be verified is passed over" renews_the_keyring stranger old new
run_case "a stranger's release gives no keyring" refuses stranger middle new
run_case "a stranger's release gives no packages" refuses old middle stranger
run_case "a keyring that its release does not list is refused" refuses_a_changed_keyring
run_case "a mirror without the release is named, with the fix" names_the_setting
run_case "an older release needs no backports" needs_no_old_backports
run_case "a package is installed by its own name" installs dh-dkms
run_case "or by that of the package that holds it in older releases" installs dkms
finish

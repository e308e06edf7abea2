# SPDX-License-Identifier: MIT
# shellcheck shell=bash disable=SC2154 # the caller sets $work, a scratch folder
# Fetching packages of the guest's Debian release, whatever the host runs.

guest_suite=trixie
# Oldest first. The keyring of each verifies the next.
earlier_suites=(bullseye bookworm)

# A caller may change these two.
suite=$guest_suite
architecture=amd64

keyring=/usr/share/keyrings/debian-archive-keyring.gpg

# host_sources [FILTER]
host_sources() {
	# shellcheck disable=SC2016 # apt expands this field
	apt-get indextargets --format '$(REPO_URI)' "$@"
}

# mmdebstrap writes its sources before it runs this hook, whose failure keeps it from going on.
default_mirror() {
	"$vm_dir/install-packages" mmdebstrap
	# shellcheck disable=SC2016 # the hook's own argument
	as_root timeout 60 mmdebstrap --setup-hook='cat "$1/etc/apt/sources.list"; false' \
		"$suite" /dev/null >"$work/mirror.log" 2>&1 || true
	sed -nE '/^deb /{s|.* ([a-z]+://[^ ]+) .*|\1|p;q}' "$work/mirror.log"
}

find_mirror() {
	local mirror=${NETPATH_MIRROR-}

	if [[ -z $mirror ]]; then
		# apt learns what a source is from its lists, and a container starts with none.
		[[ $(host_sources) ]] || as_root timeout 300 apt-get update &>/dev/null || true
		mirror=$(host_sources 'Label: Debian' | sed -n 1p)
	fi
	echo "${mirror:-$(default_mirror)}"
}

# apt, with the host's proxy settings but the guest's sources and own state.
# Its locks would lie beside the empty status file, in /dev.
guest_apt() {
	timeout 900 "$1" -o Dir::Etc::SourceList="$work/sources.list" \
		-o Dir::Etc::SourceParts=/nonexistent \
		-o Dir::Etc::Preferences=/dev/null -o Dir::Etc::PreferencesParts=/dev/null \
		-o APT::Default-Release= \
		-o APT::Architecture="$architecture" -o APT::Architectures="$architecture" \
		-o Dir::State::Lists="$work/lists" -o Dir::State::Status=/dev/null \
		-o Debug::NoLocking=true \
		-o Dir::Cache="$work/archives" -o APT::Sandbox::User="$(id -un)" "${@:2}"
}

# update_lists MIRROR SUITE...
update_lists() {
	local name

	for name in "${@:2}"; do
		echo "deb [signed-by=$keyring] $1 $name main"
	done >"$work/sources.list"
	mkdir -p "$work/lists/partial" "$work/archives"
	guest_apt apt-get update --error-on=any
}

# renew_keyring MIRROR: the host's keyring may be older than the keys that sign $suite, as Ubuntu
# 22.04's is. So each release that the keyring at hand verifies gives its own, which is newer.
renew_keyring() {
	local name folder

	for name in "${earlier_suites[@]}"; do
		folder=$work/keyring-$name
		mkdir -p "$folder"
		if update_lists "$1" "$name" &&
			(cd "$folder" && guest_apt apt-get download debian-archive-keyring &&
				dpkg-deb -x ./*.deb .); then
			keyring=$folder/usr/share/keyrings/debian-archive-keyring.gpg
		fi
	done
}

lacks_key() {
	grep -qE 'NO_PUBKEY|EXPKEYSIG|Missing key' "$work/lists.log"
}

# Leaves $work/sources.list, which mmdebstrap can take too.
fetch_package_lists() {
	local mirror suites=("$suite") fix="set NETPATH_MIRROR to a Debian mirror that has it"

	[[ $suite != "$guest_suite" ]] || suites+=("$suite-backports")
	mirror=$(find_mirror)
	[[ $mirror ]] || die "neither apt nor mmdebstrap knows a Debian mirror; name one in NETPATH_MIRROR"

	update_lists "$mirror" "${suites[@]}" &>"$work/lists.log" && return
	if lacks_key; then
		renew_keyring "$mirror" &>"$work/keyring.log"
		update_lists "$mirror" "${suites[@]}" &>"$work/lists.log" && return
		! lacks_key || fix="no key at hand verifies it, so install a newer debian-archive-keyring"
	fi
	tail -n 40 "$work/lists.log" >&2
	die "cannot fetch Debian $suite from $mirror; $fix"
}

# unpack_packages FILE...: their contents go to $work/tree, and none of their scripts runs.
unpack_packages() {
	local package

	for package; do
		dpkg-deb -x "$package" "$work/tree" || return
	done
}

#!/bin/bash
# SPDX-License-Identifier: MIT
# The Debian packages, installed in a scratch copy of the guest. DKMS compiles there
# natively, and then the VM boots that copy for the cases of guest/installed.sh.
# shellcheck source=selftests/lib/ktap.sh
. selftests/lib/ktap.sh

# Beside the guest, since hard links need the same file system.
GUEST_ROOT=$(mktemp -d "${GUEST:?}.scratch.XXXXXX")
export GUEST_ROOT
trap 'rm -rf --one-file-system "$GUEST_ROOT"' EXIT
kernel=$(<"$GUEST/version")
packages=()
for package in build/deb/*.deb; do
	[[ $package == *-dbgsym_* ]] || packages+=("$package")
done
version=$(dpkg-deb --field "${packages[0]}" Version)

inside() {
	timeout 900 selftests/vm/in-guest-tree "$@"
}

# dpkg and depmod replace files in /usr by renaming, so links to them leave the guest intact.
copy_guest() {
	local helpers=usr/src/linux/tools/testing/selftests/kselftest

	cd "$GUEST/root" || return
	chmod 755 "$GUEST_ROOT"
	# A build of the debug kernel may be using /tmp.
	mkdir -m 1777 "$GUEST_ROOT/tmp"
	find . -mindepth 1 -maxdepth 1 ! -name usr ! -name checkout ! -name tmp \
		-exec cp -a -t "$GUEST_ROOT" {} +
	find usr -mindepth 1 -maxdepth 1 ! -name src -exec cp -al --parents -t "$GUEST_ROOT" {} +
	cp -al --parents -t "$GUEST_ROOT" usr/src/linux-{headers,kbuild}-* $helpers
}

installs() {
	(copy_guest)
	# The guest leaves documentation out, but the DaemonSet lies there.
	inside dpkg --path-include='/usr/share/doc/*' --install "${packages[@]}"
	expect_eq "the state of the modules" "$(inside dkms status netpath)" \
		"netpath/$version, $kernel, x86_64: installed"
	expect_eq "the modules" "$(cd "$GUEST_ROOT/usr/lib/modules/$kernel/updates/dkms" && echo * |
		sed 's/\.ko[.a-z]*//g')" "dmaplane dmaplane_rdma simnic simnic_card"
	expect_eq "the enabled services" "$(find "$GUEST_ROOT/etc/systemd" -name 'netpath*')" ""
}

# 77 is DKMS's status for a kernel that dkms.conf excludes, which fails no kernel upgrade.
passes_over_old_kernels() {
	local status=0

	inside dkms build "netpath/$version" -k 6.12.0 --kernelsourcedir "/lib/modules/$kernel/build" ||
		status=$?
	expect_eq "the status of DKMS" $status 77
}

builds_a_program() {
	cp examples/write.c examples/example.h "$GUEST_ROOT/root"
	# shellcheck disable=SC2016 # expanded inside
	inside sh -c 'cd /root && cc -o write write.c $(pkg-config --cflags --libs netpath)'
	expect_match "its library" "$(inside ldd /root/write)" "=> (/usr)?/lib/[^ ]*/libnetpath\.so"
}

has_the_nixl_plugin() {
	expect_match "the plug-in, loaded without NIXL" "$(inside python3 -c 'import ctypes
ctypes.CDLL("/usr/lib/x86_64-linux-gnu/netpath/libplugin_NETPATH.so").nixl_plugin_init()' 2>&1)" \
		"does not tell its release"
}

in_the_vm() {
	NETPATH_VM_REPEATABLE=1 NETPATH_VM_TARGETS=modules NETPATH_VM_TIMEOUT=900 selftests/vm/run \
		env BUILD=build/guest selftests/run-suites selftests/install/guest/installed.sh |
		sed -u 's/^/# /' >&5
	expect_eq "the VM's status" "${PIPESTATUS[0]}" 0
}

purges() {
	local package names=()

	for package in "${packages[@]}"; do
		names+=("$(dpkg-deb --field "$package" Package)")
	done
	inside dpkg --purge "${names[@]}"
	expect_eq "what is left" "$(find "$GUEST_ROOT"/{etc,usr,var/lib/dkms} \
		-name '*netpath*' -o -name 'dmaplane*' -o -name 'simnic*')" ""
}

exec 5>&1
run_case "the packages install, and DKMS builds the modules" installs
run_case "DKMS passes over a kernel that is too old" passes_over_old_kernels
run_case "a program builds against libnetpath-dev" builds_a_program
run_case "the NIXL plug-in loads" has_the_nixl_plugin
run_case "the installed system works in the VM" in_the_vm
run_case "purging leaves nothing" purges
finish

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
stable=/usr/src/stable-kernel
selftests/vm/fetch-stable-kernel
stable_release=$(<"$GUEST/root$stable/version")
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
	cp -al --parents -t "$GUEST_ROOT" usr/src/linux-{headers,kbuild}-* $helpers \
		.$stable/{build,usr/src,usr/lib/linux-kbuild-*}
}

installs() {
	local tree

	(copy_guest)
	# The guest leaves documentation out, but the DaemonSet lies there.
	inside dpkg --path-include='/usr/share/doc/*' --install "${packages[@]}"
	for tree in netpath netpath-simnic; do
		expect_eq "the state of $tree" "$(inside dkms status $tree)" \
			"$tree/$version, $kernel, x86_64: installed"
	done
	expect_eq "the modules" "$(cd "$GUEST_ROOT/usr/lib/modules/$kernel/updates/dkms" && echo * |
		sed 's/\.ko[.a-z]*//g')" "dmaplane dmaplane_rdma simnic simnic_card"
	expect_eq "the enabled services" "$(find "$GUEST_ROOT/etc/systemd" -name 'netpath*')" ""
}

keeps_simnic_apart() {
	local package

	for package in "${packages[@]}"; do
		[[ $package != */netpath-simnic-dkms_* ]] || continue
		expect_eq "what $package has of simnic" "$({
			dpkg-deb --contents "$package"
			dpkg-deb --field "$package" Pre-Depends Depends Recommends Suggests
		} | grep simnic || true)" ""
	done
}

# passes_over TREE RELEASE
# 77 is DKMS's status for a kernel that dkms.conf excludes, which fails no kernel upgrade.
passes_over() {
	local status=0

	inside dkms build "$1/$version" -k "$2" --kernelsourcedir $stable/build || status=$?
	expect_eq "the status of DKMS for $1 on $2" $status 77
}

passes_over_old_kernels() {
	passes_over netpath 6.1.0-40-amd64
	passes_over netpath 6.11.0
	passes_over netpath-simnic "$stable_release"
}

build_for_stable() {
	inside dkms build --force "netpath/$version" -k "$stable_release" --kernelsourcedir $stable/build
}

# of_stable MODULE COMMAND...
of_stable() {
	inside sh -c "${*:2} /var/lib/dkms/netpath/$version/$stable_release/x86_64/module/$1.ko*"
}

# mock_ofed FOLDER: the kernel's own RDMA core, but with other symbol versions, and
# with headers that leave a mark in a module.
mock_ofed() {
	local ofed=$GUEST_ROOT/usr/src/ofa_kernel/$1

	defer rm -rf "$GUEST_ROOT/usr/src/ofa_kernel"
	mkdir -p "$ofed"/include/{linux,rdma}
	sed -n '\|drivers/infiniband/core/|s/^0x[0-9a-f]*/0x12345678/p' \
		"$GUEST_ROOT$stable/build/Module.symvers" >"$ofed/Module.symvers"
	echo '#define OFED_MARK "mock"' >"$ofed/include/linux/compat-2.6.h"
	cat >"$ofed/include/rdma/ib_verbs.h" <<-EOF
		#pragma once
		#include_next <rdma/ib_verbs.h>
		MODULE_INFO(ofed, OFED_MARK);
	EOF
}

builds_for_stable() {
	local module

	mock_ofed default
	build_for_stable
	for module in dmaplane dmaplane_rdma; do
		expect_match "the kernel of $module" "$(of_stable $module modinfo -F vermagic)" '^6\.12\.'
		expect_eq "the mark of another kernel's OFED" "$(of_stable $module modinfo -F ofed)" ""
	done
}

builds_for_ofed() {
	mock_ofed "x86_64/$stable_release"
	build_for_stable
	expect_match "the mark in dmaplane_rdma" "$(of_stable dmaplane_rdma modinfo -F ofed)" ^mock
	expect_eq "the mark in dmaplane" "$(of_stable dmaplane modinfo -F ofed)" ""
	expect_eq "the versions of the RDMA core's symbols" \
		"$(of_stable dmaplane_rdma modprobe --dump-modversions |
			awk '$2 ~ /^_*(ib|rdma)_/ { print $1 }' | sort -u)" 0x12345678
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
run_case "no other package has simnic, or asks for it" keeps_simnic_apart
run_case "DKMS passes over a kernel that is too old" passes_over_old_kernels
run_case "DKMS builds dmaplane for the stable kernel" builds_for_stable
run_case "DKMS builds dmaplane_rdma against a mock of that kernel's OFED" builds_for_ofed
run_case "a program builds against libnetpath-dev" builds_a_program
run_case "the NIXL plug-in loads" has_the_nixl_plugin
run_case "the installed system works in the VM" in_the_vm
run_case "purging leaves nothing" purges
finish

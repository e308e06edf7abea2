#!/bin/bash
# SPDX-License-Identifier: MIT
# The installed packages at work, with nothing of the checkout's build. debs.sh starts this.
# shellcheck source=selftests/lib/vm.sh
. selftests/lib/vm.sh

netpath=/usr/bin/netpath
devmem=(--path devmem --mem dmaplane --pool 8M)
export NETPATH_BPF=guard

# transfer [OPTION...]
transfer() {
	chmod 777 "$tmp"
	random_file "$tmp/file" 2M
	send_file "$tmp/file" "${devmem[@]}" "$@"
	expect_json recv '.path == "devmem" and .bytes > 0 and .devmem_bytes == .bytes'
}

# receive_as GROUP: with no privileges.
receive_as() {
	at_receiver=("${in_b[@]}" setpriv --reuid 1000 --regid "$1" --clear-groups --bounding-set -all)
}

dkms_modules() {
	rm -f /run/modprobe.d/netpath.conf /usr/local/bin/netpath
	rmmod simnic simnic_card dmaplane
	modprobe dmaplane
	selftests/vm/net-setup
	expect_match "the module" "$(modinfo -n dmaplane)" /updates/dkms/
	transfer
}

library() {
	export NETPATH_SECRET="only for this test"
	defer "${in_b[@]}" "$netpath" setup --undo sim0
	"${in_b[@]}" "$netpath" setup sim0
	start recv "${in_b[@]}" /root/write recv dmaplane "$host:0"
	wait_until_listening recv
	timeout 120 "${in_a[@]}" /root/write send dmaplane "$address"
	finish_with recv 0
	expect_match "the receiver's report" "$(<"$tmp/recv.out")" "^verified [0-9]+ bytes: [1-9]"
}

udev_rule() {
	expect_eq "the device before" "$(stat -c '%G %a' /dev/dmaplane)" "root 600"
	start udevd /usr/lib/systemd/systemd-udevd
	wait_for 120 test -S /run/udev/control
	timeout 120 udevadm trigger --settle --action add --name-match dmaplane
	expect_eq "the device" "$(stat -c '%G %a' /dev/dmaplane)" "netpath 660"
}

# from_example FILE EXPRESSION: its words. In it, "pod" is the pod, and "container" its only one.
from_example() {
	python3 -c 'if True:
		import sys, yaml
		pod = yaml.safe_load(open(sys.argv[1]))["spec"]["template"]["spec"]
		[container] = pod.get("containers", [None])
		print(*eval(sys.argv[2]))' "/usr/share/doc/netpath/examples/kubernetes/$1" "$2"
}

# The agent's command, with its capabilities and no others. The worker has the user of the vLLM pods,
# and sees of /run/netpath only what they mount. Each has process ids of its own. udmabuf stands for the GPU.
daemonset() {
	local command added user group folder

	read -ra command < <(from_example agent.yaml 'container["command"]')
	read -ra added < <(from_example agent.yaml 'container["securityContext"]["capabilities"]["add"]')
	read -r user group < <(from_example every-pod.yaml \
		'map(pod["securityContext"].get, ["runAsUser", "runAsGroup"])')
	folder=$(from_example vllm-pod.yaml \
		'[each["hostPath"]["path"] for each in pod["volumes"] if "hostPath" in each]')

	start agent "${in_b[@]}" unshare --pid --kill-child --mount-proc setpriv --no-new-privs \
		--bounding-set "-all$(printf ,+%s "${added[@],,}")" "${command[@]}"
	wait_until_listening agent
	defer chmod 600 /dev/udmabuf
	chmod 666 /dev/udmabuf
	# shellcheck disable=SC2016 # expanded inside
	at_receiver=("${in_b[@]}" unshare --pid --kill-child --mount-proc sh -ec '
		mount --bind -o ro "$0" /mnt && mount -t tmpfs none /run/netpath && mkdir "$0" &&
			mount --bind -o ro /mnt "$0" && exec "$@"' "$folder"
		setpriv --no-new-privs --reuid "$user" --regid "$group" --clear-groups --bounding-set -all)
	transfer --mem udmabuf
	# shellcheck disable=SC2154 # from start
	kill "$(pgrep -P "$agent_pid")"
	finish_with agent 0
	expect_eq "what is left to undo" "$(compgen -G '/run/netpath/*.journal' || true)" ""
}

# Process 1 of a container in namespace b. It skips the rest of a boot, which is slow here.
start_systemd() {
	local unit

	for unit in sysinit basic network-online; do
		printf '[Unit]\nDefaultDependencies=no\n' >"/etc/systemd/system/$unit.target"
	done
	start systemd nsenter --net=/run/netns/b unshare --pid --kill-child --mount-proc --cgroup \
		sh -c 'umount /sys/fs/cgroup && mount -t cgroup2 cgroup /sys/fs/cgroup &&
		       mount --bind /dev/null /dev/console &&
		       mount -t tmpfs none /usr/lib/systemd/system-generators &&
		       container=test exec /usr/lib/systemd/systemd --unit=basic.target --log-target=null'
	# shellcheck disable=SC2154 # from start
	defer kill -KILL "$systemd_pid"
	wait_for 120 test -S /run/systemd/private
	init_pid=$(pgrep -P "$systemd_pid")
}

systemctl() {
	timeout 120 nsenter --target "$init_pid" --all systemctl "$@"
}

# stops_cleanly UNIT
stops_cleanly() {
	systemctl stop "$1"
	expect_eq "the end of $1" "$(systemctl show -P Result -P NRestarts "$1" | sort | xargs)" "0 success"
}

# listens FILTER..., as for ss
listens() {
	[[ $("${in_b[@]}" ss -Hln "$@") ]]
}

# With its defaults, and then receiving over devmem through the agent, as install.rst sets it up.
store_unit() {
	local store=(timeout 120 "$netpath" store)

	systemctl start netpath-store
	wait_for 60 listens -t sport = :7070
	"${in_b[@]}" "${store[@]}" put --connect 127.0.0.1:7070 first "$tmp/file"
	stops_cleanly netpath-store

	echo "only for this test" | install -m 640 -g netpath /dev/stdin /etc/netpath.secret
	cat >/etc/default/netpath <<-EOF
		NETPATH_STORE_LISTEN=$host:7070
		NETPATH_STORE_OPTIONS="--capacity 64M ${devmem[*]}"
		NETPATH_SECRET_FILE=/etc/netpath.secret
	EOF
	systemctl start netpath-store
	wait_for 60 listens -t sport = :7070
	store+=(--connect "$host:7070" --secret-file /etc/netpath.secret "${devmem[@]}")
	"${in_a[@]}" "${store[@]}" put second "$tmp/file"
	"${in_a[@]}" "${store[@]}" get first "$tmp/first"
	cmp "$tmp/file" "$tmp/first"
	stops_cleanly netpath-store
}

units() {
	echo NETPATH_BPF=guard >/etc/default/netpath
	start_systemd
	systemctl start netpath-agent
	wait_for 60 test -S /run/netpath/agent/socket
	receive_as netpath
	transfer
	store_unit
	stops_cleanly netpath-agent
	expect_eq "what is left to undo" "$(compgen -G '/run/netpath/*.journal' || true)" ""
	kill -KILL "$init_pid"
}

run_case "the command sends over devmem, with the modules of DKMS" dkms_modules
run_case "so does a program that uses the shared library" library
run_case "udev gives /dev/dmaplane to the group netpath" udev_rule
run_case "the DaemonSet's command and capabilities serve a pod" daemonset
run_case "systemd runs the agent, which serves that group, and the store" units
finish

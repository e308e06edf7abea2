# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# For suites that build a network. A host is a network namespace, which lasts for one case:
#
#	hosts a b
#	wire a eth0 192.0.2.1/24 b eth0 192.0.2.2/24
#	between a b 192.0.2.2
#	send_file "$tmp/file"
#
# The suite runs in namespaces of its own, so no packet or look-up leaves it, and no process
# outlives it.

if [[ -z ${NETPATH_ISOLATED-} ]]; then
	isolate=(unshare --net --mount --uts --pid --kill-child --mount-proc)
	((EUID == 0)) || isolate+=(--map-root-user)
	NETPATH_ISOLATED=1 exec "${isolate[@]}" "$0" "$@"
fi

# shellcheck source=selftests/lib/command.sh
. "$(dirname "${BASH_SOURCE[0]}")/command.sh"

export NETPATH_SECRET=the-secret-of-these-hosts

# replace_file PATH LINE...: for the rest of the suite. PATH may be a link into /run.
replace_file() {
	local target copy=/run/${1##*/}.copy

	target=$(readlink -m "$1")
	printf '%s\n' "${@:2}" >"$copy"
	[[ $target != /run/* ]] || install -D /dev/null "$target"
	mount --bind "$copy" "$target"
}

mount -t tmpfs none /run || exit
ip link set lo up
replace_file /etc/hosts '127.0.0.1 localhost' '::1 localhost'
replace_file /etc/nsswitch.conf 'hosts: files dns'
# Nothing listens there unless a case does, so other names fail at once.
replace_file /etc/resolv.conf 'nameserver 127.0.0.1'

# add_name NAME ADDRESS...: on all hosts, until the case ends.
add_name() {
	local address saved

	saved=$(mktemp -p "$tmp")
	cp /etc/hosts "$saved"
	defer cp "$saved" /etc/hosts
	for address in "${@:2}"; do
		echo "$address $1"
	done >>/etc/hosts
}

# hosts NAME...
hosts() {
	local name

	for name; do
		ip netns add "$name"
		defer ip netns delete "$name"
		on "$name" sysctl -q net.ipv6.conf.default.accept_dad=0
		ip -n "$name" link set lo up
	done
}

# on HOST COMMAND...: with a time limit. For the background, see start_on.
on() {
	timeout --foreground -k 5 60 ip netns exec "$@"
}

# start_on HOST NAME COMMAND...: as start.
start_on() {
	start "$2" ip netns exec "$1" "${@:3}"
}

# between SENDER RECEIVER ADDRESS: where start_send, start_recv and send_file run and listen.
# shellcheck disable=SC2034 # command.sh reads them
between() {
	at_sender=(ip netns exec "$1")
	at_receiver=(ip netns exec "$2")
	host=$3
}

# bring_up HOST INTERFACE ADDRESSES: those are separated by commas, or "-" for none.
bring_up() {
	local address

	for address in ${3//,/ }; do
		[[ $address == - ]] || ip -n "$1" address add "$address" dev "$2"
	done
	ip -n "$1" link set dev "$2" up
}

is_running() {
	[[ $(ip -n "$1" -o link show dev "$2") == *"state UP"* ]]
}

# wire HOST INTERFACE ADDRESSES HOST INTERFACE ADDRESSES: a veth pair.
wire() {
	ip -n "$1" link add name "$2" type veth peer name "$5" netns "$4"
	bring_up "$1" "$2" "$3"
	bring_up "$4" "$5" "$6"
	wait_for 5 is_running "$1" "$2"
	wait_for 5 is_running "$4" "$5"
}

# switch NAME: a host with a bridge, br0.
switch() {
	hosts "$1"
	ip -n "$1" link add name br0 up type bridge mcast_snooping 0
}

# plug HOST INTERFACE ADDRESSES SWITCH: the switch's port is called HOST-INTERFACE.
plug() {
	wire "$1" "$2" "$3" "$4" "$1-$2" -
	ip -n "$4" link set dev "$1-$2" master br0
}

# forward HOST: makes it a router.
forward() {
	on "$1" sysctl -q net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
}

# silence HOST INTERFACE: it drops all that arrives, until "unsilence". Its link stays up.
silence() {
	on "$1" nft "table netdev silence_$2 {
		chain input { type filter hook ingress device \"$2\" priority 0; policy drop; }; }"
}

unsilence() {
	on "$1" nft delete table netdev "silence_$2"
}

# bytes_through HOST INTERFACE rx|tx
bytes_through() {
	ip -n "$1" -j -s link show dev "$2" | jq ".[0].stats64.$3.bytes"
}

# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# For suites that run netpath agent in namespace b, with workers that have no privileges.

# shellcheck source=selftests/lib/vm.sh
. "$(dirname "${BASH_SOURCE[0]}")/vm.sh"

as_worker=(setpriv --reuid 1000 --regid 1000 --clear-groups --bounding-set -all --inh-caps -all)
at_receiver=("${in_b[@]}" "${as_worker[@]}")
send_options+=(--path devmem --mem udmabuf --pool 8M)
recv_options=("${send_options[@]}")
agent_pid=''

# prepare_host: sets $before to the state of a NIC on which there will be something to undo.
prepare_host() {
	defer chmod "$(stat -c %a /dev/udmabuf)" /dev/udmabuf
	chmod 666 /dev/udmabuf
	chmod 777 "$tmp"
	[[ $NETPATH_NIC != simnic ]] || simnic_set profile gve
	before=$(nic_state)
	links_before=$(bpf_links)
}

# start_agent [OPTION...]
start_agent() {
	start agent without_pipes "${in_b[@]}" "$netpath" agent --allow-user 1000 "$@"
	wait_until_listening agent
}

bpf_links() {
	"$nic_tool" links lo
}

links_are_as_before() {
	[[ $(bpf_links) == "$links_before" ]]
}

# nic_is REGEX
nic_is() {
	[[ $(nic_state) =~ $1 ]]
}

expect_host_as_found() {
	expect_nic_state "$before"
	expect_eq "the netkit pairs" "$(ip -n b -o link show type netkit)" ""
	wait_for 10 links_are_as_before
}

stop_agent() {
	kill "$agent_pid"
	finish_with agent 0
	expect_host_as_found
}

kill_agent() {
	kill -KILL "$agent_pid"
	finish_with agent 137
	wait_for 10 links_are_as_before
}

# expect_zero_copy NAME...
expect_zero_copy() {
	local name

	for name; do
		expect_json "$name" '.path == "devmem" and .bytes > 0 and .devmem_bytes == .bytes and
			.bounced_bytes == 0'
	done
}

# transfer: a file arrives intact, and neither end bounces any of it.
transfer() {
	[[ -e $tmp/file ]] || random_file "$tmp/file" 2M
	chmod 644 "$tmp/file"
	send_file "$tmp/file"
	expect_zero_copy send recv
}

# refusal REGEX: a receiver fails with this.
refusal() {
	expect_failure "$1" timeout 60 "${at_receiver[@]}" "$netpath" recv --listen "$host:0" \
		"${recv_options[@]}" "$tmp/refused"
}

# begin_transfer NAME FD [OPTION...]: NAME_recv has had the first half of $tmp/whole from
# NAME_send, which waits for more on descriptor FD. It has one lane, and so one rule, on any NIC.
begin_transfer() {
	local name=$1

	[[ -e $tmp/whole ]] || random_file "$tmp/whole" 12M
	start "${name}_recv" without_pipes "${at_receiver[@]}" "$netpath" recv --listen "$host:0" --json \
		"${recv_options[@]}" --lanes 1 --timeout 120 "${@:3}" "$tmp/$name"
	wait_until_listening "${name}_recv"
	mkfifo "$tmp/$name.pipe"
	start "${name}_send" without_pipes "${at_sender[@]}" "$netpath" send --json \
		"${send_options[@]}" --lanes 1 --timeout 120 "$tmp/$name.pipe" "$address"
	eval "exec $2>$tmp/$name.pipe"
	timeout 60 head -c 6M "$tmp/whole" >&"$2"
}

# A sender sees the end of its pipe only if nobody else has inherited it.
without_pipes() {
	exec "$@" 7>&- 8>&-
}

# end_transfer FD
end_transfer() {
	timeout 60 tail -c 6M "$tmp/whole" >&"$1" || true
	eval "exec $1>&-"
}

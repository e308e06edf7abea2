#!/bin/bash
# SPDX-License-Identifier: MIT
# netpath agent, with workers in its own network namespace.
# shellcheck source=selftests/lib/agent.sh
. selftests/lib/agent.sh
# shellcheck source=selftests/lib/doctor.sh
. selftests/lib/doctor.sh

serves_a_worker() {
	prepare_host
	refusal "needs CAP_NET_ADMIN, and no agent listens at /run/netpath/agent/socket.*start 'netpath agent'"
	start_agent
	transfer
	host='[2001:db8::2]'
	transfer
	expect_host_as_found
	at_doctor=("${at_receiver[@]}")
	doctor 0 --json sim0
	expect_report 'found("agent"; "ok"; "serves this user") and nic.receive.verdict == "ready"'
	expect_report 'all(found("bpf_guard", "bpf_tracing"; "ok"; "the agent loads"); .)'
	stop_agent
}

refuses() {
	export NETPATH_AGENT=$tmp/socket

	prepare_host
	start_agent --max-queues 1
	NETPATH_AGENT=$tmp/other expect_failure "another agent runs" timeout 60 "$netpath" agent
	recv_options+=(--queues 2)
	refusal "user 1000 has all the queues.*--max-queues"
	at_receiver=("${in_b[@]}" "${as_nobody[@]}")
	refusal "does not serve user 65534.*--allow-user 65534"
	stop_agent
	[[ ! -e $tmp/socket ]] || fail "the socket is still there"
}

one_worker_is_killed() {
	prepare_host
	start_agent
	begin_transfer victim 7
	begin_transfer survivor 8
	wait_for 30 nic_is "rules=2 bound=23 "
	expect_eq "the number of guards" "$(bpf_links)" $((links_before + 2))

	kill -KILL "${victim_recv_pid:?}"
	wait_for 30 nic_is "rules=1 bound=2 rss=.*3"
	expect_eq "the number of guards" "$(bpf_links)" $((links_before + 1))
	end_transfer 8
	finish_with survivor_send 0
	finish_with survivor_recv 0
	cmp "$tmp/whole" "$tmp/survivor"
	expect_zero_copy survivor_recv
	expect_host_as_found
	exec 7>&-
	stop_agent
}

agent_is_stopped() {
	prepare_host
	start_agent
	begin_transfer strict 8
	wait_for 30 has_rules
	stop_agent
	end_transfer 8
	finish_with strict_recv 1
	expect_message strict_recv "the agent has stopped.*restart 'netpath agent'"
}

agent_is_killed() {
	prepare_host
	start_agent
	begin_transfer auto 8 --path auto
	wait_for 30 has_rules
	kill_agent
	wait_for 10 nic_is "rules=1 bound= "
	end_transfer 8
	finish_with auto_recv 0
	cmp "$tmp/whole" "$tmp/auto"
	expect_json auto_recv '.bounced_bytes > 0 and (.path_reason | test("the agent has stopped"))'

	[[ -S /run/netpath/agent/socket ]] || fail "there is no stale socket to replace"
	start_agent
	expect_host_as_found
	stop_agent
}

count_tracers() {
	bpftool map show | grep -c "name np_tokens " || true
}

traces_for_all() {
	local tracers

	prepare_host
	tracers=$(count_tracers)
	NETPATH_BPF=all start_agent
	begin_transfer traced 8
	wait_for 30 has_rules
	expect_eq "the number of tracers" "$(count_tracers)" $((tracers + 1))
	end_transfer 8
	finish_with traced_recv 0
	expect_zero_copy traced_recv
	stop_agent
}

run_case "a worker without capabilities receives, on IPv4 and IPv6" serves_a_worker
run_case "a second agent, a user over its limit and a stranger are refused" refuses
run_case "killing one worker frees its queue and does not disturb another" one_worker_is_killed
run_case "SIGTERM restores the NIC, and a strict worker says why it failed" agent_is_stopped
run_case "after SIGKILL auto falls back, no link stays and the next start repairs" agent_is_killed
run_case "the agent loads the token tracer for its workers" traces_for_all
finish

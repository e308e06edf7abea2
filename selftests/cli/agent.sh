#!/bin/bash
# SPDX-License-Identifier: MIT
# What netpath agent refuses before it does anything.
# shellcheck source=selftests/lib/command.sh
. selftests/lib/command.sh

# misuse REGEX ARG...
misuse() {
	start agent "$netpath" agent "${@:2}"
	finish_with agent 2
	expect_message agent "$1.*see 'netpath agent --help'"
}

wrong_options() {
	misuse "neither attach nor detach" start
	misuse "--allow-user takes a number, or a name" --allow-user "no such user"
	misuse "--allow-group takes a number, or a name" --allow-group "no such group"
	misuse "--max-rules takes a number" --max-rules 0
	misuse "--dev takes .*interfaces" --dev "no such link"
	misuse "--dev takes .*interfaces" --dev " , "
	misuse "--max-rules takes a number" --dev " lo, lo" --max-rules 0
}

wrong_attachments() {
	misuse "attach takes --dev, --address and one namespace" attach --dev lo pod
	misuse "--address takes" attach --address 192.0.2.5/33
	misuse "--address takes" attach --address 2001:db8::g
	misuse "--address takes" attach --address 192.0.2.5 --address 192.0.2.6
	misuse "--queues takes" attach --queues 17
	misuse "--name takes" attach --name sixteen-letters-
	misuse "detach takes one namespace" detach
	expect_failure "cannot open $tmp/absent.*ip netns" "$netpath" agent detach "$tmp/absent"
}

run_case "wrong options are usage errors" wrong_options
run_case "so are wrong attachments" wrong_attachments
finish

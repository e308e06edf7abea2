# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# shellcheck disable=SC2154 # from command.sh and the suite
# Steering the programs of selftests/soak. The suite sets $patience, in seconds, and names
# in $lasting those that must not exit.

signal() {
	local pid=${2}_pid

	kill "-$1" "${!pid}"
}

expect_alive() {
	local name pid

	for name; do
		pid=${name}_pid
		! has_exited "${!pid}" || fail "$name has exited"
	done
}

# has_said NAME REGEX
has_said() {
	[[ ! $(<"$tmp/$1.err") =~ $2 ]] || return 0
	expect_alive "$1"
	return 1
}

# A write that crosses a page of the file shows in two parts, so wait for the line's end.
has_reported() {
	expect_alive "$1" "${lasting[@]}"
	mapfile reports <"$tmp/$1.out"
	((${#reports[@]} > $2)) && [[ ${reports[-1]} == *$'\n' ]]
}

# ask NAME...: leaves their lines of figures in ${figures[NAME]}.
declare -A figures
ask() {
	local name reports
	local -A before

	for name; do
		mapfile -t reports <"$tmp/$name.out"
		before[$name]=${#reports[@]}
		signal USR2 "$name"
	done
	for name; do
		wait_for "$patience" has_reported "$name" "${before[$name]}"
		figures[$name]=${reports[-1]%$'\n'}
	done
}

# figure NAME FIGURE: leaves it in $value, as it was when NAME was last asked.
figure() {
	[[ " ${figures[$1]}" =~ \ $2=([0-9]+) ]] || fail "$1 has no figure '$2': ${figures[$1]}"
	value=${BASH_REMATCH[1]}
}

# shows NAME FIGURE CONDITION: as in "shows client rounds '> 2'".
shows() {
	local value condition="value $3"

	ask "$1"
	figure "$1" "$2"
	((condition))
}

# go_on NAME...: each compares or commits something that it began after this call.
go_on() {
	local name value

	ask "$@"
	for name; do
		figure "$name" rounds
		wait_for "$patience" shows "$name" rounds "> $value"
	done
}

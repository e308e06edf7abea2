# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Completion for netpath. The build appends the entries of this table:
#   commands
#   verbs COMMAND
#   operands COMMAND
#   options COMMAND VERB        VERB is empty unless it has options to itself
#   value COMMAND VERB OPTION   only for an option that takes one
# Each is a list of words, or @file, @interface, @user, @group or @none.
declare -gA _netpath_table

# _netpath_offer ENTRY CURRENT
_netpath_offer() {
	local interfaces=(/sys/class/net/*)

	case $1 in
	@file) compopt -o default 2>/dev/null ;;
	@interface) _netpath_offer "${interfaces[*]##*/}" "$2" ;;
	@user) mapfile -t COMPREPLY < <(compgen -u -- "$2") ;;
	@group) mapfile -t COMPREPLY < <(compgen -g -- "$2") ;;
	@none) ;;
	*) mapfile -t COMPREPLY < <(compgen -W "$1" -- "$2") ;;
	esac
}

# _netpath_has_verb VERBS: one of them stands before the word that is being completed.
_netpath_has_verb() {
	local word

	for word in "${COMP_WORDS[@]:2:COMP_CWORD-2}"; do
		[[ " $1 " != *" $word "* ]] || return 0
	done
	return 1
}

_netpath() {
	local current=$2 previous=$3 command=${COMP_WORDS[1]} verb=${COMP_WORDS[2]-}
	local verbs=${_netpath_table["verbs $command"]-} key

	# Bash makes three words of --path=tcp.
	[[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
	[[ $COMP_CWORD -gt 2 && ${_netpath_table["options $command $verb"]-} ]] || verb=

	if ((COMP_CWORD == 1)); then
		key=commands
	elif [[ ${_netpath_table["value $command $verb $previous"]-} ]]; then
		key="value $command $verb $previous"
	elif [[ $current == -* ]]; then
		key="options $command $verb"
	elif [[ $verbs ]] && ! _netpath_has_verb "$verbs"; then
		key="verbs $command"
	else
		key="operands $command"
	fi
	COMPREPLY=()
	_netpath_offer "${_netpath_table[$key]-}" "$current"
	return 0
}

complete -F _netpath netpath

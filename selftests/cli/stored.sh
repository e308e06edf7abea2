#!/bin/bash
# SPDX-License-Identifier: MIT
# What earlier formats stored, which every release must open, and netpath checkpoint on it.
# A fixture is never made anew: a later version adds one of its own.

# shellcheck source=selftests/lib/command.sh
. "$(dirname "$0")/../lib/command.sh"
# shellcheck source=selftests/lib/stored.sh
. "$(dirname "$0")/../lib/stored.sh"

unpack() {
	tar -C "$tmp" -xzf selftests/fixtures/version-1.tar.gz
	log=$tmp/checkpoints
}

the_store_opens() {
	unpack
	echo new | "$netpath" store put --dir "$tmp/store" new -
	"$netpath" store get --dir "$tmp/store" numbers - | cmp <(seq 1000)
	"$netpath" store get --dir "$tmp/store" long - | cmp <(yes netpath | head -c 1100000)
	"$netpath" store get --dir "$tmp/store" empty - | cmp /dev/null
	expect_failure "no block" "$netpath" store get --dir "$tmp/store" deleted -
	start stat "$netpath" store stat --dir "$tmp/store" --json
	finish_with stat 0
	expect_json stat '.blocks == 4 and .capacity == 4194304 and .lost_records == 0'
}

a_used_store_opens() {
	tar -C "$tmp" -xzf selftests/fixtures/version-1-stores.tar.gz directory
	expect_whole "$tmp/directory"
}

# Two servers of a cluster. The second was away while "block 1" to "block 10" were deleted.
version_2_opens() {
	local list='' name

	tar -C "$tmp" -xJf selftests/fixtures/version-2-stores.tar.xz
	for name in first second; do
		start $name "$netpath" store serve --dir "$tmp/$name" --listen 127.0.0.1:0
		wait_until_listening $name
		list+=" $address"
	done
	for name in {11..20}; do
		expect_eq "a block" "$("$netpath" store get --connect "$list" "block $name" -)" "block $name"
	done
	expect_eq "the labels" "$("$netpath" store models --connect "$list")" $'12000 0 empty\n10 40960 text'
	expect_eq "the check" "$("$netpath" store check --connect "$list")" "12010 blocks are intact"
}

# expect_region NAME CONTENT [OPTION...]
expect_region() {
	expect_eq "region $1" "$("$netpath" checkpoint restore "${@:3}" "$log" "$1" -)" "$2"
}

the_checkpoints_open() {
	unpack
	expect_region opaque 1o4ooooooooooooo2oooooooooooooooooooooo3
	expect_region paged 1p4ppppppppppppp2pppppppppppppppppppppp3
	expect_region paged 1ppppppppppppppp2ppppppppppppppppppppppp --epoch 20
	expect_region weights wwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwwww
	start ls "$netpath" checkpoint ls --json "$log"
	finish_with ls 0
	expect_json ls '[.checkpoints[] | .epoch, .full] == [20, true, 30, false, 35, false]'
	expect_json ls '.regions[1] == {name: "paged", bytes: 40, tracking: "paged", page_size: 16}'
	expect_match "the list" "$("$netpath" checkpoint ls "$log")" " 30  20[-0-9T:]+Z  delta +16"
	expect_eq "the check" "$("$netpath" checkpoint verify "$log")" "3 checkpoints are intact"
}

damage_is_reported() {
	unpack
	LC_ALL=C sed -i 's/1o4o/1o5o/' "$log"
	expect_failure "is damaged.*checkpoint 35 is lost" "$netpath" checkpoint verify "$log"
	expect_failure "is damaged" "$netpath" checkpoint restore "$log" opaque "$tmp/out"
	[[ ! -e $tmp/out ]]
	echo kept >"$tmp/out"
	expect_failure "is damaged" "$netpath" checkpoint restore "$log" opaque "$tmp/out"
	expect_eq "the file" "$(<"$tmp/out")" kept
	expect_region opaque 1ooooooooooooooo2oooooooooooooooooooooo3 --epoch 30
	truncate -s 8192 "$log"
	expect_failure "all its checkpoints are gone" "$netpath" checkpoint ls "$log"
}

mistakes_are_named() {
	unpack
	expect_failure "say ls LOG" "$netpath" checkpoint restore "$log"
	expect_failure "takes a number" "$netpath" checkpoint ls --epoch -1 "$log"
	expect_failure "no checkpoint 40; its epochs go from 20 to 35" \
		"$netpath" checkpoint verify --epoch 40 "$log"
	expect_failure "no region 'kv'" "$netpath" checkpoint restore "$log" kv "$tmp/out"
	expect_failure "is not a checkpoint log" "$netpath" checkpoint ls "$tmp/store/store.catalog"
	expect_failure "the log itself" "$netpath" checkpoint restore "$log" paged "$log"
	expect_failure "cannot open" "$netpath" checkpoint ls "$tmp/absent"
}

run_case "a store of version 1 opens, and takes more" the_store_opens
run_case "so does one with a history, whole" a_used_store_opens
run_case "a cluster of version 2 opens, and finds its blocks where they are" version_2_opens
run_case "checkpoints of version 1 are listed, verified and restored" the_checkpoints_open
run_case "a damaged checkpoint is reported, and an earlier one restored" damage_is_reported
run_case "mistakes are named" mistakes_are_named
finish

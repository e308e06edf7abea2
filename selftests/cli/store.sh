#!/bin/bash
# SPDX-License-Identifier: MIT
# netpath store, in a directory.

# shellcheck source=selftests/lib/command.sh
. "$(dirname "$0")/../lib/command.sh"

store() {
	"${at_sender[@]}" "$netpath" store "$1" --dir "$tmp/kv" "${@:2}"
}

files_come_back() {
	local size key

	for size in 0 4097 3000001; do
		random_file "$tmp/file" $size
		key=$(store put --json "the $size" "$tmp/file" | jq -r .key)
		store get "the $size" "$tmp/back"
		cmp "$tmp/file" "$tmp/back"
		store get "$key" - | cmp "$tmp/file"
	done
	echo piped | store put pipe -
	expect_eq "the piped block" "$(store get pipe -)" piped
	expect_eq "the lengths" "$(store ls --json | jq -c '[.blocks[].bytes] | sort')" "[0,6,4097,3000001]"
	expect_eq "the deletion" "$(store delete pipe other)" "deleted 1 of 2"
	expect_eq "the check" "$(store check)" "3 blocks are intact"
}

a_get_counts_as_use() {
	random_file "$tmp/file" 4096
	store put --capacity 8K a "$tmp/file"
	store put b "$tmp/file"
	store get a "$tmp/back"
	store put c "$tmp/file"
	store get a "$tmp/back"
	expect_failure "no block 'b'.*evicted" store get b "$tmp/back"
}

fill() {
	local key

	random_file "$tmp/file" 8192
	for key in a b c d; do
		store put --capacity 1M $key "$tmp/file"
	done
}

a_failure_changes_nothing() {
	local before

	unset NETPATH_SECRET
	fill
	random_file "$tmp/large" 20000
	before=$(cksum "$tmp"/kv/*)
	expect_failure "evict 3 of the store's 4 blocks .24576 bytes.*--evict" store put --capacity 8K e /dev/null
	expect_failure "cannot open" store put --capacity 8K --evict e "$tmp/absent"
	expect_failure "anyone could connect" store serve --capacity 8K --evict --listen 0.0.0.0:0
	expect_failure "does not fit" store put --capacity 8K --evict e "$tmp/large"
	expect_eq "the files" "$(cksum "$tmp"/kv/*)" "$before"
}

a_lower_capacity() {
	fill
	store delete a b
	store put --capacity 16K empty /dev/null
	expect_eq "the check" "$(store check)" "3 blocks are intact"
	expect_eq "the size" "$(stat -c %s "$tmp/kv/store.blocks")" 16384
	store get c "$tmp/back"
	expect_match "the warning" "$(store put --capacity 8K --evict empty /dev/null 2>&1)" \
		"evicted 1 of the store's blocks .8192 bytes"
	store get c - | cmp "$tmp/file"
	expect_eq "the capacity" "$(store stat --json | jq .capacity)" 8192
}

damage_is_reported() {
	random_file "$tmp/file" 9000
	store put a "$tmp/file"
	echo earlier >"$tmp/back"
	printf 'wrong bytes' | dd of="$tmp/kv/store.blocks" bs=1 seek=8500 conv=notrunc status=none
	expect_failure "damaged: it fails its checksum" store get a "$tmp/back"
	expect_eq "the file that was to be replaced" "$(<"$tmp/back")" earlier
	start check store check --json
	finish_with check 1
	expect_json check '.checked == 1 and (.damaged | length) == 1 and .errno == "EBADMSG"'
}

a_get_hides_no_damage() {
	echo text | store put a -
	truncate -s -8192 "$tmp/kv/store.catalog"
	expect_failure "is damaged" store get a -
	expect_failure "catalog is damaged" store check
}

a_server_is_the_writer() {
	random_file "$tmp/file" 3000001
	start server "${at_sender[@]}" "$netpath" store serve --dir "$tmp/kv" --listen 127.0.0.1:0 --json
	wait_until_listening server
	"$netpath" store put --connect "$address" a "$tmp/file"
	"$netpath" store get --connect "$address" a - | cmp "$tmp/file"
	expect_failure "another writer" store put b "$tmp/file"
	store get a - | cmp "$tmp/file"
	# shellcheck disable=SC2154 # start sets it
	kill "$server_pid"
	finish_with server 0
	expect_json server ".puts == 1 and .hits == 1 and (.io_uring | IN(${1:-true, false}))"
	expect_failure "no store at $address" "$netpath" store ls --connect "$address"
}

odd_label=$'a "b" \\ {c}\n\e[1m\xc3\xa9\xff'

labels() {
	echo text | store put --model plain a -
	echo text | store put --model "$odd_label" b -
	echo text | store put c -
	expect_eq "the list" "$(store models)" '1 4096 a "b" \x5c {c}\x0a\x1b[1m\xc3\xa9\xff'$'\n1 4096 plain'
	expect_eq "the label" "$(store models --json | jq -r '.models[0].model')" \
		"${odd_label%$'\xff'}"$'\xef\xbf\xbd'
	expect_match "a drop" "$(store drop --model plan)" "deleted 0 blocks.*store models"
	expect_eq "a drop" "$(store drop --model "$odd_label" --json)" '{"deleted": 1}'
	expect_eq "a drop" "$(store drop --model "plain ")" "deleted 1 block"
	echo text | store put --model 'é\x' d -
	expect_eq "a pasted label" "$(store drop --model "$(store models | cut -d' ' -f3)")" \
		"deleted 1 block"
	expect_eq "the rest" "$(store get c -)$(store models)" text
}

# serve_http OPTION...: sets $url too.
serve_http() {
	start server "$netpath" store serve --listen 127.0.0.1:0 --http 127.0.0.1:0 "$@"
	wait_until_listening server
	url=$(sed -n 's|.*metrics at \(.*\)/metrics|\1|p' "$tmp/server.err")
}

# fetch PATH [OPTION...]: prints the page, and then the status.
fetch() {
	curl -s --noproxy '*' --max-time 10 -w '%{http_code}' "${@:2}" "$url$1"
}

metrics() {
	serve_http --ram 1M
	echo text | "$netpath" store put --connect "$address" --model "$odd_label" a -
	expect_eq "the block" "$("$netpath" store get --connect "$address" a -)" text
	expect_failure "no block" "$netpath" store get --connect "$address" b -
	expect_eq "a lookup" "$("$BUILD/selftests/tools/store_client" "$address" a b c d)" 1
	expect_eq "the status" "$(fetch /metrics -o "$tmp/page")" 200
	/usr/bin/python3 - "$tmp/page" >"$tmp/parsed.out" <<-'END'
		import json, sys
		from prometheus_client.parser import text_string_to_metric_families as parse
		print(json.dumps({
		    sample.name.removeprefix("netpath_store_"): [family.type, sample.value, sample.labels]
		    for family in parse(open(sys.argv[1]).read()) for sample in family.samples
		}))
	END
	expect_json parsed '.capacity_bytes == ["gauge", 1048576, {}] and .misses_total[0] == "counter"'
	expect_json parsed '[.lookups_total, .lookup_hits_total, .misses_total, .lookup_hit_ratio | .[1]] ==
		[4, 1, 4, 0.25]'
	expect_json parsed '.model_bytes == ["gauge", 4096, {model: "a \"b\" \\x5c {c}\\x0a\\x1b[1m\\xc3\\xa9\\xff"}]'
}

health() {
	serve_http --dir "$tmp/kv"
	expect_eq "the health" "$(fetch /health)" $'ok\n200'
	expect_match "another page" "$(fetch /)" "/metrics.404"
	expect_match "a post" "$(fetch /health -d x)" 405
	expect_failure "in use" "$netpath" store serve --ram 1M --listen 127.0.0.1:0 --http "${url#*//}"
	rm "$tmp/kv/store.catalog"
	expect_match "the health" "$(fetch /health)" "was removed.*503"
	kill "$server_pid"
	finish_with server 0
}

without_io_uring() {
	at_sender=("$PWD/$BUILD/selftests/tools/no_io_uring")
	a_server_is_the_writer false
}

# In a mount namespace of its own. The disk fills for real here, not by a limit.
on_a_small_disk() {
	set -e
	mount -t tmpfs -o size=1M none "$tmp/kv"
	store put --capacity 1G small "$tmp/small"
	expect_failure "the disk is full" store put large "$tmp/large"
	store get small - | cmp "$tmp/small"
	store put again "$tmp/small"
	expect_eq "the check" "$(store check)" "2 blocks are intact"
	# The disk holds this capacity, but not a put on top of it.
	for key in 1 2 3 4 5; do
		head -c 400K "$tmp/large" | store put --capacity 800K $key -
	done
	store get 4 - | cmp - <(head -c 400K "$tmp/large")
	expect_eq "the check" "$(store check)" "2 blocks are intact"
}

the_disk_fills() {
	mkdir "$tmp/kv"
	random_file "$tmp/small" 4097
	random_file "$tmp/large" 2000000
	export tmp netpath
	export -f on_a_small_disk store expect_failure expect_match expect_eq fail
	unshare -rm bash -c on_a_small_disk
}

format_says_what_it_erases() {
	echo text | store put a -
	echo text | store put b -
	expect_match "the report" "$(store format)" "^erased 2 blocks \(8.0 KiB\)"
	expect_match "the next report" "$(store format)" "^made an empty store"
}

a_printed_size_can_be_typed() {
	local size

	for size in 1536m 1.5Gi 1.5GB "1.5 GiB"; do
		expect_match "the report" "$(store format --capacity "$size" --timeout 1m30s)" "of 1.5 GiB$"
	done
	expect_failure "takes a size, such as .* not '1,5G'" store format --capacity 1,5G
}

mistakes_are_named() {
	echo text >"$tmp/file"
	expect_failure "say put, get" "$netpath" store
	expect_failure "put takes a KEY and a FILE" store put a
	expect_failure "either --dir DIR or --connect" "$netpath" store ls
	expect_failure "takes --listen" store serve
	expect_failure "drop needs --model" store drop
	expect_failure "name the model with --model" store drop label
	expect_failure "only serve takes --http" store ls --http 127.0.0.1:0
	expect_failure "in place of --dir" store serve --ram 1M --listen 127.0.0.1:0
	expect_failure "'7100' is not an address" "$netpath" store ls --connect 127.0.0.1:7100,7100
	expect_failure "there is no store in" store get a "$tmp/back"
	expect_failure "neither a directory nor" "$netpath" store put --dir "$tmp/file" a "$tmp/file"
	expect_failure "cannot open $tmp/absent" store put a "$tmp/absent"
	expect_failure "there is no store in" store ls
	expect_failure "goes with --capacity" store put --evict a "$tmp/file"
	store put a "$tmp/file"
	expect_failure "part of the store" store get a "$tmp/kv/store.catalog"
	truncate -s 5G "$tmp/huge"
	expect_failure "exceeds the limit" store put a "$tmp/huge"
	expect_eq "the file that was named as a store" "$(<"$tmp/file")" text
}

run_case "files come back, by name or by key" files_come_back
run_case "a get saves a block from eviction" a_get_counts_as_use
run_case "a command that fails changes nothing" a_failure_changes_nothing
run_case "a lower capacity moves blocks, and says what it evicts" a_lower_capacity
run_case "a damaged block is reported, and not written out" damage_is_reported
run_case "a get leaves a damaged catalog for check to find" a_get_hides_no_damage
run_case "a server is the one writer, and stops cleanly" a_server_is_the_writer
run_case "blocks are listed and dropped by label, whatever its text" labels
run_case "a server in memory has metrics that Prometheus's parser reads" metrics
run_case "a server says whether it is healthy" health
run_case "a store works where io_uring is forbidden" without_io_uring
run_case "a full disk is an error, and costs no block" the_disk_fills
run_case "format says what it erases" format_says_what_it_erases
run_case "a size is read as it is printed" a_printed_size_can_be_typed
run_case "mistakes are named" mistakes_are_named
finish

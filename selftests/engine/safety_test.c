// SPDX-License-Identifier: MIT
/* Memory is safe: keys, cancellation and revocation. */
#include "pair.h"
#include "session/blob.h"
#include "nic/ethtool.h"

static int status_of(bool read, struct netpath_remote_key *key, u64 offset, u64 length)
{
	struct netpath_desc desc = { here.region, 0, key, offset, length };

	CHECK_OK((read ? netpath_read : netpath_write)(client->peer, &desc, 1, OPTS(NOTE("no")),
						       &rig_error));
	return next_status(client, COMPLETION);
}

/* As a write, small enough to go inline and not, and as a read. */
static void check_refused(struct netpath_remote_key *key, u64 offset, int status)
{
	CHECK_EQ(status_of(false, key, offset, 100), status);
	CHECK_EQ(status_of(false, key, offset, 3 * MiB), status);
	CHECK_EQ(status_of(true, key, offset, 3 * MiB), status);
	CHECK(area_holds(&there, 0, there.length, 0, 0) && area_holds(&here, 0, here.length, 1, 0));
	expect_no_event(server, 0);
}

static struct netpath_remote_key limited_key(u32 rights, struct netpath_key_opts opts,
					     struct netpath_key **key)
{
	struct netpath_remote_key *remote, copy;

	opts.size = sizeof(opts);
	CHECK_OK(netpath_key_create(there.region, rights, &opts, key, &rig_error));
	remote = remote_key_of(*key);
	copy = *remote;
	netpath_remote_key_free(remote);
	return copy;
}

static void target_refuses(void)
{
	const u32 both = NETPATH_KEY_READ | NETPATH_KEY_WRITE;
	struct netpath_remote_key remote;
	struct netpath_peer *first;
	struct netpath_key *key;

	pair_start(4 * MiB);
	remote = limited_key(both, (struct netpath_key_opts){}, &key);
	netpath_key_revoke(key);
	check_refused(&remote, 0, -ENOKEY);

	remote = limited_key(both, (struct netpath_key_opts){ .lifetime_ms = 1 }, &key);
	sleep_ms(5);
	check_refused(&remote, 0, -EKEYEXPIRED);
	netpath_key_revoke(key);

	/* The initiator checks too, so its copy of the key has to lie. */
	remote = *there.remote;
	remote.length = UINT64_MAX;
	check_refused(&remote, 4 * MiB - 99, -ERANGE);
	check_refused(&remote, UINT64_MAX - 3 * MiB, -ERANGE);

	remote = limited_key(NETPATH_KEY_READ, (struct netpath_key_opts){}, &key);
	remote.rights = both;
	CHECK_EQ(status_of(false, &remote, 0, MiB), -EACCES);
	netpath_key_revoke(key);
	remote = limited_key(NETPATH_KEY_WRITE, (struct netpath_key_opts){}, &key);
	remote.rights = both;
	CHECK_EQ(status_of(true, &remote, 0, MiB), -EACCES);
	netpath_key_revoke(key);

	remote = limited_key(both, (struct netpath_key_opts){ .peer = server->peer }, &key);
	first = client->peer;
	rig_connect(&rig);
	check_refused(&remote, 0, -ENOKEY);
	client->peer = first;
	CHECK_EQ(status_of(false, &remote, 0, MiB), 0);
	netpath_key_revoke(key);

	pair_check_alive();
	pair_stop();
}

static void key_covers_its_ranges(void)
{
	/* Out of order, overlapping, touching and empty: together, the second and third MiB. */
	struct netpath_range ranges[] = { { 2 * MiB, MiB },
					  { 4 * MiB, 0 },
					  { MiB, 100 },
					  { MiB + 50, MiB - 50 },
					  { MiB + 7, 1 } };
	struct netpath_key_opts opts = { .size = sizeof(opts), .ranges = ranges };
	const u32 both = NETPATH_KEY_READ | NETPATH_KEY_WRITE;
	struct netpath_remote_key remote;
	struct netpath_key *key;

	pair_start(4 * MiB);
	remote = limited_key(both, opts, &key);
	check_refused(&remote, 0, -EACCES);
	netpath_key_revoke(key);

	opts.nr_ranges = ARRAY_SIZE(ranges);
	remote = limited_key(both, opts, &key);
	for (int read = 0; read < 2; read++) {
		CHECK_EQ(status_of(read, &remote, MiB - 1, 2), -EACCES);
		CHECK_EQ(status_of(read, &remote, 3 * MiB - 32 * KiB, 32 * KiB + 1), -EACCES);
		CHECK_EQ(status_of(read, &remote, 3 * MiB, 1), -EACCES);
	}
	CHECK_EQ(status_of(false, &remote, MiB, 2 * MiB), 0);
	CHECK_EQ(next_status(server, NOTIFICATION), 0);
	CHECK(area_holds(&there, 0, MiB, 0, 0) && area_holds(&there, 3 * MiB, MiB, 0, 0));
	CHECK(area_holds(&there, MiB, 2 * MiB, 1, 0));
	netpath_key_revoke(key);

	ranges[1].length = 1;
	CHECK_EQ(netpath_key_create(there.region, both, &opts, &key, &rig_error), -ERANGE);
	CHECK(strstr(rig_error.message, "range 1 of the key ends past"));
	opts.nr_ranges = NETPATH_MAX_DESCS + 1;
	CHECK_EQ(netpath_key_create(there.region, both, &opts, &key, NULL), -E2BIG);
	opts.ranges = NULL;
	CHECK_EQ(netpath_key_create(there.region, both, &opts, &key, NULL), -EINVAL);
	pair_stop();
}

static void key_obeys_its_conditions(void)
{
	const u32 both = NETPATH_KEY_READ | NETPATH_KEY_WRITE;
	uint64_t words[] = { 5, 6 };
	struct netpath_condition conditions[] = { { &words[0], 5 }, { &words[1], 6 } };
	struct netpath_key_opts opts = { .size = sizeof(opts),
					 .conditions = conditions,
					 .nr_conditions = 2 };
	struct netpath_remote_key remote;
	struct netpath_key *key;

	pair_start(4 * MiB);
	remote = limited_key(both, opts, &key);
	__atomic_store_n(&words[1], 7, __ATOMIC_RELAXED);
	check_refused(&remote, 0, -EKEYREVOKED);
	__atomic_store_n(&words[1], 6, __ATOMIC_RELAXED);
	CHECK_EQ(status_of(false, &remote, 0, MiB), 0);
	CHECK_EQ(next_status(server, NOTIFICATION), 0);
	netpath_key_revoke(key);

	conditions[1].word = NULL;
	CHECK_EQ(netpath_key_create(there.region, both, &opts, &key, &rig_error), -EINVAL);
	CHECK(strstr(rig_error.message, "condition 1 of the key"));
	opts.nr_conditions = NETPATH_MAX_CONDITIONS + 1;
	CHECK_EQ(netpath_key_create(there.region, both, &opts, &key, NULL), -E2BIG);
	pair_stop();
}

static int64_t submit(struct netpath_desc desc, const struct netpath_transfer_opts *opts)
{
	return netpath_write(client->peer, &desc, 1, opts, &rig_error);
}

static void initiator_refuses(void)
{
	static char too_long[NETPATH_MAX_NOTIFICATION + 1];
	struct netpath_desc good;

	pair_start(MiB);
	good = (struct netpath_desc){ here.region, 0, there.remote, 0, MiB };
	CHECK_EQ(submit((struct netpath_desc){ here.region, 1, there.remote, 0, MiB }, NULL),
		 -ERANGE);
	CHECK(strstr(rig_error.message, "descriptor 0 ends past the 1048576 bytes"));
	CHECK_EQ(submit((struct netpath_desc){ here.region, 0, there.remote, 1, MiB }, NULL),
		 -ERANGE);
	CHECK_EQ(submit((struct netpath_desc){ here.region, 2, there.remote, 2, UINT64_MAX }, NULL),
		 -ERANGE);
	CHECK_EQ(submit((struct netpath_desc){ there.region, 0, there.remote, 0, 1 }, NULL),
		 -EINVAL);
	CHECK_EQ(submit(good, OPTS(NOTE(too_long))), -EMSGSIZE);
	CHECK_EQ(submit(good, OPTS(.flags = 1U << 31)), -EINVAL);
	CHECK_EQ(submit(good, &(struct netpath_transfer_opts){}), -EINVAL);
	CHECK_EQ(netpath_write(client->peer, &good, NETPATH_MAX_DESCS + 1, NULL, NULL), -E2BIG);
	CHECK_EQ(netpath_region_destroy(there.region, NULL), -EBUSY);
	CHECK_EQ(netpath_cancel(client->peer, 12345), -ENOENT);
	expect_no_event(client, 50);
	pair_check_alive();
	pair_stop();
}

static void cancel_then_reuse(bool read)
{
	struct area *target = read ? &here : &there, *source = read ? &there : &here;
	struct end *receiver = read ? client : server;
	struct area other, other_target;
	struct netpath_event *event;
	int64_t id;

	pair_start(48 * MiB);
	area_fill(source, 1);
	other = area_new(client, 4 * MiB, 2);
	other_target = area_new(server, 4 * MiB, 0);
	slow_device_start(receiver, target, 20);
	id = (read ? read_area : write_area)(client, &here, &there, OPTS(NOTE("A")));
	wait_until_received(receiver, 2 * MiB);
	write_area(client, &other, &other_target, NULL);
	CHECK_EQ(netpath_cancel(client->peer, id), 0);

	for (int i = 0; i < 2; i++) {
		event = next_event(client, COMPLETION);
		CHECK_EQ(event->status, event->id == id ? -ECANCELED : 0);
		/* The pages go to B the moment that the cancellation is confirmed. */
		if (event->id == id)
			area_fill(target, 3);
		netpath_event_free(event);
	}
	expect_no_event(server, 300);
	expect_no_event(client, 0);
	CHECK(area_holds(target, 0, target->length, 3, 0));
	CHECK(area_holds(&other_target, 0, other.length, 2, 0));
	CHECK(stats_of(receiver).rx_bytes < here.length);
	area_free(&other);
	area_free(&other_target);
	pair_stop();
	slow_device_stop();
}

static void cancel_write(void)
{
	cancel_then_reuse(false);
}

static void cancel_read(void)
{
	cancel_then_reuse(true);
}

static void cancel_races(void)
{
	pair_start(3 * MiB);
	for (u32 round = 0; round < 60; round++) {
		int64_t id;
		int status;

		area_fill(&here, round + 1);
		id = write_area(client, &here, &there, OPTS(NOTE("landed")));
		sleep_ms(round / 4);
		netpath_cancel(client->peer, id);
		status = next_status(client, COMPLETION);
		CHECK(!status || status == -ECANCELED);
		if (!status) {
			CHECK(area_holds(&there, 0, there.length, round + 1, 0));
			CHECK_OK(next_status(server, NOTIFICATION));
		}
		expect_no_event(server, 0);
	}
	pair_check_alive();
	pair_stop();
}

static void revoke_during_write(void)
{
	pair_start(48 * MiB);
	slow_device_start(server, &there, 20);
	write_area(client, &here, &there, OPTS(NOTE("never")));
	wait_until_received(server, 2 * MiB);
	netpath_key_revoke(there.key);
	there.key = NULL;
	area_fill(&there, 3);
	CHECK(next_status(client, COMPLETION) == -EKEYREVOKED || rig_error.code == -ENOKEY);
	expect_no_event(server, 100);
	CHECK(area_holds(&there, 0, there.length, 3, 0));

	netpath_remote_key_free(there.remote);
	there = area_of(there.region, 0);
	here.length = there.length = MiB;
	pair_check_alive();
	pair_stop();
	slow_device_stop();
}

static void revoke_during_read(void)
{
	pair_start(48 * MiB);
	slow_device_start(client, &here, 20);
	read_area(client, &here, &there, NULL);
	wait_until_received(client, 2 * MiB);
	/* The memory can go at once, with announced chunks still to be sent. */
	area_free(&there);
	CHECK(next_status(client, COMPLETION) == -EKEYREVOKED || rig_error.code == -ENOKEY);

	there = area_new(server, MiB, 0);
	here.length = MiB;
	pair_check_alive();
	pair_stop();
	slow_device_stop();
}

static void close_with_transfers(void)
{
	int cut_short = 0;

	pair_start(48 * MiB);
	slow_device_start(server, &there, 20);
	for (int i = 0; i < 5; i++)
		(i % 2 ? read_area : write_area)(client, &here, &there, NULL);
	wait_until_received(server, 1);
	netpath_peer_close(client->peer);
	for (int i = 0; i < 5; i++) {
		int status = next_status(client, COMPLETION);

		CHECK(!status || status == -ESHUTDOWN);
		cut_short += !!status;
	}
	CHECK(cut_short >= 3);
	CHECK_EQ(next_status(client, PEER_LOST), 0);
	CHECK_EQ(next_status(server, PEER_LOST), 0);
	CHECK_EQ(netpath_notify(server->peer, OPTS(NOTE("late")), NULL), -ENOTCONN);
	pair_stop();
	slow_device_stop();
}

static void destroy_with_transfers(void)
{
	pair_start(48 * MiB);
	write_area(client, &here, &there, NULL);
	read_area(server, &there, &here, NULL);
	wait_until_received(server, 1);
	netpath_remote_key_free(here.remote);
	netpath_ctx_destroy(client->ctx);
	client->ctx = NULL;
	CHECK(!next_status(server, COMPLETION) || rig_error.code == -ECONNRESET);
	CHECK_EQ(next_status(server, PEER_LOST), 0);
	area_free(&there);
	rig_close(&rig);
}

#ifdef IN_VM
/* What a receiver changes on the NIC at @side, besides RSS and rules. */
static u64 nic_settings(enum side side)
{
	struct np_feature ntuple, gro;
	struct np_ethtool nic;
	struct np_rings rings;
	struct np_link link;

	rig_enter(side);
	CHECK_OK(np_link_by_name(&link, "sim0", &rig_error));
	CHECK_OK(np_ethtool_open(&nic, &link, &rig_error));
	CHECK_OK(np_feature_get(&nic, NP_FEATURE_NTUPLE, &ntuple, &rig_error));
	CHECK_OK(np_feature_get(&nic, NP_FEATURE_HW_GRO, &gro, &rig_error));
	CHECK_OK(np_rings_get(&nic, &rings, &rig_error));
	np_ethtool_close(&nic);
	return (u64)rings.threshold << 8 | rings.split << 2 | gro.active << 1 | ntuple.active;
}

static void destroy_from_another_namespace(void)
{
	u64 at_client = nic_settings(CLIENT), at_server = nic_settings(SERVER);

	pair_start(MiB);
	pair_check_alive();
	CHECK(variant->path != NETPATH_PATH_DEVMEM || nic_settings(SERVER) != at_server);
	rig_enter(CLIENT);
	pair_stop();
	CHECK_EQ(nic_settings(CLIENT), at_client);
	CHECK_EQ(nic_settings(SERVER), at_server);
}
#endif

static const struct test_case cases[] = {
#ifdef IN_VM
	{ "a thread in another namespace can destroy a context, and its NIC is restored",
	  destroy_from_another_namespace, true },
#endif
	{ "the target refuses stale keys, wrong rights and bad ranges", target_refuses },
	{ "a key with ranges covers those and no other byte", key_covers_its_ranges, true },
	{ "a key works only while its conditions hold", key_obeys_its_conditions, true },
	{ "the initiator refuses bad requests at once", initiator_refuses, true },
	{ "nothing of a cancelled write lands afterwards", cancel_write },
	{ "nothing of a cancelled read lands afterwards", cancel_read },
	{ "a cancellation either wins or the write is whole", cancel_races },
	{ "nothing lands after a key is revoked", revoke_during_write },
	{ "a read that revocation overtakes fails", revoke_during_read },
	{ "closing a peer completes its transfers, then reports it lost", close_with_transfers },
	{ "a context can be destroyed under load", destroy_with_transfers },
};

RIG_MAIN_IN(cases, .slow_in_vm = true)

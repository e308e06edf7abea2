// SPDX-License-Identifier: MIT
/*
 * A primary and a standby, each against a scripted other end. What a script holds back shows
 * what the real end does not wait for.
 */
#include <semaphore.h>
#include <stdio.h>

#include "checkpoint/checkpointer.h"
#include "engine/model.h"

#define NR_PACKS 6

static struct rig rig;
static struct area window;
static sem_t shrunk;

static void open_contexts(void)
{
	rig_init(&rig);
	CHECK_OK(netpath_ctx_create(&rig.server.opts, &rig.server.ctx, &rig_error));
	rig_open_client(&rig);
	snprintf(rig.address, sizeof(rig.address), "%s:0", rig.host);
}

static struct np_reader expect(struct np_rpc *rpc, enum np_standby_request type)
{
	struct np_rpc_message request;

	CHECK_OK(np_rpc_receive(rpc, WAIT_MS, &request, &rig_error));
	CHECK_EQ(request.type, type);
	return request.body;
}

/* Returns the id that it builds on. */
static u64 expect_begin(struct np_rpc *rpc)
{
	struct np_reader body = expect(rpc, NP_STANDBY_BEGIN);
	struct np_stamp stamp;

	np_stamp_get(&body, &stamp);
	return stamp.parent;
}

static void answer(struct np_rpc *rpc, int status, u32 times)
{
	while (times--) {
		/* For a BEGIN, this is the log's id. */
		np_bytes_put(np_reply_begin(rpc, status, &(struct netpath_error){ status, "no" }),
			     1, 8);
		CHECK_OK(np_rpc_send(rpc, &rig_error));
	}
}

static void grant(struct np_rpc *rpc, struct np_bytes *reply, u32 count)
{
	np_bytes_put(reply, count, 4);
	while (count--)
		np_put_key(reply, window.key);
	CHECK_OK(np_rpc_send(rpc, &rig_error));
}

/* After an accepted BEGIN: no PAGES is answered before the COMMIT has come. */
static void take_full_copy(struct np_rpc *rpc)
{
	answer(rpc, 0, 1);
	expect(rpc, NP_STANDBY_GROW);
	grant(rpc, np_reply_begin(rpc, 0, NULL), NR_PACKS - 1);
	for (u32 i = 0; i < NR_PACKS; i++) {
		struct np_reader body = expect(rpc, NP_STANDBY_PAGES);

		CHECK_EQ(np_get(&body, 4), i);
	}
	expect(rpc, NP_STANDBY_COMMIT);
	answer(rpc, 0, NR_PACKS + 1);
}

static void expect_whole_delta(struct np_rpc *rpc)
{
	CHECK(expect_begin(rpc));
	expect(rpc, NP_STANDBY_PAGES);
	expect(rpc, NP_STANDBY_COMMIT);
}

static void late_standby(struct np_rpc *rpc, void *unused)
{
	struct np_bytes *reply;

	expect(rpc, NP_STANDBY_ATTACH);
	reply = np_reply_begin(rpc, 0, NULL);
	np_bytes_put(reply, 500, 4);
	grant(rpc, reply, 1);
	CHECK(!expect_begin(rpc));
	take_full_copy(rpc);
	expect(rpc, NP_STANDBY_SHRINK);
	sem_post(&shrunk);

	expect_whole_delta(rpc);
	answer(rpc, 0, 3);

	/* Refused late, and again when it waits: the marks must outlast both. */
	expect_whole_delta(rpc);
	answer(rpc, -EBUSY, 3);
	CHECK(expect_begin(rpc));
	answer(rpc, -EBUSY, 1);
	CHECK(expect_begin(rpc));
	answer(rpc, 0, 1);
	expect(rpc, NP_STANDBY_PAGES);
	expect(rpc, NP_STANDBY_COMMIT);
	answer(rpc, 0, 2);

	expect_whole_delta(rpc);
	answer(rpc, -ESTALE, 1);
	answer(rpc, -EINVAL, 2);
	CHECK(expect_begin(rpc));
	answer(rpc, -ESTALE, 1);
	CHECK(!expect_begin(rpc));
	take_full_copy(rpc);
	while (!np_rpc_receive(rpc, -1, &(struct np_rpc_message){}, NULL) &&
	       rpc->received->tag != NP_STANDBY_LEAVE)
		;
}

static u64 commit(struct netpath_checkpointer *primary, u64 epoch)
{
	struct netpath_checkpoint_info info = { .size = sizeof(info) };

	CHECK_OK(netpath_checkpoint_commit(primary, epoch, &info, &rig_error));
	return info.bytes;
}

static void primary_does_not_wait(void)
{
	struct netpath_checkpointer *primary;
	struct np_rpc_server *script;
	const uint64_t page = 5;
	struct area state;

	open_contexts();
	sem_init(&shrunk, 0, 0);
	window = area_lent(&rig.server, NP_PACK_BUFFER);
	CHECK_OK(rig.port = np_rpc_server_start(rig.server.ctx, rig.address, &np_standby_service,
						late_standby, NULL, &script, &rig_error));
	snprintf(rig.address, sizeof(rig.address), "%s:%d", rig.host, rig.port);
	state = area_new(&rig.client, NR_PACKS * NP_PACK_BYTES, 0);
	CHECK_OK(netpath_checkpoint_connect(rig.client.ctx, rig.address, &primary, &rig_error));
	CHECK_OK(netpath_checkpoint_add(primary, "state", state.region, NETPATH_CHECKPOINT_PAGED, 0,
					&rig_error));
	CHECK_EQ(commit(primary, 1), state.length);
	sem_wait(&shrunk);

	CHECK_OK(netpath_checkpoint_mark(primary, 0, &page, 1, &rig_error));
	CHECK_EQ(commit(primary, 2), 4096);
	CHECK_OK(netpath_checkpoint_mark(primary, 0, &page, 1, &rig_error));
	CHECK_EQ(netpath_checkpoint_commit(primary, 3, NULL, NULL), -EBUSY);
	CHECK_EQ(commit(primary, 3), 4096);
	CHECK_OK(netpath_checkpoint_mark(primary, 0, &page, 1, &rig_error));
	CHECK_EQ(commit(primary, 4), state.length);

	netpath_checkpoint_close(primary);
	np_rpc_server_stop(script);
	np_rpc_server_free(script);
	area_free(&state);
	area_free(&window);
	rig_close(&rig);
}

static struct model stand_by(u64 length)
{
	struct model standby;

	open_contexts();
	standby = model_open(&rig.server, NULL, CHECKPOINT_OPTS(.silence_ms = WAIT_MS), length);
	CHECK_OK(rig.port =
			 netpath_checkpoint_serve(standby.checkpointer, rig.address, &rig_error));
	snprintf(rig.address, sizeof(rig.address), "%s:%d", rig.host, rig.port);
	return standby;
}

static void slots_are_reused(void)
{
	const u64 length = 3 * NP_PACK_BYTES + 1;
	struct model standby = stand_by(length), primary;
	struct netpath_checkpointer *checkpointer;

	CHECK_OK(
		netpath_checkpoint_connect(rig.client.ctx, rig.address, &checkpointer, &rig_error));
	primary = model_new(&rig.client, checkpointer, length);
	CHECK(model_commit(&primary).full);
	CHECK(!model_commit(&primary).full);
	model_free(&primary);
	CHECK_EQ(model_restore(&standby, 2), 0);
	model_free(&standby);
	rig_close(&rig);
}

static struct np_rpc *attach_script(void)
{
	struct np_bytes *message;
	struct np_reader reply;
	struct np_rpc *rpc;

	CHECK_OK(np_service_connect(rig.client.ctx, rig.address, &np_standby_service, &rpc,
				    &rig_error));
	message = np_rpc_begin(rpc, NP_STANDBY_ATTACH);
	np_bytes_put(message, NP_PRIMARY_BIT, 8);
	np_bytes_put(message, 0, 8);
	CHECK_OK(np_request(rpc, &reply, &rig_error));
	return rpc;
}

/* A full copy of one page. */
static void begin_script(struct np_rpc *rpc)
{
	struct np_bytes *message = np_rpc_begin(rpc, NP_STANDBY_BEGIN);
	u8 stamp[NP_STAMP_BYTES], *at = stamp;
	struct np_layout layout = {};
	struct np_reader reply;

	np_stamp_put(&at, &(struct np_stamp){ .epoch = 1, .id = 1 });
	np_bytes_append(message, stamp, sizeof(stamp));
	CHECK_OK(np_layout_add(&layout, "page", 16, NETPATH_CHECKPOINT_PAGED, 16, &rig_error));
	np_layout_put(message, &layout);
	free(layout.regions);
	CHECK_OK(np_request(rpc, &reply, &rig_error));
}

static void window_is_given_back(void)
{
	struct model standby = stand_by(4096);
	struct area byte = area_new(&rig.client, 1, 1);
	struct netpath_desc desc = { byte.region, 0, NULL, NP_RECORD_HEADER, 1 };
	struct np_rpc *rpc = attach_script();
	struct netpath_remote_key *slot;
	struct np_reader reply;

	/* One that has begun nothing gets no more memory. */
	np_bytes_put(np_rpc_begin(rpc, NP_STANDBY_GROW), 1, 4);
	CHECK_OK(np_request(rpc, &reply, &rig_error));
	CHECK_EQ(np_get(&reply, 4), 0);
	begin_script(rpc);
	np_bytes_put(np_rpc_begin(rpc, NP_STANDBY_GROW), 1, 4);
	CHECK_OK(np_request(rpc, &reply, &rig_error));
	CHECK_EQ(np_get(&reply, 4), 1);
	desc.key = slot = np_get_key(&reply);
	CHECK_EQ(transfer_status(rpc->peer, netpath_write, &desc), 0);
	np_rpc_begin(rpc, NP_STANDBY_SHRINK);
	CHECK_OK(np_rpc_send(rpc, &rig_error));
	begin_script(rpc);
	CHECK(transfer_status(rpc->peer, netpath_write, &desc) < 0);

	netpath_remote_key_free(slot);
	np_rpc_close(rpc);
	area_free(&byte);
	model_free(&standby);
	rig_close(&rig);
}

static void malformed_requests(void)
{
	const struct {
		enum np_standby_request type;
		u32 argument;
	} bad[] = {
		{ NP_STANDBY_GROW, NP_MAX_SLOTS },
		{ NP_STANDBY_PAGES, 1 },
		{ NP_STANDBY_BEGIN },
		/* Of a full copy that lacks its page. */
		{ NP_STANDBY_COMMIT },
	};
	struct netpath_checkpoint_info info = { .size = sizeof(info) };
	struct model standby = stand_by(4096);
	struct np_rpc *rpc = attach_script();
	struct np_reader reply;

	np_rpc_begin(rpc, NP_STANDBY_COMMIT);
	CHECK_EQ(np_request(rpc, &reply, NULL), -EINVAL);
	np_rpc_close(rpc);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		rpc = attach_script();
		begin_script(rpc);
		np_bytes_put(np_rpc_begin(rpc, bad[i].type), bad[i].argument, 4);
		CHECK_EQ(np_request(rpc, &reply, NULL), -ECONNRESET);
		np_rpc_close(rpc);
	}
	CHECK_EQ(np_service_connect(rig.client.ctx, rig.address,
				    &(struct np_service){ "standby", 1 }, &rpc, &rig_error),
		 -EPROTONOSUPPORT);
	CHECK(strstr(rig_error.message, "the standby speaks version 2 and its client version 1"));
	CHECK_EQ(netpath_checkpoint_get_next(standby.checkpointer, 0, &info, NULL), -ENOENT);
	model_free(&standby);
	rig_close(&rig);
}

static const struct test_case cases[] = {
	{ "a primary sends a whole checkpoint unanswered, and recovers from a late refusal",
	  primary_does_not_wait },
	{ "a checkpoint that is larger than the window arrives", slots_are_reused },
	{ "a standby grants slots only to its primary, and takes them back", window_is_given_back },
	{ "a malformed request, or another version, changes no log", malformed_requests },
};

RIG_MAIN_IN(cases, .once = true)

// SPDX-License-Identifier: MIT
/* A message at a limit is taken, and one past it ends the session. */
#include "unit/sim_fixture.h"

#define EXPECT_ALIVE(end) \
	ASSERT_FALSE((end)->session.over) TH_LOG("%s", (end)->session.error.message)

#define EXPECT_REFUSED(end, words)                                         \
	do {                                                               \
		const struct netpath_error *error = &(end)->session.error; \
		EXPECT_EQ(-EPROTO, error->code);                           \
		EXPECT_NE(NULL, strstr(error->message, words))             \
		TH_LOG("%s", error->message);                              \
	} while (0)

static u8 body[NP_MAX_BODY + 1];
static u32 nr_forged[2]; /* chunks, for each end */

/* A message whose body is @length zeros. */
static void forge(struct sim_end *end, u8 type, u8 flags, u16 slot, size_t length)
{
	memset(body, 0, length);
	sim_forge(end, type, flags, slot, body, body + length);
}

static void forge_u16(struct sim_end *end, u8 type, u16 slot, u16 value)
{
	u8 *at = body;

	np_put(&at, value, 2);
	sim_forge(end, type, 0, slot, body, at);
}

static void forge_lane_ready(struct sim_end *end, u16 lane, u16 mss)
{
	u8 *at = body;

	np_put(&at, mss, 2);
	np_put(&at, 0, 1);
	np_put(&at, 0, 4);
	sim_forge(end, NP_MSG_LANE_READY, 0, lane, body, at);
}

/* Its key is unknown, which fails the transfer but not the session. */
static void forge_chunk(struct sim_end *end, u8 type, u32 nr_ranges, u32 range_length)
{
	u8 *at = body;

	memset(body, 0, sizeof(body));
	if (type != NP_MSG_WRITE_INLINE) {
		np_put(&at, 0, 1);
		np_put(&at, nr_forged[end == end->link->ends]++, 4);
	}
	if (type == NP_MSG_WRITE_INLINE)
		np_put(&at, nr_ranges, 2);
	for (u32 i = 0; i < nr_ranges; i++) {
		at += 16;
		np_put(&at, range_length, 4);
	}
	if (type == NP_MSG_WRITE_INLINE)
		at += nr_ranges * range_length;
	sim_forge(end, type, 0, 0, body, at);
}

static void forge_credit(struct sim_end *end, u64 limit, u64 weight, u64 received)
{
	u8 *at = body;

	np_put(&at, limit, 8);
	np_put(&at, weight, 8);
	np_put(&at, received, 8);
	np_put(&at, 0, 4);
	sim_forge(end, NP_MSG_CREDIT, 0, 0, body, at);
}

TEST_F(pair, body_length)
{
	const u8 header[] = { NP_MSG_OPTIONAL, 0, 0, 0, 0x01, 0x60, 0, 0 };

	forge(self->b, NP_MSG_OPTIONAL, 0, 0, NP_MAX_BODY);
	EXPECT_ALIVE(self->b);
	np_session_input(&self->b->session, header, sizeof(header));
	EXPECT_REFUSED(self->b, "24 KiB");
}

TEST_F(pair, type_and_the_peer_learns_why)
{
	forge(self->b, 0xff, 0xff, 0xffff, 3);
	EXPECT_ALIVE(self->b);
	forge(self->b, NP_MSG_OPTIONAL - 1, 0, 0, 0);
	EXPECT_REFUSED(self->b, "type is unknown");
	sim_link_settle(self->link);
	EXPECT_EQ(-ECONNABORTED, self->a->session.error.code);
	EXPECT_NE(NULL, strstr(self->a->session.error.message, "type is unknown"));
}

TEST_F(pair, flags)
{
	forge(self->b, NP_MSG_END, 4, 0, 0);
	EXPECT_REFUSED(self->b, "unknown flags");
	forge_chunk(self->a, NP_MSG_READ, 1, 1);
	forge(self->a, NP_MSG_END, NP_FLAG_CHECKSUM, 0, 8);
	EXPECT_REFUSED(self->a, "flags changed");
}

TEST_F(pair, slot)
{
	forge(self->b, NP_MSG_END, 0, NP_MAX_TRANSFERS - 1, 0);
	EXPECT_ALIVE(self->b);
	forge(self->b, NP_MSG_END, 0, NP_MAX_TRANSFERS, 0);
	EXPECT_REFUSED(self->b, "slot");
}

TEST_F(pair, slot_reused_before_its_answer)
{
	forge(self->b, NP_MSG_END, 0, 0, 0);
	forge_chunk(self->b, NP_MSG_READ, 1, 1);
	EXPECT_REFUSED(self->b, "has ended");
}

TEST_F(pair, ranges_in_a_chunk)
{
	forge_chunk(self->b, NP_MSG_READ, NP_MAX_CHUNK_RANGES, 1);
	EXPECT_ALIVE(self->b);
	forge_chunk(self->b, NP_MSG_READ, NP_MAX_CHUNK_RANGES + 1, 1);
	EXPECT_REFUSED(self->b, "1 to 256 ranges");
	forge_chunk(self->a, NP_MSG_READ, 0, 1);
	EXPECT_REFUSED(self->a, "1 to 256 ranges");
}

TEST_F(pair, bytes_in_a_chunk)
{
	forge_chunk(self->b, NP_MSG_READ, 2, NP_MAX_CHUNK_BYTES / 2);
	EXPECT_ALIVE(self->b);
	forge_chunk(self->b, NP_MSG_READ, 17, (NP_MAX_CHUNK_BYTES + 1) / 17);
	EXPECT_REFUSED(self->b, "at most 1 MiB");
	forge_chunk(self->a, NP_MSG_READ, 1, 0);
	EXPECT_REFUSED(self->a, "no empty range");
}

TEST_F(pair, inline_bytes)
{
	forge_chunk(self->b, NP_MSG_WRITE_INLINE, NP_MAX_CHUNK_RANGES,
		    NP_MAX_INLINE / NP_MAX_CHUNK_RANGES);
	EXPECT_ALIVE(self->b);
	forge_chunk(self->b, NP_MSG_WRITE_INLINE, 1, NP_MAX_INLINE + 1);
	EXPECT_REFUSED(self->b, "16 KiB");
}

TEST_F(pair, inline_bytes_missing)
{
	const u8 cut[2 + NP_RANGE_BYTES + 1] = { [0] = 1, [2 + 16] = 2 };

	sim_forge(self->b, NP_MSG_WRITE_INLINE, 0, 0, cut, cut + sizeof(cut));
	EXPECT_REFUSED(self->b, "matches its ranges");
}

TEST_F(pair, notification_bytes)
{
	forge(self->b, NP_MSG_END, NP_FLAG_NOTIFICATION, 0, NETPATH_MAX_NOTIFICATION);
	EXPECT_ALIVE(self->b);
	forge(self->b, NP_MSG_END, NP_FLAG_NOTIFICATION, 1, NETPATH_MAX_NOTIFICATION + 1);
	EXPECT_REFUSED(self->b, "4096");
}

TEST_F(pair, lane_window)
{
	bring_lanes_up(self->link);
	for (int i = 0; i < NP_WINDOW / NP_CHUNK_WEIGHT(4); i++)
		forge_chunk(self->b, NP_MSG_WRITE, 4, 1);
	EXPECT_ALIVE(self->b);
	forge_chunk(self->b, NP_MSG_WRITE, 1, 1);
	EXPECT_REFUSED(self->b, "lane's window");
}

TEST_F(pair, read_window)
{
	for (int i = 0; i < NP_WINDOW / NP_CHUNK_WEIGHT(4); i++)
		forge_chunk(self->b, NP_MSG_READ, 4, 1);
	EXPECT_ALIVE(self->b);
	forge_chunk(self->b, NP_MSG_READ, 1, 1);
	EXPECT_REFUSED(self->b, "window for reads");
}

TEST_F(pair, write_before_its_lane_is_ready)
{
	forge_chunk(self->b, NP_MSG_WRITE, 1, 1);
	EXPECT_REFUSED(self->b, "not ready");
}

TEST_F(pair, only_the_listener_wants_lanes)
{
	forge(self->a, NP_MSG_WANT_LANES, 0, 0, 0);
	EXPECT_ALIVE(self->a);
	forge(self->b, NP_MSG_WANT_LANES, 0, 0, 0);
	EXPECT_REFUSED(self->b, "only the listening end");
}

TEST_F(pair, lane_index_and_mss)
{
	forge_lane_ready(self->a, 1, 0);
	EXPECT_REFUSED(self->a, "malformed");
	forge_lane_ready(self->b, 0, 63);
	EXPECT_REFUSED(self->b, "malformed");
}

TEST_F(pair, lane_ready_twice)
{
	forge_lane_ready(self->a, 0, 64);
	EXPECT_ALIVE(self->a);
	forge_lane_ready(self->a, 0, 64);
	EXPECT_REFUSED(self->a, "ready already");
}

TEST_F(pair, credit_taken_back_or_too_early)
{
	forge_lane_ready(self->a, 0, 1448);
	forge_credit(self->a, 100, 0, 0);
	EXPECT_ALIVE(self->a);
	forge_credit(self->a, 99, 0, 0);
	EXPECT_REFUSED(self->a, "takes back");
	forge_credit(self->b, 100, 0, 0);
	EXPECT_REFUSED(self->b, "takes back");
}

TEST_F(pair, credit_reports_what_was_never_sent)
{
	bring_lanes_up(self->link);
	forge_credit(self->a, NP_UNLIMITED, 1, 0);
	EXPECT_REFUSED(self->a, "never sent");
	/* Made-up progress would keep a stuck lane from ever timing out. */
	forge_credit(self->b, NP_UNLIMITED, 0, 1);
	EXPECT_REFUSED(self->b, "never sent");
}

TEST_F(pair, false_reports_do_not_pile_up_replies)
{
	const struct np_session_lane *lane = &self->b->session.lanes[NP_TX][0];
	struct sim_job *job;
	u8 *at = body + KiB;

	bring_lanes_up(self->link);
	job = SUBMIT(self->a, NP_READ, 1);
	np_put(&at, 0, 5);
	np_put(&at, job->key->id, 8);
	np_put(&at, 0, 8);
	np_put(&at, 1, 4);
	/* The lane never moves a byte. */
	for (int i = 0; i < NP_WINDOW && !self->b->session.over; i++) {
		u8 *number = body + KiB + 1;

		np_put(&number, i, 4);
		sim_forge(self->b, NP_MSG_READ, 0, 0, body + KiB, at);
		sim_pull(self->b, NP_MAX_MESSAGE);
		forge_credit(self->b, NP_UNLIMITED, lane->weight_committed, 0);
	}
	EXPECT_LE(lane->weight_committed, NP_WINDOW);
	EXPECT_REFUSED(self->b, "window for reads");
}

TEST_F(pair, replies_to_no_read)
{
	forge(self->a, NP_MSG_READ_DATA, 0, 0, 0);
	EXPECT_REFUSED(self->a, "not being read");
	forge(self->b, NP_MSG_READ_SKIP, 0, 0, 0);
	EXPECT_REFUSED(self->b, "not being read");
}

TEST_F(pair, chunks_out_of_turn)
{
	const u8 second_chunk[5] = { [1] = 1 };
	struct sim_job *job;

	bring_lanes_up(self->link);
	nr_forged[0] = 1;
	forge_chunk(self->b, NP_MSG_WRITE, 1, 1);
	EXPECT_REFUSED(self->b, "out of turn");
	job = SUBMIT(self->a, NP_READ, 2 * MiB);
	sim_pull(self->a, 64 * KiB);
	sim_forge(self->a, NP_MSG_READ_DATA, 0, job->transfer.op.slot, second_chunk,
		  second_chunk + sizeof(second_chunk));
	EXPECT_REFUSED(self->a, "not being read");
}

TEST_F(pair, size_class_and_release)
{
	const u8 read[5 + NP_RANGE_BYTES] = { NP_SIZE_CLASSES, [5 + 16] = 1 }, amount[8] = { 1 };

	sim_forge(self->b, NP_MSG_READ, 0, 0, read, read + sizeof(read));
	EXPECT_REFUSED(self->b, "size class");
	sim_forge(self->a, NP_MSG_RELEASE, 0, 0, amount, amount + sizeof(amount));
	EXPECT_REFUSED(self->a, "to spare");
}

static void forge_message(struct sim_end *end, u32 length, u32 part)
{
	u8 *at = body;

	np_put(&at, 0, 8);
	np_put(&at, length, 4);
	sim_forge(end, NP_MSG_MESSAGE, 0, 0, body, at + part);
}

TEST_F(pair, message_length)
{
	forge_message(self->a, NETPATH_MAX_MESSAGE + 1, 0);
	EXPECT_REFUSED(self->a, "1 GiB");
	forge_message(self->b, 2, 1);
	EXPECT_ALIVE(self->b);
	forge(self->b, NP_MSG_MESSAGE_MORE, 0, 0, 2);
	EXPECT_REFUSED(self->b, "past the end");
}

TEST_F(pair, message_window_and_acknowledgements)
{
	const u8 one_delivered[16] = { 1 };

	for (u32 i = 0; i < NP_MESSAGE_WINDOW / NP_MESSAGE_COST(0); i++)
		forge_message(self->b, 0, 0);
	EXPECT_ALIVE(self->b);
	forge_message(self->b, 0, 0);
	EXPECT_REFUSED(self->b, "window for messages");
	sim_forge(self->a, NP_MSG_MESSAGE_ACK, 0, 0, one_delivered,
		  one_delivered + sizeof(one_delivered));
	EXPECT_REFUSED(self->a, "never sent");
}

TEST_F(pair, answers_to_no_transfer)
{
	forge(self->a, NP_MSG_CANCEL, 0, 0, 0);
	EXPECT_ALIVE(self->a);
	forge(self->a, NP_MSG_STOP, 0, 0, 0);
	EXPECT_REFUSED(self->a, "no open transfer");
	forge_u16(self->b, NP_MSG_DONE, 0, 0);
	EXPECT_REFUSED(self->b, "no transfer that has ended");
}

TEST_F(pair, success_of_a_transfer_that_was_cut_short)
{
	struct sim_job *job;

	bring_lanes_up(self->link);
	job = SUBMIT(self->a, NP_WRITE, 8 * MiB);
	sim_pull(self->a, 64 * KiB);
	sim_job_cancel(job);
	sim_pull(self->a, 64 * KiB);
	forge_u16(self->a, NP_MSG_DONE, job->transfer.op.slot, 0);
	EXPECT_REFUSED(self->a, "cut short");
}

TEST_F(pair, bye_needs_a_status_to_be_orderly)
{
	forge_u16(self->a, NP_MSG_BYE, 0, 0);
	EXPECT_TRUE(self->a->session.orderly);
	forge(self->b, NP_MSG_BYE, 0, 0, 1);
	EXPECT_REFUSED(self->b, "malformed");
}

TEST(statuses_keep_their_codes)
{
	static const int statuses[] = {
		0,	  -EREMOTEIO, -ECANCELED,	-ENOKEY,       -EKEYREVOKED, -EKEYEXPIRED,
		-EACCES,  -ERANGE,    -EBADMSG,		-ENOBUFS,      -EOPNOTSUPP,  -ENOMEM,
		-EPROTO,  -ETIMEDOUT, -EPROTONOSUPPORT, -EKEYREJECTED, -EUSERS,	     -ESTALE,
		-EALREADY
	};

	for (size_t code = 0; code < ARRAY_SIZE(statuses); code++) {
		EXPECT_EQ(code, np_status_to_wire(statuses[code]));
		EXPECT_EQ(statuses[code], np_status_from_wire(code));
	}
	EXPECT_EQ(1, np_status_to_wire(-EIO));
	EXPECT_EQ(-EREMOTEIO, np_status_from_wire(UINT16_MAX));
}

TEST_HARNESS_MAIN

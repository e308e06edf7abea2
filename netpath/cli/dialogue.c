// SPDX-License-Identifier: MIT
#include "cli/dialogue.h"
#include "session/wire.h"

#define POLL_MS	   100 /* how soon a signal is noticed */
#define PING_AFTER (500 * NSEC_PER_MSEC)
#define FAREWELL   (3 * NSEC_PER_SEC)

size_t remark_encode(const struct remark *remark, u8 notification[REMARK_HEADER + REMARK_BYTES])
{
	u8 *at = notification;

	np_put(&at, remark->type, 1);
	np_put(&at, remark->first, 8);
	np_put(&at, remark->second, 8);
	np_put_bytes(&at, remark->bytes, remark->length);
	return at - notification;
}

static void remark_decode(struct remark *remark, const struct netpath_event *event)
{
	struct np_reader reader = { event->notification, event->notification_length };

	remark->type = (int)np_get(&reader, 1);
	remark->first = np_get(&reader, 8);
	remark->second = np_get(&reader, 8);
	remark->length = min_u64(reader.left, REMARK_BYTES);
	np_get_into(&reader, remark->bytes, remark->length);
}

static struct remark error_remark(const char *message)
{
	struct remark remark = { .type = REMARK_ERROR, .length = strlen(message) };

	memcpy(remark.bytes, message, remark.length);
	return remark;
}

static int64_t tell(struct netpath_peer *peer, const struct remark *remark,
		    struct netpath_error *err)
{
	u8 notification[REMARK_HEADER + REMARK_BYTES];
	struct netpath_transfer_opts opts = {
		.size = sizeof(opts),
		.notification = notification,
		.notification_length = remark_encode(remark, notification),
	};

	return netpath_notify(peer, &opts, err);
}

static int blame_peer(struct dialogue *dialogue, int code, const char *reason,
		      struct netpath_error *err)
{
	struct netpath_peer_info info = { .size = sizeof(info) };

	netpath_peer_get_info(dialogue->peer, &info);
	return np_fail(err, code, "%s: %s", info.address, reason);
}

int dialogue_track(struct dialogue *dialogue, int64_t id, struct netpath_error *err)
{
	dialogue->unfinished += id > 0;
	/* The events of a lost peer are still to come, and may hold a better reason. */
	return id > 0 || id == -ENOTCONN ? 0 : blame_peer(dialogue, (int)id, err->message, err);
}

int dialogue_say(struct dialogue *dialogue, const struct remark *remark, struct netpath_error *err)
{
	return dialogue_track(dialogue, tell(dialogue->peer, remark, err), err);
}

int dialogue_out_of_turn(struct dialogue *dialogue, struct netpath_error *err)
{
	return blame_peer(
		dialogue, -EPROTO,
		"the peer does not follow this command's protocol; run matching commands at both ends",
		err);
}

static void handle_stranger(const struct netpath_event *event)
{
	struct remark refusal = error_remark("it is busy, or runs another command");

	if (event->type == NETPATH_EVENT_NOTIFICATION)
		tell(event->peer, &refusal, NULL);
	else if (event->type == NETPATH_EVENT_PEER_LOST)
		netpath_peer_close(event->peer);
}

static int handle_remark(struct dialogue *dialogue, struct remark *remark,
			 struct netpath_error *err)
{
	char text[REMARK_BYTES];

	if (remark->type == REMARK_PING)
		remark->type = 0;
	if (remark->type != REMARK_ERROR)
		return 0;
	dialogue->failed_remotely = true;
	np_copy_printable(text, sizeof(text), remark->bytes, remark->length);
	np_error_set(err, -EREMOTEIO, "the peer gave up: %s", text);
	return blame_peer(dialogue, -EREMOTEIO, err->message, err);
}

static int handle(struct dialogue *dialogue, const struct netpath_event *event,
		  struct remark *remark, struct netpath_error *err)
{
	dialogue->last_heard = np_now();
	switch (event->type) {
	case NETPATH_EVENT_NOTIFICATION:
		remark_decode(remark, event);
		return handle_remark(dialogue, remark, err);
	case NETPATH_EVENT_COMPLETION:
		dialogue->unfinished--;
		if (event->user_data) {
			dialogue->completed++;
			dialogue->user_data = event->user_data;
		}
		/* A peer that waits for a slow pipe may refuse a ping, which shows it alive too. */
		if (!event->status || event->id == dialogue->ping)
			return 0;
		return blame_peer(dialogue, event->status, event->reason, err);
	case NETPATH_EVENT_PEER_LOST:
		return blame_peer(dialogue, event->status ?: -ECONNRESET, event->reason, err);
	default:
		return 0;
	}
}

int dialogue_step(struct dialogue *dialogue, int timeout_ms, struct remark *remark,
		  struct netpath_error *err)
{
	struct netpath_event *event;
	int ret = cli_check_interrupted(err);

	remark->type = 0;
	if (ret)
		return ret;
	if (!dialogue->unfinished && np_now() - dialogue->last_heard > PING_AFTER) {
		dialogue->ping = tell(dialogue->peer, &(struct remark){ .type = REMARK_PING }, err);
		ret = dialogue_track(dialogue, dialogue->ping, err);
	}
	if (ret || netpath_event_wait(dialogue->ctx, (int)min_u64(timeout_ms, POLL_MS), &event))
		return ret;
	if (event->peer == dialogue->peer)
		ret = handle(dialogue, event, remark, err);
	else
		handle_stranger(event);
	netpath_event_free(event);
	return ret;
}

int dialogue_expect(struct dialogue *dialogue, int type, struct remark *remark,
		    struct netpath_error *err)
{
	int ret;

	do {
		ret = dialogue_step(dialogue, -1, remark, err);
	} while (!ret && !remark->type);
	return ret || remark->type == type ? ret : dialogue_out_of_turn(dialogue, err);
}

int dialogue_accept(struct dialogue *dialogue, int opening, struct remark *remark,
		    struct netpath_error *err)
{
	struct netpath_event *event;

	while (!dialogue->peer) {
		int ret = cli_check_interrupted(err);

		if (ret)
			return ret;
		if (netpath_event_wait(dialogue->ctx, POLL_MS, &event))
			continue;
		remark_decode(remark, event);
		if (remark->type == opening)
			dialogue->peer = event->peer;
		else
			handle_stranger(event);
		netpath_event_free(event);
	}
	dialogue->last_heard = np_now();
	return 0;
}

void dialogue_finish(struct dialogue *dialogue, const struct netpath_error *failure)
{
	u64 deadline = np_now() + FAREWELL;
	struct netpath_event *event;
	int64_t last;

	if (!dialogue->peer || dialogue->failed_remotely)
		return;
	/* Remarks arrive in order, so the completion of this one covers all before it. */
	if (failure) {
		struct remark remark = error_remark(failure->message);

		last = tell(dialogue->peer, &remark, NULL);
	} else {
		last = tell(dialogue->peer, &(struct remark){ .type = REMARK_PING }, NULL);
	}
	while (last > 0 && (!failure || np_now() < deadline)) {
		if (netpath_event_wait(dialogue->ctx, POLL_MS, &event))
			continue;
		if (event->id == last)
			last = 0;
		netpath_event_free(event);
	}
}

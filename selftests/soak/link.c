// SPDX-License-Identifier: MIT
#include <signal.h>
#include <unistd.h>

#include "link.h"

/* A reset can be lost, and then only traffic shows that the peer has died. */
#define PING_NS (2 * NSEC_PER_SEC)
/* Well past the library's own deadline. */
#define HANG_NS (240 * NSEC_PER_SEC)

struct message {
	enum {
		PING,
		REQUEST,
		KEY,
		DONE
	} type;
	u32 blob_length;
	u64 seed;
	u8 blob[NETPATH_MAX_BLOB];
};

struct tally tally;
static u8 found[WINDOW];

/* A peer can be lost at any time, and its event is then on the way. */
static int64_t submitted(struct link *link, int64_t id)
{
	if (id == -ENOTCONN)
		return 0;
	link->outstanding++;
	return check(id);
}

static struct netpath_transfer_opts carrying(const struct message *message)
{
	return (struct netpath_transfer_opts){
		.size = sizeof(struct netpath_transfer_opts),
		.notification = message,
		.notification_length = sizeof(*message),
	};
}

static void tell(struct link *link, const struct message *message)
{
	struct netpath_transfer_opts opts = carrying(message);

	submitted(link, netpath_notify(link->peer, &opts, &error));
}

static void compare(const struct plan *plan, const u8 *expected, u64 offset, u64 length)
{
	u64 i = 0;

	tally.checked_bytes += length;
	if (!memcmp(found, expected + offset, length))
		return;
	while (found[i] == expected[offset + i])
		i++;
	errx(1, "wrong byte at %llu: 0x%02x, not 0x%02x, in the round of kind %d with seed %llu",
	     offset + i, found[i], expected[offset + i], plan->kind, plan->seed);
}

/* The gaps are checked too: nothing may land in them. */
static void check_destination(const struct plan *plan, struct netpath_region *region)
{
	check(netpath_region_get(region, 0, found, plan->span, &error));
	compare(plan, plan_destination_after(plan), 0, plan->span);
}

static void check_fragments(struct link *link, const struct netpath_event *event)
{
	const u8 *expected = plan_destination_after(&link->served);

	for (size_t i = 0; i < event->nr_fragments; i++) {
		const struct netpath_fragment *lent = &event->fragments[i];

		if (lent->user_data != link->served.seed ||
		    !np_range_ok(lent->offset, lent->length, link->served.span))
			errx(1, "a fragment does not belong to the round that is being served");
		if (lent->host_address)
			memcpy(found, lent->host_address, lent->length);
		else
			check(netpath_region_get(lent->pool, lent->pool_offset, found, lent->length,
						 &error));
		compare(&link->served, expected, lent->offset, lent->length);
		link->lent_bytes += lent->length;
	}
}

static void prepare(struct netpath_region *region, const struct plan *plan, bool is_source)
{
	const u8 *bytes = is_source ? plan_source(plan) : plan_destination_before(plan);

	check(netpath_region_put(region, 0, bytes, plan->span, &error));
}

static void serve_request(struct link *link, u64 seed)
{
	struct netpath_key_opts opts = { .size = sizeof(opts),
					 .peer = link->peer,
					 .user_data = seed };
	struct message answer = { .type = KEY, .seed = seed };
	struct plan *plan = &link->served;

	netpath_key_revoke(link->key);
	plan_make(plan, seed);
	link->lent_bytes = 0;
	if (plan->kind == KIND_LENT) {
		check(netpath_key_create_lent(self.ctx, plan->span, &opts, &link->key, &error));
	} else {
		prepare(link->window, plan, plan->kind == KIND_READ);
		check(netpath_key_create(link->window, NETPATH_KEY_READ | NETPATH_KEY_WRITE, &opts,
					 &link->key, &error));
	}
	answer.blob_length = netpath_key_export(link->key, answer.blob, sizeof(answer.blob));
	tell(link, &answer);
}

static void serve_done(struct link *link, u64 seed)
{
	const struct plan *plan = &link->served;

	if (seed != plan->seed)
		errx(1, "a notification came after the completion of its transfer");
	if (plan->kind == KIND_READ)
		return;
	if (plan->kind != KIND_LENT)
		check_destination(plan, link->window);
	else if (link->lent_bytes != plan->bytes)
		errx(1, "%llu of %u bytes were lent before the notification", link->lent_bytes,
		     plan->bytes);
}

static void start_transfer(struct link *link, const struct message *answer)
{
	static struct netpath_desc descs[MAX_PIECES];
	const struct plan *plan = &link->own;
	struct message done = { .type = DONE, .seed = plan->seed };
	struct netpath_transfer_opts opts = carrying(&done);
	bool reads = plan->kind == KIND_READ;
	struct netpath_remote_key *key;

	check(netpath_remote_key_import(answer->blob, answer->blob_length, &key, &error));
	prepare(link->local, plan, !reads);
	for (u32 i = 0; i < plan->count; i++) {
		const struct piece *piece = &plan->pieces[i];

		descs[i] = (struct netpath_desc){ link->local, reads ? piece->to : piece->from, key,
						  reads ? piece->from : piece->to, piece->length };
	}
	opts.flags = plan->checksum ? NETPATH_TRANSFER_CHECKSUM : 0;
	link->transfer = submitted(link, (reads ? netpath_read : netpath_write)(
						 link->peer, descs, plan->count, &opts, &error));
	netpath_remote_key_free(key);

	if (plan->kind != KIND_CANCELLED && !self.doomed)
		return;
	/* Half of the time at once, so that on any machine some cancels are in time. */
	if (next_random(&self.random) % 2)
		usleep(next_random(&self.random) % 5000);
	if (self.doomed)
		raise(SIGKILL);
	netpath_cancel(link->peer, link->transfer);
}

static void take_message(struct link *link, const struct netpath_event *event)
{
	struct message message;

	if (event->notification_length != sizeof(message))
		errx(1, "a notification has %zu bytes", event->notification_length);
	memcpy(&message, event->notification, sizeof(message));
	if (message.type == REQUEST)
		serve_request(link, message.seed);
	else if (message.type == KEY)
		start_transfer(link, &message);
	else if (message.type == DONE)
		serve_done(link, message.seed);
}

static void refuse_corruption(const struct netpath_event *event)
{
	if (event->status == -EBADMSG || event->status == -EPROTO)
		errx(1, "with %s: %s", event->peer_name, event->reason);
}

static void complete(struct link *link, const struct netpath_event *event)
{
	const struct plan *plan = &link->own;
	enum kind kind = plan->kind;

	refuse_corruption(event);
	if (!link->outstanding--)
		errx(1, "transfer %lld completed twice", (long long)event->id);
	if (event->id != link->transfer)
		return;
	link->transfer = 0;
	if (event->status && (event->status != -ECANCELED || kind != KIND_CANCELLED)) {
		/* The round stays open, so it counts as a hang unless the peer is lost. */
		warnx("a transfer with %s failed: %s", event->peer_name, event->reason);
		tally.interrupted++;
		return;
	}
	if (kind == KIND_READ)
		check_destination(plan, link->local);
	/* A cancel that came too late made an ordinary write. */
	if (kind == KIND_CANCELLED && !event->status)
		kind = KIND_WRITE;
	tally.rounds[kind]++;
	link->kinds_done |= 1U << kind;
	note_round(link->started);
	link->started = 0;
	link->next_round =
		np_now() + next_random(&self.random) % (self.pause_ms + 1) * NSEC_PER_MSEC;
}

static void link_close(struct link *link, const struct netpath_event *event)
{
	refuse_corruption(event);
	if (link->outstanding)
		errx(1, "%s was lost before %u completions", event->peer_name, link->outstanding);
	warnx("lost '%s': %s", event->peer_name, event->reason);
	tally.losses++;
	netpath_key_revoke(link->key);
	netpath_peer_close(link->peer);
	check(netpath_region_destroy(link->window, &error));
	check(netpath_region_destroy(link->local, &error));
	link->peer = NULL;
}

void link_open(struct link *link, struct netpath_peer *peer)
{
	*link = (struct link){ .peer = peer };
	check(netpath_region_alloc(self.ctx, WINDOW, 0, &link->local, &error));
	check(netpath_region_alloc(self.ctx, WINDOW, 0, &link->window, &error));
}

void link_handle(struct link *link, const struct netpath_event *event)
{
	if (event->type == NETPATH_EVENT_COMPLETION)
		complete(link, event);
	else if (event->type == NETPATH_EVENT_NOTIFICATION)
		take_message(link, event);
	else if (event->type == NETPATH_EVENT_FRAGMENTS)
		check_fragments(link, event);
	else if (event->type == NETPATH_EVENT_PEER_LOST)
		link_close(link, event);
}

u64 link_tick(struct link *link, u64 now)
{
	if (link->started && now > link->started + HANG_NS)
		errx(1, "the round of kind %d with seed %llu hangs", link->own.kind,
		     link->own.seed);
	if (now >= link->next_ping) {
		tell(link, &(struct message){ .type = PING });
		link->next_ping = now + PING_NS;
	}
	if (link->started || (self.resting && link_is_warm(link)))
		return link->next_ping;
	if (now < link->next_round)
		return min_u64(link->next_round, link->next_ping);

	plan_make(&link->own, next_random(&self.random));
	link->started = now;
	tell(link, &(struct message){ .type = REQUEST, .seed = link->own.seed });
	return link->next_ping;
}

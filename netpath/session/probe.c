// SPDX-License-Identifier: MIT
/*
 * Probes: chunks that show whether DMA works, since TCP runs on where it does not.
 * A lane has one at a time. While the receiver wants them for its pool, they are random
 * bytes from host memory. After that they are what the sender's path asks for.
 */
#include <sodium.h>
#include <zlib.h>

#include "session/internal.h"

struct np_flight {
	struct np_tally tally;
	struct netpath_region *host; /* of @bytes; NULL if the path gave the source */
	u32 crc;
	bool retired;
	bool answered;
	bool intact;
	u8 bytes[];
};

/* Appends a probe of @source, or else of @length bytes of its own. */
static struct np_flight *launch(struct np_channel *channel, const struct np_segment *source,
				u32 length)
{
	struct np_flight *flight = calloc(1, sizeof(*flight) + (source ? 0 : length));
	struct np_chunk *chunk = malloc(sizeof(*chunk) + sizeof(struct np_segment));

	if (!flight || !chunk ||
	    (!source && np_region_wrap(&flight->host, flight->bytes, length, NULL))) {
		free(flight);
		free(chunk);
		return NULL;
	}
	*chunk = (struct np_chunk){
		.tally = &flight->tally, .is_probe = true, .length = length, .nr_segments = 1
	};
	chunk->segments[0] =
		source ? *source : (struct np_segment){ .region = flight->host, .length = length };
	channel->probe = flight;
	channel->session->nr_probes++;
	np_channel_append(channel, chunk);
	return flight;
}

void np_probe_free(struct np_channel *channel)
{
	if (!channel->probe)
		return;
	np_region_free(channel->probe->host);
	free(channel->probe);
	channel->probe = NULL;
	channel->session->nr_probes--;
}

bool np_probe_put(struct np_channel *channel, u8 **at)
{
	struct np_stream *stream = channel->stream;
	bool for_pool = channel->probe_wanted;
	struct np_flight *flight;
	struct netpath_error err;
	u32 length;
	u8 *start;

	if (!stream || !channel->ready || channel->probe ||
	    (!for_pool && stream->probe.state != NP_PROBE_DUE) || !np_channel_has_room(channel, 1))
		return false;
	length = for_pool ? NP_MAX_PROBE : stream->probe.source.length;
	flight = launch(channel, for_pool ? NULL : &stream->probe.source, length);
	if (!flight) {
		np_fail_nomem(&err);
		np_session_fail(channel->session, &err, true);
		return true;
	}
	if (for_pool)
		randombytes_buf(flight->bytes, length);
	else
		stream->probe.state = NP_PROBE_SENT;

	start = np_message_begin(at, NP_MSG_PROBE, 0, channel->index);
	np_put(at, length, 4);
	np_put(at, for_pool ? crc32_z(0, flight->bytes, length) : stream->probe.crc, 4);
	np_message_end(start, *at);
	return true;
}

const char *np_on_probe(struct np_session *session, struct np_message *message)
{
	u32 length = np_get(&message->body, 4);
	u32 crc = np_get(&message->body, 4);
	struct np_channel *channel;

	if (message->body.bad || message->slot >= session->nr_lanes || !length ||
	    length > NP_MAX_PROBE)
		return "it is malformed";
	channel = &session->channels[NP_RX][message->slot];
	if (!channel->ready || channel->probe || !np_channel_has_room(channel, 1))
		return "its lane is not ready for a probe";
	if (!launch(channel, NULL, length))
		return NP_NO_MEMORY;
	channel->probe->crc = crc;
	return NULL;
}

static void tell_path(struct np_channel *channel)
{
	struct np_probe *probe = &channel->stream->probe;

	probe->state = NP_PROBE_OVER;
	probe->intact = channel->probe->intact;
	probe->tally = channel->probe->tally;
	channel->session->ops->kick(channel->session, channel->stream);
}

/* The answer can overtake the kernel's word that it has let go of the source. */
static void finish_sending(struct np_channel *channel)
{
	if (!channel->probe->retired || !channel->probe->answered)
		return;
	if (!channel->probe->host)
		tell_path(channel);
	np_probe_free(channel);
	channel->session->ops->wake(channel->session);
}

void np_probe_retired(struct np_channel *channel, struct np_chunk *chunk)
{
	struct np_flight *flight = channel->probe;

	flight->retired = true;
	if (channel->direction == NP_TX) {
		finish_sending(channel);
	} else {
		flight->intact = crc32_z(0, flight->bytes, chunk->length) == flight->crc;
		if (channel->stream->proving)
			tell_path(channel);
	}
	free(chunk);
}

/* Only once the path has acted on it, since payload may follow. */
bool np_probe_put_answer(struct np_channel *channel, u8 **at)
{
	const struct np_flight *flight = channel->probe;
	u8 *start;

	if (!flight || !flight->retired || channel->stream->probe.state == NP_PROBE_OVER)
		return false;
	start = np_message_begin(at, NP_MSG_PROBED, 0, channel->index);
	np_put(at,
	       (flight->intact ? NP_PROBE_INTACT : 0) |
		       (channel->stream->proving ? NP_WANTS_PROBE : 0),
	       1);
	np_message_end(start, *at);
	np_probe_free(channel);
	return true;
}

const char *np_on_probed(struct np_session *session, struct np_message *message)
{
	u8 answer = np_get(&message->body, 1);
	struct np_channel *channel;

	if (message->body.bad || message->slot >= session->nr_lanes)
		return "it is malformed";
	channel = &session->channels[NP_TX][message->slot];
	if (!channel->probe || channel->probe->answered)
		return "no probe was waiting for an answer";
	channel->probe_wanted &= !!(answer & NP_WANTS_PROBE);
	channel->probe->answered = true;
	channel->probe->intact = answer & NP_PROBE_INTACT;
	finish_sending(channel);
	return NULL;
}

// SPDX-License-Identifier: MIT
/*
 * Probes: chunks that show whether DMA works, since TCP runs on where it does not.
 * A lane has one at a time. Those for the receiver's pool, or for a lane that was lost, are
 * random bytes from host memory. After that they are what the sender's path asks for.
 */
#include <sodium.h>
#include <zlib.h>

#include "session/internal.h"

struct np_flight {
	struct np_result result;
	struct netpath_region *host; /* of @bytes; NULL if the path gave the source */
	u32 crc;
	u32 devmem_bytes;
	bool retired;
	bool answered;
	bool intact;
	u8 bytes[];
};

/* Commits a probe of @source, or else of @length bytes of its own. */
static struct np_flight *launch(struct np_session_lane *lane, const struct np_segment *source,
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
		.result = &flight->result, .is_probe = true, .length = length, .nr_segments = 1
	};
	chunk->segments[0] =
		source ? *source : (struct np_segment){ .region = flight->host, .length = length };
	lane->probe = flight;
	lane->session->nr_probes++;
	if (!source && lane->direction == NP_TX)
		randombytes_buf(flight->bytes, length);
	np_session_lane_commit(lane, chunk);
	return flight;
}

void np_probe_free(struct np_session_lane *lane)
{
	if (!lane->probe)
		return;
	np_region_free(lane->probe->host);
	free(lane->probe);
	lane->probe = NULL;
	lane->session->nr_probes--;
}

bool np_probe_put(struct np_session_lane *lane, u8 **at)
{
	struct np_stream *stream = lane->stream;
	bool from_host = lane->probe_wanted;
	struct np_flight *flight;
	struct netpath_error err;
	u32 length;
	u8 *start;

	if (!stream || !lane->ready || lane->probe ||
	    (!from_host && stream->probe.state != NP_PROBE_DUE) ||
	    !np_session_lane_has_room(lane, 1))
		return false;
	length = from_host ? NP_MAX_PROBE : stream->probe.source.length;
	flight = launch(lane, from_host ? NULL : &stream->probe.source, length);
	if (!flight) {
		np_fail_nomem(&err);
		np_session_fail(lane->session, &err, true);
		return true;
	}
	if (!from_host)
		stream->probe.state = NP_PROBE_SENT;

	start = np_message_begin(at, NP_MSG_PROBE, 0, lane->index);
	np_put(at, length, 4);
	np_put(at, from_host ? crc32_z(0, flight->bytes, length) : stream->probe.crc, 4);
	np_message_end(start, *at);
	return true;
}

const char *np_on_probe(struct np_session *session, struct np_message *message)
{
	u32 length = np_get(&message->body, 4);
	u32 crc = np_get(&message->body, 4);
	struct np_session_lane *lane;

	lane = np_message_lane(session, message, NP_RX);
	if (!lane || !length || length > NP_MAX_PROBE)
		return "it is malformed";
	if (lane->closing)
		return NULL;
	if (!lane->ready || lane->probe || !np_session_lane_has_room(lane, 1))
		return "its lane is not ready for a probe";
	if (!launch(lane, NULL, length))
		return NP_NO_MEMORY;
	lane->probe->crc = crc;
	return NULL;
}

static void tell_path(struct np_session_lane *lane)
{
	struct np_probe *probe = &lane->stream->probe;

	probe->intact = lane->probe->intact;
	probe->devmem_bytes = lane->probe->devmem_bytes;
	probe->state = NP_PROBE_OVER;
	lane->session->ops->kick(lane->session, lane->stream);
}

/* The answer can overtake the kernel's word that it has let go of the source. */
static void finish_sending(struct np_session_lane *lane)
{
	if (!lane->probe->retired || !lane->probe->answered)
		return;
	if (!lane->probe->host)
		tell_path(lane);
	np_probe_free(lane);
	lane->session->ops->wake(lane->session);
}

void np_probe_retired(struct np_session_lane *lane, struct np_chunk *chunk)
{
	struct np_flight *flight = lane->probe;

	lane->weight_finished += NP_CHUNK_WEIGHT(chunk->nr_segments);
	flight->retired = true;
	flight->devmem_bytes = chunk->devmem_bytes;
	if (lane->direction == NP_TX) {
		finish_sending(lane);
	} else {
		flight->intact = crc32_z(0, flight->bytes, chunk->length) == flight->crc;
		if (lane->stream->report.proving)
			tell_path(lane);
	}
	free(chunk);
}

/* Only once the path has acted on it, since payload may follow. */
bool np_probe_put_answer(struct np_session_lane *lane, u8 **at)
{
	const struct np_flight *flight = lane->probe;
	u8 *start;

	if (!flight || !flight->retired || lane->stream->probe.state == NP_PROBE_OVER)
		return false;
	start = np_message_begin(at, NP_MSG_PROBED, 0, lane->index);
	np_put(at,
	       (flight->intact ? NP_PROBE_INTACT : 0) |
		       (lane->stream->report.proving ? NP_WANTS_PROBE : 0),
	       1);
	np_message_end(start, *at);
	np_probe_free(lane);
	return true;
}

const char *np_on_probed(struct np_session *session, struct np_message *message)
{
	u8 answer = np_get(&message->body, 1);
	struct np_session_lane *lane;

	lane = np_message_lane(session, message, NP_TX);
	if (!lane)
		return "it is malformed";
	if (lane->closing)
		return NULL;
	if (!lane->probe || lane->probe->answered)
		return "no probe was waiting for an answer";
	lane->probe_wanted &= !!(answer & NP_WANTS_PROBE);
	lane->probe->answered = true;
	lane->probe->intact = answer & NP_PROBE_INTACT;
	finish_sending(lane);
	return NULL;
}

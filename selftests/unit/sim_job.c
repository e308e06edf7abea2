// SPDX-License-Identifier: MIT
#include <sodium.h>

#include "unit/sim_job.h"

#define POISON 0xdd

/* A prime, so that bytes which land at a wrong offset differ. */
#define PATTERN_BYTES 65521

static const u8 *pattern_at(const struct sim_job *job, u64 offset, u64 *length)
{
	static const u8 seed[randombytes_SEEDBYTES];
	static u8 pattern[PATTERN_BYTES];
	static bool made;

	if (!made)
		randombytes_buf_deterministic(pattern, sizeof(pattern), seed);
	made = true;
	offset = (offset + job->id * 251ULL) % PATTERN_BYTES;
	*length = min_u64(*length, PATTERN_BYTES - offset);
	return pattern + offset;
}

/* Whether one end's memory has the payload, after putting it there if @fill. */
static bool holds_payload(const struct sim_job *job, bool remote, bool fill)
{
	for (size_t i = 0; i < job->transfer.nr_ranges; i++) {
		const struct np_range *range = &job->ranges[i];
		u8 *bytes = remote ? job->remote.bytes + range->remote_offset :
				     job->local.bytes + range->local_offset;

		for (u64 done = 0, length; done < range->length; done += length) {
			const u8 *pattern;

			length = range->length - done;
			pattern = pattern_at(job, range->local_offset + done, &length);
			if (fill)
				memcpy(bytes + done, pattern, length);
			else if (memcmp(bytes + done, pattern, length) != 0)
				return false;
		}
	}
	return true;
}

static bool has_landed(const struct sim_job *job)
{
	bool remote = job->spec.kind != NP_READ;

	if ((remote ? &job->remote : &job->local)->poisoned)
		return job->had_landed;
	return holds_payload(job, remote, false);
}

static void poison(struct sim_job *job, struct sim_memory *memory)
{
	if (memory->poisoned)
		return;
	job->had_landed = has_landed(job);
	memory->poisoned = true;
	memset(memory->bytes, POISON, job->spec.length);
}

static void memory_init(struct sim_memory *memory, u64 length)
{
	memory->bytes = sim_alloc(length);
	sim_check(!np_region_wrap(&memory->region, memory->bytes, length ?: 1, NULL), "no region");
}

static void memory_free(struct sim_job *job, struct sim_memory *memory, const char *name)
{
	const u8 *bytes = memory->bytes;
	u64 length = job->spec.length;

	if (memory->poisoned && length)
		sim_check(*bytes == POISON && !memcmp(bytes, bytes + 1, length - 1),
			  "transfer %u wrote to its %s memory too late", job->id, name);
	np_region_free(memory->region);
	free(memory->bytes);
}

static void make_key(struct sim_job *job)
{
	const struct sim_job_spec *spec = &job->spec;
	bool reads = (spec->kind == NP_READ) != (spec->refusal == -EACCES);
	struct sim_end *owner = job->end->peer;

	job->key = sim_alloc(sizeof(*job->key) + sizeof(struct netpath_range));
	*job->key = (struct netpath_key){
		.user_data = (uintptr_t)job->remote.bytes,
		.rights = reads ? NETPATH_KEY_READ : NETPATH_KEY_WRITE,
		.region = spec->lent ? NULL : job->remote.region,
		.length = spec->length - (spec->refusal == -ERANGE),
		.only_peer = owner->session.id + (spec->refusal == -ENOKEY),
	};
	np_key_set_ranges(job->key, &(struct netpath_range){ 0, job->key->length }, 1);
	sim_check(!np_keys_add(&owner->node->keys, job->key), "no key");
	job->key->references++;
}

/* The ranges lie in reverse order at the target, so that no two of them join up. */
static void make_ranges(struct sim_job *job)
{
	const struct sim_job_spec *spec = &job->spec;
	size_t capacity = 0, count = 0;

	for (u64 offset = 0, length; offset < spec->length; offset += length) {
		length = spec->length - offset;
		if (spec->max_range)
			length = min_u64(length, sim_size(spec->max_range));
		job->ranges = np_grow(job->ranges, &capacity, count + 1, sizeof(*job->ranges));
		sim_check(job->ranges, "out of memory");
		job->ranges[count++] = (struct np_range){ job->local.region, offset, job->key->id,
							  spec->length - offset - length, length };
	}
	job->transfer.ranges = job->ranges;
	job->transfer.nr_ranges = count;
}

struct sim_job *sim_submit(struct sim_end *end, struct sim_job_spec spec)
{
	struct sim_job *job = sim_alloc(sizeof(*job));
	struct np_transfer *transfer = &job->transfer;

	job->spec = spec;
	job->end = end;
	job->id = ++end->nr_jobs;
	memory_init(&job->local, spec.length);
	memory_init(&job->remote, spec.length);
	make_key(job);
	make_ranges(job);
	holds_payload(job, spec.kind == NP_READ, true);
	/* The destination of a transfer that has no right to it must stay as it is. */
	if (spec.refusal == -ENOKEY || (spec.refusal == -EACCES && spec.kind == NP_WRITE))
		poison(job, &job->remote);
	if (spec.notification_length) {
		job->notification = sim_alloc(spec.notification_length);
		memset(job->notification, (u8)job->id, spec.notification_length);
		memcpy(job->notification, &job->id, sizeof(job->id));
	}

	transfer->kind = spec.kind;
	transfer->length = spec.length;
	transfer->checksummed = spec.checksummed;
	transfer->timeout_ms = spec.timeout_ms;
	transfer->notification = job->notification;
	transfer->notification_length = spec.notification_length;
	transfer->fits_inline = spec.may_inline && spec.kind == NP_WRITE && !spec.lent &&
				!spec.checksummed && spec.length && spec.length <= NP_MAX_INLINE &&
				transfer->nr_ranges <= NP_MAX_CHUNK_RANGES;
	list_add_tail(&job->node, &end->jobs);
	end->nr_unfinished++;
	np_session_submit(&end->session, transfer);
	return job;
}

void sim_job_cancel(struct sim_job *job)
{
	if (job->completed)
		return;
	job->cancelled = true;
	np_session_cancel(&job->end->session, &job->transfer);
}

void sim_job_revoke(struct sim_job *job)
{
	struct sim_end *owner = job->end->peer;

	if (job->key->revoked)
		return;
	np_keys_revoke(&owner->node->keys, job->key);
	for (int direction = NP_TX; direction <= NP_RX; direction++)
		for (u32 i = 0; i < owner->link->nr_lanes; i++)
			sim_lane_barrier(&owner->lanes[direction][i]);
	poison(job, &job->remote);
	np_key_put(job->key);
}

void sim_job_expire(struct sim_job *job)
{
	job->key->expires = 1;
}

static bool deserves(const struct sim_job *job, int status)
{
	const struct sim_job_spec *spec = &job->spec;
	const struct np_session *session = &job->end->session;

	if ((session->over && status == session->error.code) || status == spec->refusal)
		return true;
	switch (status) {
	case -ECANCELED:
		return job->cancelled;
	case -ENOKEY:
	case -EKEYREVOKED:
		return job->key->revoked;
	case -EKEYEXPIRED:
		return job->key->expires;
	case -EBADMSG:
		return spec->checksummed && job->end->link->noisy;
	case -EOPNOTSUPP:
		return spec->checksummed && spec->lent;
	default:
		return false;
	}
}

static void check_outcome(struct sim_job *job, int status)
{
	sim_check(deserves(job, status), "transfer %u ended with %d for no reason", job->id,
		  status);
	if (!status) {
		sim_check(has_landed(job), "transfer %u succeeded with wrong bytes", job->id);
		sim_check(job->transfer.op.result.bytes == job->spec.length,
			  "transfer %u miscounted its bytes", job->id);
		sim_check(job->notified == !!job->notification,
			  "transfer %u succeeded without its notification", job->id);
	}
	/* Without an answer, the target may still be at work. */
	if (!job->transfer.answered)
		return;
	sim_check(!status || !job->notified, "transfer %u failed with %d, yet it notified", job->id,
		  status);
	poison(job, &job->remote);
}

void sim_job_completed(struct sim_job *job, int status)
{
	sim_check(!job->completed, "transfer %u completed twice", job->id);
	job->completed = true;
	job->status = status;
	job->end->nr_unfinished--;
	if (!job->end->link->forged)
		check_outcome(job, status);
	poison(job, &job->local);
}

static struct sim_job *find_notifier(struct sim_end *initiator, const void *bytes, size_t length)
{
	struct sim_job *job;

	list_for_each_entry(job, &initiator->jobs, node)
		if (length && job->spec.notification_length == length &&
		    !memcmp(job->notification, bytes, length))
			return job;
	sim_fail("a notification arrived that nobody sent");
}

void sim_job_notified(struct sim_end *initiator, const void *bytes, size_t length, u64 moved)
{
	struct sim_job *job = find_notifier(initiator, bytes, length);

	sim_check(!job->notified, "transfer %u notified twice", job->id);
	sim_check(!job->completed || !job->transfer.answered, "transfer %u notified too late",
		  job->id);
	sim_check(has_landed(job) && moved == job->spec.length,
		  "the notification of transfer %u overtook its data", job->id);
	job->notified = true;
	poison(job, &job->remote);
	if (job->spec.kind != NP_NOTIFY)
		return;
	sim_check(job->id > initiator->last_notified, "notification %u is out of order", job->id);
	initiator->last_notified = job->id;
}

void sim_job_free(struct sim_job *job)
{
	sim_check(job->completed, "transfer %u never completed", job->id);
	sim_check(job->key->references == 1 + !job->key->revoked,
		  "the key of transfer %u is still held", job->id);
	if (!job->key->revoked)
		np_keys_revoke(&job->end->peer->node->keys, job->key);
	free(job->key);
	memory_free(job, &job->local, "local");
	memory_free(job, &job->remote, "remote");
	free(job->notification);
	free(job->ranges);
	free(job);
}

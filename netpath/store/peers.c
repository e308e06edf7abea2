// SPDX-License-Identifier: MIT
/*
 * Keeping a block that was replaced or deleted from coming back with a server that was away.
 *
 * Servers never talk to each other. A client starts each call by telling all of them its view:
 * which ones it is using. So each learns of its peers, and remembers them on disk. A client
 * removes a key from all servers of its view, and each of those notes the key for the peers that
 * the view lacks. Once a view has such a peer again, the answer says so. The client then carries
 * the notes over, and repeats its call.
 *
 * That needs one of the note takers to be there. So removing takes half of the servers, and a
 * server that comes back hides its old blocks until it is in a view of more than half. It knows
 * that it was away if it was restarted, if it has stood still, or if a client says so.
 */
#include "base/thread.h"
#include "store/volume.h"

#define TICK_MS	 200
#define PAUSE_MS 1000

#define MAX_NOTES (256 * KiB)
/* A device has room for one note in so many bytes of its catalog's area. */
#define AREA_FOR_NOTE 2048

static void tick(struct np_volume *volume)
{
	u64 now = np_boot_ms(), last = volume->watch.last_tick;

	if ((last && now > last + PAUSE_MS) || np_volume_stalled_ms(volume) > PAUSE_MS)
		volume->watch.paused = true;
	volume->watch.last_tick = now;
}

static void *watch_for_pauses(void *data)
{
	struct np_volume *volume = data;

	pthread_setname_np(pthread_self(), "netpath-watch");
	pthread_mutex_lock(&volume->watch.lock);
	while (volume->watch.running) {
		struct timespec until = np_timespec(np_now() + TICK_MS * NSEC_PER_MSEC);

		tick(volume);
		pthread_cond_timedwait(&volume->watch.stop, &volume->watch.lock, &until);
	}
	pthread_mutex_unlock(&volume->watch.lock);
	return NULL;
}

/* Without the thread, every quiet second counts as a pause. */
static bool has_paused(struct np_volume *volume)
{
	bool paused;

	pthread_mutex_lock(&volume->watch.lock);
	if (!volume->watch.running)
		volume->watch.running =
			!np_thread_start(&volume->watch.thread, watch_for_pauses, volume, NULL);
	tick(volume);
	paused = volume->watch.paused;
	volume->watch.paused = false;
	pthread_mutex_unlock(&volume->watch.lock);
	return paused;
}

void np_peers_stop(struct np_volume *volume)
{
	bool running;

	pthread_mutex_lock(&volume->watch.lock);
	running = volume->watch.running;
	volume->watch.running = false;
	pthread_cond_signal(&volume->watch.stop);
	pthread_mutex_unlock(&volume->watch.lock);
	if (running)
		pthread_join(volume->watch.thread, NULL);
}

static bool is_member(const struct np_caller *caller, u64 id)
{
	for (u32 i = 0; i < caller->nr_members; i++)
		if (caller->members[i] == id)
			return true;
	return false;
}

static void add_note(struct np_volume *volume, u64 id, const struct np_note *note)
{
	np_notes_add(&volume->notes, id, note);
	np_catalog_note(&volume->catalog, NP_CHANGE_NOTE, id, note);
}

static void remove_note(struct np_volume *volume, u64 id, const struct np_note *note, u64 serial)
{
	if (np_notes_remove(&volume->notes, id, note, serial))
		np_catalog_note(&volume->catalog, NP_CHANGE_UNNOTE, id, note);
}

static bool is_stranger(struct np_volume *volume, u64 id)
{
	return id == volume->id ? !volume->notes.self : !np_notes_peer(&volume->notes, id);
}

/* The id goes to disk only now, so that copies of a store that was never in a cluster differ. */
static void remember(struct np_volume *volume, const struct np_caller *caller)
{
	struct np_notes *notes = &volume->notes;
	const struct np_note met = { NP_NOTE_MET };

	if (np_volume_begin_write(volume, NULL))
		return;
	np_tables_lock(&volume->index.tables);
	for (u32 i = 0, oldest = 0; i < caller->nr_members; i++) {
		u64 id = caller->members[i];

		if (!is_stranger(volume, id))
			continue;
		while (notes->nr_peers == NP_MAX_PEERS && oldest < NP_MAX_PEERS &&
		       is_member(caller, notes->peers[oldest].id))
			oldest++;
		if (notes->nr_peers == NP_MAX_PEERS && oldest < NP_MAX_PEERS)
			remove_note(volume, notes->peers[oldest].id, &met, UINT64_MAX);
		add_note(volume, id, id == volume->id ? &(struct np_note){ NP_NOTE_SELF } : &met);
	}
	/* On a full disk, the next commit that succeeds has them. */
	if (!np_tables_unlock(&volume->index.tables, NULL))
		np_room_commit(volume, NULL);
	np_volume_end_write(volume);
}

void np_peers_meet(struct np_volume *volume, const struct np_view *view, u32 flags,
		   struct np_caller *caller, struct np_view_answer *answer)
{
	struct np_notes *notes = &volume->notes;
	u32 nr_absent, present = view->nr_members;
	bool any_stranger = false, was_away;

	*caller = (struct np_caller){ .nr_members = present, .members = view->members };
	np_tables_lock(&volume->index.tables);
	*answer = (struct np_view_answer){ volume->id, volume->instance,
					   np_volume_stalled_ms(volume) };
	nr_absent = notes->nr_peers;
	for (u32 i = 0; i < present; i++) {
		const struct np_store_peer *peer = np_notes_peer(notes, view->members[i]);

		any_stranger |= is_stranger(volume, view->members[i]);
		nr_absent -= peer && nr_absent;
		if (peer && peer->nr_notes)
			answer->behind[answer->nr_behind++] = peer->id;
	}
	/* An address may be one more of a member's, and a peer may have left for good. */
	nr_absent = min_u64(nr_absent, view->nr_silent);
	caller->outvoted = present < nr_absent;
	was_away = (present > 1 || notes->nr_peers) &&
		   (has_paused(volume) || flags & NP_VIEW_RETURNED);
	if (was_away)
		volume->doubted = volume->index.insertions;
	if (present && present <= nr_absent)
		caller->hidden = volume->doubted;
	else if ((flags & NP_VIEW_CONFIRMED && !was_away) || !notes->nr_peers)
		volume->doubted = 0;
	answer->wants_confirmation = volume->doubted && present > max_u64(nr_absent, 1);
	np_tables_unlock(&volume->index.tables, NULL);
	if (any_stranger && present > 1)
		remember(volume, caller);
}

int np_peers_check_quorum(const struct np_caller *caller, struct netpath_error *err)
{
	if (!caller || !caller->outvoted)
		return 0;
	return np_fail(
		err, -EHOSTDOWN,
		"more than half of the store's servers do not answer, so a block that is replaced or deleted now could come back; start them, take them off the list, or put only absent blocks (replace=False)");
}

/* With too many notes, the peer that has most will have to start empty. */
static void limit_notes(struct np_volume *volume)
{
	u64 limit = volume->data->is_device ? volume->data_start / AREA_FOR_NOTE : MAX_NOTES;
	struct np_notes *notes = &volume->notes;
	struct np_store_peer *most = notes->peers;

	if (notes->count < min_u64(limit, MAX_NOTES))
		return;
	for (u32 i = 1; i < notes->nr_peers; i++)
		if (notes->peers[i].nr_notes > most->nr_notes)
			most = &notes->peers[i];
	add_note(volume, most->id, &(struct np_note){ NP_NOTE_ALL });
}

void np_peers_note(struct np_volume *volume, const struct np_caller *caller, enum np_note_kind kind,
		   const struct netpath_store_key *key)
{
	for (u32 i = 0; caller && i < volume->notes.nr_peers; i++) {
		const struct np_store_peer *peer = &volume->notes.peers[i];

		if (is_member(caller, peer->id))
			continue;
		/* That is on disk already. But a client that has fetched it must not clear it. */
		if (peer->missed_all) {
			np_notes_add(&volume->notes, peer->id, &(struct np_note){ NP_NOTE_ALL });
			continue;
		}
		add_note(volume, peer->id, &(struct np_note){ kind, *key });
		limit_notes(volume);
	}
}

size_t np_peers_list_notes(struct np_volume *volume, u64 id, struct np_note *notes, u64 *serial)
{
	struct np_note note = { NP_NOTE_MET };
	size_t count = 0;
	u64 peer = id;

	np_tables_lock(&volume->index.tables);
	while (count < NP_BATCH_BLOCKS && np_notes_next(&volume->notes, &peer, &note) && peer == id)
		notes[count++] = note;
	*serial = volume->notes.serial;
	np_tables_unlock(&volume->index.tables, NULL);
	return count;
}

int np_peers_clear_notes(struct np_volume *volume, u64 id, const struct np_note *notes,
			 size_t count, u64 serial, struct netpath_error *err)
{
	int ret = np_volume_begin_write(volume, err);

	if (ret)
		return ret;
	np_tables_lock(&volume->index.tables);
	for (size_t i = 0; i < count; i++)
		if (notes[i].kind >= NP_NOTE_ALL)
			remove_note(volume, id, &notes[i], serial);
	ret = np_tables_unlock(&volume->index.tables, err) ?: np_room_commit(volume, err);
	np_volume_end_write(volume);
	return ret;
}

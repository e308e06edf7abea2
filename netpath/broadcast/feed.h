/* SPDX-License-Identifier: MIT */
/* The ranges that a subscriber takes of one offer, cut into the chunks that it reads and relays. */
#ifndef NP_BROADCAST_FEED_H
#define NP_BROADCAST_FEED_H

#include "broadcast/protocol.h"

#define NP_CHUNK_PICKS 4096

struct np_feed_chunk {
	size_t first; /* of its picks */
	u32 count;
	u32 bytes;
	u64 checksum;
	bool landed;
};

/* Starts out zeroed. */
struct np_feed {
	u64 id; /* a hash of all that two subscribers must agree on to relay; 0 for no feed */
	struct netpath_pick *picks;
	size_t nr_picks;
	struct np_feed_chunk *chunks;
	size_t nr_chunks;
	size_t nr_ready; /* those that have landed, and have their checksum */
	u32 chunk_bytes; /* the most that one has */
	bool on_host; /* all of it goes to ordinary memory */
};

/* The picks must fit the regions. Free the feed even if this fails, as with the next. */
int np_feed_init(struct np_feed *feed, const struct netpath_pick *picks, size_t count,
		 struct netpath_region *const *regions, struct netpath_error *err);
/* What @whole takes from the pages of @sources that have a bit in @changed. */
int np_feed_init_delta(struct np_feed *feed, const struct np_feed *whole,
		       const struct np_remote_keyring *sources, const u8 *changed,
		       struct netpath_error *err);
void np_feed_free(struct np_feed *feed);

/* Of what the regions now hold in the place of a chunk. */
int np_feed_checksum(const struct np_feed *feed, size_t chunk,
		     struct netpath_region *const *regions, u64 *checksum,
		     struct netpath_error *err);
/* 1 if they give each chunk the checksum that it has, else 0; or an error. */
int np_feed_is_held(const struct np_feed *feed, struct netpath_region *const *regions,
		    struct netpath_error *err);

#endif

/* SPDX-License-Identifier: MIT */
/*
 * What the random tester holds, and the moves that it makes. Each move builds a
 * call that should work, and sometimes spoils it. Names are not forgotten when
 * their object goes, so that stale ones get used too.
 */
#ifndef RANDOM_WORLD_H
#define RANDOM_WORLD_H

#include "debug/dice.h"
#include "debug/end.h"
#include "nic/netlink.h"
#include "tally.h"

#define MAX_ENTRIES 20

struct device {
	int fd;
	struct buffer plain; /* host memory, which every command can use */
	struct buffer buffers[6];
};

struct window {
	u32 rkey;
	u64 offset, length;
};

struct endpoint {
	u32 id;
	bool open;
	struct endpoint *peer;
	struct window windows[2];
};

struct channel {
	bool open;
	/* Another thread rewrites its rings, so its ledger means nothing. */
	bool rewritten;
	struct device *device;
	struct device orphaned; /* its handles, once the descriptor is closed */
	struct ledger ledger;
	struct endpoint listener, connections[2];
};

extern struct device devices[2];
extern struct channel channels[4];
/* A window of the bystander's, on a connection that is not ours. */
extern u32 foreign_rkey;

/* buffers.c */
void devices_open(void);
void devices_close(void);
/* Choose a buffer and an offset for @length bytes, which shrinks to fit. */
void pick_range(const struct device *device, u32 *handle, __u64 *offset, __u64 *length);
void move_info(void);
void move_unknown_ioctl(void);
void move_create(void);
void move_destroy(void);
void move_export(void);
void move_import(void);
void move_revoke(void);
void move_sync(void);
void move_copy(void);
void move_reopen(void);

/* mappings.c */
void map_something(enum call_kind kind, int fd, u64 size, u64 offset);
void mappings_close(void);
void move_use_mapping(void);

/* channels.c */
/* An open channel, or NULL if one had to be made and that failed. */
struct channel *pick_channel(void);
void channel_orphan(struct channel *channel);
void channel_offer(struct channel *channel, struct dmaplane_sqe *entries, u32 count);
void channel_reap(struct channel *channel, int ms);
void channels_close(void);
void move_local_command(void);
void move_reap(void);
void move_wake(void);
void move_map_channel(void);
void move_close_channel(void);

/* endpoints.c */
void endpoints_note(struct channel *channel, const struct completion *done);
void endpoints_close(struct channel *channel);
void move_connect(void);
void move_rdma_command(void);
void move_query(void);
void move_hang_up(void);

/* listings.c */
void listings_open(struct np_netlink *nl);
/* Dump one kind of object. Any thread may, on a socket of its own. */
void list_something(struct np_netlink *nl);
void move_ask(void);

/* rewriter.c */
void rewriter_start(void);
void rewriter_stop(void);
/* Give it the rings of a channel, or with NULL take them back. */
void rewriter_set(const struct np_ring *ring);

#endif

/* SPDX-License-Identifier: MIT */
/* A model of Google's gVNIC. Documentation/testing.rst says what it guesses. */
#ifndef GVE_H
#define GVE_H

#include "layout.h"
#include "model.h"

#define MAX_QUEUES     8
#define DEFAULT_QUEUES 4
#define MIN_RING       256
#define DEFAULT_RING   1024
#define MAX_RING       4096
#define DEFAULT_MTU    1460
#define MAX_MTU	       8896
#define BUFFER_SIZE    4096
#define HEADER_SIZE    128
#define RSS_TABLE_SIZE 128
#define MAX_RULES      1024
#define SPEED_MBPS     200000

/* One vector for each queue in each direction, and then one for the device's status. */
#define QUEUE_VECTORS (2 * MAX_QUEUES)
#define STATUS_VECTOR QUEUE_VECTORS

/* The device numbers its doorbells as it likes, and tells the driver. */
enum {
	FIRST_IRQ_DOORBELL = 0,
	FIRST_TX_DOORBELL = FIRST_IRQ_DOORBELL + QUEUE_VECTORS,
	FIRST_RX_DOORBELL = FIRST_TX_DOORBELL + MAX_QUEUES,
	DOORBELLS = FIRST_RX_DOORBELL + MAX_QUEUES,
};

/* The device works at @head. */
struct ring {
	u64 address;
	u32 size, head;
	bool odd_lap;
};

struct queue {
	bool exists;
	struct ring descriptors, completions;
	u32 tail, vector;

	/* For receiving. Headers are split off unless @header_size is 0. */
	u32 buffer_size, header_size;
	bool rsc;
};

/* A queue's vector disables itself when it fires, and keeps what comes until it is enabled. */
struct vector {
	bool enabled, pending;
};

struct steering {
	bool rss_configured;
	u16 hash_types;
	u8 key[RSS_KEY_SIZE];
	u32 table[RSS_TABLE_SIZE];
	u32 rule_count;
	bool occupied[MAX_RULES];
	struct rule rules[MAX_RULES];
};

/* The TCP packet that is being coalesced, if @queue is set. */
struct coalescing {
	struct queue *queue;
	struct packet packet;
	u32 segment_len, hash;
	u8 data[MAX_FRAME];
};

/* A reset clears all of it. */
struct gve {
	struct registers registers;
	bool running, broken, has_resources;
	struct vector vectors[QUEUE_VECTORS];
	struct queue tx[MAX_QUEUES], rx[MAX_QUEUES];
	struct steering steering;
	struct coalescing coalescing;
};

/* The address of the entry at the head, which then moves on. */
static inline u64 ring_take(struct ring *ring, size_t entry_size)
{
	u64 address = ring->address + ring->head * entry_size;

	if (++ring->head == ring->size) {
		ring->head = 0;
		ring->odd_lap = !ring->odd_lap;
	}
	return address;
}

/* What marks a completion as new: the driver starts with a ring of zeros. */
static inline bool ring_generation(const struct ring *ring)
{
	return !ring->odd_lap;
}

void gve_admin_run(struct device *dev);

void gve_steering_reset(struct gve *gve);
void gve_rss_spread(struct gve *gve);
enum status gve_rss_configure(struct device *dev, const struct configure_rss *command);
enum status gve_rss_query(struct device *dev, u64 address, u64 room);
enum status gve_rule_configure(struct device *dev, const struct configure_rule *command);
enum status gve_rules_query(struct device *dev, const struct query_rules *command);
u32 gve_steer(const struct gve *gve, const struct packet *packet, u32 *hash);

void gve_transmit(struct device *dev, struct queue *queue);

enum status gve_packet_types(struct device *dev, u64 address, u64 room);
void gve_receive(struct device *dev, const struct packet *packet);
void gve_end_coalescing(struct device *dev);

#endif

/* SPDX-License-Identifier: MIT */
/* A server or a client of version 1, which plays its role of a scene and requires the other. */
#ifndef OLD_SERVICE_H
#define OLD_SERVICE_H

#include "abi/recording.h"

#define WINDOW_START 64 /* where a primary writes its pages */

struct old_service {
	const char *scene;
	enum role role;
	char address[32];
	size_t page_bytes; /* at the start of its region, which it writes before PAGES */
	struct netpath_ctx *ctx;
	struct netpath_peer *peer;
	struct netpath_region *region;
	struct netpath_key *key; /* stands in for every grant that it gives */
	struct netpath_remote_key *grant; /* the last that it got */
	size_t inbox_length;
	u8 inbox[LINE_BYTES];
};

struct netpath_ctx *open_context(void);

void old_service_open(struct old_service *old);
void old_service_close(struct old_service *old);
void old_service_listen(struct old_service *old);
void old_service_connect(struct old_service *old, int port);
void old_service_play(struct old_service *old);

/* Fill its region, and require what is there. */
void old_service_put(struct old_service *old, u64 offset, const void *bytes, size_t length);
void old_service_expect(struct old_service *old, u64 offset, const void *bytes, size_t length);

#endif

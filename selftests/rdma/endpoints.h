/* SPDX-License-Identifier: MIT */
/*
 * The two ends of the engine's tests: each a descriptor, a channel and a buffer,
 * in namespace a or b. Calls that can fail return a negative errno.
 */
#ifndef RDMA_SELFTESTS_ENDPOINTS_H
#define RDMA_SELFTESTS_ENDPOINTS_H

#include <dmaplane_rdma.h>

#include "dmaplane/channel_util.h"

#define ADDRESS_A "192.0.2.1"
#define ADDRESS_B "192.0.2.2"

struct host {
	const char *namespace;
	int fd;
	struct np_ring ring;
	struct buffer buf;
	uint8_t *mem;
	uint32_t endpoint; /* the one opened last */
};

/* An entry for @host's endpoint. */
#define RDMA(host, op, ...) SQE(RDMA_##op, .endpoint = (host)->endpoint, __VA_ARGS__)

/* Put Soft-RoCE on the simnic pair until this process, not a child of it, exits. */
void soft_roce_start(void);
int enter_namespace(const char *name);
struct dmaplane_rdma_addr rdma_address(const char *text, uint16_t port);

int host_open(struct host *host, const char *namespace, size_t size, uint32_t entries);
void host_close(struct host *host);

/* Open an endpoint in the host's namespace, and make it host->endpoint. */
int endpoint_open(struct host *host, struct dmaplane_rdma_open *args);
int endpoint_close(struct host *host, uint32_t endpoint);
struct dmaplane_rdma_query endpoint_query(struct host *host);
int endpoint_wait(struct host *host, enum dmaplane_rdma_state state);

/* Connect @client to @server at @address. @args has the settings of both. */
int hosts_connect(struct host *client, struct host *server, const char *address,
		  struct dmaplane_rdma_open args);

/* Returns the rkey of a new window on the host's buffer. */
int64_t window_open(struct host *host, uint64_t offset, uint64_t length, uint32_t rights);

#endif

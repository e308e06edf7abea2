// SPDX-License-Identifier: MIT
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "endpoints.h"

static void soft_roce_stop(void)
{
	if (system("selftests/vm/rdma-setup off"))
		_exit(1);
}

void soft_roce_start(void)
{
	if (system("selftests/vm/rdma-setup"))
		exit(1);
	at_own_exit(soft_roce_stop);
}

int enter_namespace(const char *name)
{
	char path[64];
	int fd, ret;

	snprintf(path, sizeof(path), "/run/netns/%s", name);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	ret = setns(fd, CLONE_NEWNET) ? -errno : 0;
	close(fd);
	return ret;
}

struct dmaplane_rdma_addr rdma_address(const char *text, uint16_t port)
{
	struct dmaplane_rdma_addr address = { strchr(text, ':') ? AF_INET6 : AF_INET, port };

	inet_pton(address.family, text, address.addr);
	return address;
}

int host_open(struct host *host, const char *namespace, size_t size, uint32_t entries)
{
	int ret;

	*host = (struct host){ .namespace = namespace, .fd = device_open() };
	if (host->fd < 0)
		return host->fd;
	ret = channel_open(&host->ring, host->fd, entries, entries) ?:
		      buffer_create(host->fd, DMAPLANE_MEM_HOST, size, 0, &host->buf);
	if (ret)
		return ret;
	host->mem = buffer_map(&host->buf);
	return host->mem ? 0 : -errno;
}

void host_close(struct host *host)
{
	np_ring_close(&host->ring);
	munmap(host->mem, host->buf.size);
	close(host->fd);
}

int endpoint_open(struct host *host, struct dmaplane_rdma_open *args)
{
	int ret = enter_namespace(host->namespace) ?:
			  call(host->ring.fd, DMAPLANE_IOC_RDMA_OPEN, args);

	if (!ret)
		host->endpoint = args->endpoint;
	return ret;
}

int endpoint_close(struct host *host, uint32_t endpoint)
{
	return call(host->ring.fd, DMAPLANE_IOC_RDMA_CLOSE,
		    &(struct dmaplane_rdma_close){ endpoint });
}

struct dmaplane_rdma_query endpoint_query(struct host *host)
{
	struct dmaplane_rdma_query query = { host->endpoint };
	int ret = call(host->ring.fd, DMAPLANE_IOC_RDMA_QUERY, &query);

	query.error = ret ?: query.error;
	return query;
}

int endpoint_wait(struct host *host, enum dmaplane_rdma_state state)
{
	return channel_run(&host->ring, RDMA(host, WAIT, .value = state)).result;
}

int hosts_connect(struct host *client, struct host *server, const char *address,
		  struct dmaplane_rdma_open args)
{
	struct dmaplane_rdma_open listen = { .local = rdma_address(address, 0) };
	struct dmaplane_rdma_open accept = args;
	int ret;

	ret = endpoint_open(server, &listen);
	if (ret)
		return ret;
	accept.role = DMAPLANE_RDMA_ACCEPT;
	accept.listener = listen.endpoint;
	args.role = DMAPLANE_RDMA_CONNECT;
	args.remote = listen.local;

	ret = endpoint_open(server, &accept) ?: endpoint_open(client, &args);
	ret = ret ?: endpoint_wait(client, DMAPLANE_RDMA_ESTABLISHED);
	ret = ret ?: endpoint_wait(server, DMAPLANE_RDMA_ESTABLISHED);
	return ret ?: endpoint_close(server, listen.endpoint);
}

int64_t window_open(struct host *host, uint64_t offset, uint64_t length, uint32_t rights)
{
	struct dmaplane_cqe cqe =
		channel_run(&host->ring, RDMA(host, REGISTER, DST(host->buf, offset),
					      .length = length, .value = rights));

	return cqe.result ?: (int64_t)cqe.value;
}

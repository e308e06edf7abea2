// SPDX-License-Identifier: MIT
/*
 * The RDMA engine's write bandwidth from namespace a to namespace b, in MiB/s.
 * Like ib_write_bw, it keeps DEPTH writes of SIZE bytes in flight, all to one
 * place, and takes the time from the first one's start to the last one's end.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <dmaplane_rdma.h>

#include "base/error.h"
#include "memory/dmaplane/ring.h"

#define TARGET	"192.0.2.2"
#define WAIT_MS 60000

struct end {
	struct np_ring ring;
	u32 handle, endpoint;
	u8 *memory;
};

static long must(long result, const char *what)
{
	if (result >= 0)
		return result;
	fprintf(stderr, "rdma: %s: %s\n", what, strerror(-result));
	exit(1);
}

/* For a system call. */
#define MUST(call)                                               \
	({                                                       \
		long result_ = (call);                           \
		must(result_ < 0 ? np_errno() : result_, #call); \
	})

static void end_open(struct end *end, const char *namespace, u64 size)
{
	const struct dmaplane_channel_create layout = { DMAPLANE_RDMA_MAX_DEPTH,
							DMAPLANE_RDMA_MAX_DEPTH };
	struct dmaplane_buf_create buffer = { .size = size };
	int device = MUST(open("/dev/dmaplane", O_RDWR | O_CLOEXEC));
	int fd = MUST(open(namespace, O_RDONLY | O_CLOEXEC));

	MUST(setns(fd, CLONE_NEWNET));
	MUST(ioctl(device, DMAPLANE_IOC_BUF_CREATE, &buffer));
	end->handle = buffer.handle;
	end->memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, device,
			   (off_t)buffer.mmap_offset);
	must(end->memory == MAP_FAILED ? np_errno() : 0, "mmap");
	must(np_ring_open(&end->ring, device, &layout), "a channel");
	close(fd);
	close(device);
}

static u32 open_endpoint(struct end *end, struct dmaplane_rdma_open *args)
{
	MUST(ioctl(end->ring.fd, DMAPLANE_IOC_RDMA_OPEN, args));
	return args->endpoint;
}

/* Waits for at least one completion, and returns how many there were. */
static u32 reap(struct end *end, struct dmaplane_cqe *cqes, u32 max)
{
	struct pollfd readable = { .fd = end->ring.fd, .events = POLLIN };
	u32 count;

	while (!(count = np_ring_reap(&end->ring, cqes, max)))
		must(MUST(poll(&readable, 1, WAIT_MS)) ? 0 : -ETIMEDOUT, "a completion");
	for (u32 i = 0; i < count; i++)
		must(cqes[i].result, "a command");
	return count;
}

static u32 run(struct end *end, struct dmaplane_sqe sqe)
{
	struct dmaplane_cqe cqe;

	sqe.endpoint = end->endpoint;
	np_ring_add(&end->ring, &sqe);
	np_ring_submit(&end->ring);
	reap(end, &cqe, 1);
	return cqe.value;
}

/* Returns the rkey of the target's buffer. */
static u32 set_up(struct end *source, struct end *target, u64 size, u32 depth)
{
	struct dmaplane_rdma_open listen = { DMAPLANE_RDMA_LISTEN, .local.family = AF_INET };
	struct dmaplane_rdma_open connect = { DMAPLANE_RDMA_CONNECT, .high_watermark = depth };
	struct dmaplane_rdma_open accept = { DMAPLANE_RDMA_ACCEPT };

	end_open(target, "/run/netns/b", size);
	inet_pton(AF_INET, TARGET, listen.local.addr);
	accept.listener = open_endpoint(target, &listen);
	target->endpoint = open_endpoint(target, &accept);

	end_open(source, "/run/netns/a", size);
	connect.remote = listen.local;
	source->endpoint = open_endpoint(source, &connect);
	run(source,
	    (struct dmaplane_sqe){ DMAPLANE_OP_RDMA_WAIT, .value = DMAPLANE_RDMA_ESTABLISHED });
	return run(target,
		   (struct dmaplane_sqe){ DMAPLANE_OP_RDMA_REGISTER, .dst_handle = target->handle,
					  .length = size, .value = DMAPLANE_RDMA_REMOTE_WRITE });
}

static void stream(struct end *source, u32 rkey, u64 size, u32 depth, u64 count)
{
	const struct dmaplane_sqe write = {
		.opcode = DMAPLANE_OP_RDMA_WRITE,
		.endpoint = source->endpoint,
		.src_handle = source->handle,
		.length = size,
		.rkey = rkey,
	};
	struct dmaplane_cqe cqes[64];

	for (u64 started = 0, done = 0; done < count;) {
		while (started < min_u64(count, done + depth) && np_ring_add(&source->ring, &write))
			started++;
		np_ring_submit(&source->ring);
		done += reap(source, cqes, ARRAY_SIZE(cqes));
	}
}

int main(int argc, char **argv)
{
	u64 size = argc == 4 ? strtoull(argv[1], NULL, 0) : 0;
	u64 depth = argc == 4 ? strtoull(argv[2], NULL, 0) : 0;
	u64 count = argc == 4 ? strtoull(argv[3], NULL, 0) : 0;
	struct end source, target;
	u64 began, ns;
	u32 rkey;

	if (!size || !depth || depth > DMAPLANE_RDMA_MAX_DEPTH || !count) {
		fputs("usage: rdma SIZE DEPTH COUNT\n", stderr);
		return 2;
	}
	rkey = set_up(&source, &target, size, depth);
	for (u64 i = 0; i < size; i++)
		source.memory[i] = 1 + i % 251;

	began = np_now();
	stream(&source, rkey, size, depth, count);
	ns = np_now() - began;

	must(memcmp(source.memory, target.memory, size) ? -EILSEQ : 0, "the bytes written");
	printf("%.2f\n", (double)(size * count) / MiB / ((double)ns / NSEC_PER_SEC));
	return 0;
}

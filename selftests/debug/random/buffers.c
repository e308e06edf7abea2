// SPDX-License-Identifier: MIT
/* Moves on descriptors of the device, their buffers and their dma-bufs. */
#include <fcntl.h>
#include <linux/dma-buf.h>
#include <unistd.h>

#include "world.h"

#define MAX_BUFFER    MIB
#define PLAIN_BUFFER  (256 * KIB)
#define MAX_RANGE     (128 * KIB)
#define UNKNOWN_IOCTL 0x80 /* and all numbers above */

struct device devices[2];

static struct {
	int fd; /* zero for none */
	size_t size;
} dmabufs[4];

/* The test module, and its latest dma-buf. */
static int exporter, foreign;

static void make_foreign(void)
{
	struct dmaplane_test_export args = {
		.size = (1 + roll(64)) * PAGE,
		.access = one_in(4) ? O_RDONLY : O_RDWR,
		.flags = one_in(4) ? DMAPLANE_TEST_IOMEM : 0,
	};

	CHECK_OK(call(exporter, DMAPLANE_TEST_EXPORT, &args));
	foreign = args.fd;
}

static void device_make(struct device *device)
{
	device->fd = CHECK_OK(device_open());
	tally_call(CALL_BUF_CREATE,
		   buffer_create(device->fd, DMAPLANE_MEM_HOST, PLAIN_BUFFER, 0, &device->plain));
}

void devices_open(void)
{
	exporter = CHECK_OK(importer_open());
	make_foreign();
	for (size_t i = 0; i < ARRAY_SIZE(devices); i++)
		device_make(&devices[i]);
}

void devices_close(void)
{
	close(foreign);
	close(exporter);
	for (size_t i = 0; i < ARRAY_SIZE(devices); i++)
		close(devices[i].fd);
	for (size_t i = 0; i < ARRAY_SIZE(dmabufs); i++)
		if (dmabufs[i].fd)
			close(dmabufs[i].fd);
}

void pick_range(const struct device *device, u32 *handle, __u64 *offset, __u64 *length)
{
	const struct buffer *buffer = &PICK(device->buffers);

	if (one_in(2) || (!buffer->fd && !one_in(10)))
		buffer = &device->plain;
	*handle = buffer->handle;
	*length = min_u64(*length, buffer->size);
	*offset = one_in(4) ? buffer->size - *length : roll(buffer->size - *length + 1);
}

void move_info(void)
{
	struct dmaplane_provider_info provider = { .index = one_in(4) };
	struct dmaplane_info info = { 0 };

	maybe_mutate(&info, sizeof(info));
	if (!tally_ioctl(CALL_INFO, PICK(devices).fd, &info))
		CHECK(info.user_bytes <= info.user_limit);
	maybe_mutate(&provider, sizeof(provider));
	if (!tally_ioctl(CALL_PROVIDER_NEXT, PICK(devices).fd, &provider))
		CHECK(provider.free <= provider.size);
}

void move_unknown_ioctl(void)
{
	const struct channel *channel = pick_channel();
	unsigned long number = UNKNOWN_IOCTL + roll(256 - UNKNOWN_IOCTL);
	unsigned long request = _IOC(roll(4), DMAPLANE_IOC_TYPE, number, roll(256));
	int device = PICK(devices).fd;
	u64 args[32] = { 0 };

	CHECK_EQ(call(device, request, args), -ENOTTY);
	CHECK_EQ(call(device, DMAPLANE_IOC_RDMA_QUERY, args), -ENOTTY);
	if (channel) {
		CHECK_EQ(call(channel->ledger.ring.fd, request, args), -ENOTTY);
		CHECK_EQ(call(channel->ledger.ring.fd, DMAPLANE_IOC_INFO, args), -ENOTTY);
	}
}

static struct dmaplane_buf_create plausible_buffer(void)
{
	struct dmaplane_buf_create args = { .size = 1 + roll(MAX_BUFFER >> roll(8)) };

	if (one_in(6)) {
		args.memory = DMAPLANE_MEM_BAR;
		args.flags = one_in(3) ? DMAPLANE_BUF_UNCACHED : 0;
	} else {
		args.memory = one_in(8) ? DMAPLANE_MEM_COHERENT : DMAPLANE_MEM_HOST;
		if (one_in(3)) {
			args.flags = one_in(2) ? DMAPLANE_BUF_NODE_STRICT :
						 DMAPLANE_BUF_NODE_PREFERRED;
			args.node = roll_size(2);
		}
	}
	if (one_in(6))
		args.flags |= DMAPLANE_BUF_NO_CPU_MAP;
	return args;
}

/* Commands may still be using the buffer that makes way. */
static void keep_buffer(struct device *device, struct buffer buffer)
{
	struct buffer *slot = &PICK(device->buffers);

	for (size_t i = 0; i < ARRAY_SIZE(device->buffers); i++)
		if (!device->buffers[i].fd)
			slot = &device->buffers[i];
	if (slot->fd)
		tally_call(CALL_BUF_DESTROY, buffer_destroy(slot));
	*slot = buffer;
}

void move_create(void)
{
	struct dmaplane_buf_create args = plausible_buffer();
	struct device *device = &PICK(devices);

	maybe_mutate(&args, sizeof(args));
	if (!tally_ioctl(CALL_BUF_CREATE, device->fd, &args))
		keep_buffer(device, (struct buffer){ device->fd, args.handle, args.size,
						     args.mmap_offset });
}

void move_destroy(void)
{
	struct device *device = &PICK(devices);
	struct buffer *buffer = &PICK(device->buffers);
	struct dmaplane_buf_destroy args = { .handle = buffer->handle };

	maybe_mutate(&args, sizeof(args));
	if (!tally_ioctl(CALL_BUF_DESTROY, device->fd, &args) && args.handle == buffer->handle)
		buffer->fd = 0;
}

void move_export(void)
{
	const struct device *device = &PICK(devices);
	const struct buffer *buffer = &PICK(device->buffers);
	struct dmaplane_buf_export args = { .handle = buffer->handle };
	typeof(*dmabufs) *slot = &PICK(dmabufs);
	int fd;

	map_something(CALL_MAP_BUFFER, device->fd, buffer->size, buffer->offset);
	maybe_mutate(&args, sizeof(args));
	fd = tally_ioctl(CALL_BUF_EXPORT, device->fd, &args);
	if (fd < 0)
		return;
	if (slot->fd)
		close(slot->fd);
	slot->fd = fd;
	slot->size = buffer->size;
}

void move_import(void)
{
	struct dmaplane_buf_import args = { .flags = one_in(4) ? DMAPLANE_IMPORT_READ_ONLY : 0 };
	struct device *device = &PICK(devices);

	args.fd = one_in(2) ? PICK(dmabufs).fd : foreign;
	maybe_mutate(&args, sizeof(args));
	if (!tally_ioctl(CALL_BUF_IMPORT, device->fd, &args))
		keep_buffer(device, (struct buffer){ device->fd, args.handle, args.size });
}

void move_revoke(void)
{
	CHECK_OK(call(exporter, DMAPLANE_TEST_REVOKE, &(struct dmaplane_test_state){ foreign }));
	close(foreign);
	make_foreign();
}

void move_sync(void)
{
	struct dma_buf_sync args = { (1 + roll(3)) | (one_in(2) ? DMA_BUF_SYNC_END : 0) };
	typeof(*dmabufs) *slot = &PICK(dmabufs);

	if (!slot->fd)
		return;
	maybe_mutate(&args, sizeof(args));
	tally_ioctl(CALL_SYNC, slot->fd, &args);
	map_something(CALL_MAP_DMABUF, slot->fd, slot->size, 0);
}

void move_copy(void)
{
	struct dmaplane_copy_entry entries[MAX_ENTRIES] = { 0 };
	struct dmaplane_copy args = { (uintptr_t)entries, roll_size(MAX_ENTRIES) };
	const struct device *device = &PICK(devices);

	for (struct dmaplane_copy_entry *entry = entries; entry < entries + args.count; entry++) {
		entry->length = roll_size(MAX_RANGE);
		pick_range(device, &entry->src_handle, &entry->src_offset, &entry->length);
		pick_range(device, &entry->dst_handle, &entry->dst_offset, &entry->length);
		maybe_mutate(entry, sizeof(*entry));
	}
	maybe_mutate(&args, sizeof(args));
	if (!tally_ioctl(CALL_COPY, device->fd, &args))
		CHECK_EQ(args.done, args.count);
}

/* The channels of the old descriptor keep it open, and go on with its handles. */
void move_reopen(void)
{
	struct device *device = &PICK(devices);

	for (size_t i = 0; i < ARRAY_SIZE(channels); i++)
		if (channels[i].open && channels[i].device == device)
			channel_orphan(&channels[i]);
	close(device->fd);
	device_make(device);
	for (size_t i = 0; i < ARRAY_SIZE(device->buffers); i++)
		device->buffers[i].fd = 0;
}

// SPDX-License-Identifier: MIT
/* Host memory exported by the kernel's udmabuf driver: devmem with no module of ours. */
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fork.h"
#include "memory/cpu.h"

#include <linux/memfd.h>
#include <linux/udmabuf.h>

/* Asked for by size: the default is 512 MiB on arm64 with 64 KiB pages, and can be set to 1 GiB. */
#define HUGE_PAGE (2 * MiB)

/* Where DMA is coherent, udmabuf's sync would walk the buffer to do nothing. */
#if defined(__x86_64__)
#define DMA_IS_COHERENT true
#else
#define DMA_IS_COHERENT false
#endif

struct udmabuf {
	int fd;
};

static int udmabuf_open(struct np_device *device, const char *argument, struct netpath_error *err)
{
	struct udmabuf *udmabuf;
	int fd;

	if (argument)
		return np_fail(err, -EINVAL, "udmabuf memory takes no ':%.32s'", argument);
	fd = np_fd_own(open("/dev/udmabuf", O_RDWR | O_CLOEXEC));
	if (fd < 0)
		return np_fail(
			err, np_errno(), "cannot open /dev/udmabuf: %s; %s", np_strerror(errno),
			errno == EACCES ?
				"have an administrator give this user access, as with a udev rule" :
				"use a kernel with CONFIG_UDMABUF, or host memory");
	udmabuf = malloc(sizeof(*udmabuf));
	if (!udmabuf) {
		np_close(fd);
		return np_fail_nomem(err);
	}
	udmabuf->fd = fd;
	device->data = udmabuf;
	return 0;
}

static void udmabuf_close(struct np_device *device)
{
	struct udmabuf *udmabuf = device->data;

	np_close(udmabuf->fd);
	free(udmabuf);
}

static int export_memfd(struct np_buffer *buffer, int memfd, u64 size)
{
	struct udmabuf_create create = { .memfd = memfd,
					 .flags = UDMABUF_FLAGS_CLOEXEC,
					 .size = size };
	struct udmabuf *udmabuf = buffer->device->data;
	void *addr;
	int ret;

	if (ftruncate(memfd, (off_t)size) || fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK))
		return np_errno();
	/* Mapping first reserves huge pages, or fails cleanly if there are too few. */
	addr = np_mmap(size, memfd, 0);
	if (!addr)
		return np_errno();
	buffer->dmabuf = np_fd_own(ioctl(udmabuf->fd, UDMABUF_CREATE, &create));
	if (buffer->dmabuf < 0) {
		ret = np_errno();
		munmap(addr, size);
		return ret;
	}
	buffer->addr = addr;
	buffer->size = size;
	return 0;
}

static int alloc_pages(struct np_buffer *buffer, u64 page_size, unsigned int flags)
{
	int memfd = np_fd_own(memfd_create("netpath", MFD_CLOEXEC | MFD_ALLOW_SEALING | flags));
	int ret;

	if (memfd < 0)
		return np_errno();
	ret = export_memfd(buffer, memfd, round_up_u64(buffer->size, page_size));
	np_close(memfd);
	buffer->dma_align = page_size;
	return ret;
}

static int udmabuf_alloc(struct np_buffer *buffer, enum np_purpose purpose,
			 struct netpath_error *err)
{
	u64 page_size = sysconf(_SC_PAGESIZE);
	int ret = -ENOMEM;

	if (purpose == NP_FOR_STAGING)
		return np_cpu_alloc(buffer, err);
	if (purpose == NP_FOR_UNMAPPED_REGION)
		return np_fail(
			err, -EINVAL,
			"udmabuf memory always has a CPU mapping; use dmaplane or bar memory");
	/* The kernel would pin page after page until it ran out. */
	if (buffer->size / page_size >= (u64)sysconf(_SC_PHYS_PAGES))
		return np_fail(err, -ENOMEM, "%llu bytes are more than this host has",
			       buffer->size);

	/* Receive pages above the base size need contiguous memory. */
	if (purpose == NP_FOR_POOL && buffer->size % HUGE_PAGE == 0)
		ret = alloc_pages(buffer, HUGE_PAGE, MFD_HUGETLB | MFD_HUGE_2MB);
	if (ret)
		ret = alloc_pages(buffer, page_size, 0);
	if (ret)
		return np_fail(err, ret, "cannot allocate a udmabuf of %llu bytes: %s%s",
			       buffer->size, np_strerror(ret),
			       ret == -EINVAL ?
				       "; raise /sys/module/udmabuf/parameters/size_limit_mb" :
				       "");
	buffer->direct = DMA_IS_COHERENT;
	buffer->needs_sync = !DMA_IS_COHERENT;
	return 0;
}

const struct np_memory_ops np_memory_udmabuf = {
	.name = "udmabuf",
	.exports = true,
	.open = udmabuf_open,
	.close = udmabuf_close,
	.alloc = udmabuf_alloc,
	.copy = np_cpu_copy_job,
	.checksum = np_cpu_checksum_job,
};

// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <linux/dma-buf.h>
#include <linux/udmabuf.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util.h"

#define IMPORTER "/dev/dmaplane_test"

static int open_file(const char *path, int flags)
{
	int fd = open(path, flags | O_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

int call(int fd, unsigned long cmd, void *arg)
{
	int ret = ioctl(fd, cmd, arg);

	return ret < 0 ? -errno : ret;
}

int device_open(void)
{
	return open_file("/dev/dmaplane", O_RDWR);
}

int64_t user_bytes(int fd)
{
	struct dmaplane_info info = { 0 };
	int err = call(fd, DMAPLANE_IOC_INFO, &info);

	return err ? err : (int64_t)info.user_bytes;
}

int64_t bar_free(int fd)
{
	struct dmaplane_provider_info info = { 0 };
	int err = call(fd, DMAPLANE_IOC_PROVIDER_NEXT, &info);

	return err ? err : (int64_t)info.free;
}

int provider_address(int fd, char *address, size_t size)
{
	struct dmaplane_provider_info info = { 0 };
	int err = call(fd, DMAPLANE_IOC_PROVIDER_NEXT, &info);

	snprintf(address, size, "%04x:%02x:%02x.%x", info.pci_domain, info.pci_bus, info.pci_device,
		 info.pci_function);
	return err;
}

int buffer_create_with(int fd, struct dmaplane_buf_create args, struct buffer *buf)
{
	int err = call(fd, DMAPLANE_IOC_BUF_CREATE, &args);

	*buf = (struct buffer){
		.fd = fd,
		.handle = args.handle,
		.size = args.size,
		.offset = args.mmap_offset,
		.min_chunk = args.min_chunk,
		.node = args.placed_node,
		.node_bytes = args.node_bytes,
	};
	return err;
}

int buffer_create(int fd, uint32_t memory, size_t size, uint32_t flags, struct buffer *buf)
{
	struct dmaplane_buf_create args = { .size = size, .memory = memory, .flags = flags };

	return buffer_create_with(fd, args, buf);
}

int buffer_destroy(const struct buffer *buf)
{
	struct dmaplane_buf_destroy args = { .handle = buf->handle };

	return call(buf->fd, DMAPLANE_IOC_BUF_DESTROY, &args);
}

int buffer_export(const struct buffer *buf)
{
	struct dmaplane_buf_export args = { .handle = buf->handle };

	return call(buf->fd, DMAPLANE_IOC_BUF_EXPORT, &args);
}

int buffer_import(int fd, int dmabuf, uint32_t flags, struct buffer *buf)
{
	struct dmaplane_buf_import args = { .fd = dmabuf, .flags = flags };
	int err = call(fd, DMAPLANE_IOC_BUF_IMPORT, &args);

	*buf = (struct buffer){ .fd = fd, .handle = args.handle, .size = args.size };
	return err;
}

int buffer_pin(int fd, void *addr, size_t size, struct buffer *buf)
{
	struct dmaplane_buf_pin args = { (uintptr_t)addr, size };
	int err = call(fd, DMAPLANE_IOC_BUF_PIN, &args);

	*buf = (struct buffer){ fd, args.handle, size, (uint64_t)args.handle << 40 };
	return err;
}

int udmabuf_create_with(unsigned int memfd_flags, size_t memfd_size)
{
	int memfd = memfd_create("udmabuf", MFD_CLOEXEC | MFD_ALLOW_SEALING | memfd_flags);
	struct udmabuf_create args = { .memfd = memfd,
				       .flags = UDMABUF_FLAGS_CLOEXEC,
				       .size = UDMABUF_SIZE };
	int device = open_file("/dev/udmabuf", O_RDWR);
	int ret;

	if (ftruncate(memfd, (off_t)memfd_size) || fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK))
		ret = -errno;
	else
		ret = device < 0 ? device : call(device, UDMABUF_CREATE, &args);
	close(device);
	close(memfd);
	return ret;
}

int udmabuf_create(void)
{
	return udmabuf_create_with(0, UDMABUF_SIZE);
}

void *map_shared(int fd, size_t size, uint64_t offset)
{
	void *mem = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);

	return mem == MAP_FAILED ? NULL : mem;
}

void *buffer_map(const struct buffer *buf)
{
	return map_shared(buf->fd, buf->size, buf->offset);
}

int dmabuf_sync(int dmabuf, uint64_t flags)
{
	struct dma_buf_sync sync = { .flags = flags | DMA_BUF_SYNC_RW };

	return call(dmabuf, DMA_BUF_IOCTL_SYNC, &sync);
}

int copy_list(int fd, const struct dmaplane_copy_entry *entries, uint32_t count, uint32_t *done)
{
	struct dmaplane_copy args = {
		.entries = (uintptr_t)entries,
		.count = count,
		.done = UINT32_MAX,
	};
	int err = call(fd, DMAPLANE_IOC_COPY, &args);

	*done = args.done;
	return err;
}

struct dmaplane_copy_entry copy_entry(const struct buffer *dst, uint64_t dst_offset,
				      const struct buffer *src, uint64_t src_offset,
				      uint64_t length)
{
	return (struct dmaplane_copy_entry){
		.src_handle = src->handle,
		.dst_handle = dst->handle,
		.src_offset = src_offset,
		.dst_offset = dst_offset,
		.length = length,
	};
}

int copy_range(const struct buffer *dst, uint64_t dst_offset, const struct buffer *src,
	       uint64_t src_offset, uint64_t length)
{
	struct dmaplane_copy_entry entry = copy_entry(dst, dst_offset, src, src_offset, length);
	uint32_t done;

	return copy_list(dst->fd, &entry, 1, &done);
}

int module_load(const char *name)
{
	const char *argv[] = { "modprobe", name, NULL };
	int err, status;
	pid_t pid;

	err = posix_spawnp(&pid, argv[0], NULL, NULL, (char **)argv, environ);
	if (err)
		return -err;
	if (waitpid(pid, &status, 0) < 0)
		return -errno;
	return status ? -ENOEXEC : 0;
}

/* Cases run in children and load the module; this process unloads it at exit. */
static pid_t importer_owner;

__attribute__((constructor)) static void importer_claim(void)
{
	if (access(IMPORTER, F_OK))
		importer_owner = getpid();
}

__attribute__((destructor)) static void importer_unload(void)
{
	if (importer_owner == getpid() && !access(IMPORTER, F_OK))
		syscall(SYS_delete_module, "dmaplane_test", 0);
}

int importer_open(void)
{
	if (access(IMPORTER, F_OK))
		module_load("dmaplane_test");
	return open_file(IMPORTER, O_RDWR);
}

static int test_module_call(unsigned long cmd, void *args)
{
	int fd = importer_open();
	int err;

	if (fd < 0)
		return fd;
	err = call(fd, cmd, args);
	close(fd);
	return err;
}

int importer_map(int dmabuf, uint32_t max_segment, struct dmaplane_test_map *map)
{
	struct dmaplane_test_map args = { .fd = dmabuf, .max_segment = max_segment };
	int importer = importer_open();
	int err;

	if (importer < 0)
		return importer;

	err = call(importer, DMAPLANE_TEST_MAP, &args);
	if (err) {
		close(importer);
		return err;
	}
	if (map)
		*map = args;
	return importer;
}

int importer_peek_dma(int importer, size_t offset, uint64_t *value)
{
	struct dmaplane_test_peek args = { .offset = offset };
	int err = call(importer, DMAPLANE_TEST_PEEK_DMA, &args);

	*value = args.value;
	return err;
}

int importer_peek_vmap(int dmabuf, size_t offset, uint64_t *value)
{
	struct dmaplane_test_peek args = { .fd = dmabuf, .offset = offset };
	int err = test_module_call(DMAPLANE_TEST_PEEK_VMAP, &args);

	*value = args.value;
	return err;
}

int cache_mode(const void *mem)
{
	struct dmaplane_test_pte args = { .address = (uintptr_t)mem };
	int err;

	if (!mem || read_faults(mem))
		return -EFAULT;
	err = test_module_call(DMAPLANE_TEST_PTE, &args);
	return err ? err : (int)args.cache;
}

int exporter_create(size_t size, int access, uint32_t flags)
{
	struct dmaplane_test_export args = { .size = size, .access = access, .flags = flags };
	int err = test_module_call(DMAPLANE_TEST_EXPORT, &args);

	return err ? err : args.fd;
}

int exporter_call(int dmabuf, unsigned long cmd, struct dmaplane_test_state *state)
{
	*state = (struct dmaplane_test_state){ .fd = dmabuf };
	return test_module_call(cmd, state);
}

uint64_t pattern_word(uint64_t seed, size_t offset)
{
	uint64_t word = ((seed << 40) + offset + 1) * 0x9e3779b97f4a7c15;

	return word ^ (word >> 29);
}

void pattern_fill(void *mem, size_t size, uint64_t seed)
{
	uint64_t *words = mem;

	for (size_t i = 0; i < size / sizeof(*words); i++)
		words[i] = pattern_word(seed, i * sizeof(*words));
}

bool pattern_matches(const void *mem, size_t size, uint64_t seed)
{
	const uint64_t *words = mem;

	for (size_t i = 0; i < size / sizeof(*words); i++)
		if (words[i] != pattern_word(seed, i * sizeof(*words)))
			return false;
	return true;
}

bool is_zero(const void *mem, size_t size)
{
	const uint64_t *words = mem;

	for (size_t i = 0; i < size / sizeof(*words); i++)
		if (words[i])
			return false;
	return true;
}

static sigjmp_buf fault_return;

static void on_fault(int sig)
{
	siglongjmp(fault_return, sig);
}

bool read_faults(const void *mem)
{
	struct sigaction action = { .sa_handler = on_fault }, old;

	sigaction(SIGBUS, &action, &old);
	if (sigsetjmp(fault_return, 1)) {
		sigaction(SIGBUS, &old, NULL);
		return true;
	}
	(void)*(const volatile char *)mem;
	sigaction(SIGBUS, &old, NULL);
	return false;
}

int write_file(const char *path, const char *text)
{
	int fd = open_file(path, O_WRONLY);
	int err;

	if (fd < 0)
		return fd;
	err = write(fd, text, strlen(text)) < 0 ? -errno : 0;
	close(fd);
	return err;
}

int read_file(const char *path, char *text, size_t size)
{
	int fd = open_file(path, O_RDONLY);
	size_t len = 0;
	ssize_t n;
	int err;

	text[0] = '\0';
	if (fd < 0)
		return fd;
	while ((n = read(fd, text + len, size - 1 - len)) > 0)
		len += n;
	err = n < 0 ? -errno : 0;
	text[len] = '\0';
	close(fd);
	return err;
}

int64_t read_number(const char *path)
{
	char text[32];
	int err = read_file(path, text, sizeof(text));

	return err ? err : strtoll(text, NULL, 0);
}

static pid_t exit_owner;

static void undo_if_owner(int status, void *undo)
{
	if (getpid() == exit_owner)
		((void (*)(void))undo)();
}

void at_own_exit(void (*undo)(void))
{
	exit_owner = getpid();
	on_exit(undo_if_owner, undo);
}

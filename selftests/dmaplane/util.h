/* SPDX-License-Identifier: MIT */
/* Shared by the dmaplane tests. Calls that can fail return a negative errno. */
#ifndef DMAPLANE_SELFTESTS_UTIL_H
#define DMAPLANE_SELFTESTS_UTIL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <dmaplane.h>

#include "kmod/importer.h"
#include "lib/patience.h"

#define KIB  ((size_t)1024)
#define MIB  (1024 * KIB)
#define PAGE (4 * KIB)

/* An address at which nothing is mapped. */
#define BAD_POINTER ((void *)8)

/* A sync of a larger one can make udmabuf break its own segment limit, and a debug kernel warn. */
#define UDMABUF_SIZE (64 * KIB)

#define DRIVER_DIR  "/sys/bus/pci/drivers/dmaplane"
#define LIMIT_PARAM "/sys/module/dmaplane/parameters/user_limit_mb"

struct buffer {
	int fd;
	uint32_t handle;
	size_t size;
	uint64_t offset;
	size_t min_chunk;
	int node;
	size_t node_bytes;
};

int call(int fd, unsigned long cmd, void *arg);
int device_open(void);
int64_t user_bytes(int fd);
int64_t bar_free(int fd);
int provider_address(int fd, char *address, size_t size);

int buffer_create_with(int fd, struct dmaplane_buf_create args, struct buffer *buf);
int buffer_create(int fd, uint32_t memory, size_t size, uint32_t flags, struct buffer *buf);
int buffer_destroy(const struct buffer *buf);
int buffer_export(const struct buffer *buf);
int buffer_import(int fd, int dmabuf, uint32_t flags, struct buffer *buf);
int buffer_pin(int fd, void *addr, size_t size, struct buffer *buf);
int udmabuf_create_with(unsigned int memfd_flags, size_t memfd_size);
/* Returns a zeroed udmabuf of UDMABUF_SIZE. */
int udmabuf_create(void);
/* These two return NULL, with errno set, on failure. */
void *buffer_map(const struct buffer *buf);
void *map_shared(int fd, size_t size, uint64_t offset);
int dmabuf_sync(int dmabuf, uint64_t flags);

int copy_list(int fd, const struct dmaplane_copy_entry *entries, uint32_t count, uint32_t *done);
struct dmaplane_copy_entry copy_entry(const struct buffer *dst, uint64_t dst_offset,
				      const struct buffer *src, uint64_t src_offset,
				      uint64_t length);
int copy_range(const struct buffer *dst, uint64_t dst_offset, const struct buffer *src,
	       uint64_t src_offset, uint64_t length);

int module_load(const char *name);

/* Like atexit(), but not in the children that the harness forks for its cases. */
void at_own_exit(void (*undo)(void));

int importer_open(void);
/* Returns a descriptor that keeps @dmabuf mapped for DMA. @map may be NULL. */
int importer_map(int dmabuf, uint32_t max_segment, struct dmaplane_test_map *map);
int importer_peek_dma(int importer, size_t offset, uint64_t *value);
int importer_peek_vmap(int dmabuf, size_t offset, uint64_t *value);
/* Touches @mem, and returns the enum dmaplane_test_cache of its page table entry. */
int cache_mode(const void *mem);

/* Returns a dma-buf of the test module's. @flags are DMAPLANE_TEST_*. */
int exporter_create(size_t size, int access, uint32_t flags);
/* @cmd is DMAPLANE_TEST_STATE or DMAPLANE_TEST_REVOKE. */
int exporter_call(int dmabuf, unsigned long cmd, struct dmaplane_test_state *state);

/* Every word of the pattern depends on @seed and on its offset. */
uint64_t pattern_word(uint64_t seed, size_t offset);
void pattern_fill(void *mem, size_t size, uint64_t seed);
bool pattern_matches(const void *mem, size_t size, uint64_t seed);
bool is_zero(const void *mem, size_t size);
/* Whether reading @mem raises SIGBUS. */
bool read_faults(const void *mem);

int write_file(const char *path, const char *text);
int read_file(const char *path, char *text, size_t size);
int64_t read_number(const char *path);

#endif

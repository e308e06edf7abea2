// SPDX-License-Identifier: MIT
/*
 * Memory. Device addresses lie in an inaccessible mapping, and their bytes in a
 * shadow of it. An export moves that part of the shadow into the BAR.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "bar.h"
#include "double.h"

#define PAGE	     ((u64)sysconf(_SC_PAGESIZE))
#define GRANULE	     (2 * MiB)
#define MISALIGNMENT 256

/* The driver may export more, but the kernel could not bind it. */
#define MAX_EXPORT (128 * GiB - PAGE)

/* What one allocation or reservation took of the address space. */
struct range {
	struct list_head node;
	u64 start;
	u64 size;
	char *mapped;
	char *shadow; /* the same as @mapped for pinned memory */
	bool registered; /* @shadow is the application's */
	struct list_head mappings;
};

struct mapping {
	struct list_head node;
	u64 start;
	u64 size;
	CUdevice device;
	CUcontext owner; /* NULL for one of cuMemMap() */
	CUmemAccess_flags access;
};

static struct list_head ranges = { &ranges, &ranges };

static char *map(u64 size, int protection)
{
	char *addr =
		mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (addr == MAP_FAILED)
		violation("cannot map %llu bytes", size);
	return addr;
}

static struct range *new_range(u64 size, bool pinned)
{
	struct range *range = malloc(sizeof(*range));

	if (!range)
		violation("out of memory");
	range->size = round_up_u64(size, PAGE);
	range->shadow = map(range->size, PROT_READ | PROT_WRITE);
	range->mapped = pinned ? range->shadow : map(range->size, PROT_NONE);
	range->start = (uintptr_t)range->mapped;
	range->registered = false;
	list_init(&range->mappings);
	list_add_tail(&range->node, &ranges);
	counts.allocations++;
	counts.live++;
	return range;
}

static struct range *find_range(u64 address)
{
	struct range *range;

	list_for_each_entry(range, &ranges, node)
		if (address - range->start < range->size)
			return range;
	return NULL;
}

static struct mapping *find_mapping(u64 address)
{
	struct range *range = find_range(address);
	struct mapping *mapping;

	if (range)
		list_for_each_entry(mapping, &range->mappings, node)
			if (address - mapping->start < mapping->size)
				return mapping;
	return NULL;
}

static void add_mapping(struct range *range, struct mapping wanted)
{
	struct mapping *mapping = malloc(sizeof(*mapping));

	if (!mapping)
		violation("out of memory");
	*mapping = wanted;
	list_add_tail(&mapping->node, &range->mappings);
	if (range->mapped != range->shadow)
		counts.device_bytes += mapping->size;
}

static CUresult free_range(u64 address)
{
	struct range *range = find_range(address);
	struct mapping *mapping;

	if (!range)
		violation("%#llx was freed, but not allocated", address);
	while ((mapping = list_pop(&range->mappings, struct mapping, node))) {
		if (range->mapped != range->shadow)
			counts.device_bytes -= mapping->size;
		free(mapping);
	}
	if (range->mapped != range->shadow)
		munmap(range->mapped, range->size);
	if (!range->registered)
		munmap(range->shadow, range->size);
	list_del(&range->node);
	free(range);
	counts.allocations++;
	counts.live--;
	return CUDA_SUCCESS;
}

bool is_one_mapping(u64 address, u64 length)
{
	struct mapping *mapping = find_mapping(address);

	return mapping && np_range_ok(address - mapping->start, length, mapping->size);
}

bool is_pinned(u64 address)
{
	const struct range *range = find_range(address);

	return range->mapped == range->shadow || range->registered;
}

char *resolve(CUcontext context, u64 address, u64 length)
{
	struct mapping *mapping;
	struct range *range;

	LOCK();
	range = find_range(address);
	for (u64 at = address; at < address + length; at = mapping->start + mapping->size) {
		mapping = find_mapping(at);
		if (!mapping || mapping->access != CU_MEM_ACCESS_FLAGS_PROT_READWRITE ||
		    mapping->device != context->device ||
		    (mapping->owner && mapping->owner != context))
			violation("the GPU touched %#llx, which it cannot reach", at);
	}
	return range->shadow + (address - range->start);
}

static u64 allocate(u64 size, bool pinned)
{
	u64 skipped = pinned ? 0 : MISALIGNMENT;
	struct range *range = new_range(size + skipped, pinned);

	add_mapping(range, (struct mapping){ .start = range->start + skipped,
					     .size = size,
					     .device = current_context()->device,
					     .owner = current_context(),
					     .access = CU_MEM_ACCESS_FLAGS_PROT_READWRITE });
	/* Nothing says that it is zeroed. */
	memset(range->shadow, 0xa5, min_u64(range->size, 256 * KiB));
	return range->start + skipped;
}

u64 map_host(char *addr, u64 size)
{
	struct range *range = find_range(allocate(size, true));

	mprotect(range->mapped, range->size, PROT_NONE);
	range->shadow = addr;
	range->registered = true;
	return range->start;
}

void unmap_host(u64 address)
{
	free_range(address);
}

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
	ENTER();
	*total_bytes = gpu_bytes();
	*free_bytes = gpu_bytes() - min_u64(counts.device_bytes, gpu_bytes());
	return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size)
{
	ENTER();
	check_no_capture("allocating");
	if (!size || size > gpu_bytes())
		return size ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_INVALID_VALUE;
	*address = allocate(size, false);
	return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address)
{
	struct mapping *mapping;

	ENTER();
	check_no_capture("freeing");
	wait_for_context();
	mapping = find_mapping(address);
	if (!mapping || mapping->start != address || is_pinned(address))
		violation("%#llx does not come from cuMemAlloc()", address);
	return free_range(address);
}

CUresult cuMemHostAlloc(void **addr, size_t size, unsigned int flags)
{
	ENTER();
	check_no_capture("allocating");
	*addr = find_range(allocate(size, true))->mapped;
	return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *addr)
{
	ENTER();
	check_no_capture("freeing");
	wait_for_context();
	return free_range((uintptr_t)addr);
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
			     unsigned long long flags)
{
	LOCK();
	*address = round_up_u64(new_range(size + GRANULE, false)->start, GRANULE);
	return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size)
{
	LOCK();
	return free_range(address);
}

/* A handle is mapped only once here, so it need be no more than its GPU. */
CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
		     const CUmemAllocationProp *properties, unsigned long long flags)
{
	*handle = properties->location.id;
	return size % GRANULE ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
	return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
		  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
	LOCK();
	if (!find_range(address) || find_mapping(address) || (address | size) % GRANULE)
		return CUDA_ERROR_INVALID_VALUE;
	add_mapping(find_range(address),
		    (struct mapping){ .start = address, .size = size, .device = (CUdevice)handle });
	return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
			size_t count)
{
	struct mapping *mapping;

	LOCK();
	for (u64 at = address; at < address + size; at += mapping->size) {
		mapping = find_mapping(at);
		if (!mapping)
			return CUDA_ERROR_INVALID_VALUE;
		mapping->access = access->flags;
	}
	return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
	struct mapping *mapping;

	ENTER();
	mapping = find_mapping(address);
	if (!mapping)
		return CUDA_ERROR_NOT_FOUND;
	*base = mapping->start;
	*size = mapping->size;
	return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
	struct mapping *mapping;

	/* NVIDIA ties none of these attributes to the current context. */
	LOCK();
	mapping = find_mapping(address);
	if (!mapping)
		return CUDA_ERROR_INVALID_VALUE;
	if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT)
		*(CUcontext *)value = mapping->owner;
	else if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
		*(u32 *)value = is_pinned(address) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
	else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
		*(int *)value = mapping->device;
	else if (attribute == CU_POINTER_ATTRIBUTE_ACCESS_FLAGS)
		*(u32 *)value = mapping->access;
	else
		violation("pointer attribute %d is not modelled", attribute);
	return CUDA_SUCCESS;
}

/* An earlier export of the same pages is left with a stale copy, so tests make none. */
static CUresult move_to_bar(char *shadow, u64 size, int *dmabuf)
{
	struct dmaplane_buf_create create = { .memory = DMAPLANE_MEM_BAR, .size = size };
	struct dmaplane_provider_info bar;
	int fd = open_bar(&bar);
	char *addr;

	create.provider = bar.index;
	if (fd < 0 || ioctl(fd, DMAPLANE_IOC_BUF_CREATE, &create)) {
		close(fd);
		return fd < 0 ? CUDA_ERROR_NOT_SUPPORTED : CUDA_ERROR_OUT_OF_MEMORY;
	}
	*dmabuf = ioctl(fd, DMAPLANE_IOC_BUF_EXPORT,
			&(struct dmaplane_buf_export){ .handle = create.handle });
	addr = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)create.mmap_offset);
	if (*dmabuf < 0 || addr == MAP_FAILED)
		violation("cannot export or map a part of the BAR");
	if (!departs("lose_dma")) {
		memcpy(addr, shadow, size);
		if (mmap(shadow, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd,
			 (off_t)create.mmap_offset) == MAP_FAILED)
			violation("cannot put the BAR behind device memory");
	}
	munmap(addr, size);
	close(fd);
	return CUDA_SUCCESS;
}

/* No NIC can use it, but it has a dma-buf's size and takes a descriptor. */
static CUresult export_stand_in(u64 size, int *fd)
{
	*fd = memfd_create("cuda-double-export", 0);
	if (*fd < 0)
		return CUDA_ERROR_OPERATING_SYSTEM;
	if (ftruncate(*fd, (off_t)size))
		violation("cannot make a file of %llu bytes", size);
	return CUDA_SUCCESS;
}

CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address, size_t size,
				       CUmemRangeHandleType type, unsigned long long flags)
{
	struct mapping *mapping;
	struct range *range;

	ENTER();
	range = find_range(address);
	if (type != CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD || (address | size) % PAGE || !range ||
	    is_pinned(address) || !np_range_ok(address - range->start, size, range->size))
		return CUDA_ERROR_INVALID_VALUE;
	for (u64 page = address; page < address + size;
	     page = round_up_u64(mapping->start + mapping->size, PAGE)) {
		mapping = find_mapping(page) ?: find_mapping(page + PAGE - 1);
		if (!mapping)
			return CUDA_ERROR_INVALID_VALUE;
	}
	if (!describe_bar().size)
		return CUDA_ERROR_NOT_SUPPORTED;
	if (size > departure("max_export=", MAX_EXPORT))
		return CUDA_ERROR_OUT_OF_MEMORY;
	if (departs("static_bar"))
		return export_stand_in(size, handle);
	return move_to_bar(range->shadow + (address - range->start), size, handle);
}

/* SPDX-License-Identifier: MIT */
/*
 * A GPU as a memory device.
 *
 * Its jobs run in queues (queue.h), one for each worker, and no event loop ever waits for the
 * GPU. A poller thread watches the application's streams. Every thread borrows the CUDA
 * context for a few calls, and gets its own back.
 */
#ifndef NP_CUDA_GPU_H
#define NP_CUDA_GPU_H

#include "memory/cuda/bar1.h"
#include "memory/cuda/executor.h"
#include "memory/memory.h"

/* Copies that need no SM must not queue behind a kernel that waits for one. */
struct np_gpu_streams {
	struct CUstream_st *engines;
	struct CUstream_st *kernels;
};

struct np_gpu {
	/* Fixed once it is open. */
	struct np_cuda cuda;
	struct np_gpu_info info;
	struct np_device *device;
	struct CUctx_st *context;
	bool retained; /* @context is the primary one, and we hold a reference */
	struct CUmod_st *module;
	struct CUfunc_st *kernels[NP_NR_OPERATIONS];
	struct np_gpu_streams side; /* of all threads but the workers */
	struct np_executor executor;
	struct list_head loop_queues; /* added before the first job */
	pthread_t event_poller;
	bool event_poller_running;

	/* Guards the next group. */
	pthread_mutex_t lock;
	struct list_head spare_queues;
	pthread_cond_t queue_returned;
	struct list_head new_dependencies;
	pthread_cond_t dependency_added;
	bool stopping;
	struct list_head kept_blocks;
	u64 kept_bytes;
	char refusal[NETPATH_MAX_TEXT]; /* the first error that the context survived */
	char fault[NETPATH_MAX_TEXT]; /* the one that ended it; each is written once */

	/* Held while NVRTC compiles. */
	pthread_mutex_t scan_lock;
	struct list_head scan_kernels;

	/* Guards the rest, and is held while the driver exports. */
	pthread_mutex_t export_lock;
	bool nvml_tried;
	struct np_nvml nvml;
	u64 exported_bytes;
};

/* Pinned memory counts too, but only that of this GPU's context. */
static inline bool np_gpu_reaches(const struct np_gpu *gpu, const struct np_buffer *buffer)
{
	return buffer->device_address && buffer->device->data == gpu;
}

/* Every call to the driver lies between these two, which leave the thread as they found it. */
int np_gpu_enter(struct np_gpu *gpu, struct netpath_error *err);
void np_gpu_leave(struct np_gpu *gpu);

/* It never waits for the default stream, and its blocks are the first to get a free SM. */
u32 np_gpu_create_stream(struct np_gpu *gpu, struct CUstream_st **stream);
u32 np_gpu_create_streams(struct np_gpu *gpu, struct np_gpu_streams *streams);
void np_gpu_destroy_streams(struct np_gpu *gpu, struct np_gpu_streams *streams);
u32 np_gpu_launch(struct np_gpu *gpu, struct CUfunc_st *kernel, const struct np_task *task,
		  struct CUstream_st *stream);
/* The kernels after @defines, compiled by NVRTC for this GPU. The caller frees the result. */
void *np_gpu_compile(struct np_gpu *gpu, const char *defines, struct netpath_error *err);

/* 0 if @result is success. Else -EIO, for which np_device_strerror() then has the cause. */
int np_gpu_check_work(struct np_gpu *gpu, u32 result);

/* How long to leave the GPU alone, when nothing has happened since @changed. 0 is to spin. */
u64 np_gpu_pause_since(u64 changed);
void np_gpu_wait_since(u64 changed);

/* buffer.c */
int np_gpu_alloc(struct np_buffer *buffer, enum np_purpose purpose, struct netpath_error *err);
int np_gpu_adopt(struct np_buffer *buffer, u64 address, u64 length, struct netpath_error *err);
int np_gpu_export(struct np_buffer *pieces, u32 count, struct netpath_error *err);
void np_gpu_free(struct np_buffer *buffer);

/* queue.c. The first two need the context. */
int np_gpu_add_spare_queues(struct np_gpu *gpu, struct netpath_error *err);
void np_gpu_free_queues(struct np_gpu *gpu);
int np_gpu_attach(struct np_device *device, struct np_loop *loop, struct netpath_error *err);
void np_gpu_copy(struct np_job *job);
void np_gpu_checksum(struct np_job *job);

/* pin.c. The first three need the context. */
int np_gpu_get_pinned(struct np_gpu *gpu, struct np_buffer *buffer, struct netpath_error *err);
void np_gpu_put_pinned(struct np_gpu *gpu, struct np_buffer *buffer);
void np_gpu_free_kept(struct np_gpu *gpu);
int np_gpu_pin(struct np_device *device, void *addr, u64 size, u64 *device_address,
	       struct netpath_error *err);
void np_gpu_unpin(struct np_device *device, void *addr);

/* scan.c */
int np_gpu_open_scan(struct np_scan *scan, struct netpath_error *err);
int np_gpu_scan(struct np_scan *scan, struct netpath_error *err);
void np_gpu_close_scan(struct np_scan *scan);

/* dependency.c */
int np_gpu_add_dependency(struct np_device *device, struct np_dependency *dependency,
			  struct netpath_error *err);
void *np_gpu_event_poller(void *gpu);

#endif

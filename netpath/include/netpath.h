/* SPDX-License-Identifier: MIT */
/*
 * libnetpath: one-sided transfers between registered memory, over TCP.
 *
 * Conventions that hold for every function:
 *
 * Errors. A function that fails returns a negative errno; else 0, or the port,
 * count or id that it names. If its last argument, which may be NULL, is a struct
 * netpath_error, a failure also fills that in with the cause and the fix. A failed
 * call changes nothing, unless its own description says what it leaves.
 *
 * Growth. A struct that starts with a size member can gain members. Set size
 * to the sizeof the struct and zero the rest; zero always means the default.
 * A NULL pointer to options means all defaults. The other structs never change.
 *
 * Threads. A context's own threads make all progress. Any thread may call any
 * function at any time, but a handle must not be used during or after the call
 * that frees it.
 *
 * Forks. A child inherits none of the library's descriptors and shared mappings, and must
 * not use its parent's handles. It may create contexts of its own. So that its exit handlers
 * do no harm, destroying an inherited context, store or checkpointer does nothing.
 */
#ifndef NETPATH_H
#define NETPATH_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

#define NETPATH_MAX_DESCS	 (1 << 24) /* in one transfer */
#define NETPATH_MAX_NOTIFICATION 4096 /* bytes */
#define NETPATH_MAX_MESSAGE	 (1 << 30) /* bytes */
#define NETPATH_MAX_NAME	 63 /* bytes */
#define NETPATH_MAX_LANES	 16 /* to one peer, each way */
#define NETPATH_MAX_INTERFACES	 8
#define NETPATH_MAX_CONDITIONS	 8 /* of one key */
#define NETPATH_MAX_PEERS	 1024 /* that connected to one context */
#define NETPATH_MAX_BLOB	 320 /* bytes in a serialised key or address */
#define NETPATH_MAX_TEXT	 512 /* bytes in a message, with its NUL */

struct netpath_ctx;
struct netpath_region;
struct netpath_key;
struct netpath_remote_key;
struct netpath_peer;
struct netpath_queue;
struct netpath_fence;

/**
 * struct netpath_error - why a call failed
 * @code: the negative errno that the call returned
 * @message: one line that names the cause and, if there is one, the fix
 */
struct netpath_error {
	int code;
	char message[NETPATH_MAX_TEXT];
};

/**
 * enum netpath_path - how payload crosses this end's network stack
 * @NETPATH_PATH_AUTO: in options, the best path that works; in results, none yet
 * @NETPATH_PATH_TCP: ordinary sockets, through host memory
 * @NETPATH_PATH_DEVMEM: devmem TCP, straight from and into dma-bufs
 * @NETPATH_PATH_RDMA: RDMA writes by dmaplane's engine, straight from and into
 *	"dmaplane" memory; other memory is bounced
 *
 * Each end chooses on its own, except that both must name NETPATH_PATH_RDMA, which
 * NETPATH_PATH_AUTO never picks. A named path is strict: it fails where
 * NETPATH_PATH_AUTO would fall back.
 */
enum netpath_path {
	NETPATH_PATH_AUTO,
	NETPATH_PATH_TCP,
	NETPATH_PATH_DEVMEM,
	NETPATH_PATH_RDMA,
};

/**
 * netpath_path_name() - name a path as the commands do
 * @path: the path
 *
 * Context: Any thread; does not block.
 * Return: A static string, or NULL if there is no such path.
 */
const char *netpath_path_name(enum netpath_path path);

/**
 * netpath_version() - the library's release
 *
 * Context: Any thread; does not block.
 * Return: A static string, "MAJOR.MINOR.PATCH".
 */
const char *netpath_version(void);

/**
 * netpath_interrupt_on() - name the flag that cuts this thread's long calls short
 * @flag: an int or a sig_atomic_t, which a signal handler or another thread sets; or NULL
 *
 * While the flag is not 0, a call that would wait or work for long fails with -EINTR within
 * half a second, and then touches no memory of the caller's. Those are creating a context,
 * listening, netpath_fence_wait(), netpath_scanner_run(), and the calls on stores and
 * checkpointers. A put, a delete or a commit may have taken effect, each block and checkpoint
 * wholly or not at all.
 *
 * Calls that close or revoke still do all their work, but wait only briefly for a silent peer.
 * Waits for events go on; give them a timeout, or use netpath_queue_wake().
 *
 * Context: Any thread; does not block.
 * Return: The flag that the thread had before, or NULL.
 */
const volatile int *netpath_interrupt_on(const volatile int *flag);

/* Contexts */

enum netpath_log_level {
	NETPATH_LOG_WARNING,
	NETPATH_LOG_INFO,
	NETPATH_LOG_DEBUG,
};

/* Runs on any thread, perhaps under a lock, so it must not call the library. */
typedef void netpath_log_fn(void *data, enum netpath_log_level level, const char *message);

/* Use no secret, and trust anyone: other users, and peers beyond loopback. */
#define NETPATH_CTX_NO_AUTH (1U << 0)
/* Never set up receive queues, which needs privileges. The path is for sending. */
#define NETPATH_CTX_SEND_ONLY (1U << 1)
/* Never interrupt a NIC's other traffic. With mlx5 and gve, that rules out receiving by devmem. */
#define NETPATH_CTX_NO_NIC_RESTART (1U << 2)
/* Use epoll even where io_uring is allowed. */
#define NETPATH_CTX_NO_IO_URING (1U << 3)
/* Import dma-bufs that refuse mmap(), and trust that the NIC reads them right. */
#define NETPATH_CTX_TRUST_IMPORTS (1U << 4)

/**
 * struct netpath_ctx_opts - options of netpath_ctx_create(), which copies them
 * @size: sizeof this struct
 * @flags: NETPATH_CTX_*
 * @path: the path to use
 * @name: what peers call this context; default "HOSTNAME:PID"
 * @memory: the memory device: "host" (default), "udmabuf", "dmaplane[:NODE]",
 *	"bar[:PROVIDER]" or "cuda[:N]". The last uses the calling thread's CUDA
 *	context if that is on GPU N, or N is left out; else the GPU's primary one
 * @interfaces: those for payload, as in "eth0, eth1"; by default, the one that
 *	routes to each peer. The auto path receives with devmem only on an
 *	interface that is named here, served by the agent, or prepared by
 *	"netpath setup"
 * @secret: shared with every peer; by default $NETPATH_SECRET, else the contents
 *	of the file that $NETPATH_SECRET_FILE names, else none. White space and
 *	byte-order marks around it do not count
 * @lanes: payload connections to each peer, each way; the larger wish of the
 *	two ends counts. Default: for each interface, one for each 25 Gbit/s, up to 8 and
 *	to the CPUs that the process may use, but at least @queues. If no interface is
 *	named, the fastest counts. A link that tells no speed counts as 100 Gbit/s
 * @queues: receive queues to take on each interface. Default: one for each 50 Gbit/s,
 *	up to its lanes and to an eighth of its queues. One with @pool_fds or
 *	NETPATH_CTX_NO_NIC_RESTART, and on a NIC that another would restart
 * @workers: threads that move data; default one for each lane, at most one
 *	for each CPU that the process may use
 * @timeout_ms: how long a peer may make no progress; default 30,000
 * @pool_size: bytes in each queue's receive pool. Default: 96 MiB for each 50 Gbit/s that
 *	the queue carries, up to 384 MiB; 64 MiB in "bar" memory, or if that much cannot be
 *	had; and more if the NIC would keep over half of it posted
 * @pool_fds: dma-bufs to use as pools, one for each queue, instead of
 *	allocating them. They must allow mmap(). The caller keeps the descriptors
 * @nr_pool_fds: entries in @pool_fds
 * @rx_page_size: receive page size; by default the largest that suits the NIC
 *	and the pool affords, or the base page for a supplied pool
 * @log: receives what happens outside any call; by default nothing is logged
 * @log_data: passed to @log
 * @max_unread: bytes of one peer's notifications that may wait to be taken. A peer
 *	that sends more is lost with -ENOBUFS, so none arrives after one that is
 *	missing. By default 4 MiB may wait, and only those that do not fit fail
 * @advertise: "host", "host:port" or "[v6]:port" at which peers reach the listener, as behind
 *	NAT. It is exported in place of the listener's own addresses; by default with their port
 * @connect_wait_ms: how long a new peer tries again while its name does not resolve, or
 *	nobody answers there. Its timeouts start only then. By default it tries once
 * @traffic_class: on the rdma path, that of the RoCE packets, up to 255: the DSCP times 4,
 *	plus the ECN bits. If both ends have one, the payload's sender decides. By default
 *	the peer's, or else that of the sender's port
 */
struct netpath_ctx_opts {
	size_t size;
	uint32_t flags;
	enum netpath_path path;
	const char *name;
	const char *memory;
	const char *interfaces;
	const char *secret;
	uint32_t lanes;
	uint32_t queues;
	uint32_t workers;
	uint32_t timeout_ms;
	uint64_t pool_size;
	const int *pool_fds;
	uint32_t nr_pool_fds;
	uint32_t rx_page_size;
	netpath_log_fn *log;
	void *log_data;
	uint64_t max_unread;
	const char *advertise;
	uint32_t connect_wait_ms;
	uint32_t traffic_class;
};

/**
 * netpath_ctx_create() - open a memory device and start the threads
 * @opts: options
 * @ctx: receives the context, which the caller frees with netpath_ctx_destroy()
 * @err: receives the reason for a failure
 *
 * Named interfaces are set up for receiving here, others when first needed.
 * The context lives in the calling thread's network namespace.
 *
 * Context: Any thread; blocks while a NIC restarts.
 * Return: 0; -EINVAL for a bad option; -ENODEV for an unknown interface; or why
 * the memory device or a strict path is unavailable.
 */
int netpath_ctx_create(const struct netpath_ctx_opts *opts, struct netpath_ctx **ctx,
		       struct netpath_error *err);

/**
 * netpath_ctx_destroy() - close all peers, restore the NICs and free a context
 * @ctx: the context, or NULL
 *
 * Frees its peers, keys, regions, queues and unread events. The caller must first free
 * the events that it took, and close its stores and checkpointers. Nothing touches
 * registered memory afterwards.
 *
 * Context: Any thread, while no other uses the context; blocks.
 */
void netpath_ctx_destroy(struct netpath_ctx *ctx);

/**
 * struct netpath_ctx_stats - what a context has done since it was created
 * @size: sizeof this struct
 * @tx_bytes: payload sent
 * @rx_bytes: payload received
 * @devmem_bytes: payload sent from or received into a bound dma-buf
 * @bounced_bytes: payload that passed through host memory on its way, be it the
 *	kernel's socket buffers or the library's. What RDMA moves in place counts
 *	as neither
 * @fragments: receive fragments that the kernel handed out
 * @tokens_held: of those, how many it does not have back yet
 * @credit_stalls: times that a lane had data but no credit
 * @unsteers: times that a lane was moved off a pool that had run dry
 * @transfers: completions reported
 * @refused: connections turned away before or during the handshake
 * @peers: peers connected now
 * @io_uring: 1 if the event loop uses io_uring, 0 if epoll
 * @failovers: times that an open lane was lost, and its peer was not
 * @resent_bytes: payload that had to be sent again for that
 * @resumptions: times that a control connection was replaced by a new one
 * @lanes_down: lanes that are lost or cannot be opened, now
 */
struct netpath_ctx_stats {
	size_t size;
	uint64_t tx_bytes;
	uint64_t rx_bytes;
	uint64_t devmem_bytes;
	uint64_t bounced_bytes;
	uint64_t fragments;
	uint64_t tokens_held;
	uint64_t credit_stalls;
	uint64_t unsteers;
	uint64_t transfers;
	uint64_t refused;
	uint32_t peers;
	uint32_t io_uring;
	uint64_t failovers;
	uint64_t resent_bytes;
	uint64_t resumptions;
	uint64_t lanes_down;
};

/**
 * netpath_ctx_get_stats() - read the counters
 * @ctx: the context
 * @stats: the caller's struct, with its size set
 *
 * Context: Any thread; does not block.
 * Return: 0, or -EINVAL if the size is not set.
 */
int netpath_ctx_get_stats(struct netpath_ctx *ctx, struct netpath_ctx_stats *stats);

/**
 * struct netpath_ctx_info - the options of a context, with the defaults filled in
 * @size: sizeof this struct
 * @timeout_ms: how long a peer may make no progress
 * @lanes: its wish for payload connections to each peer, each way
 * @workers: threads that move data
 * @connect_wait_ms: how long a new peer waits for its listener
 */
struct netpath_ctx_info {
	size_t size;
	uint32_t timeout_ms;
	uint32_t lanes;
	uint32_t workers;
	uint32_t connect_wait_ms;
};

/**
 * netpath_ctx_get_info() - describe a context
 * @ctx: the context
 * @info: the caller's struct, with its size set
 *
 * Context: Any thread; does not block.
 * Return: 0, or -EINVAL if the size is not set.
 */
int netpath_ctx_get_info(const struct netpath_ctx *ctx, struct netpath_ctx_info *info);

/**
 * netpath_ctx_log() - write to a context's log, for a service that is built on it
 * @ctx: the context
 * @level: how much it matters
 * @message: one line
 *
 * Context: Any thread; does not block.
 */
void netpath_ctx_log(const struct netpath_ctx *ctx, enum netpath_log_level level,
		     const char *message);

/* Regions */

/* Give the region no CPU mapping. For "dmaplane" and "bar"; "cuda" never has one. */
#define NETPATH_REGION_NO_CPU_MAP (1U << 0)

/**
 * netpath_region_alloc() - allocate zeroed memory on the context's device
 * @ctx: the context
 * @length: bytes, or 0 for an empty region, which works like any other
 * @flags: NETPATH_REGION_*
 * @region: receives the region, which owns the memory
 * @err: receives the reason for a failure
 *
 * Context: Any thread; blocks while the memory is cleared, and bound to the NICs that send.
 * Return: 0; -EINVAL; -ENOMEM, -ENOSPC or -EDQUOT if there is no room; -EMFILE; or -E2BIG
 * if it would have to be bound as one dma-buf of 128 GiB or more.
 */
int netpath_region_alloc(struct netpath_ctx *ctx, uint64_t length, uint32_t flags,
			 struct netpath_region **region, struct netpath_error *err);

/**
 * netpath_region_register() - make a region of the caller's host memory
 * @ctx: the context
 * @address: the memory, which the caller keeps valid until the region is destroyed
 * @length: bytes; if 0, @address may be NULL
 * @region: receives the region
 * @err: receives the reason for a failure
 *
 * Host memory cannot be exported, so its payload is bounced on every path.
 *
 * Context: Any thread; does not block.
 * Return: 0, -EINVAL or -ENOMEM.
 */
int netpath_region_register(struct netpath_ctx *ctx, void *address, uint64_t length,
			    struct netpath_region **region, struct netpath_error *err);

/**
 * netpath_region_register_device() - make a region of the caller's GPU memory
 * @ctx: a context with "cuda" memory
 * @address: a device pointer with any alignment. The caller keeps the memory
 *	allocated and mapped until the region is destroyed
 * @length: bytes; they may span several mappings. If 0, @address is ignored
 * @region: receives the region
 * @err: receives the reason for a failure
 *
 * If the memory cannot be exported as a dma-buf, NETPATH_PATH_DEVMEM fails here,
 * and NETPATH_PATH_AUTO bounces what is sent from it. It is exported in pieces of
 * 4 GiB, each of which is an extent and takes a descriptor.
 *
 * Context: Any thread; blocks while the driver exports the memory, and while the
 * kernel binds it to the NICs that send.
 * Return: 0; -EOPNOTSUPP for another kind of context; -EFAULT if some of the range
 * is no GPU memory; -EXDEV if it is another GPU's or CUDA context's; -EACCES if it
 * is read-only; -ENOSPC if BAR1 is too small; -EMFILE; -EINVAL; -ENOMEM.
 */
int netpath_region_register_device(struct netpath_ctx *ctx, uint64_t address, uint64_t length,
				   struct netpath_region **region, struct netpath_error *err);

/**
 * netpath_gpu_of() - find the GPU that holds a device pointer
 * @address: the pointer
 * @err: receives the reason for a failure
 *
 * It creates no CUDA context, and so takes no memory on any GPU.
 *
 * Context: Any thread; blocks while the driver starts.
 * Return: The N of "cuda:N"; -EFAULT if it is no GPU memory; or why there is no driver.
 */
int netpath_gpu_of(uint64_t address, struct netpath_error *err);

/**
 * struct netpath_extent - a range of a dma-buf
 * @fd: the dma-buf
 * @reserved: zero
 * @offset: first byte
 * @length: bytes
 */
struct netpath_extent {
	int32_t fd;
	uint32_t reserved;
	uint64_t offset;
	uint64_t length;
};

/**
 * netpath_region_import() - make one region of ranges of dma-bufs
 * @ctx: the context
 * @extents: the ranges, in order; the caller keeps the descriptors
 * @count: entries in @extents, at most 65,536
 * @region: receives the region
 * @err: receives the reason for a failure
 *
 * The devmem path sends straight from the dma-bufs. Everything else reaches
 * them through mmap(), as does the proof that the NIC reads them right. So one that
 * refuses it needs NETPATH_CTX_TRUST_IMPORTS, and can only be sent from, by devmem.
 *
 * Context: Any thread; blocks while the kernel binds them to the NICs that send.
 * Return: 0; -EBADF if a descriptor is no dma-buf; -EOPNOTSUPP if it refuses mmap();
 * -E2BIG if it would have to be bound, but has 128 GiB or more; -ERANGE; -EINVAL; -ENOMEM.
 */
int netpath_region_import(struct netpath_ctx *ctx, const struct netpath_extent *extents,
			  size_t count, struct netpath_region **region, struct netpath_error *err);

/**
 * netpath_region_destroy() - free a region
 * @region: the region, or NULL
 * @err: receives the reason for a failure
 *
 * Context: Any thread; may block while the kernel unbinds the memory.
 * Return: 0, or -EBUSY while it has a key, an unfinished transfer or a checkpointer.
 */
int netpath_region_destroy(struct netpath_region *region, struct netpath_error *err);

/**
 * netpath_region_length() - the size of a region
 * @region: the region
 *
 * Context: Any thread; does not block.
 * Return: Its length in bytes.
 */
uint64_t netpath_region_length(const struct netpath_region *region);

/**
 * netpath_region_host_address() - where the CPU sees a region
 * @region: the region
 *
 * Context: Any thread; does not block.
 * Return: An address that lasts as long as the region, or NULL if the region
 * has no single CPU mapping.
 */
void *netpath_region_host_address(const struct netpath_region *region);

/**
 * netpath_region_device_address() - where the GPU sees a region
 * @region: the region
 *
 * Context: Any thread; does not block.
 * Return: A device pointer that lasts as long as the region, or 0 if the region
 * is not GPU memory.
 */
uint64_t netpath_region_device_address(const struct netpath_region *region);

/**
 * netpath_region_get_extent() - find the dma-buf behind a byte of a region
 * @region: the region
 * @offset: the byte
 * @extent: receives the range from there to the end of its extent. The region
 *	keeps the descriptor, and a forked child gets only a dup() of it
 *
 * Context: Any thread; does not block.
 * Return: 0; -ERANGE past the end; -EOPNOTSUPP for memory that is not exported.
 */
int netpath_region_get_extent(const struct netpath_region *region, uint64_t offset,
			      struct netpath_extent *extent);

/**
 * netpath_region_put() - copy host memory into a region
 * @region: the region
 * @offset: where to start in it
 * @src: the bytes; not used after the call
 * @length: how many
 * @err: receives the reason for a failure
 *
 * Context: Any thread; blocks until the copy has finished.
 * Return: 0, -ERANGE, or the memory device's error.
 */
int netpath_region_put(struct netpath_region *region, uint64_t offset, const void *src,
		       size_t length, struct netpath_error *err);

/**
 * netpath_region_get() - copy part of a region to host memory
 * @region: the region
 * @offset: where to start in it
 * @dst: receives the bytes
 * @length: how many
 * @err: receives the reason for a failure
 *
 * Context: Any thread; blocks until the copy has finished.
 * Return: 0, -ERANGE, or the memory device's error.
 */
int netpath_region_get(struct netpath_region *region, uint64_t offset, void *dst, size_t length,
		       struct netpath_error *err);

/* Keys */

#define NETPATH_KEY_READ  (1U << 0)
#define NETPATH_KEY_WRITE (1U << 1)

/**
 * struct netpath_range - a range of a region
 * @offset: first byte
 * @length: bytes; may be zero
 */
struct netpath_range {
	uint64_t offset;
	uint64_t length;
};

/**
 * struct netpath_condition - what a key depends on, for memory that can go stale without a call
 * @word: an aligned word, which the caller keeps readable until the key is revoked
 * @value: what it must hold
 */
struct netpath_condition {
	const uint64_t *word;
	uint64_t value;
};

/**
 * struct netpath_key_opts - limits of a key
 * @size: sizeof this struct
 * @peer: the only peer that may use it; by default any
 * @lifetime_ms: time until it expires; by default it never does
 * @user_data: reported with fragments that are lent under it
 * @ranges: if not NULL, the only bytes that it covers; copied by the call. They may
 *	overlap, in any order. Transfers still count offsets from the region's start,
 *	and complete with -EACCES if they touch any other byte
 * @nr_ranges: entries in @ranges, at most NETPATH_MAX_DESCS
 * @conditions: copied by the call. While one does not hold, transfers under the key fail
 *	with -EKEYREVOKED. Copies that have started go on, so the memory must stay valid
 * @nr_conditions: entries in @conditions, at most NETPATH_MAX_CONDITIONS
 */
struct netpath_key_opts {
	size_t size;
	struct netpath_peer *peer;
	uint64_t lifetime_ms;
	uint64_t user_data;
	const struct netpath_range *ranges;
	size_t nr_ranges;
	const struct netpath_condition *conditions;
	size_t nr_conditions;
};

/**
 * netpath_key_create() - let peers read or write a region
 * @region: the region, which cannot be destroyed until the key is revoked
 * @rights: NETPATH_KEY_READ, NETPATH_KEY_WRITE or both
 * @opts: limits
 * @key: receives the key, which the caller frees with netpath_key_revoke()
 * @err: receives the reason for a failure
 *
 * Context: Any thread; does not block.
 * Return: 0; -ERANGE if a range exceeds the region; -EOPNOTSUPP if the region cannot
 * be written; -E2BIG; -EINVAL; -ENOMEM.
 */
int netpath_key_create(struct netpath_region *region, uint32_t rights,
		       const struct netpath_key_opts *opts, struct netpath_key **key,
		       struct netpath_error *err);

/**
 * netpath_key_create_lent() - accept writes without placing them
 * @ctx: the context
 * @length: bound on the offsets that peers may write to
 * @opts: limits
 * @key: receives the key, which the caller frees with netpath_key_revoke()
 * @err: receives the reason for a failure
 *
 * What peers write under this key is lent, where it arrived, in
 * NETPATH_EVENT_FRAGMENTS events. A peer is slowed down to the pace at which
 * those are freed, so free them without waiting for the end of its transfer.
 *
 * Context: Any thread; does not block.
 * Return: 0; -ERANGE if a range exceeds @length; -E2BIG; -EINVAL; -ENOMEM.
 */
int netpath_key_create_lent(struct netpath_ctx *ctx, uint64_t length,
			    const struct netpath_key_opts *opts, struct netpath_key **key,
			    struct netpath_error *err);

/**
 * netpath_key_revoke() - withdraw a key and free it
 * @key: the key, or NULL
 *
 * Once this returns nothing lands under the key, nothing more is read from its
 * memory, and a read that it overtook fails. It needs no help from any peer.
 *
 * On the devmem and rdma paths a NIC may be in the middle of a transfer under the key.
 * If the peer has not let that finish within a second, it is lost with -ETIMEDOUT.
 *
 * Context: Any thread; blocks only for that, and for copies that have started.
 */
void netpath_key_revoke(struct netpath_key *key);

/**
 * netpath_key_export() - serialise a key, to give to a peer
 * @key: the key
 * @blob: receives the bytes; NETPATH_MAX_BLOB always suffice
 * @capacity: room in @blob
 *
 * Context: Any thread; does not block.
 * Return: The length of the blob, or -ENOSPC.
 */
int netpath_key_export(const struct netpath_key *key, void *blob, size_t capacity);

/**
 * netpath_remote_key_import() - parse a peer's key
 * @blob: what netpath_key_export() wrote; not used after the call
 * @length: its length
 * @key: receives the key, which the caller frees with netpath_remote_key_free()
 * @err: receives the reason for a failure
 *
 * Context: Any thread; does not block.
 * Return: 0; -EINVAL if it is no key; -EPROTONOSUPPORT if it is too new; -ENOMEM.
 */
int netpath_remote_key_import(const void *blob, size_t length, struct netpath_remote_key **key,
			      struct netpath_error *err);

/**
 * netpath_remote_key_length() - the size of the region behind a peer's key
 * @key: the key
 *
 * Context: Any thread; does not block.
 * Return: Its length in bytes.
 */
uint64_t netpath_remote_key_length(const struct netpath_remote_key *key);

/**
 * netpath_remote_key_free() - free a peer's key
 * @key: the key, or NULL. Transfers that were submitted with it go on
 *
 * Context: Any thread; does not block.
 */
void netpath_remote_key_free(struct netpath_remote_key *key);

/* Peers */

/**
 * netpath_listen() - accept peers
 * @ctx: the context, which listens on one address at a time
 * @address: "host:port" or "[v6]:port"; port 0 picks a free one
 * @err: receives the reason for a failure
 *
 * It takes every address of a name that this host has, on one port. If an address
 * belongs to one interface, that is set up for receiving here.
 * Without a secret, only local processes of the same user and of root are admitted.
 *
 * Context: Any thread in the context's network namespace; blocks to resolve
 * the name and while a NIC restarts.
 * Return: The port; -EACCES beyond loopback with neither a secret nor
 * NETPATH_CTX_NO_AUTH; -EALREADY; -EINVAL; the socket's or a strict path's error.
 */
int netpath_listen(struct netpath_ctx *ctx, const char *address, struct netpath_error *err);

/**
 * netpath_address_export() - serialise where, and who, this context is
 * @ctx: a context that listens
 * @blob: receives the bytes; NETPATH_MAX_BLOB always suffice
 * @capacity: room in @blob
 *
 * The blob has the advertised address, or else up to 16 that it listens on. For a
 * wildcard those are the host's at this moment, and the named interfaces' come first.
 *
 * Context: Any thread; for a wildcard, blocks briefly to ask the kernel.
 * Return: The length of the blob; -ENOTCONN if it does not listen; -EADDRNOTAVAIL if
 * the host shows no address for the wildcard; or -ENOSPC.
 */
int netpath_address_export(struct netpath_ctx *ctx, void *blob, size_t capacity);

/**
 * netpath_address_text() - one of the exported addresses, for netpath_connect()
 * @ctx: a context that listens
 * @index: which one, from 0 for the likeliest
 * @text: receives a string; NETPATH_MAX_BLOB bytes always suffice
 * @capacity: room in @text
 *
 * Context: Any thread; for a wildcard, blocks briefly to ask the kernel.
 * Return: The length of the string; -ENOENT past the last; or as netpath_address_export().
 */
int netpath_address_text(struct netpath_ctx *ctx, uint32_t index, char *text, size_t capacity);

/**
 * netpath_connect() - start connecting to a peer
 * @ctx: the context
 * @address: "host:port" or "[v6]:port"
 * @peer: receives the peer, which the caller frees with netpath_peer_close()
 * @err: receives the reason for a failure
 *
 * NETPATH_EVENT_PEER_CONNECTED or NETPATH_EVENT_PEER_LOST follows. Transfers
 * can be submitted at once. The addresses of a name are raced, 250 ms apart. A
 * link-local address without "%interface" is looked for on every link.
 *
 * Context: Any thread; does not block.
 * Return: 0, -EINVAL for a malformed address, or -ENOMEM.
 */
int netpath_connect(struct netpath_ctx *ctx, const char *address, struct netpath_peer **peer,
		    struct netpath_error *err);

/**
 * netpath_connect_blob() - start connecting to the context that a blob names
 * @ctx: the context
 * @blob: what netpath_address_export() wrote; not used after the call
 * @length: its length
 * @peer: receives the peer, which the caller frees with netpath_peer_close()
 * @err: receives the reason for a failure
 *
 * Like netpath_connect(), but the peer is lost with -ESTALE if it has restarted.
 *
 * Context: Any thread; does not block.
 * Return: 0; -EINVAL if it is no address; -EPROTONOSUPPORT if it is too new; -ENOMEM.
 */
int netpath_connect_blob(struct netpath_ctx *ctx, const void *blob, size_t length,
			 struct netpath_peer **peer, struct netpath_error *err);

/**
 * netpath_peer_close() - disconnect a peer and give up its handle
 * @peer: the peer, or NULL
 *
 * Needed once for every peer, also one that connected to us or is lost. Its
 * unfinished transfers complete with -ESHUTDOWN, and then it is reported lost;
 * what they had sent can still land. Events keep their own reference to it.
 *
 * Context: Any thread; does not block.
 */
void netpath_peer_close(struct netpath_peer *peer);

/**
 * netpath_peer_disconnect() - end a peer's connection, and keep its handle
 * @peer: the peer
 *
 * The first half of netpath_peer_close(), which must still follow. It does nothing
 * to a peer that is lost.
 *
 * Context: Any thread; does not block.
 */
void netpath_peer_disconnect(struct netpath_peer *peer);

/**
 * struct netpath_peer_info - the state of a peer
 * @size: sizeof this struct
 * @tx_path: the path that sends to it
 * @rx_path: the path that receives from it
 * @lanes: lanes each way, once it is connected
 * @rx_page_size: size of the receive pages, on the devmem path
 * @name: the name that it gave: any bytes but NUL, so escape them
 * @address: its control address
 * @tx_reason: why @tx_path was chosen
 * @rx_reason: why @rx_path was chosen
 */
struct netpath_peer_info {
	size_t size;
	enum netpath_path tx_path;
	enum netpath_path rx_path;
	uint32_t lanes;
	uint32_t rx_page_size;
	char name[NETPATH_MAX_NAME + 1];
	char address[NETPATH_MAX_BLOB];
	char tx_reason[NETPATH_MAX_TEXT];
	char rx_reason[NETPATH_MAX_TEXT];
};

/**
 * netpath_peer_get_info() - describe a peer, also one that is lost
 * @peer: the peer
 * @info: the caller's struct, with its size set
 *
 * Context: Any thread; does not block.
 * Return: 0, or -EINVAL if the size is not set.
 */
int netpath_peer_get_info(struct netpath_peer *peer, struct netpath_peer_info *info);

/**
 * enum netpath_hang_up - how a peer that may yet come back has lost all its connections
 * @NETPATH_HANG_UP_NONE: it has not, or they are only silent
 * @NETPATH_HANG_UP_RESET: by a reset, as from a firewall, or from a process that
 *	dies with bytes unread
 * @NETPATH_HANG_UP_CLOSE: in order, as from a process that dies, or from a proxy
 */
enum netpath_hang_up {
	NETPATH_HANG_UP_NONE,
	NETPATH_HANG_UP_RESET,
	NETPATH_HANG_UP_CLOSE,
};

/**
 * struct netpath_peer_stats - signs of a peer's life
 * @size: sizeof this struct
 * @arrivals: a number that changes with anything that comes from it, also with a packet
 *	that waits behind a lost one
 * @round_trip_us: the longest round trip that its connections make likely
 * @reserved: zero
 * @failover_ms: for how long the loss of one NIC may keep it silent; 0 unless either end
 *	has named several interfaces
 * @hang_up: whether it has hung up
 */
struct netpath_peer_stats {
	size_t size;
	uint64_t arrivals;
	uint32_t round_trip_us;
	uint32_t reserved;
	uint32_t failover_ms;
	enum netpath_hang_up hang_up;
};

/**
 * netpath_peer_get_stats() - ask the kernel how a peer's connections do
 * @peer: the peer
 * @stats: the caller's struct, with its size set
 *
 * Context: Any thread; does not block.
 * Return: 0, or -EINVAL if the size is not set.
 */
int netpath_peer_get_stats(struct netpath_peer *peer, struct netpath_peer_stats *stats);

/* Transfers */

/**
 * struct netpath_desc - one range to move
 * @region: the local memory
 * @local_offset: first byte in @region
 * @key: the peer's memory
 * @remote_offset: first byte under @key
 * @length: bytes; may be zero
 */
struct netpath_desc {
	struct netpath_region *region;
	uint64_t local_offset;
	const struct netpath_remote_key *key;
	uint64_t remote_offset;
	uint64_t length;
};

/* Checksum source and destination, and fail with -EBADMSG if they differ. */
#define NETPATH_TRANSFER_CHECKSUM (1U << 0)
/* Start once the work that is now queued on the CUstream @after has finished. */
#define NETPATH_TRANSFER_AFTER_STREAM (1U << 1)
/* Start once the CUevent @after has happened. It must last until the completion. */
#define NETPATH_TRANSFER_AFTER_EVENT (1U << 2)
/* For netpath_notify() with a stream or an event: keep its place among the notifications. */
#define NETPATH_TRANSFER_IN_ORDER (1U << 3)

/**
 * struct netpath_transfer_opts - options of one transfer
 * @size: sizeof this struct
 * @flags: NETPATH_TRANSFER_*
 * @timeout_ms: while this transfer is unfinished, how long the peer may make
 *	no progress, if that is less than the context allows
 * @user_data: reported with the completion
 * @notification: if not NULL, bytes that the peer gets once the transfer has
 *	succeeded; copied by the call
 * @notification_length: how many, at most NETPATH_MAX_NOTIFICATION
 * @after: for a context with "cuda" memory, what NETPATH_TRANSFER_AFTER_* waits
 *	for; a NULL stream is the default one. Until then the local memory is not
 *	touched and no timeout runs, but the transfer can be cancelled
 * @queue: gets the completion; by default the peer's queue does
 * @tag: reported to the peer with a message
 */
struct netpath_transfer_opts {
	size_t size;
	uint32_t flags;
	uint32_t timeout_ms;
	uint64_t user_data;
	const void *notification;
	size_t notification_length;
	void *after;
	struct netpath_queue *queue;
	uint64_t tag;
};

/**
 * netpath_write() - start writing to a peer's memory
 * @peer: the peer
 * @descs: the ranges; copied by the call
 * @count: entries in @descs, at most NETPATH_MAX_DESCS
 * @opts: options
 * @err: receives the reason for a failure
 *
 * Exactly one NETPATH_EVENT_COMPLETION follows. Until then the local memory
 * must not change; after it nothing touches that memory. Success means that
 * every byte is visible in the destination. After a failure any part of the
 * destination may have been written. Transfers, and the ranges of one, land in
 * no particular order.
 *
 * Context: Any thread; does not block, however much is in flight.
 * Return: The transfer's id, above 0; or, with no completion: -ERANGE or
 * -EACCES if a range exceeds its region or key; -E2BIG; -EMSGSIZE for the
 * notification; -ENOTCONN if the peer is lost; -EBUSY if the stream is being
 * captured; -EOPNOTSUPP if the context has no streams; -EINVAL; -ENOMEM.
 */
int64_t netpath_write(struct netpath_peer *peer, const struct netpath_desc *descs, size_t count,
		      const struct netpath_transfer_opts *opts, struct netpath_error *err);

/**
 * netpath_read() - start reading from a peer's memory
 * @peer: the peer
 * @descs: the ranges; copied by the call
 * @count: entries in @descs, at most NETPATH_MAX_DESCS
 * @opts: options
 * @err: receives the reason for a failure
 *
 * Like netpath_write(), the other way. The peer gets the notification once it
 * may reuse the source.
 *
 * Context: Any thread; does not block, however much is in flight.
 * Return: As netpath_write(), and -EOPNOTSUPP if a region cannot be written.
 */
int64_t netpath_read(struct netpath_peer *peer, const struct netpath_desc *descs, size_t count,
		     const struct netpath_transfer_opts *opts, struct netpath_error *err);

/**
 * netpath_notify() - start sending a notification with no data
 * @peer: the peer
 * @opts: options, with the notification
 * @err: receives the reason for a failure
 *
 * It completes like any transfer, once it is in the peer's event queue.
 * Notifications sent this way arrive in order. One that waits for a stream or an event
 * is left out of that, unless it has NETPATH_TRANSFER_IN_ORDER.
 *
 * Context: Any thread; does not block.
 * Return: As netpath_write().
 */
int64_t netpath_notify(struct netpath_peer *peer, const struct netpath_transfer_opts *opts,
		       struct netpath_error *err);

/**
 * netpath_send() - start sending a message
 * @peer: the peer
 * @message: the bytes; copied by the call
 * @length: how many, from 0 to NETPATH_MAX_MESSAGE
 * @opts: options; no notification, and no flag but NETPATH_TRANSFER_AFTER_*
 * @err: receives the reason for a failure
 *
 * Messages travel on the control connection, so they are encrypted. They arrive whole and
 * in order, as NETPATH_EVENT_MESSAGE. One completes like any transfer, once it is in the
 * peer's queue, and fails only with the peer. It can be cancelled until it has begun.
 * One that waits for a stream or an event holds up the later ones, and fails if that work does.
 *
 * While the peer has not freed the events of 4 MiB of them, the next one waits here. A sender
 * that waits for completions therefore goes at the pace of its reader. A reader that frees
 * none for the timeout counts as making no progress.
 *
 * Context: Any thread; does not block.
 * Return: The transfer's id, above 0; or, with no completion: -EMSGSIZE; -ENOTCONN if
 * the peer is lost; -EBUSY and -EOPNOTSUPP as netpath_write(); -EINVAL; -ENOMEM.
 */
int64_t netpath_send(struct netpath_peer *peer, const void *message, size_t length,
		     const struct netpath_transfer_opts *opts, struct netpath_error *err);

/**
 * netpath_cancel() - ask for a transfer to stop
 * @peer: its peer
 * @id: what the call that started it returned
 *
 * The transfer still completes: with success if it was too late, else with
 * -ECANCELED, after which nothing of it lands. Other transfers go on.
 *
 * Context: Any thread; does not block.
 * Return: 0, or -ENOENT if it has already completed.
 */
int netpath_cancel(struct netpath_peer *peer, int64_t id);

/* Fences */

/**
 * netpath_fence_create() - mark the GPU work that a later call must not overtake
 * @ctx: a context with "cuda" memory
 * @flags: NETPATH_TRANSFER_AFTER_STREAM or NETPATH_TRANSFER_AFTER_EVENT
 * @after: the stream, or an event that lasts as long as the fence
 * @fence: receives the fence, which the caller frees with netpath_fence_destroy()
 * @err: receives the reason for a failure
 *
 * It is for the calls that take no stream: copies, stores, checkpoints and handing out a key.
 * Unlike synchronising a stream, the wait ignores later work, can be interrupted, and breaks
 * no graph capture in another thread.
 *
 * Context: Any thread; does not block.
 * Return: 0; -EBUSY if the stream is being captured; -EOPNOTSUPP if the context has no
 * streams; -EINVAL; -ENOMEM.
 */
int netpath_fence_create(struct netpath_ctx *ctx, uint32_t flags, void *after,
			 struct netpath_fence **fence, struct netpath_error *err);

/**
 * netpath_fence_wait() - wait for the work that a fence has marked
 * @fence: the fence
 * @err: receives the reason for a failure
 *
 * Context: Any thread; blocks.
 * Return: 0; -EIO if the work has failed; -ESHUTDOWN if the context was destroyed first;
 * -EINTR.
 */
int netpath_fence_wait(struct netpath_fence *fence, struct netpath_error *err);

/**
 * netpath_fence_destroy() - free a fence, whether or not its work has finished
 * @fence: the fence, or NULL. It may outlive its context
 *
 * Context: Any thread; for an event, blocks for about a millisecond at most.
 */
void netpath_fence_destroy(struct netpath_fence *fence);

/* Events */

/**
 * enum netpath_event_type - what happened. Ignore types that you do not know.
 * @NETPATH_EVENT_COMPLETION: a transfer ended
 * @NETPATH_EVENT_NOTIFICATION: a peer sent a notification
 * @NETPATH_EVENT_FRAGMENTS: a peer wrote under a lent key
 * @NETPATH_EVENT_PEER_CONNECTED: netpath_connect() succeeded
 * @NETPATH_EVENT_PEER_ACCEPTED: a peer connected to us; the application now
 *	owns the handle and must call netpath_peer_close()
 * @NETPATH_EVENT_PEER_LOST: a peer's last event, after all its completions.
 *	The status is 0 if either end closed it on purpose
 * @NETPATH_EVENT_MESSAGE: a peer sent a message
 */
enum netpath_event_type {
	NETPATH_EVENT_COMPLETION = 1,
	NETPATH_EVENT_NOTIFICATION,
	NETPATH_EVENT_FRAGMENTS,
	NETPATH_EVENT_PEER_CONNECTED,
	NETPATH_EVENT_PEER_ACCEPTED,
	NETPATH_EVENT_PEER_LOST,
	NETPATH_EVENT_MESSAGE,
};

/**
 * struct netpath_fragment - lent bytes, valid until their event is freed
 * @user_data: the user_data of the key that they were written under
 * @offset: the remote offset that the writer gave them
 * @length: how many
 * @host_address: where the CPU can read them, or NULL if it cannot
 * @pool: the receive pool that they lie in, or NULL if they came through host
 *	memory. Use it only with netpath_region_get(), netpath_region_get_extent() and
 *	netpath_region_device_address()
 * @pool_offset: where in @pool
 */
struct netpath_fragment {
	uint64_t user_data;
	uint64_t offset;
	uint64_t length;
	const void *host_address;
	struct netpath_region *pool;
	uint64_t pool_offset;
};

/**
 * struct netpath_event - one event, with all that it points to
 * @size: sizeof this struct in the library
 * @type: what happened
 * @status: 0 or a negative errno, for a completion or a lost peer
 * @reason: the status in words; never NULL
 * @peer: the peer concerned
 * @peer_name: the name that it gave: any bytes but NUL, so escape them
 * @id: the transfer that completed
 * @user_data: its user_data
 * @elapsed_ns: the time from its submission to its completion
 * @path: this end's path for the transfer that completed or was notified
 * @reserved: zero
 * @bytes: payload of that transfer which this end moved
 * @devmem_bytes: see &struct netpath_ctx_stats
 * @bounced_bytes: see &struct netpath_ctx_stats
 * @notification: the bytes of a notification
 * @notification_length: how many
 * @fragments: the lent fragments
 * @nr_fragments: how many
 * @message: the bytes of a message
 * @message_length: how many
 * @tag: what its sender gave it
 */
struct netpath_event {
	size_t size;
	enum netpath_event_type type;
	int status;
	const char *reason;
	struct netpath_peer *peer;
	const char *peer_name;
	int64_t id;
	uint64_t user_data;
	uint64_t elapsed_ns;
	enum netpath_path path;
	uint32_t reserved;
	uint64_t bytes;
	uint64_t devmem_bytes;
	uint64_t bounced_bytes;
	const void *notification;
	size_t notification_length;
	const struct netpath_fragment *fragments;
	size_t nr_fragments;
	const void *message;
	size_t message_length;
	uint64_t tag;
};

/**
 * netpath_event_fd() - netpath_queue_fd() of the context's own queue
 * @ctx: the context, which keeps the descriptor. Poll it, but do not read it
 *
 * Context: Any thread; does not block.
 * Return: The descriptor.
 */
int netpath_event_fd(struct netpath_ctx *ctx);

/**
 * netpath_event_wait() - take the oldest event of the context's own queue
 * @ctx: the context
 * @timeout_ms: how long to wait for one: 0 not at all, -1 for ever
 * @event: receives the event, which the caller frees with netpath_event_free()
 *
 * Just after a lone small write or notification it polls for up to 50 us before it sleeps.
 *
 * Context: Any number of threads; each event goes to one of them.
 * Return: 0, or -EAGAIN if none came in time.
 */
int netpath_event_wait(struct netpath_ctx *ctx, int timeout_ms, struct netpath_event **event);

/**
 * netpath_event_free() - free an event, and give back the fragments it lent
 * @event: the event, or NULL
 *
 * Context: Any thread; does not block.
 */
void netpath_event_free(struct netpath_event *event);

/* Queues */

/**
 * netpath_ctx_queue() - the context's own queue, which gets all events by default
 * @ctx: the context, which keeps the queue
 *
 * Context: Any thread; does not block.
 * Return: The queue.
 */
struct netpath_queue *netpath_ctx_queue(struct netpath_ctx *ctx);

/**
 * netpath_queue_create() - make another queue of events, as for a thread or a service
 * @ctx: the context
 * @queue: receives the queue, which the caller frees with netpath_queue_destroy()
 * @err: receives the reason for a failure
 *
 * Context: Any thread; does not block.
 * Return: 0, -EMFILE or -ENOMEM.
 */
int netpath_queue_create(struct netpath_ctx *ctx, struct netpath_queue **queue,
			 struct netpath_error *err);

/**
 * netpath_queue_destroy() - free a queue and its unread events
 * @queue: the queue, or NULL
 * @err: receives the reason for a failure
 *
 * A lost peer whose NETPATH_EVENT_PEER_ACCEPTED is among those is closed.
 *
 * Context: Any thread, while no other polls it; does not block.
 * Return: 0; -EBUSY while the listener, an unfinished transfer or a peer that has not been
 * reported lost would post to it; -EINVAL for the context's own.
 */
int netpath_queue_destroy(struct netpath_queue *queue, struct netpath_error *err);

/**
 * netpath_queue_poll() - take the oldest events
 * @queue: the queue
 * @events: receives them; the caller frees each with netpath_event_free()
 * @capacity: room in @events
 * @timeout_ms: how long to wait for the first: 0 not at all, -1 for ever
 *
 * Just after a lone small write, notification or message it polls for up to 50 us before
 * it sleeps.
 *
 * Context: Any number of threads; each event goes to one of them.
 * Return: How many it took; 0 if none came in time, or after netpath_queue_wake().
 */
int netpath_queue_poll(struct netpath_queue *queue, struct netpath_event **events, size_t capacity,
		       int timeout_ms);

/**
 * netpath_queue_wake() - make one wait for events end without any
 * @queue: the queue
 *
 * That is a wait that is under way, or else the next one that would sleep. Each call ends one.
 *
 * Context: Any thread; does not block.
 */
void netpath_queue_wake(struct netpath_queue *queue);

/**
 * netpath_queue_fd() - a descriptor that is readable while events wait
 * @queue: the queue, which keeps the descriptor. Poll it, but do not read it
 *
 * Context: Any thread; does not block.
 * Return: The descriptor. The first call makes it, so for a queue other than the context's
 * own, that can return -EMFILE.
 */
int netpath_queue_fd(struct netpath_queue *queue);

/**
 * netpath_queue_connect() - netpath_connect(), with the peer's events going to a queue
 * @queue: the queue
 * @address: as for netpath_connect()
 * @peer: as for netpath_connect()
 * @err: receives the reason for a failure
 *
 * Context: Any thread; does not block.
 * Return: As netpath_connect().
 */
int netpath_queue_connect(struct netpath_queue *queue, const char *address,
			  struct netpath_peer **peer, struct netpath_error *err);

/**
 * netpath_queue_listen() - netpath_listen(), with accepted peers' events going to a queue
 * @queue: the queue
 * @address: as for netpath_listen()
 * @err: receives the reason for a failure
 *
 * Context: Any thread in the context's network namespace; blocks as netpath_listen() does.
 * Return: As netpath_listen().
 */
int netpath_queue_listen(struct netpath_queue *queue, const char *address,
			 struct netpath_error *err);

/* Go on listening, but only until the context is asked to listen anew. */
#define NETPATH_UNLISTEN_LAZY (1U << 0)

/**
 * netpath_queue_unlisten() - stop listening, if the context does so for this queue
 * @queue: the queue
 * @flags: NETPATH_UNLISTEN_*
 *
 * Peers that were accepted stay, but can open no more lanes, nor replace a connection that
 * is lost. The context can listen again.
 *
 * Context: Any thread; blocks until the sockets are closed.
 */
void netpath_queue_unlisten(struct netpath_queue *queue, uint32_t flags);

/**
 * netpath_peer_set_queue() - move a peer's events, those that wait and all to come
 * @peer: the peer
 * @queue: a queue of its context
 *
 * Completions of transfers that named a queue stay with that one.
 *
 * Context: Any thread; does not block.
 * Return: 0, or -EINVAL if the queue is another context's.
 */
int netpath_peer_set_queue(struct netpath_peer *peer, struct netpath_queue *queue);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif /* NETPATH_H */

// SPDX-License-Identifier: GPL-2.0
/*
 * Count the devmem tokens that each socket hands out and takes back, and time
 * how long they are held. The kernel has no tracepoint for either.
 *
 * A token goes out in put_cmsg_notrunc(), which is not told the socket. So each
 * task collects its tokens during tcp_recvmsg(), and books them at the end.
 *
 * The kernel does not run a program on a CPU where a task was preempted inside
 * it, and a program cannot prevent that. So the counts are lower bounds.
 */
#include <stdbool.h>
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#include "tokens.h"

#define SOL_SOCKET	  1
#define SCM_DEVMEM_DMABUF 79
#define MSG_SOCK_DEVMEM	  0x2000000

/* What one SO_DEVMEM_DONTNEED takes. */
#define DONTNEED_TOKENS 1024

#define MAX_RUNS 128

struct sock;

struct dmabuf_cmsg {
	__u64 frag_offset;
	__u32 frag_size;
	__u32 frag_token;
};

/* As struct dmabuf_token. */
struct run {
	__u32 start;
	__u32 count;
};

/* One task's recvmsg(). Tokens beyond MAX_RUNS runs are counted, but not timed. */
struct receive {
	bool open;
	__u32 handed;
	__u32 nr_runs;
	struct run runs[MAX_RUNS];
};

struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct np_token_book);
} np_tokens SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct receive);
} np_receives SEC(".maps");

/* Otherwise only the sockets that user space has given a book. */
const volatile bool every_socket SEC(".rodata.config");

static __always_inline struct receive *current_receive(__u64 flags)
{
	return bpf_task_storage_get(&np_receives, bpf_get_current_task_btf(), NULL, flags);
}

/* Never zero. It wraps after 71 minutes. */
static __always_inline __u32 now_us(void)
{
	return bpf_ktime_get_ns() / 1000 | 1;
}

SEC("fentry/tcp_recvmsg")
int BPF_PROG(np_recv_begin, struct sock *sk, void *msg, __u64 length, int flags)
{
	struct receive *receive;

	if (!(flags & MSG_SOCK_DEVMEM) ||
	    !bpf_sk_storage_get(&np_tokens, sk, NULL,
				every_socket ? BPF_SK_STORAGE_GET_F_CREATE : 0))
		return 0;
	receive = current_receive(BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (!receive)
		return 0;
	receive->open = true;
	receive->handed = 0;
	receive->nr_runs = 0;
	return 0;
}

SEC("fexit/put_cmsg_notrunc")
int BPF_PROG(np_token_out, void *msg, int level, int type, int length, void *data, int ret)
{
	struct receive *receive;
	struct dmabuf_cmsg cmsg;
	struct run *last;
	__u32 count;

	if (ret || level != SOL_SOCKET || type != SCM_DEVMEM_DMABUF)
		return 0;
	receive = current_receive(0);
	if (!receive || !receive->open)
		return 0;
	receive->handed++;

	if (bpf_probe_read_kernel(&cmsg, sizeof(cmsg), data))
		return 0;
	count = receive->nr_runs;
	last = &receive->runs[(count - 1) % MAX_RUNS];
	if (count && last->start + last->count == cmsg.frag_token) {
		last->count++;
	} else if (count < MAX_RUNS) {
		receive->runs[count % MAX_RUNS] = (struct run){ cmsg.frag_token, 1 };
		receive->nr_runs++;
	}
	return 0;
}

/* A pass over runs of tokens, one token at each step of bpf_loop(). */
struct walk {
	struct np_token_book *book;
	const struct run *runs;
	struct run run;
	__u32 now;
	__u64 held_us;
};

static long stamp_token(__u32 index, struct walk *walk)
{
	__u64 token = walk->run.start + index;

	if (token >= NP_TIMED_TOKENS)
		return 1;
	walk->book->handed_at[token] = walk->now;
	return 0;
}

static long stamp_run(__u32 index, struct walk *walk)
{
	walk->run = walk->runs[index % MAX_RUNS];
	bpf_loop(walk->run.count, stamp_token, walk, 0);
	return 0;
}

SEC("fexit/tcp_recvmsg")
int BPF_PROG(np_recv_end, struct sock *sk, void *msg, __u64 length, int flags)
{
	struct receive *receive = flags & MSG_SOCK_DEVMEM ? current_receive(0) : NULL;
	struct walk walk = {};

	if (!receive || !receive->open)
		return 0;
	receive->open = false;
	walk.book = bpf_sk_storage_get(&np_tokens, sk, NULL, 0);
	if (!walk.book || !receive->handed)
		return 0;

	__sync_fetch_and_add(&walk.book->counts.handed, receive->handed);
	walk.runs = receive->runs;
	walk.now = now_us();
	bpf_loop(receive->nr_runs, stamp_run, &walk, 0);
	return 0;
}

/* Global, so that the verifier walks it once rather than for each path to it. */
__attribute__((noinline)) __u32 np_hold_bucket(__u32 microseconds)
{
	__u32 bucket = 0;

	while (bucket < NP_HOLD_BUCKETS - 1 && microseconds >> bucket)
		bucket++;
	return bucket;
}

static long time_token(__u32 index, struct walk *walk)
{
	__u64 token = walk->run.start + index;
	__u64 bucket;
	__u32 stamp;

	if (token >= NP_TIMED_TOKENS)
		return 1;
	stamp = walk->book->handed_at[token];
	if (!stamp)
		return 0;
	walk->book->handed_at[token] = 0;

	walk->held_us += walk->now - stamp;
	bucket = np_hold_bucket(walk->now - stamp);
	if (bucket < NP_HOLD_BUCKETS)
		__sync_fetch_and_add(&walk->book->counts.held_for[bucket], 1);
	return 0;
}

/* The ranges are read again from the caller, who can thus skew only its own timings. */
static long time_run(__u32 index, struct walk *walk)
{
	if (bpf_probe_read_user(&walk->run, sizeof(walk->run), walk->runs + index))
		return 1;
	bpf_loop(walk->run.count < DONTNEED_TOKENS ? walk->run.count : DONTNEED_TOKENS, time_token,
		 walk, 0);
	return 0;
}

/* Its sockptr_t comes as two arguments. It returns how many tokens it freed. */
SEC("fexit/sock_devmem_dontneed")
int BPF_PROG(np_tokens_back, struct sock *sk, __u64 ranges, __u64 in_kernel, __u32 size, int freed)
{
	struct walk walk = { .runs = (void *)ranges };

	if (freed <= 0)
		return 0;
	walk.book = bpf_sk_storage_get(&np_tokens, sk, NULL, 0);
	if (!walk.book)
		return 0;

	__sync_fetch_and_add(&walk.book->counts.returned, freed);
	walk.now = now_us();
	bpf_loop(size / sizeof(struct run), time_run, &walk, 0);
	__sync_fetch_and_add(&walk.book->counts.held_us, walk.held_us);
	return 0;
}

char LICENSE[] SEC("license") = "GPL";

// SPDX-License-Identifier: GPL-2.0
/*
 * Iterators for 'netpath stat'. They count the tokens of a socket where the
 * kernel keeps them, so they are right about any program, even one that leaked
 * its tokens before anything was loaded. They run only while they are read.
 */
#include <stdbool.h>
#include <linux/bpf.h>
#include <linux/in.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "socket_iter.h"

#define AF_INET		 2
#define AF_INET6	 10
#define SOCK_STREAM	 1
#define NO_QUEUE_MAPPING 0xffff

/* Above every cookie, and still exact in JSON. */
#define NO_COOKIE (1ULL << 52)

/* A token has 31 bits, and a level of an xarray takes at least 4. */
#define MAX_LEVELS 8
#define MAX_STEPS  (1 << 22)

/* Only the fields that are used. libbpf finds where this kernel has them. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct xa_node {
	unsigned char shift;
	unsigned char nr_values;
	void *slots[1];
};

struct xarray {
	void *xa_head;
};

struct ns_common {
	unsigned int inum;
};

struct net {
	struct ns_common ns;
};

struct in6_addr {
	__be32 words[4];
};

typedef struct {
	struct net *net;
} possible_net_t;

typedef struct {
	__s64 counter;
} atomic64_t;

struct sock_common {
	atomic64_t skc_cookie;
	__be32 skc_daddr;
	__be32 skc_rcv_saddr;
	__be16 skc_dport;
	__u16 skc_num;
	unsigned short skc_family;
	possible_net_t skc_net;
	struct in6_addr skc_v6_daddr;
	struct in6_addr skc_v6_rcv_saddr;
	unsigned short skc_rx_queue_mapping;
};

struct sock {
	struct sock_common __sk_common;
	int sk_rx_dst_ifindex;
	__u16 sk_type;
	__u16 sk_protocol;
	struct xarray sk_user_frags;
};

struct tcp_sock {
	__u64 bytes_received;
};

struct socket {
	struct sock *sk;
};

struct inode {
	unsigned long i_ino;
};

struct file {
	struct inode *f_inode;
};

struct upid {
	int nr;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

struct task_struct {
	struct task_struct *group_leader;
	struct pid *thread_pid;
	char comm[16];
};

struct bpf_iter_meta {
	struct seq_file *seq;
};

struct bpf_iter__task_file {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
	struct file *file;
};

struct bpf_iter__bpf_sk_storage_map {
	struct bpf_iter_meta *meta;
	struct sock *sk;
	void *value;
};
#pragma clang attribute pop

/*
 * A pass over an xarray, one leaf or one gap at each step of bpf_loop(). On the
 * stack, the verifier would follow every step. There is one reader at a time.
 */
static volatile struct {
	struct xa_node *root;
	__u64 index;
	__u64 end;
	__u64 count;
} walk;

static __always_inline struct xa_node *to_node(void *entry)
{
	__u64 bits = (__u64)entry;

	return (bits & 3) == 2 && bits > 4096 ? (void *)(bits - 2) : NULL;
}

static __always_inline __u64 slots_per_node(struct xa_node *node)
{
	return bpf_core_field_size(node->slots) / sizeof(void *);
}

/*
 * A reference to device memory has its lowest bit set, so an xarray counts it as
 * a value. That leaves out the tokens that recvmsg() has only reserved.
 */
static long count_leaf(__u32 step, void *unused)
{
	struct xa_node *node = walk.root;
	__u64 shift = 0;

	for (int level = 0; level < MAX_LEVELS && node; level++) {
		void *entry = NULL;

		shift = BPF_CORE_READ(node, shift) & 63;
		if (!shift) {
			walk.count += BPF_CORE_READ(node, nr_values);
			walk.index |= slots_per_node(node) - 1;
			break;
		}
		bpf_probe_read_kernel(&entry, sizeof(entry),
				      (void *)node + bpf_core_field_offset(node->slots) +
					      (walk.index >> shift) % slots_per_node(node) *
						      sizeof(entry));
		node = to_node(entry);
	}
	walk.index = ((walk.index >> shift) + 1) << shift;
	return walk.index >= walk.end;
}

/* It takes no lock, so the count is exact only while the socket is at rest. */
static __always_inline __u64 count_tokens(struct sock *sk)
{
	struct xa_node *root;

	if (!bpf_core_field_exists(sk->sk_user_frags))
		return 0;
	/* Only index 0 can do without a node, and tokens start at 1. */
	root = to_node(BPF_CORE_READ(sk, sk_user_frags.xa_head));
	if (!root)
		return 0;
	walk.root = root;
	walk.index = 0;
	walk.count = 0;
	walk.end = slots_per_node(root) << (BPF_CORE_READ(root, shift) & 63);
	bpf_loop(MAX_STEPS, count_leaf, NULL, 0);
	return walk.count;
}

static __always_inline void describe_flow(struct sock_common *common, struct np_flow *flow)
{
	flow->local_port = bpf_htons(BPF_CORE_READ(common, skc_num));
	flow->remote_port = BPF_CORE_READ(common, skc_dport);
	if (bpf_core_field_exists(common->skc_v6_daddr) &&
	    BPF_CORE_READ(common, skc_family) == AF_INET6) {
		bpf_core_read(flow->local, sizeof(flow->local), &common->skc_v6_rcv_saddr);
		bpf_core_read(flow->remote, sizeof(flow->remote), &common->skc_v6_daddr);
		return;
	}
	flow->local[2] = bpf_htonl(0xffff);
	flow->local[3] = BPF_CORE_READ(common, skc_rcv_saddr);
	flow->remote[2] = bpf_htonl(0xffff);
	flow->remote[3] = BPF_CORE_READ(common, skc_daddr);
}

static __always_inline bool describe(struct sock *sk, struct np_socket_record *socket)
{
	struct sock_common *common = &sk->__sk_common;
	__u16 family = BPF_CORE_READ(common, skc_family), queue = NO_QUEUE_MAPPING;
	struct tcp_sock *tcp = (void *)sk;

	if ((family != AF_INET && family != AF_INET6) ||
	    BPF_CORE_READ(sk, sk_type) != SOCK_STREAM ||
	    BPF_CORE_READ(sk, sk_protocol) != IPPROTO_TCP)
		return false;
	if (bpf_core_field_exists(common->skc_rx_queue_mapping))
		queue = BPF_CORE_READ(common, skc_rx_queue_mapping);

	socket->tokens_held = count_tokens(sk);
	socket->received = BPF_CORE_READ(tcp, bytes_received);
	describe_flow(common, &socket->flow);
	socket->netns = BPF_CORE_READ(common, skc_net.net, ns.inum);
	socket->ifindex = BPF_CORE_READ(sk, sk_rx_dst_ifindex);
	socket->queue = queue == NO_QUEUE_MAPPING ? NP_QUEUE_UNKNOWN : queue;
	return true;
}

/* The iterator visits only tasks that have a number in the reader's namespace. */
static __always_inline __u32 pid_for_reader(struct task_struct *task)
{
	struct task_struct *reader = (void *)bpf_get_current_task();
	__u64 level = BPF_CORE_READ(reader, thread_pid, level);
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	struct upid *number = (void *)pid + bpf_core_field_offset(pid->numbers) +
			      level * bpf_core_type_size(struct upid);

	return BPF_CORE_READ(number, nr);
}

SEC("iter/task_file")
int np_sockets(struct bpf_iter__task_file *ctx)
{
	struct np_socket_record record = {};
	struct task_struct *task = ctx->task;
	struct file *file = ctx->file;
	struct socket *socket;
	struct sock *sk;

	if (!task || !file)
		return 0;
	socket = bpf_sock_from_file(file);
	sk = socket ? socket->sk : NULL;
	if (!sk || !describe(sk, &record))
		return 0;
	/* Some kernels do not trust this pointer enough to let us give it a cookie. */
	record.cookie = BPF_CORE_READ(sk, __sk_common.skc_cookie.counter) ?:
				NO_COOKIE | BPF_CORE_READ(file, f_inode, i_ino);
	task = BPF_CORE_READ(task, group_leader);
	record.pid = pid_for_reader(task);
	BPF_CORE_READ_STR_INTO(&record.process, task, comm);
	bpf_seq_write(ctx->meta->seq, &record, sizeof(record));
	return 0;
}

SEC("iter/bpf_sk_storage_map")
int np_books(struct bpf_iter__bpf_sk_storage_map *ctx)
{
	struct np_token_book *book = ctx->value;
	struct np_socket_record socket = {};
	struct sock *sk = ctx->sk;

	if (!sk || !book || !describe(sk, &socket))
		return 0;
	socket.cookie = bpf_get_socket_cookie(sk);
	bpf_seq_write(ctx->meta->seq, &socket, sizeof(socket));
	bpf_seq_write(ctx->meta->seq, &book->counts, sizeof(book->counts));
	return 0;
}

char LICENSE[] SEC("license") = "GPL";

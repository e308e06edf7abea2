// SPDX-License-Identifier: MIT
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fork.h"
#include "bpf/sequence.h"
#include "nic/bpf/sequence.h"
#include "base/netns.h"

#define MAX_TRIES 64

struct reading {
	int program;
	int fd;
	int bound_ifindex;
	struct np_sequence_question question;
	u32 seq;
};

int np_sequence_open(struct np_bpf **reader, struct netpath_error *err)
{
	static const struct np_bpf_spec spec = { "sequence", "the reader of sequence numbers" };

	return np_bpf_open(reader, &spec, err);
}

static int next_expected(const struct reading *reading, u32 *seq)
{
	struct __sk_buff skb = { .ifindex = reading->bound_ifindex };
	DECLARE_LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = &reading->question,
			    .data_size_in = sizeof(reading->question), .ctx_in = &skb,
			    .ctx_size_in = sizeof(skb), .ctx_out = &skb,
			    .ctx_size_out = sizeof(skb));

	/* A newer kernel's context can be longer than ours. It fills in what fits. */
	if (bpf_prog_test_run_opts(reading->program, &run) && errno != ENOSPC)
		return np_errno();
	*seq = skb.cb[0];
	return run.retval ? 0 : -ENOENT;
}

/* Two figures, so a packet between them spoils the result. */
static int try_next_unread(struct reading *reading)
{
	u32 before = 0, after = 0;
	int ret, unread;

	ret = next_expected(reading, &before);
	if (ret)
		return ret;
	if (ioctl(reading->fd, FIONREAD, &unread))
		return np_errno();
	ret = next_expected(reading, &after);
	if (ret)
		return ret;
	reading->seq = after - unread;
	return before == after ? 0 : -EAGAIN;
}

static int read_here(void *reading, struct netpath_error *err)
{
	int tries = MAX_TRIES, ret;

	while ((ret = try_next_unread(reading)) == -EAGAIN && --tries)
		;
	return ret;
}

static int read_in_its_namespace(struct reading *reading)
{
	int netns = np_netns_of_socket(reading->fd, NULL), ret;

	if (netns < 0)
		return netns;
	ret = np_netns_run(netns, read_here, reading, NULL);
	np_close(netns);
	return ret;
}

int np_sequence_next_unread(struct np_bpf *reader, int fd, const struct np_flow *flow,
			    int bound_ifindex, u32 *seq)
{
	struct reading reading = { .program = np_bpf_program(reader, "np_sequence"),
				   .fd = fd,
				   .bound_ifindex = bound_ifindex,
				   .question.flow = *flow };
	u64 here = 0;
	int ret = np_netns_own_cookie(&here, NULL);

	if (ret)
		return ret;
	ret = np_netns_cookie_of_socket(fd) == here ? read_here(&reading, NULL) :
						      read_in_its_namespace(&reading);
	*seq = reading.seq;
	return ret;
}

/* SPDX-License-Identifier: MIT */
/*
 * The messages between the host's agent and its clients, and a client's end.
 *
 * They are packets of fixed size on a Unix socket, each with at most one
 * descriptor. The agent speaks first, with a reply that admits or refuses the
 * client, and then answers each request. A connection serves one port, or one
 * listener, and what the agent did for it is undone when it ends.
 */
#ifndef NP_AGENT_H
#define NP_AGENT_H

#include <sys/un.h>

#include "nic/journal.h"

#define NP_AGENT_VERSION 2

/* In a directory of its own, so that a container can mount it without the journals. */
#define NP_AGENT_DIR	NP_JOURNAL_DIR "/agent"
#define NP_AGENT_SOCKET NP_AGENT_DIR "/socket"
/* Root in a container is root to SO_PEERCRED too, so managing takes a socket that none mounts. */
#define NP_AGENT_ADMIN NP_JOURNAL_DIR "/agent.admin"

/* Results with a meaning of their own. */
#define NP_AGENT_ABSENT	 (-ENOENT)
#define NP_AGENT_FOREIGN (-ENXIO) /* it does not serve that namespace or interface */

/* Each with what it takes, and after the arrow what it gives. */
enum np_agent_op {
	NP_AGENT_PROBE = 1, /* ifindex -> value: whether its queues are leased ones */
	NP_AGENT_OPEN, /* ifindex, flags -> the map of grants, if there is a guard */
	NP_AGENT_CLOSE,
	NP_AGENT_CLAIM, /* -> id: the queue, limits */
	NP_AGENT_BIND, /* queue, page_size, a dma-buf -> id, value: pages out */
	NP_AGENT_UNBIND, /* queue */
	NP_AGENT_ALLOC_FAILURES, /* queue -> value */
	NP_AGENT_ADD_LANE, /* queue, a socket -> id: the lane, value: its slot among the grants */
	NP_AGENT_REMOVE_LANE, /* lane */
	NP_AGENT_STEER, /* lane */
	NP_AGENT_UNSTEER, /* lane */
	NP_AGENT_CHECK_LANE, /* lane */
	NP_AGENT_ADD_LISTENER, /* a socket, which it keeps until a request of another kind */
	NP_AGENT_SELECT, /* workers: how many of those make a row -> the selector's map */
	NP_AGENT_ATTACH, /* ifindex, attachment, a network namespace */
	NP_AGENT_DETACH, /* a network namespace */
	NP_AGENT_DROP_UNRESOLVED, /* ifindex */
	NP_AGENT_NR_OPS,
};

#define NP_AGENT_MAY_RESTART (1U << 0)
#define NP_AGENT_NO_SLOT     UINT64_MAX

/* An address of zeros is none. */
struct np_attachment {
	char name[IF_NAMESIZE];
	u32 queues;
	u8 ipv4[4];
	u8 ipv6[16];
	u32 ipv4_prefix;
	u32 ipv6_prefix;
};

struct np_agent_request {
	u32 version; /* stays first in every version, as in the reply */
	u32 op;
	u32 flags;
	u32 ifindex; /* in the client's namespace */
	u32 queue;
	u32 page_size;
	u32 lane;
	u32 workers;
	struct np_attachment attachment;
};

struct np_agent_reply {
	u32 version;
	int32_t code; /* 0 or a negative errno */
	u64 value;
	u32 id;
	u32 pad;
	struct np_rx_limits limits;
	char message[NETPATH_MAX_TEXT];
};

/* Neither waits. @passed is -1 where there is no descriptor, and after a failure. */
int np_agent_send(int fd, const void *message, size_t size, int passed);
/* -EPROTONOSUPPORT: another version. -EBADMSG: another size, or several descriptors. */
int np_agent_receive(int fd, void *message, size_t size, int *passed);

/* Where workers find the agent: $NETPATH_AGENT or the default. NULL if that is "off". */
const char *np_agent_path(void);
int np_agent_address(struct sockaddr_un *address, const char *path, struct netpath_error *err);

/* Make a request without waiting. Returns -1, or a socket to close once the result is of no use. */
int np_agent_tell(struct np_agent_request request);

/* A connection to the agent. These block, for a limited time. */
struct np_agent {
	int fd;
	struct netpath_error loss; /* once it has a code, every call fails with it */
};

/* @path may be NULL, which finds none. */
int np_agent_connect(struct np_agent *agent, const char *path, struct netpath_error *err);
void np_agent_disconnect(struct np_agent *agent);
bool np_agent_is_lost(struct np_agent *agent);

/* Sets the version, and passes @give unless it is -1. @reply and @got may be NULL. */
int np_agent_call(struct np_agent *agent, struct np_agent_request request, int give,
		  struct np_agent_reply *reply, int *got, struct netpath_error *err);

#endif

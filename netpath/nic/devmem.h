/* SPDX-License-Identifier: MIT */
/* The socket side of devmem TCP: fragments, their tokens, and zero-copy sends. */
#ifndef NP_DEVMEM_H
#define NP_DEVMEM_H

#include <sys/socket.h>

#include "base/kernel_abi.h"

#include <linux/errqueue.h>
#include <netinet/in.h>

#define NP_FRAGMENT_SPACE CMSG_SPACE(sizeof(struct np_dmabuf_cmsg))

/* A run of received bytes: in the bound dma-buf, or else in recvmsg()'s buffer. */
struct np_fragment {
	u64 offset;
	u32 length;
	bool in_dmabuf;
	u32 token;
	u32 dmabuf_id;
};

/* Walks what one recvmsg(NP_MSG_SOCK_DEVMEM) returned, in stream order. Only TCP_INQ may be on. */
struct np_fragments {
	const char *next; /* of the control messages */
	const char *end;
	size_t left;
	size_t host_offset;
};

static inline void np_fragments_start(struct np_fragments *walk, const struct msghdr *msg,
				      size_t received)
{
	const char *control = msg->msg_control;

	*walk = (struct np_fragments){ control, control + msg->msg_controllen, received };
}

/* The kernel describes fragments before it says anything else, and never cuts one short. */
static inline bool np_fragments_next(struct np_fragments *walk, struct np_fragment *fragment)
{
	const struct cmsghdr *cmsg = (const void *)walk->next;
	/* Ordinary bytes come with no such message, and never with devmem ones. */
	struct np_dmabuf_cmsg described = { .size = walk->left };
	int type = 0;

	if (!walk->left)
		return false;
	if ((size_t)(walk->end - walk->next) >= NP_FRAGMENT_SPACE) {
		type = cmsg->cmsg_type;
		memcpy(&described, CMSG_DATA(cmsg), sizeof(described));
		walk->next += NP_FRAGMENT_SPACE;
	}
	*fragment = (struct np_fragment){
		.offset = described.offset,
		.length = described.size,
		.in_dmabuf = type == NP_SCM_DEVMEM_DMABUF,
		.token = described.token,
		.dmabuf_id = described.dmabuf_id,
	};
	if (!fragment->in_dmabuf) {
		fragment->offset = walk->host_offset;
		walk->host_offset += fragment->length;
	}
	walk->left -= fragment->length;
	return true;
}

/* What a read left in a socket that has TCP_INQ; UINT32_MAX if there was no room to say. */
u32 np_bytes_unread(const struct msghdr *msg);

/*
 * Give @count ranges of tokens back, in as few calls as the kernel's limits
 * allow. Returns how many it freed, or a negative errno. Tokens are reused at
 * once, so never repeat a range, not even after an error.
 */
long np_tokens_return(int fd, const struct np_token_range *ranges, size_t count);

/* Append @token to @count ranges, with room for one more. Returns the new count. */
static inline size_t np_tokens_add(struct np_token_range *ranges, size_t count, u32 token)
{
	if (count && ranges[count - 1].start + ranges[count - 1].count == token) {
		ranges[count - 1].count++;
		return count;
	}
	ranges[count] = (struct np_token_range){ token, 1 };
	return count + 1;
}

struct np_send_control {
	_Alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(u32))];
};

/* In a send from a binding, an iovec's base is an offset into the dma-buf. */
static inline void *np_dmabuf_base(u64 offset)
{
	return (void *)(uintptr_t)offset; /* NOLINT(performance-no-int-to-ptr) */
}

/* Make @msg, sent with MSG_ZEROCOPY, read its iovecs as offsets into a TX binding. */
void np_send_from_binding(struct msghdr *msg, struct np_send_control *control, u32 binding_id);

/*
 * Whether such a send failed with @result only for want of a route, as while a link is
 * down. Give it every result; @last_result is its memory. If so, call np_socket_reroute()
 * after NP_REROUTE_MS, and send again.
 */
#define NP_REROUTE_MS 50
bool np_send_lacks_route(int *last_result, int result);

struct np_errqueue_control {
	_Alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(struct sock_extended_err) +
						       sizeof(struct sockaddr_in6))];
};

/* The zero-copy sends, counted from 0, that a recvmsg(MSG_ERRQUEUE) reports as over. */
bool np_zerocopy_completed(struct msghdr *msg, u32 *first, u32 *last);

#endif

// SPDX-License-Identifier: MIT
#include <netinet/tcp.h>

#include "base/error.h"
#include "nic/devmem.h"

/* It comes last, and is the only control message of another size than a fragment's. */
u32 np_bytes_unread(const struct msghdr *msg)
{
	size_t start = msg->msg_controllen - msg->msg_controllen % NP_FRAGMENT_SPACE;
	const struct cmsghdr *cmsg = (const void *)((const char *)msg->msg_control + start);
	u32 unread = UINT32_MAX;

	if (msg->msg_controllen - start >= CMSG_LEN(sizeof(unread)) &&
	    cmsg->cmsg_level == SOL_TCP && cmsg->cmsg_type == TCP_CM_INQ)
		memcpy(&unread, CMSG_DATA(cmsg), sizeof(unread));
	return unread;
}

long np_tokens_return(int fd, const struct np_token_range *ranges, size_t count)
{
	struct np_token_range call[NP_DONTNEED_RANGES];
	u32 returned = 0; /* of ranges[0] */
	long freed = 0;

	while (count) {
		u32 nr_ranges = 0, nr_tokens = 0;
		int ret;

		while (count && nr_ranges < NP_DONTNEED_RANGES && nr_tokens < NP_DONTNEED_TOKENS) {
			u32 part =
				min_u64(ranges->count - returned, NP_DONTNEED_TOKENS - nr_tokens);

			call[nr_ranges++] =
				(struct np_token_range){ ranges->start + returned, part };
			nr_tokens += part;
			returned += part;
			if (returned == ranges->count) {
				ranges++;
				count--;
				returned = 0;
			}
		}
		ret = setsockopt(fd, SOL_SOCKET, NP_SO_DEVMEM_DONTNEED, call,
				 nr_ranges * sizeof(*call));
		if (ret < 0)
			return np_errno();
		freed += ret;
	}
	return freed;
}

void np_send_from_binding(struct msghdr *msg, struct np_send_control *control, u32 binding_id)
{
	struct cmsghdr *cmsg = (struct cmsghdr *)control->bytes;

	msg->msg_control = control;
	msg->msg_controllen = sizeof(*control);
	cmsg->cmsg_level = SOL_SOCKET;
	cmsg->cmsg_type = NP_SCM_DEVMEM_DMABUF;
	cmsg->cmsg_len = CMSG_LEN(sizeof(binding_id));
	memcpy(CMSG_DATA(cmsg), &binding_id, sizeof(binding_id));
}

/*
 * An ordinary send waits in the socket while a link is down, but one from a binding is
 * refused: with ENODEV while the socket caches a dead route, with EHOSTUNREACH while there
 * is none, and with EINVAL by the send that finds one again, since that has already read
 * the socket's offloads as off. ENODEV and EINVAL are final only if they repeat.
 */
bool np_send_lacks_route(int *last_result, int result)
{
	bool repeated = result == *last_result;

	*last_result = result;
	return result == -EHOSTUNREACH || ((result == -ENODEV || result == -EINVAL) && !repeated);
}

bool np_zerocopy_completed(struct msghdr *msg, u32 *first, u32 *last)
{
	struct cmsghdr *cmsg = CMSG_FIRSTHDR(msg);
	struct sock_extended_err report;

	if (!cmsg || cmsg->cmsg_len < CMSG_LEN(sizeof(report)))
		return false;
	memcpy(&report, CMSG_DATA(cmsg), sizeof(report));
	*first = report.ee_info;
	*last = report.ee_data;
	return report.ee_origin == SO_EE_ORIGIN_ZEROCOPY;
}

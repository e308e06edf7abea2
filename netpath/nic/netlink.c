// SPDX-License-Identifier: MIT
#include <linux/genetlink.h>

#include "base/fork.h"
#include "base/socket.h"
#include "nic/netlink.h"

#define REPLY_SIZE 32768

struct exchange {
	struct np_netlink *nl;
	size_t header_size;
	np_reply_fn *fn;
	void *data;
	int result;
};

static int collect_attr(const struct nlattr *attr, void *data)
{
	struct np_attrs *attrs = data;

	if (mnl_attr_get_type(attr) < NP_NETLINK_MAX_ATTR)
		attrs->at[mnl_attr_get_type(attr)] = attr;
	return MNL_CB_OK;
}

void np_attrs_nested(const struct nlattr *nest, struct np_attrs *attrs)
{
	memset(attrs, 0, sizeof(*attrs));
	if (nest)
		mnl_attr_parse_nested(nest, collect_attr, attrs);
}

u64 np_attr_uint(const struct np_attrs *attrs, int type)
{
	const struct nlattr *attr = attrs->at[type];

	switch (attr ? mnl_attr_get_payload_len(attr) : 0) {
	case sizeof(u8):
		return mnl_attr_get_u8(attr);
	case sizeof(u16):
		return mnl_attr_get_u16(attr);
	case sizeof(u32):
		return mnl_attr_get_u32(attr);
	case sizeof(u64):
		return mnl_attr_get_u64(attr);
	default:
		return 0;
	}
}

static int on_reply(const struct nlmsghdr *message, void *data)
{
	struct exchange *exchange = data;
	struct np_attrs attrs = {};

	if (exchange->fn && mnl_nlmsg_get_payload_len(message) >= exchange->header_size) {
		mnl_attr_parse(message, exchange->header_size, collect_attr, &attrs);
		exchange->fn(mnl_nlmsg_get_payload(message), &attrs, exchange->data);
	}
	return MNL_CB_OK;
}

/* An acknowledgement and the end of a dump both start with the result. */
static int on_end(const struct nlmsghdr *message, void *data)
{
	size_t fixed = message->nlmsg_type == NLMSG_ERROR ? sizeof(struct nlmsgerr) : sizeof(int);
	struct exchange *exchange = data;
	struct np_attrs attrs = {};
	const struct nlattr *text;

	exchange->result = *(const int *)mnl_nlmsg_get_payload(message);
	if (message->nlmsg_flags & NLM_F_ACK_TLVS)
		mnl_attr_parse(message, fixed, collect_attr, &attrs);
	text = attrs.at[NLMSGERR_ATTR_MSG];
	if (text)
		np_copy_printable(exchange->nl->extack, sizeof(exchange->nl->extack),
				  mnl_attr_get_str(text),
				  strnlen(mnl_attr_get_str(text), mnl_attr_get_payload_len(text)));
	return MNL_CB_STOP;
}

struct nlmsghdr *np_netlink_request(struct np_netlink *nl, u16 type, u16 flags, const void *header,
				    size_t size)
{
	struct nlmsghdr *message;

	memset(nl->request, 0, sizeof(nl->request));
	message = mnl_nlmsg_put_header(nl->request);
	message->nlmsg_type = type;
	message->nlmsg_flags = NLM_F_REQUEST | (flags ?: NLM_F_ACK);
	message->nlmsg_seq = ++nl->sequence;
	memcpy(mnl_nlmsg_put_extra_header(message, size), header, size);
	return message;
}

struct nlmsghdr *np_genl_request(struct np_netlink *nl, u8 command, u16 flags)
{
	struct genlmsghdr header = { .cmd = command, .version = 1 };

	return np_netlink_request(nl, nl->family, flags, &header, sizeof(header));
}

int np_netlink_run(struct np_netlink *nl, size_t header_size, np_reply_fn *fn, void *data)
{
	mnl_cb_t controls[NLMSG_DONE + 1] = { [NLMSG_ERROR] = on_end, [NLMSG_DONE] = on_end };
	const struct nlmsghdr *request = (struct nlmsghdr *)nl->request;
	struct exchange exchange = { nl, header_size, fn, data, 0 };
	_Alignas(struct nlmsghdr) char reply[REPLY_SIZE];
	int ret = MNL_CB_OK;

	nl->extack[0] = '\0';
	if (mnl_socket_sendto(nl->socket, request, request->nlmsg_len) < 0)
		return np_errno();
	while (ret == MNL_CB_OK) {
		ssize_t length = mnl_socket_recvfrom(nl->socket, reply, sizeof(reply));

		if (length < 0 && errno == EINTR)
			continue;
		if (length < 0)
			return np_errno();
		ret = mnl_cb_run2(reply, length, nl->sequence, mnl_socket_get_portid(nl->socket),
				  on_reply, &exchange, controls, ARRAY_SIZE(controls));
	}
	return ret < 0 ? np_errno() : exchange.result;
}

int np_genl_run(struct np_netlink *nl, np_reply_fn *fn, void *data)
{
	return np_netlink_run(nl, sizeof(struct genlmsghdr), fn, data);
}

const char *np_netlink_reason(const struct np_netlink *nl, int code)
{
	return nl->extack[0] ? nl->extack : np_strerror(code);
}

static void on_family(const void *header, const struct np_attrs *attrs, void *data)
{
	struct np_netlink *nl = data;

	nl->family = np_attr_uint(attrs, CTRL_ATTR_FAMILY_ID);
}

static int open_socket(struct np_netlink *nl, int bus, const char *name)
{
	int on = 1, ret = 0;

	*nl = (struct np_netlink){ .family = GENL_ID_CTRL };
	np_fork_block();
	nl->socket = mnl_socket_open2(bus, SOCK_CLOEXEC);
	if (nl->socket)
		np_fd_add(mnl_socket_get_fd(nl->socket));
	np_fork_unblock();
	if (!nl->socket)
		return np_errno();
	if (mnl_socket_bind(nl->socket, 0, MNL_SOCKET_AUTOPID) ||
	    mnl_socket_setsockopt(nl->socket, NETLINK_EXT_ACK, &on, sizeof(on)) ||
	    mnl_socket_setsockopt(nl->socket, NETLINK_CAP_ACK, &on, sizeof(on)))
		ret = np_errno();
	if (!ret && name) {
		mnl_attr_put_strz(np_genl_request(nl, CTRL_CMD_GETFAMILY, 0), CTRL_ATTR_FAMILY_NAME,
				  name);
		ret = np_genl_run(nl, on_family, nl);
	}
	if (ret)
		np_netlink_close(nl);
	return ret;
}

int np_netlink_open(struct np_netlink *nl, const char *name)
{
	return open_socket(nl, name ? NETLINK_GENERIC : NETLINK_ROUTE, name);
}

int np_netlink_open_bus(struct np_netlink *nl, int bus)
{
	return open_socket(nl, bus, NULL);
}

int np_rtnl_subscribe(struct np_netlink *nl, const int *groups, size_t count)
{
	int ret = np_netlink_open(nl, NULL);

	for (size_t i = 0; i < count && !ret; i++)
		ret = np_socket_set(mnl_socket_get_fd(nl->socket), SOL_NETLINK,
				    NETLINK_ADD_MEMBERSHIP, groups[i]);
	if (ret)
		np_netlink_close(nl);
	return ret;
}

void np_netlink_close(struct np_netlink *nl)
{
	if (!nl->socket)
		return;
	np_fork_block();
	np_fd_remove(mnl_socket_get_fd(nl->socket));
	mnl_socket_close(nl->socket);
	np_fork_unblock();
	nl->socket = NULL;
}

int np_rtnl_query(u16 type, u16 flags, const void *header, size_t size, np_reply_fn *fn, void *data)
{
	struct np_netlink nl;
	int ret = np_netlink_open(&nl, NULL);

	if (ret)
		return ret;
	np_netlink_request(&nl, type, flags, header, size);
	ret = np_netlink_run(&nl, size, fn, data);
	np_netlink_close(&nl);
	return ret;
}

// SPDX-License-Identifier: MIT
/* Requests to the netlink family, whose walks hold objects while others close them. */
#include <dmaplane_netlink.h>

#include "world.h"

void listings_open(struct np_netlink *nl)
{
	CHECK_OK(np_netlink_open(nl, DMAPLANE_FAMILY_NAME));
}

static u8 pick_command(void)
{
	return DMAPLANE_CMD_BUFFER_GET + roll(DMAPLANE_CMD_MAX);
}

void list_something(struct np_netlink *nl)
{
	np_genl_request(nl, pick_command(), NLM_F_DUMP);
	CHECK_OK(np_genl_run(nl, NULL, NULL));
}

/* Every request names its object in attribute 1, and a connection also in attribute 2. */
void move_ask(void)
{
	struct channel *channel = pick_channel();
	u8 command = pick_command();
	struct nlmsghdr *request;
	struct np_netlink nl;
	size_t fixed;

	if (!channel)
		return;
	listings_open(&nl);
	request = np_genl_request(&nl, command, 0);
	fixed = request->nlmsg_len;
	mnl_attr_put_u32(request, 1, one_in(2) ? channel->ledger.ring.layout.id : roll_size(64));
	if (command == DMAPLANE_CMD_CONNECTION_GET)
		mnl_attr_put_u32(request, 2, PICK(channel->connections).id);
	maybe_mutate((char *)request + fixed, request->nlmsg_len - fixed);
	tally_call(CALL_NETLINK, np_genl_run(&nl, NULL, NULL));
	np_netlink_close(&nl);
}

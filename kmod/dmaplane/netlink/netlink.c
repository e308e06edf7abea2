// SPDX-License-Identifier: GPL-2.0
/*
 * The netlink family of ynl/dmaplane.yaml: who sees which objects.
 *
 * A dump goes by rising id, and remembers nothing else between its parts. So an
 * object that lasts throughout appears exactly once, whatever comes and goes.
 */
#include <linux/cred.h>

#include "account.h"
#include "buffer/buffer.h"
#include "buffer/registry.h"
#include "netlink/netlink.h"
#include "netlink/netlink_gen.h"
#include "ring/channel.h"
#include "ring/rdma_link.h"
#include "totals.h"

/**
 * struct dmaplane_walk - a request for the objects in a range of ids
 * @skb: where the messages go, for now
 * @info: the request, for now
 * @id: the next object to look at
 * @last: end of the range, inclusive
 * @endpoint: the next endpoint of channel @id
 * @last_endpoint: the last endpoint of interest on any channel
 * @uid: the real user who sent the request
 * @admin: that user sees everyone's objects
 *
 * The rights are settled when the request is sent, since whoever reads the rest
 * of a dump need not be the one who asked for it.
 */
struct dmaplane_walk {
	struct sk_buff *skb;
	const struct genl_info *info;
	unsigned long id;
	u32 last;
	u32 endpoint;
	u32 last_endpoint;
	kuid_t uid;
	bool admin;
};

/* Moves walk->id up to the next object, and describes it. -ENOENT: no more. */
typedef int (*dmaplane_step_fn)(struct dmaplane_walk *walk);

static struct dmaplane_walk dmaplane_walk_of(const struct sk_buff *request,
					     u32 first, u32 last)
{
	return (struct dmaplane_walk){
		.id = first,
		.last = last,
		.last_endpoint = U32_MAX,
		.uid = current_uid(),
		.admin = netlink_capable(request, CAP_SYS_ADMIN),
	};
}

static bool dmaplane_walk_shows(const struct dmaplane_walk *walk, kuid_t owner)
{
	return walk->id <= walk->last &&
	       (walk->admin || uid_eq(walk->uid, owner));
}

static int dmaplane_visit_buffer(struct dmaplane_buffer *buf, void *arg)
{
	struct dmaplane_walk *walk = arg;

	if (!dmaplane_walk_shows(walk, dmaplane_account_uid(buf->account)))
		return 0;
	return dmaplane_nl_put_buffer(walk->skb, walk->info, buf);
}

static int dmaplane_step_buffer(struct dmaplane_walk *walk)
{
	return dmaplane_registry_visit(&walk->id, dmaplane_visit_buffer, walk);
}

static int dmaplane_step_channel(struct dmaplane_walk *walk)
{
	struct dmaplane_channel *channel = dmaplane_channel_next(&walk->id);
	int err = 0;

	if (!channel)
		return -ENOENT;
	if (dmaplane_walk_shows(walk, dmaplane_account_uid(channel->account)))
		err = dmaplane_nl_put_channel(walk->skb, walk->info, channel);
	dmaplane_channel_put(channel);
	return err;
}

static int dmaplane_walk_endpoints(struct dmaplane_walk *walk,
				   struct dmaplane_channel *channel)
{
	struct dmaplane_rdma_query query;
	int err;

	do {
		query = (struct dmaplane_rdma_query){ .endpoint = walk->endpoint };
		if (dmaplane_rdma_query(channel, &query, walk->last_endpoint))
			break;

		err = dmaplane_nl_put_connection(walk->skb, walk->info, channel,
						 &query);
		if (err)
			return err;
		walk->endpoint = query.endpoint + 1;
	} while (query.endpoint < walk->last_endpoint);
	return 0;
}

static int dmaplane_step_connections(struct dmaplane_walk *walk)
{
	unsigned long resumed = walk->id;
	struct dmaplane_channel *channel;
	int err = 0;

	channel = dmaplane_channel_next(&walk->id);
	if (!channel)
		return -ENOENT;

	/* The channel in which the last part stopped may have closed since. */
	if (walk->id != resumed)
		walk->endpoint = 0;
	if (dmaplane_walk_shows(walk, dmaplane_account_uid(channel->account)))
		err = dmaplane_walk_endpoints(walk, channel);
	if (!err)
		walk->endpoint = 0;
	dmaplane_channel_put(channel);
	return err;
}

static int dmaplane_step_counters(struct dmaplane_walk *walk)
{
	struct dmaplane_totals *totals = dmaplane_totals_next(&walk->id);
	kuid_t uid = KUIDT_INIT(walk->id);

	if (!totals)
		return -ENOENT;
	if (!dmaplane_walk_shows(walk, uid))
		return 0;
	return dmaplane_nl_put_counters(walk->skb, walk->info, uid, totals);
}

/* On -EMSGSIZE, @walk is left at the object that did not fit. */
static int dmaplane_walk_run(struct dmaplane_walk *walk, struct sk_buff *skb,
			     const struct genl_info *info, dmaplane_step_fn step)
{
	int err;

	walk->skb = skb;
	walk->info = info;
	for (; walk->id <= walk->last; walk->id++) {
		err = step(walk);
		if (err)
			return err == -ENOENT ? 0 : err;
		cond_resched();
	}
	return 0;
}

/* Another user's object gives the same answer as one that does not exist. */
static int dmaplane_nl_reply(struct dmaplane_walk *walk, struct genl_info *info,
			     dmaplane_step_fn step)
{
	struct sk_buff *reply = genlmsg_new(GENLMSG_DEFAULT_SIZE, GFP_KERNEL);
	int err;

	if (!reply)
		return -ENOMEM;

	err = dmaplane_walk_run(walk, reply, info, step);
	if (!err && reply->len)
		return genlmsg_reply(reply, info);

	nlmsg_free(reply);
	return err ?: -ENOENT;
}

static int dmaplane_nl_get(struct sk_buff *request, struct genl_info *info,
			   u32 id, dmaplane_step_fn step)
{
	struct dmaplane_walk walk = dmaplane_walk_of(request, id, id);

	return dmaplane_nl_reply(&walk, info, step);
}

int dmaplane_nl_buffer_get_doit(struct sk_buff *skb, struct genl_info *info)
{
	if (GENL_REQ_ATTR_CHECK(info, DMAPLANE_A_BUFFER_ID))
		return -EINVAL;

	return dmaplane_nl_get(skb, info,
			       nla_get_u32(info->attrs[DMAPLANE_A_BUFFER_ID]),
			       dmaplane_step_buffer);
}

int dmaplane_nl_channel_get_doit(struct sk_buff *skb, struct genl_info *info)
{
	if (GENL_REQ_ATTR_CHECK(info, DMAPLANE_A_CHANNEL_ID))
		return -EINVAL;

	return dmaplane_nl_get(skb, info,
			       nla_get_u32(info->attrs[DMAPLANE_A_CHANNEL_ID]),
			       dmaplane_step_channel);
}

int dmaplane_nl_connection_get_doit(struct sk_buff *skb, struct genl_info *info)
{
	struct dmaplane_walk walk;
	u32 channel;

	if (GENL_REQ_ATTR_CHECK(info, DMAPLANE_A_CONNECTION_CHANNEL) ||
	    GENL_REQ_ATTR_CHECK(info, DMAPLANE_A_CONNECTION_ENDPOINT))
		return -EINVAL;

	channel = nla_get_u32(info->attrs[DMAPLANE_A_CONNECTION_CHANNEL]);
	walk = dmaplane_walk_of(skb, channel, channel);
	walk.endpoint = nla_get_u32(info->attrs[DMAPLANE_A_CONNECTION_ENDPOINT]);
	walk.last_endpoint = walk.endpoint;
	return dmaplane_nl_reply(&walk, info, dmaplane_step_connections);
}

int dmaplane_nl_counters_get_doit(struct sk_buff *skb, struct genl_info *info)
{
	kuid_t uid;

	if (GENL_REQ_ATTR_CHECK(info, DMAPLANE_A_COUNTERS_UID))
		return -EINVAL;

	/* An unmapped user becomes INVALID_UID, which has no totals. */
	uid = make_kuid(current_user_ns(),
			nla_get_u32(info->attrs[DMAPLANE_A_COUNTERS_UID]));
	return dmaplane_nl_get(skb, info, __kuid_val(uid), dmaplane_step_counters);
}

int dmaplane_nl_dump_start(struct netlink_callback *cb)
{
	NL_ASSERT_CTX_FITS(struct dmaplane_walk);

	*(struct dmaplane_walk *)cb->ctx = dmaplane_walk_of(cb->skb, 0, U32_MAX);
	return 0;
}

static int dmaplane_nl_dump(struct sk_buff *skb, struct netlink_callback *cb,
			    dmaplane_step_fn step)
{
	return dmaplane_walk_run((struct dmaplane_walk *)cb->ctx, skb,
				 genl_info_dump(cb), step);
}

int dmaplane_nl_buffer_get_dumpit(struct sk_buff *skb, struct netlink_callback *cb)
{
	return dmaplane_nl_dump(skb, cb, dmaplane_step_buffer);
}

int dmaplane_nl_channel_get_dumpit(struct sk_buff *skb, struct netlink_callback *cb)
{
	return dmaplane_nl_dump(skb, cb, dmaplane_step_channel);
}

int dmaplane_nl_connection_get_dumpit(struct sk_buff *skb, struct netlink_callback *cb)
{
	return dmaplane_nl_dump(skb, cb, dmaplane_step_connections);
}

int dmaplane_nl_counters_get_dumpit(struct sk_buff *skb, struct netlink_callback *cb)
{
	return dmaplane_nl_dump(skb, cb, dmaplane_step_counters);
}

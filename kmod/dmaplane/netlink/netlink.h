/* SPDX-License-Identifier: GPL-2.0 */
#ifndef DMAPLANE_NETLINK_H
#define DMAPLANE_NETLINK_H

#include <linux/uidgid.h>

struct dmaplane_buffer;
struct dmaplane_channel;
struct dmaplane_rdma_query;
struct dmaplane_totals;
struct genl_info;
struct sk_buff;

/*
 * Each appends one whole message to @skb, in reply to @info, or nothing and
 * returns a negative errno. Only that of a buffer never sleeps.
 */
int dmaplane_nl_put_buffer(struct sk_buff *skb, const struct genl_info *info,
			   const struct dmaplane_buffer *buf);
int dmaplane_nl_put_channel(struct sk_buff *skb, const struct genl_info *info,
			    struct dmaplane_channel *channel);
int dmaplane_nl_put_connection(struct sk_buff *skb, const struct genl_info *info,
			       const struct dmaplane_channel *channel,
			       const struct dmaplane_rdma_query *query);
int dmaplane_nl_put_counters(struct sk_buff *skb, const struct genl_info *info,
			     kuid_t uid, struct dmaplane_totals *totals);

#endif

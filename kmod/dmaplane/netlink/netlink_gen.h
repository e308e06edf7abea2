/* SPDX-License-Identifier: ((GPL-2.0 WITH Linux-syscall-note) OR BSD-3-Clause) */
/* Do not edit directly, auto-generated from: */
/*	ynl/dmaplane.yaml */
/* YNL-GEN kernel header */
/* To regenerate run: make netlink */

#ifndef _LINUX_DMAPLANE_GEN_H
#define _LINUX_DMAPLANE_GEN_H

#include <net/netlink.h>
#include <net/genetlink.h>

#include <uapi/dmaplane_netlink.h>
#include <dmaplane.h>
#include <dmaplane_channel.h>
#include <dmaplane_rdma.h>

int dmaplane_nl_dump_start(struct netlink_callback *cb);

int dmaplane_nl_buffer_get_doit(struct sk_buff *skb, struct genl_info *info);
int dmaplane_nl_buffer_get_dumpit(struct sk_buff *skb,
				  struct netlink_callback *cb);
int dmaplane_nl_channel_get_doit(struct sk_buff *skb, struct genl_info *info);
int dmaplane_nl_channel_get_dumpit(struct sk_buff *skb,
				   struct netlink_callback *cb);
int dmaplane_nl_connection_get_doit(struct sk_buff *skb,
				    struct genl_info *info);
int dmaplane_nl_connection_get_dumpit(struct sk_buff *skb,
				      struct netlink_callback *cb);
int dmaplane_nl_counters_get_doit(struct sk_buff *skb, struct genl_info *info);
int dmaplane_nl_counters_get_dumpit(struct sk_buff *skb,
				    struct netlink_callback *cb);

extern struct genl_family dmaplane_nl_family;

#endif /* _LINUX_DMAPLANE_GEN_H */

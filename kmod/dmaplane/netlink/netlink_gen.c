// SPDX-License-Identifier: ((GPL-2.0 WITH Linux-syscall-note) OR BSD-3-Clause)
/* Do not edit directly, auto-generated from: */
/*	ynl/dmaplane.yaml */
/* YNL-GEN kernel source */
/* To regenerate run: make netlink */

#include <net/netlink.h>
#include <net/genetlink.h>

#include "netlink_gen.h"

#include <uapi/dmaplane_netlink.h>
#include <dmaplane.h>
#include <dmaplane_channel.h>
#include <dmaplane_rdma.h>

/* DMAPLANE_CMD_BUFFER_GET - do */
static const struct nla_policy dmaplane_buffer_get_nl_policy[DMAPLANE_A_BUFFER_ID + 1] = {
	[DMAPLANE_A_BUFFER_ID] = NLA_POLICY_MIN(NLA_U32, 1),
};

/* DMAPLANE_CMD_CHANNEL_GET - do */
static const struct nla_policy dmaplane_channel_get_nl_policy[DMAPLANE_A_CHANNEL_ID + 1] = {
	[DMAPLANE_A_CHANNEL_ID] = NLA_POLICY_MIN(NLA_U32, 1),
};

/* DMAPLANE_CMD_CONNECTION_GET - do */
static const struct nla_policy dmaplane_connection_get_nl_policy[DMAPLANE_A_CONNECTION_ENDPOINT + 1] = {
	[DMAPLANE_A_CONNECTION_CHANNEL] = NLA_POLICY_MIN(NLA_U32, 1),
	[DMAPLANE_A_CONNECTION_ENDPOINT] = NLA_POLICY_MIN(NLA_U32, 1),
};

/* DMAPLANE_CMD_COUNTERS_GET - do */
static const struct nla_policy dmaplane_counters_get_nl_policy[DMAPLANE_A_COUNTERS_UID + 1] = {
	[DMAPLANE_A_COUNTERS_UID] = { .type = NLA_U32, },
};

/* Ops table for dmaplane */
static const struct genl_split_ops dmaplane_nl_ops[] = {
	{
		.cmd		= DMAPLANE_CMD_BUFFER_GET,
		.doit		= dmaplane_nl_buffer_get_doit,
		.policy		= dmaplane_buffer_get_nl_policy,
		.maxattr	= DMAPLANE_A_BUFFER_ID,
		.flags		= GENL_CMD_CAP_DO,
	},
	{
		.cmd	= DMAPLANE_CMD_BUFFER_GET,
		.start	= dmaplane_nl_dump_start,
		.dumpit	= dmaplane_nl_buffer_get_dumpit,
		.flags	= GENL_CMD_CAP_DUMP,
	},
	{
		.cmd		= DMAPLANE_CMD_CHANNEL_GET,
		.doit		= dmaplane_nl_channel_get_doit,
		.policy		= dmaplane_channel_get_nl_policy,
		.maxattr	= DMAPLANE_A_CHANNEL_ID,
		.flags		= GENL_CMD_CAP_DO,
	},
	{
		.cmd	= DMAPLANE_CMD_CHANNEL_GET,
		.start	= dmaplane_nl_dump_start,
		.dumpit	= dmaplane_nl_channel_get_dumpit,
		.flags	= GENL_CMD_CAP_DUMP,
	},
	{
		.cmd		= DMAPLANE_CMD_CONNECTION_GET,
		.doit		= dmaplane_nl_connection_get_doit,
		.policy		= dmaplane_connection_get_nl_policy,
		.maxattr	= DMAPLANE_A_CONNECTION_ENDPOINT,
		.flags		= GENL_CMD_CAP_DO,
	},
	{
		.cmd	= DMAPLANE_CMD_CONNECTION_GET,
		.start	= dmaplane_nl_dump_start,
		.dumpit	= dmaplane_nl_connection_get_dumpit,
		.flags	= GENL_CMD_CAP_DUMP,
	},
	{
		.cmd		= DMAPLANE_CMD_COUNTERS_GET,
		.doit		= dmaplane_nl_counters_get_doit,
		.policy		= dmaplane_counters_get_nl_policy,
		.maxattr	= DMAPLANE_A_COUNTERS_UID,
		.flags		= GENL_CMD_CAP_DO,
	},
	{
		.cmd	= DMAPLANE_CMD_COUNTERS_GET,
		.start	= dmaplane_nl_dump_start,
		.dumpit	= dmaplane_nl_counters_get_dumpit,
		.flags	= GENL_CMD_CAP_DUMP,
	},
};

struct genl_family dmaplane_nl_family __ro_after_init = {
	.name		= DMAPLANE_FAMILY_NAME,
	.version	= DMAPLANE_FAMILY_VERSION,
	.netnsok	= true,
	.parallel_ops	= true,
	.module		= THIS_MODULE,
	.split_ops	= dmaplane_nl_ops,
	.n_split_ops	= ARRAY_SIZE(dmaplane_nl_ops),
};

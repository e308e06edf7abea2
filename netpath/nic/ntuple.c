// SPDX-License-Identifier: MIT
#include "nic/ntuple.h"

#define LIST_TRIES 16

static void describe(const struct np_rule *rule, struct ethtool_rx_flow_spec *fs)
{
	const union np_address *local = &rule->local, *remote = &rule->remote;
	bool match_local = !np_address_is_wildcard(local);
	bool match_source = !np_address_is_wildcard(remote);
	u16 source_port_mask = np_address_port(remote) ? UINT16_MAX : 0;

	memset(fs, 0, sizeof(*fs));
	fs->ring_cookie = rule->queue;
	if (local->any.sa_family == AF_INET) {
		fs->flow_type = TCP_V4_FLOW;
		fs->h_u.tcp_ip4_spec = (struct ethtool_tcpip4_spec){
			.ip4src = match_source ? remote->v4.sin_addr.s_addr : 0,
			.ip4dst = local->v4.sin_addr.s_addr,
			.psrc = remote->v4.sin_port,
			.pdst = local->v4.sin_port,
		};
		fs->m_u.tcp_ip4_spec = (struct ethtool_tcpip4_spec){
			.ip4src = match_source ? UINT32_MAX : 0,
			.ip4dst = match_local ? UINT32_MAX : 0,
			.psrc = source_port_mask,
			.pdst = UINT16_MAX,
		};
	} else {
		struct ethtool_tcpip6_spec *value = &fs->h_u.tcp_ip6_spec;
		struct ethtool_tcpip6_spec *mask = &fs->m_u.tcp_ip6_spec;

		fs->flow_type = TCP_V6_FLOW;
		if (match_source)
			memcpy(value->ip6src, &remote->v6.sin6_addr, sizeof(value->ip6src));
		memcpy(value->ip6dst, &local->v6.sin6_addr, sizeof(value->ip6dst));
		memset(mask->ip6src, match_source ? 0xff : 0, sizeof(mask->ip6src));
		memset(mask->ip6dst, match_local ? 0xff : 0, sizeof(mask->ip6dst));
		value->psrc = remote->v6.sin6_port;
		value->pdst = local->v6.sin6_port;
		mask->psrc = source_port_mask;
		mask->pdst = UINT16_MAX;
	}
}

/* Drivers report masks in their own ways, so go by the ports and the queue. */
static bool is_ours(const struct ethtool_rx_flow_spec *fs, const struct np_rule *rule)
{
	u32 type = fs->flow_type & ~(FLOW_EXT | FLOW_MAC_EXT | FLOW_RSS);
	const struct ethtool_tcpip4_spec *v4 = &fs->h_u.tcp_ip4_spec;
	const struct ethtool_tcpip6_spec *v6 = &fs->h_u.tcp_ip6_spec;

	if (fs->ring_cookie != rule->queue)
		return false;
	if (rule->local.any.sa_family == AF_INET)
		return type == TCP_V4_FLOW && v4->pdst == rule->local.v4.sin_port &&
		       v4->psrc == rule->remote.v4.sin_port;
	return type == TCP_V6_FLOW && v6->pdst == rule->local.v6.sin6_port &&
	       v6->psrc == rule->remote.v6.sin6_port;
}

static int read_rule(const struct np_ethtool *nic, u32 location, struct ethtool_rx_flow_spec *fs)
{
	struct ethtool_rxnfc get = { .cmd = ETHTOOL_GRXCLSRULE, .fs.location = location };
	int ret = np_ethtool_ioctl(nic, &get);

	*fs = get.fs;
	return ret;
}

static int count_rules(const struct np_ethtool *nic, struct ethtool_rxnfc *count)
{
	*count = (struct ethtool_rxnfc){ .cmd = ETHTOOL_GRXCLSRLCNT };
	return np_ethtool_ioctl(nic, count);
}

/*
 * The locations in use, and the table's size in ->data. The caller frees it.
 *
 * The count must be exact: mlx5 fails if it finds fewer rules, and neither it nor
 * gve says how many it listed. So start again if the count has changed meanwhile.
 */
static int list_rules(const struct np_ethtool *nic, struct ethtool_rxnfc **listed)
{
	struct ethtool_rxnfc before, after, *list;
	int ret;

	for (int tries = 0; tries < LIST_TRIES; tries++) {
		ret = count_rules(nic, &before);
		if (ret)
			return ret;
		list = calloc(1, sizeof(*list) + before.rule_cnt * sizeof(u32));
		if (!list)
			return -ENOMEM;
		list->cmd = ETHTOOL_GRXCLSRLALL;
		list->rule_cnt = before.rule_cnt;
		ret = np_ethtool_ioctl(nic, list) ?: count_rules(nic, &after);
		if (!ret && after.rule_cnt == before.rule_cnt) {
			/* Each driver tells the size in only one of its answers. */
			list->data = max_u64(list->data & ~(u64)RX_CLS_LOC_SPECIAL,
					     before.data & ~(u64)RX_CLS_LOC_SPECIAL);
			*listed = list;
			return 0;
		}
		free(list);
		if (ret && ret != -EMSGSIZE && ret != -EINVAL)
			return ret;
	}
	return ret ?: -EBUSY;
}

int np_rules_count(const struct np_ethtool *nic, u32 *used, u32 *size)
{
	struct ethtool_rxnfc *list;
	int ret = list_rules(nic, &list);

	if (ret)
		return ret;
	*used = list->rule_cnt;
	*size = list->data;
	free(list);
	return 0;
}

static int descending(const void *a, const void *b)
{
	u32 left = *(const u32 *)a, right = *(const u32 *)b;

	return (left < right) - (left > right);
}

/* Some drivers insist on choosing; the rest silently overwrite what we name. */
static int choose_location(const struct np_ethtool *nic, u32 *location)
{
	struct ethtool_rxnfc count, *list;
	int ret = count_rules(nic, &count);
	u32 above;

	if (ret)
		return ret;
	if (count.data & RX_CLS_LOC_SPECIAL) {
		*location = RX_CLS_LOC_ANY;
		return 0;
	}
	ret = list_rules(nic, &list);
	if (ret)
		return ret;

	/* The last free one, so that the administrator's rules take priority. */
	qsort(list->rule_locs, list->rule_cnt, sizeof(u32), descending);
	above = list->data;
	for (u32 i = 0; i < list->rule_cnt && above; i++)
		if (list->rule_locs[i] == above - 1)
			above--;
	free(list);
	*location = above - 1;
	return above ? 0 : -ENOSPC;
}

static int insert(const struct np_ethtool *nic, struct np_rule *rule, u32 location)
{
	struct ethtool_rxnfc add = { .cmd = ETHTOOL_SRXCLSRLINS };
	int ret;

	describe(rule, &add.fs);
	add.fs.location = location;
	ret = np_ethtool_ioctl(nic, &add);
	if (!ret)
		rule->location = add.fs.location;
	return ret;
}

int np_rule_add(const struct np_ethtool *nic, struct np_rule *rule, struct netpath_error *err)
{
	const char *name = nic->link.name;
	u32 location;
	int ret;

	ret = choose_location(nic, &location);
	if (!ret)
		ret = insert(nic, rule, location);
	/* bnxt reports a full table as a lack of memory. fbnic's holds only eight sources. */
	if (ret == -ENOSPC || ret == -ENOMEM)
		return np_fail(
			err, -ENOSPC,
			"the ntuple rule table of %s is full; use fewer lanes or peers, or delete rules that 'ethtool -n %s' lists",
			name, name);
	if (ret)
		return np_fail(err, ret, "cannot add an ntuple rule on %s: %s; 'dmesg' may say why",
			       name, np_strerror(ret));
	return 0;
}

static bool is_at(const struct np_ethtool *nic, const struct np_rule *rule, u32 location)
{
	struct ethtool_rx_flow_spec fs;

	return !read_rule(nic, location, &fs) && is_ours(&fs, rule);
}

bool np_rule_present(const struct np_ethtool *nic, const struct np_rule *rule)
{
	return rule->location != NP_RULE_NOWHERE && is_at(nic, rule, rule->location);
}

static int delete_at(const struct np_ethtool *nic, u32 location)
{
	struct ethtool_rxnfc del = { .cmd = ETHTOOL_SRXCLSRLDEL, .fs.location = location };

	return np_ethtool_ioctl(nic, &del);
}

int np_rule_delete(const struct np_ethtool *nic, const struct np_rule *rule)
{
	struct ethtool_rxnfc *list;
	int ret = 0;

	if (np_rule_present(nic, rule))
		return delete_at(nic, rule->location);

	/* Without a table, as when ntuple was turned off, there is no rule. */
	if (rule->location != NP_RULE_NOWHERE || list_rules(nic, &list))
		return 0;
	for (u32 i = 0; i < list->rule_cnt && !ret; i++)
		if (is_at(nic, rule, list->rule_locs[i]))
			ret = delete_at(nic, list->rule_locs[i]);
	free(list);
	return ret;
}

void np_rules_targets(const struct np_ethtool *nic, bool *targeted, u32 count)
{
	struct ethtool_rx_flow_spec fs;
	struct ethtool_rxnfc *list;

	if (list_rules(nic, &list))
		return;
	for (u32 i = 0; i < list->rule_cnt; i++)
		if (!read_rule(nic, list->rule_locs[i], &fs) && fs.ring_cookie < count)
			targeted[fs.ring_cookie] = true;
	free(list);
}

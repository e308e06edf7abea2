// SPDX-License-Identifier: MIT
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/kernel_abi.h"
#include "nic/ethtool.h"
#include "nic/netlink.h"

#include <linux/sockios.h>

#define MAX_FEATURES   256
#define FEATURE_BLOCKS (MAX_FEATURES / 32)

/* The feature commands, with room for the arrays that they end in. */
struct bit_names {
	u32 cmd, string_set, count;
	char name[MAX_FEATURES][ETH_GSTRING_LEN];
};

struct features_get {
	u32 cmd, size;
	struct ethtool_get_features_block block[FEATURE_BLOCKS];
};

struct features_set {
	u32 cmd, size;
	struct ethtool_set_features_block block[FEATURE_BLOCKS];
};

int np_ethtool_open(struct np_ethtool *nic, const struct np_link *link, struct netpath_error *err)
{
	nic->link = *link;
	nic->fd = np_fd_own(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
	return nic->fd < 0 ? np_fail_errno(err, "cannot open a socket") : 0;
}

void np_ethtool_close(struct np_ethtool *nic)
{
	np_close(nic->fd);
}

/* These ioctls go by name, and names can change hands. */
static int name_request(const struct np_ethtool *nic, struct ifreq *request)
{
	*request = (struct ifreq){ .ifr_ifindex = nic->link.ifindex };
	return ioctl(nic->fd, SIOCGIFNAME, request);
}

int np_ethtool_ioctl(const struct np_ethtool *nic, void *command)
{
	struct ifreq request;

	if (name_request(nic, &request))
		return np_errno();
	request.ifr_data = command;
	return ioctl(nic->fd, SIOCETHTOOL, &request) < 0 ? np_errno() : 0;
}

bool np_ethtool_switch_link(const struct np_ethtool *nic, bool up)
{
	struct ifreq request;

	if (name_request(nic, &request) || ioctl(nic->fd, SIOCGIFFLAGS, &request) ||
	    !(request.ifr_flags & IFF_UP) == !up)
		return false;
	request.ifr_flags ^= IFF_UP;
	return !ioctl(nic->fd, SIOCSIFFLAGS, &request);
}

int np_ethtool_driver(const struct np_ethtool *nic, struct ethtool_drvinfo *info)
{
	*info = (struct ethtool_drvinfo){ .cmd = ETHTOOL_GDRVINFO };
	return np_ethtool_ioctl(nic, info);
}

/* The bits of features and flags are not ABI; their names are. */
static int find_bit(const struct np_ethtool *nic, u32 string_set, const char *name)
{
	struct bit_names names = { .cmd = ETHTOOL_GSTRINGS, .string_set = string_set };
	int ret = np_ethtool_ioctl(nic, &names);

	if (ret)
		return ret;
	for (int bit = 0; bit < (int)names.count; bit++)
		if (!strncmp(names.name[bit], name, ETH_GSTRING_LEN))
			return bit;
	return -ENOENT;
}

/* Also counts the blocks of bits. */
static int find_feature(const struct np_ethtool *nic, const char *name, u32 *blocks)
{
	struct ethtool_gfeatures count = { .cmd = ETHTOOL_GFEATURES };
	int ret;

	ret = np_ethtool_ioctl(nic, &count);
	if (ret || count.size > FEATURE_BLOCKS)
		return ret ?: -E2BIG;
	*blocks = count.size;
	return find_bit(nic, ETH_SS_FEATURES, name);
}

int np_feature_get(const struct np_ethtool *nic, const char *name, struct np_feature *feature,
		   struct netpath_error *err)
{
	struct features_get get = { .cmd = ETHTOOL_GFEATURES };
	int bit = find_feature(nic, name, &get.size), ret;

	*feature = (struct np_feature){};
	if (bit == -ENOENT)
		return 0;
	ret = bit < 0 ? bit : np_ethtool_ioctl(nic, &get);
	if (ret)
		return np_fail(err, ret, "cannot read the features of %s: %s", nic->link.name,
			       np_strerror(ret));
	feature->active = get.block[bit / 32].active >> bit % 32 & 1;
	feature->changeable = get.block[bit / 32].available >> bit % 32 & 1;
	return 0;
}

int np_feature_set(const struct np_ethtool *nic, const char *name, bool active,
		   struct netpath_error *err)
{
	struct features_set set = { .cmd = ETHTOOL_SFEATURES };
	struct np_feature now;
	int ret = find_feature(nic, name, &set.size);

	if (ret >= 0) {
		set.block[ret / 32].valid = 1U << ret % 32;
		set.block[ret / 32].requested = (u32)active << ret % 32;
		ret = np_ethtool_ioctl(nic, &set);
	}
	if (ret)
		return np_fail(err, ret, "cannot turn %s %s on %s: %s", name, active ? "on" : "off",
			       nic->link.name, np_strerror(ret));
	/* The kernel takes it as a wish, which the driver can overrule. */
	ret = np_feature_get(nic, name, &now, err);
	if (!ret && now.active != active)
		return np_fail(err, -EBUSY, "the driver of %s keeps %s %s; 'dmesg' may say why",
			       nic->link.name, name, active ? "off" : "on");
	return ret;
}

int np_private_flag_get(const struct np_ethtool *nic, const char *name)
{
	struct ethtool_value flags = { .cmd = ETHTOOL_GPFLAGS };
	int bit = np_ethtool_ioctl(nic, &flags) ?: find_bit(nic, ETH_SS_PRIV_FLAGS, name);

	return bit < 0 ? bit : (int)(flags.data >> bit & 1);
}

static bool offload_is_on(const struct np_ethtool *nic, u32 command)
{
	struct ethtool_value value = { .cmd = command };

	return !np_ethtool_ioctl(nic, &value) && value.data;
}

int np_check_offloads(const struct np_ethtool *nic, bool sends, struct netpath_error *err)
{
	const struct np_link *link = &nic->link;

	if (sends ? offload_is_on(nic, ETHTOOL_GTXCSUM) && offload_is_on(nic, ETHTOOL_GSG) :
		    offload_is_on(nic, ETHTOOL_GRXCSUM))
		return 0;
	return np_fail(err, -EOPNOTSUPP,
		       "%s must %s for devmem TCP; turn that on with 'ethtool -K %s %s'",
		       link->name,
		       sends ? "checksum and gather what it sends" : "checksum what it receives",
		       link->name, sends ? "tx on sg on" : "rx on");
}

static struct nlmsghdr *rings_request(struct np_netlink *nl, const struct np_ethtool *nic,
				      u8 command)
{
	struct nlmsghdr *request = np_genl_request(nl, command, 0);
	struct nlattr *header = mnl_attr_nest_start(request, ETHTOOL_A_RINGS_HEADER);

	mnl_attr_put_u32(request, ETHTOOL_A_HEADER_DEV_INDEX, nic->link.ifindex);
	mnl_attr_nest_end(request, header);
	return request;
}

static void on_rings(const void *header, const struct np_attrs *attrs, void *data)
{
	*(struct np_rings *)data = (struct np_rings){
		.rx = np_attr_uint(attrs, ETHTOOL_A_RINGS_RX),
		.rx_jumbo = np_attr_uint(attrs, ETHTOOL_A_RINGS_RX_JUMBO),
		.split = np_attr_uint(attrs, NP_A_RINGS_TCP_DATA_SPLIT),
		.threshold = np_attr_uint(attrs, NP_A_RINGS_HDS_THRESH),
	};
}

int np_rings_get(const struct np_ethtool *nic, struct np_rings *rings, struct netpath_error *err)
{
	struct np_netlink nl;
	int ret;

	*rings = (struct np_rings){};
	ret = np_netlink_open(&nl, ETHTOOL_GENL_NAME);
	if (!ret) {
		rings_request(&nl, nic, ETHTOOL_MSG_RINGS_GET);
		ret = np_genl_run(&nl, on_rings, rings);
		np_netlink_close(&nl);
	}
	if (ret)
		return np_fail(err, ret, "cannot read the ring settings of %s: %s", nic->link.name,
			       np_netlink_reason(&nl, ret));
	return 0;
}

static int rings_set(const struct np_ethtool *nic, u16 attr, const void *value, size_t size,
		     const char *what, struct netpath_error *err)
{
	struct np_netlink nl;
	int ret;

	ret = np_netlink_open(&nl, ETHTOOL_GENL_NAME);
	if (!ret) {
		mnl_attr_put(rings_request(&nl, nic, ETHTOOL_MSG_RINGS_SET), attr, size, value);
		ret = np_genl_run(&nl, NULL, NULL);
		np_netlink_close(&nl);
	}
	if (ret)
		return np_fail(err, ret, "cannot set %s on %s: %s", what, nic->link.name,
			       np_netlink_reason(&nl, ret));
	return 0;
}

int np_rings_set_split(const struct np_ethtool *nic, u32 split, struct netpath_error *err)
{
	u8 value = split;

	return rings_set(nic, NP_A_RINGS_TCP_DATA_SPLIT, &value, sizeof(value), "header split",
			 err);
}

int np_rings_set_threshold(const struct np_ethtool *nic, u32 threshold, struct netpath_error *err)
{
	return rings_set(nic, NP_A_RINGS_HDS_THRESH, &threshold, sizeof(threshold),
			 "the header split threshold", err);
}

/* The layout of struct ethtool_rxfh_indir. */
struct rss_get {
	u32 cmd;
	struct np_rss table;
};

/* That of struct ethtool_rxfh. The older command would also turn symmetric hashing off. */
struct rss_set {
	u32 cmd, context, size, key_size;
	u8 hash_function, input_xfrm, reserved[6];
	u32 queue[NP_MAX_RSS_ENTRIES];
};

int np_rss_get(const struct np_ethtool *nic, struct np_rss *rss, struct netpath_error *err)
{
	struct rss_get get = { .cmd = ETHTOOL_GRXFHINDIR, .table.size = NP_MAX_RSS_ENTRIES };
	int ret = np_ethtool_ioctl(nic, &get);

	if (ret)
		return np_fail(
			err, ret,
			"cannot read the RSS table of %s, which keeps other traffic off a devmem queue: %s",
			nic->link.name, np_strerror(ret));
	*rss = get.table;
	return 0;
}

int np_rss_set(const struct np_ethtool *nic, const struct np_rss *rss, struct netpath_error *err)
{
	struct rss_set set = { .cmd = ETHTOOL_SRSSH,
			       .size = rss->size,
			       .input_xfrm = NP_RXH_XFRM_NO_CHANGE };
	int ret;

	memcpy(set.queue, rss->queue, sizeof(set.queue));
	ret = np_ethtool_ioctl(nic, &set);
	if (ret)
		return np_fail(err, ret, "cannot set the RSS table of %s: %s", nic->link.name,
			       np_strerror(ret));
	return 0;
}

bool np_rss_uses(const struct np_rss *rss, u32 queue)
{
	for (u32 i = 0; i < rss->size; i++)
		if (rss->queue[i] == queue)
			return true;
	return false;
}

u32 np_link_megabits(int ifindex)
{
	struct ethtool_cmd settings = { .cmd = ETHTOOL_GSET };
	struct np_link link = { .ifindex = ifindex };
	struct np_ethtool nic;
	u32 megabits = 0;

	if (np_ethtool_open(&nic, &link, NULL))
		return 0;
	if (!np_ethtool_ioctl(&nic, &settings))
		megabits = (u32)settings.speed_hi << 16 | settings.speed;
	np_ethtool_close(&nic);
	return megabits == (u32)SPEED_UNKNOWN ? 0 : megabits;
}

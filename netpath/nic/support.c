// SPDX-License-Identifier: MIT
/*
 * The kernel asks a driver whether it can receive only in the last step of a bind, which
 * needs settings that restart the NIC. So the answer is pieced together from what can be read.
 */
#include <stdio.h>
#include <sys/utsname.h>

#include "nic/support.h"
#include "nic/sysfs.h"

static int cannot_receive(const struct np_link *link, const char *why, struct netpath_error *err)
{
	return np_fail(err, -EOPNOTSUPP,
		       "%s cannot receive with devmem TCP (%s); use another NIC, or the tcp path",
		       link->name, why);
}

static bool kernel_is_before(const char *release)
{
	struct utsname system;

	return !uname(&system) && strverscmp(system.release, release) < 0;
}

static int check_known(const struct np_ethtool *nic, const struct np_driver *driver,
		       struct netpath_error *err)
{
	const char *name = nic->link.name;

	if (np_journal_has_mark(nic, NP_MARK_SET_UP))
		return 0;
	if (np_journal_has_mark(nic, NP_MARK_UNABLE))
		return np_fail(
			err, -EOPNOTSUPP,
			"%s cannot receive with devmem TCP (its driver or firmware has refused a bind); use the tcp path, or update those and run 'netpath setup --force %s'",
			name, name);
	if (!driver->name)
		return np_fail(
			err, -EOPNOTSUPP,
			"%s cannot receive with devmem TCP (its driver is not known to); use a NIC with mlx5, bnxt, gve or fbnic, or the tcp path",
			name);
	/* No driver could receive before the kernel could send, but there every probe passes. */
	if (np_probe_kernel(false) == -EOPNOTSUPP ||
	    (driver->since && kernel_is_before(driver->since)))
		return np_fail(
			err, -EOPNOTSUPP,
			"the driver of %s cannot receive with devmem TCP in this kernel; use Linux " NP_DEVMEM_LINUX
			" or later, or the tcp path",
			name);
	return 0;
}

static int check_card(const struct np_ethtool *nic, const struct np_driver *driver,
		      struct netpath_error *err)
{
	struct np_feature gro;
	struct np_rings rings;

	if (driver->needs_hw_gro && !np_feature_get(nic, NP_FEATURE_HW_GRO, &gro, NULL) &&
	    !gro.active && !gro.changeable)
		return cannot_receive(&nic->link,
				      "this card has no hardware GRO, and so no header split", err);
	/* An XDP program hides the answer. */
	if (driver->reports_split && !nic->link.has_xdp && !np_rings_get(nic, &rings, NULL) &&
	    rings.split == NP_TCP_DATA_SPLIT_UNKNOWN)
		return cannot_receive(&nic->link, "this card has no header split", err);
	return 0;
}

static int check_modes(const struct np_ethtool *nic, const struct np_driver *driver,
		       struct netpath_error *err)
{
	const char *name = nic->link.name;

	for (size_t i = 0; i < ARRAY_SIZE(driver->flags) && driver->flags[i].name; i++) {
		const struct np_private_flag *flag = &driver->flags[i];

		if (np_private_flag_get(nic, flag->name) == !flag->on)
			return np_fail(
				err, -EBUSY,
				"%s cannot receive with devmem TCP while %s is %s; run 'ethtool --set-priv-flags %s %s %s'",
				name, flag->name, flag->on ? "off" : "on", name, flag->name,
				flag->on ? "on" : "off");
	}
	if (driver->refuses_htb && np_link_offloads_htb(nic->link.ifindex))
		return np_fail(
			err, -EBUSY,
			"%s cannot receive with devmem TCP while it offloads HTB; run 'tc qdisc delete dev %s root'",
			name, name);
	/* The driver ties an uplink to its namespace in that mode, and in no other. */
	if (driver->refuses_switchdev && nic->link.netns_immutable)
		return np_fail(
			err, -EBUSY,
			"%s cannot receive with devmem TCP in switchdev mode; use its legacy mode, or the tcp path",
			name);
	return 0;
}

int np_check_driver_rx(const struct np_ethtool *nic, struct netpath_error *err)
{
	const struct np_driver *driver = np_driver_find(nic);
	int probed = np_probe_rx(&nic->link, err), ret;

	if (probed && probed != -EPERM)
		return probed;
	ret = check_known(nic, driver, err) ?: check_card(nic, driver, err);
	/* Privileges come last, so that nobody obtains them in vain. */
	return ret ?: check_modes(nic, driver, err) ?: probed;
}

bool np_rx_is_certain(const struct np_ethtool *nic)
{
	return np_journal_has_mark(nic, NP_MARK_SET_UP) ||
	       (!np_driver_find(nic)->firmware_decides && !kernel_is_before(NP_DEVMEM_LINUX));
}

int np_check_steering(const struct np_ethtool *nic, struct netpath_error *err)
{
	struct np_feature ntuple;
	int ret = np_feature_get(nic, NP_FEATURE_NTUPLE, &ntuple, err);
	u32 used, size;

	if (ret)
		return ret;
	if (np_driver_find(nic)->rules_ignore_ntuple ? !np_rules_count(nic, &used, &size) :
						       ntuple.active || ntuple.changeable)
		return 0;
	return np_fail(err, -EOPNOTSUPP,
		       "%s cannot steer flows with ntuple rules; use another NIC, or the tcp path",
		       nic->link.name);
}

static bool has_flow_tables(const struct np_link *link)
{
	char directory[64], file[48];
	long entries = 0;

	np_sysfs_find_link(link, directory, sizeof(directory));
	for (u32 queue = 0; !entries; queue++) {
		snprintf(file, sizeof(file), "queues/rx-%u/rps_flow_cnt", queue);
		entries = np_sysfs_number(directory, file, -1);
	}
	/* Only the first namespace shows the global table; elsewhere assume that it exists. */
	return entries > 0 && np_sysfs_number("/proc/sys/net/core", "rps_sock_flow_entries", 1);
}

int np_check_arfs(const struct np_ethtool *nic, struct netpath_error *err)
{
	const struct np_driver *driver = np_driver_find(nic);
	const char *name = nic->link.name;
	struct np_feature ntuple;

	if (!driver->accelerates_rfs || !has_flow_tables(&nic->link))
		return 0;
	/* On any other driver, a receiver turns the feature on. */
	if (driver->rules_ignore_ntuple && !np_feature_get(nic, NP_FEATURE_NTUPLE, &ntuple, NULL) &&
	    !ntuple.active)
		return 0;
	return np_fail(
		err, -EBUSY,
		"accelerated RFS would steer other programs' flows on %s into a pool; write 0 to each /sys/class/net/%s/queues/rx-*/rps_flow_cnt",
		name, name);
}

int np_check_settings_rx(const struct np_ethtool *nic, struct netpath_error *err)
{
	const struct np_link *link = &nic->link;
	struct np_rss rss;
	int ret;

	if (!link->up)
		return np_fail(err, -ENETDOWN, "%s is down; bring it up with 'ip link set %s up'",
			       link->name, link->name);
	if (link->has_xdp)
		return np_explain_xdp(link, err);
	ret = np_check_offloads(nic, false, err) ?: np_check_steering(nic, err);
	return ret ?: np_check_arfs(nic, err) ?: np_rss_get(nic, &rss, err);
}

int np_nic_check_rx(const struct np_link *link, struct netpath_error *err)
{
	struct np_ethtool nic;
	int ret = np_ethtool_open(&nic, link, err);

	if (ret)
		return ret;
	ret = np_check_driver_rx(&nic, err) ?: np_check_settings_rx(&nic, err);
	np_ethtool_close(&nic);
	return ret;
}

int np_nic_check_tx(const struct np_link *link, struct netpath_error *err)
{
	struct np_ethtool nic;
	int ret = np_probe_tx(link, err) ?: np_ethtool_open(&nic, link, err);

	if (ret)
		return ret;
	ret = np_check_offloads(&nic, true, err);
	np_ethtool_close(&nic);
	return ret;
}

const char *np_advise_queues(const struct np_ethtool *nic, u32 missing, char text[NP_ADVICE_TEXT])
{
	struct ethtool_channels channels = { .cmd = ETHTOOL_GCHANNELS };
	bool combined = !np_ethtool_ioctl(nic, &channels) && channels.combined_count;
	u32 count = combined ? channels.combined_count : channels.rx_count;
	u32 most = combined ? channels.max_combined : channels.max_rx;

	if (count + missing > most)
		return "use fewer queues, or end a program that holds one";
	snprintf(text, NP_ADVICE_TEXT, "add some with 'ethtool -L %s %s %llu'", nic->link.name,
		 combined ? "combined" : "rx", min_u64(count + max_u64(count, missing), most));
	return text;
}

// SPDX-License-Identifier: GPL-2.0
/* The switches in /sys/class/net/IFACE/simnic/. */

#include <linux/rtnetlink.h>
#include <linux/sched/signal.h>
#include <linux/sysfs.h>

#include "simnic.h"

static struct simnic *to_simnic(struct device *dev)
{
	return netdev_priv(to_net_dev(dev));
}

static ssize_t simnic_store_bool(bool *setting, const char *buf, size_t len)
{
	bool value;
	int err;

	err = kstrtobool(buf, &value);
	if (err)
		return err;

	WRITE_ONCE(*setting, value);
	return len;
}

static ssize_t coalesce_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%d\n", READ_ONCE(to_simnic(dev)->coalesce));
}

static ssize_t coalesce_store(struct device *dev, struct device_attribute *attr,
			      const char *buf, size_t len)
{
	return simnic_store_bool(&to_simnic(dev)->coalesce, buf, len);
}
static DEVICE_ATTR_RW(coalesce);

static ssize_t pack_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%d\n", READ_ONCE(to_simnic(dev)->pack));
}

static ssize_t pack_store(struct device *dev, struct device_attribute *attr,
			  const char *buf, size_t len)
{
	return simnic_store_bool(&to_simnic(dev)->pack, buf, len);
}
static DEVICE_ATTR_RW(pack);

static ssize_t split_fail_every_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%u\n", READ_ONCE(to_simnic(dev)->split_fail_every));
}

static ssize_t split_fail_every_store(struct device *dev, struct device_attribute *attr,
				      const char *buf, size_t len)
{
	u32 every;
	int err;

	err = kstrtou32(buf, 0, &every);
	if (err)
		return err;

	WRITE_ONCE(to_simnic(dev)->split_fail_every, every);
	return len;
}
static DEVICE_ATTR_RW(split_fail_every);

static ssize_t lose_writes_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%d\n", READ_ONCE(to_simnic(dev)->lose_writes));
}

static ssize_t lose_writes_store(struct device *dev, struct device_attribute *attr,
				 const char *buf, size_t len)
{
	return simnic_store_bool(&to_simnic(dev)->lose_writes, buf, len);
}
static DEVICE_ATTR_RW(lose_writes);

static ssize_t lose_reads_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%d\n", READ_ONCE(to_simnic(dev)->lose_reads));
}

static ssize_t lose_reads_store(struct device *dev, struct device_attribute *attr,
				const char *buf, size_t len)
{
	return simnic_store_bool(&to_simnic(dev)->lose_reads, buf, len);
}
static DEVICE_ATTR_RW(lose_reads);

static ssize_t interruptions_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%u\n", READ_ONCE(to_simnic(dev)->interruptions));
}
static DEVICE_ATTR_RO(interruptions);

/* Unregistering holds RTNL while it waits for writers of these files, so a
 * writer must never wait for RTNL.
 */
static int simnic_sysfs_lock(struct net_device *dev)
{
	if (!rtnl_trylock())
		return restart_syscall();

	if (dev->reg_state != NETREG_REGISTERED) {
		rtnl_unlock();
		return -ENODEV;
	}
	netdev_lock(dev);
	return 0;
}

static void simnic_sysfs_unlock(struct net_device *dev)
{
	netdev_unlock(dev);
	rtnl_unlock();
}

static ssize_t profile_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%s\n", READ_ONCE(to_simnic(dev)->profile)->name);
}

static ssize_t profile_store(struct device *dev, struct device_attribute *attr,
			     const char *buf, size_t len)
{
	const struct simnic_profile *profile = simnic_profile_find(buf);
	struct simnic *sn = to_simnic(dev);
	int err;

	if (!profile)
		return -EINVAL;

	err = simnic_sysfs_lock(sn->netdev);
	if (err)
		return err;

	err = simnic_profile_switch(sn, profile);
	simnic_sysfs_unlock(sn->netdev);
	return err ?: len;
}
static DEVICE_ATTR_RW(profile);

static ssize_t rule_limit_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%u\n", READ_ONCE(to_simnic(dev)->rule_limit));
}

static ssize_t rule_limit_store(struct device *dev, struct device_attribute *attr,
				const char *buf, size_t len)
{
	struct simnic *sn = to_simnic(dev);
	u32 limit;
	int err;

	err = kstrtou32(buf, 0, &limit);
	if (err)
		return err;

	err = simnic_sysfs_lock(sn->netdev);
	if (err)
		return err;

	err = simnic_rules_set_limit(sn, limit);
	simnic_sysfs_unlock(sn->netdev);
	return err ?: len;
}
static DEVICE_ATTR_RW(rule_limit);

static ssize_t switchdev_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%d\n", to_net_dev(dev)->netns_immutable);
}

static ssize_t switchdev_store(struct device *dev, struct device_attribute *attr,
			       const char *buf, size_t len)
{
	struct net_device *netdev = to_net_dev(dev);
	bool on;
	int err;

	err = kstrtobool(buf, &on);
	if (err)
		return err;

	err = simnic_sysfs_lock(netdev);
	if (err)
		return err;

	netdev->netns_immutable = on;
	netdev_update_features(netdev);
	simnic_sysfs_unlock(netdev);
	return len;
}
static DEVICE_ATTR_RW(switchdev);

static struct attribute *simnic_attrs[] = {
	&dev_attr_coalesce.attr,
	&dev_attr_pack.attr,
	&dev_attr_split_fail_every.attr,
	&dev_attr_lose_writes.attr,
	&dev_attr_lose_reads.attr,
	&dev_attr_interruptions.attr,
	&dev_attr_profile.attr,
	&dev_attr_rule_limit.attr,
	&dev_attr_switchdev.attr,
	NULL
};

const struct attribute_group simnic_sysfs_group = {
	.name = KBUILD_MODNAME,
	.attrs = simnic_attrs,
};

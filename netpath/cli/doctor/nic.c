// SPDX-License-Identifier: MIT
/* The driver, the link, and what the kernel demands before it binds a receive queue. */
#include "cli/doctor/checks.h"

static struct finding *judge_probe(struct report *report, const struct subject *subject,
				   enum direction direction)
{
	const char *driver = subject->driver.driver[0] ? subject->driver.driver : "its driver";
	const struct np_link *link = &subject->nic.link;
	struct netpath_error err;
	struct finding *finding;
	int ret = direction == SEND ? np_probe_tx(link, &err) : np_probe_rx(link, &err);
	bool leased = false;

	if (ret == -EPERM && direction == RECEIVE) {
		int answer = agent_probe(link, &leased, &err);

		ret = answer == -ENOENT ? ret : answer;
	}
	if (leased)
		return report_add(report, STATUS_OK,
				  "the agent binds dma-bufs to queues that %s leases", link->name);
	if (!ret)
		return report_add(report, STATUS_OK, "%s takes dma-bufs for %s", driver,
				  direction == SEND ? "sending" : "receiving");
	if (ret != -EPERM || direction == SEND)
		return report_error(report, STATUS_BLOCKED, &err);
	finding = report_add(report, STATUS_UNKNOWN,
			     "without CAP_NET_ADMIN the kernel does not say whether %s can receive",
			     driver);
	finding_fix(finding, "run 'netpath doctor' as root");
	return finding;
}

void check_driver(struct report *report, const struct subject *subject)
{
	judge_probe(report, subject, SEND)->affects = SEND;
	judge_probe(report, subject, RECEIVE)->affects = RECEIVE;
}

void check_link(struct report *report, const struct subject *subject)
{
	struct ethtool_value carrier = { .cmd = ETHTOOL_GLINK };
	const struct np_link *link = &subject->nic.link;
	struct np_subnet subnets[NP_MAX_ADDRESSES];
	const char *name = subject->name;

	if (!link->up)
		finding_fix(report_add(report, STATUS_BLOCKED, "%s is down", name),
			    "run 'ip link set %s up'", name);
	else if (!np_ethtool_ioctl(&subject->nic, &carrier) && !carrier.data)
		finding_fix(report_add(report, STATUS_BLOCKED, "%s has no carrier", name),
			    "check the cable and the port at its other end");
	else if (!np_link_subnets(link->ifindex, subnets))
		finding_fix(report_add(report, STATUS_BLOCKED, "%s has no address", name),
			    "run 'ip address add ADDRESS/PREFIX dev %s'", name);
	else
		report_add(report, STATUS_OK, "%s is up, with an MTU of %u", name, link->mtu);
}

void check_header_split(struct report *report, const struct subject *subject)
{
	struct netpath_error err;
	struct np_rings rings;

	if (np_rings_get(&subject->nic, &rings, &err))
		finding_fix(report_error(report, STATUS_BLOCKED, &err),
			    "use a NIC that can split headers, or the tcp path");
	else if (rings.split == ETHTOOL_TCP_DATA_SPLIT_ENABLED)
		report_add(report, STATUS_OK, "header split is on");
	else
		finding_fix(
			report_add(report, STATUS_AUTO,
				   "header split is %s; the first receiver turns it on",
				   rings.split ? "off" : "left to the driver"),
			"to spare the NIC a restart then, run 'ethtool -G %s tcp-data-split on'",
			subject->name);
}

void check_threshold(struct report *report, const struct subject *subject)
{
	struct np_rings rings;

	/* check_header_split() has reported this failure. */
	if (np_rings_get(&subject->nic, &rings, NULL))
		return;
	if (!rings.threshold)
		report_add(report, STATUS_OK, "no threshold exempts small packets from the split");
	else
		finding_fix(report_add(report, STATUS_AUTO,
				       "the split threshold is %u; the first receiver sets it to 0",
				       rings.threshold),
			    "to spare the NIC a restart then, run 'ethtool -G %s hds-thresh 0'",
			    subject->name);
}

void check_xdp(struct report *report, const struct subject *subject)
{
	struct netpath_error err;

	if (subject->nic.link.has_xdp) {
		np_explain_xdp(&subject->nic.link, &err);
		report_error(report, STATUS_BLOCKED, &err);
	} else {
		report_add(report, STATUS_OK, "no XDP program is attached");
	}
}

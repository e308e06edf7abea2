// SPDX-License-Identifier: MIT
/* The driver, the link, and what the kernel demands before it binds a receive queue. */
#include "cli/doctor/checks.h"
#include "nic/agent.h"
#include "nic/port.h"
#include "nic/routing.h"

static const char *driver_name(const struct subject *subject)
{
	return subject->driver.driver[0] ? subject->driver.driver : "its driver";
}

static struct finding *judge_sending(struct report *report, const struct subject *subject)
{
	struct netpath_error err;

	if (np_probe_tx(subject->link, &err))
		return report_error(report, STATUS_BLOCKED, &err);
	return report_add(report, STATUS_OK, "%s takes dma-bufs for sending", driver_name(subject));
}

static struct finding *judge_receiving(struct report *report, const struct subject *subject)
{
	const char *driver = driver_name(subject), *name = subject->name;
	struct netpath_error err, refusal;
	int ret = np_check_driver_rx(&subject->nic, &err);
	struct finding *finding;
	bool leased;
	int answer;

	if (subject->no_port.code)
		return report_error(report, STATUS_BLOCKED, &subject->no_port);
	answer = agent_probe(&subject->nic.link, &leased, &refusal);
	if (leased)
		return report_add(report, STATUS_OK,
				  "the agent binds dma-bufs to queues that %s leases", name);
	if (answer && answer != NP_AGENT_ABSENT && np_probe_kernel(true) == -EPERM)
		return report_error(report, STATUS_BLOCKED, &refusal);
	if (ret && ret != -EPERM)
		return report_error(report, STATUS_BLOCKED, &err);

	if (ret && answer) {
		finding = report_add(
			report, STATUS_UNKNOWN,
			"without CAP_NET_ADMIN the kernel does not say whether %s can receive",
			driver);
		finding_fix(finding, "run 'netpath doctor' as root");
	} else if (!np_rx_is_certain(&subject->nic)) {
		finding = report_add(
			report, STATUS_UNKNOWN,
			"only a bind shows whether %s can receive with this kernel and firmware",
			driver);
		finding_fix(finding, NP_ADVISE_SETUP, name);
	} else {
		finding = report_add(report, STATUS_OK, "%s takes dma-bufs for receiving", driver);
	}
	return finding;
}

void check_driver(struct report *report, const struct subject *subject)
{
	judge_sending(report, subject)->affects = SEND;
	judge_receiving(report, subject)->affects = RECEIVE;
}

/* The checks that follow are about the first port, and each backup has a report of its own. */
void check_ports(struct report *report, const struct subject *subject)
{
	const char *name = subject->link->name;
	struct np_link ports[NP_MAX_PORTS];
	int count;

	if (subject->link->kind == NP_LINK_PORT)
		return;
	count = np_link_ports(subject->link, ports, NULL);
	report->affects = RECEIVE;
	if (count > 0)
		report_add(report, STATUS_OK, "%s receives on %s", name, ports->name);
	for (int i = 1; i < count; i++)
		finding_fix(report_add(report, STATUS_NOTE, "after a failover %s receives on %s",
				       name, ports[i].name),
			    "check it with 'netpath doctor %s'", ports[i].name);
}

void check_setup(struct report *report, const struct subject *subject)
{
	const char *name = subject->name;

	if (subject->usage.set_up)
		report_add(report, STATUS_OK, "'netpath setup' has handed %s to netpath", name);
	else if (subject->served)
		report_add(report, STATUS_OK, "the agent has handed %s to netpath", name);
	else
		finding_fix(
			report_add(
				report, STATUS_NOTE,
				"%s was not handed to netpath, so the default path receives on it with tcp",
				name),
			"run 'netpath setup %s', or give the receiver --dev %s or --path devmem",
			name, name);
	report->section->handed_over = subject->usage.set_up || subject->served;
	if (subject->traits->bind_interrupts)
		report_add(
			report, STATUS_NOTE,
			"%s pauses all traffic whenever a receiver starts or ends, so --no-nic-restart rules devmem out",
			driver_name(subject));
}

void advise_setup(struct finding *finding, const struct subject *subject)
{
	finding_fix(finding, "to do that once and now, run 'netpath setup %s'", subject->name);
}

void check_link(struct report *report, const struct subject *subject)
{
	struct ethtool_value carrier = { .cmd = ETHTOOL_GLINK };
	const struct np_link *link = subject->link;
	struct np_subnet subnets[NP_MAX_ADDRESSES];
	const char *name = link->name;

	if (!link->up)
		finding_fix(report_add(report, STATUS_BLOCKED, "%s is down", name),
			    "run 'ip link set %s up'", name);
	else if (!np_ethtool_ioctl(&subject->nic, &carrier) && !carrier.data)
		finding_fix(report_add(report, STATUS_BLOCKED, "%s has no carrier", subject->name),
			    "check the cable and the port at its other end");
	else if (np_link_subnets_above(link->ifindex, subnets) <= 0)
		finding_fix(report_add(report, STATUS_BLOCKED, "%s has no address", name),
			    "run 'ip address add ADDRESS/PREFIX dev %s'", name);
	else if (np_address_is_link_local(&subnets[0].address))
		finding_fix(
			report_add(report, STATUS_NOTE, "%s has only a link-local address", name),
			"to reach other links, run 'ip address add ADDRESS/PREFIX dev %s'", name);
	else
		report_add(report, STATUS_OK, "%s is up, with an MTU of %u", name, link->mtu);
}

/* This matters to the tcp path too, so it runs whatever the driver can do. */
void check_subnet(struct report *report, const struct subject *subject)
{
	const struct np_link *link = subject->link;
	struct netpath_error err;
	int ret = np_link_check_sharing(link, &err);

	report->affects = BOTH;
	if (ret < 0)
		report_error(report, STATUS_SLOW, &err);
	else if (ret)
		report_add(report, STATUS_OK,
			   "%s shares a subnet, and carries its own lanes where it is named",
			   link->name);
}

void check_header_split(struct report *report, const struct subject *subject)
{
	struct netpath_error err;
	struct np_rings rings;

	if (np_rings_get(&subject->nic, &rings, &err))
		finding_fix(report_error(report, STATUS_BLOCKED, &err),
			    "use a NIC that can split headers, or the tcp path");
	else if (rings.split == NP_TCP_DATA_SPLIT_ENABLED)
		report_add(report, STATUS_OK, "header split is on");
	else
		advise_setup(report_add(report, STATUS_AUTO,
					"header split is %s; the first receiver turns it on",
					rings.split ? "off" : "left to the driver"),
			     subject);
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
		advise_setup(
			report_add(report, STATUS_AUTO,
				   "the split threshold is %u; the first receiver sets it to 0",
				   rings.threshold),
			subject);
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

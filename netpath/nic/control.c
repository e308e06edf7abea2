// SPDX-License-Identifier: MIT
/* Choosing a NIC's NIC control: the agent if it will serve, or else this process. */
#include "nic/control_agent.h"
#include "nic/control_local.h"

static int check_handed_over(const struct np_link *link, struct netpath_error *err)
{
	struct np_ethtool nic;
	int ret = np_ethtool_open(&nic, link, err);
	bool set_up;

	if (ret)
		return ret;
	set_up = np_journal_has_mark(&nic, NP_MARK_SET_UP);
	np_ethtool_close(&nic);
	if (set_up)
		return 0;
	/* Advise it only where it would help. */
	return np_nic_check_rx(link, err) ?:
					    np_fail(err, -EACCES,
						    "%s was not handed to netpath, and devmem would interrupt its other traffic; run 'netpath setup %s', or name that interface or the devmem path",
						    link->name, link->name);
}

int np_nic_control_open(struct np_nic_control **control, struct np_bpf_state *bpf_state,
			const struct np_link *link, struct np_consent consent,
			struct netpath_error *err)
{
	struct netpath_error refusal;
	int ret;

	if (!np_agent_control_open(control, link, consent.may_restart, &refusal))
		return 0;
	ret = consent.named ? 0 : check_handed_over(link, err);
	if (!ret)
		ret = np_local_control_open(control, bpf_state, link, consent.may_restart, err);
	if (!ret)
		return 0;

	/* Report the failure of whichever was meant to do it. */
	if (ret == -EPERM && refusal.code == NP_AGENT_ABSENT)
		return np_fail(
			err, ret,
			"binding a receive queue of %s needs CAP_NET_ADMIN, and %s; run as root, grant that capability, or start 'netpath agent'",
			link->name, refusal.message);
	if (refusal.code == NP_AGENT_ABSENT ||
	    (refusal.code == NP_AGENT_FOREIGN && np_probe_kernel(true) != -EPERM))
		return ret;
	return np_fail(err, refusal.code, "%s", refusal.message);
}

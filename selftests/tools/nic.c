// SPDX-License-Identifier: MIT
/*
 * What the tests need of a NIC that Debian's ethtool and ip cannot do:
 *
 *   nic state IFACE          print all that netpath may change
 *   nic threshold IFACE N    set the header split threshold
 *   nic xdp IFACE            attach a program that passes everything
 *   nic links IFACE          count the tcx and netkit links, of any interface
 *   nic hold IFACE           make the NIC-wide settings until standard input ends
 */
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "nic/bpf/object.h"
#include "nic/nic_settings.h"

#include <linux/bpf.h>
#include <linux/if_link.h>
#include <linux/rtnetlink.h>

#define LINK_TYPE_TCX	 11
#define LINK_TYPE_NETKIT 13

/* RSS's hash function, and the byte after it, which has the transformation of its input. */
static u32 hash_settings(const struct np_ethtool *nic)
{
	union {
		struct ethtool_rxfh head;
		u8 bytes[sizeof(struct ethtool_rxfh) + sizeof(struct np_rss) + 256];
	} get = { .head.cmd = ETHTOOL_GRSSH };
	const u8 *function = get.bytes + offsetof(struct ethtool_rxfh, hfunc);

	/* The first call asks for the sizes. */
	np_ethtool_ioctl(nic, &get);
	np_ethtool_ioctl(nic, &get);
	return function[0] << 8 | function[1];
}

static int print_state(const struct np_ethtool *nic, struct netpath_error *err)
{
	struct ethtool_rxnfc rules = { .cmd = ETHTOOL_GRXCLSRLCNT };
	struct np_feature ntuple, gro;
	struct np_queues queues;
	struct np_rings rings;
	struct np_rss rss;

	if (np_feature_get(nic, NP_FEATURE_NTUPLE, &ntuple, err) ||
	    np_feature_get(nic, NP_FEATURE_HW_GRO, &gro, err) || np_rings_get(nic, &rings, err))
		return -1;
	np_ethtool_ioctl(nic, &rules);
	printf("ntuple=%d gro=%d ring=%u hash=%x split=%u threshold=%u rules=%u bound=",
	       ntuple.active, gro.active, rings.rx, hash_settings(nic), rings.split,
	       rings.threshold, rules.rule_cnt);
	np_rx_queues(nic->link.ifindex, &queues);
	for (u32 i = 0; i < queues.count; i++)
		if (queues.taken[i])
			printf("%x", i);
	printf(" rss=");
	if (!np_rss_get(nic, &rss, NULL))
		for (u32 i = 0; i < rss.size; i++)
			printf("%x", rss.queue[i]);
	putchar('\n');
	return 0;
}

static int load_pass_program(void)
{
	static const struct bpf_insn program[] = {
		{ .code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_0, .imm = XDP_PASS },
		{ .code = BPF_JMP | BPF_EXIT },
	};
	union bpf_attr load;

	memset(&load, 0, sizeof(load));
	load.prog_type = BPF_PROG_TYPE_XDP;
	load.insns = (uintptr_t)program;
	load.insn_cnt = ARRAY_SIZE(program);
	load.license = (uintptr_t) "MIT";
	load.prog_flags = 1U << 5; /* BPF_F_XDP_HAS_FRAGS, which headers before 5.18 lack */
	return (int)syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load));
}

static int attach_xdp(const struct np_link *link, struct netpath_error *err)
{
	struct ifinfomsg info = { .ifi_index = link->ifindex };
	int program = load_pass_program(), ret;
	struct nlmsghdr *request;
	struct np_netlink nl;
	struct nlattr *nest;

	if (program < 0 || np_netlink_open(&nl, NULL))
		return np_fail_errno(err, "cannot load the program");
	request = np_netlink_request(&nl, RTM_SETLINK, 0, &info, sizeof(info));
	nest = mnl_attr_nest_start(request, IFLA_XDP);
	mnl_attr_put_u32(request, IFLA_XDP_FD, program);
	mnl_attr_put_u32(request, IFLA_XDP_FLAGS, XDP_FLAGS_SKB_MODE);
	mnl_attr_nest_end(request, nest);
	ret = np_netlink_run(&nl, 0, NULL, NULL);
	np_netlink_close(&nl);
	return ret ? np_fail(err, ret, "cannot attach: %s", np_netlink_reason(&nl, ret)) : 0;
}

/* bpftool takes seconds for this under emulation. */
static int print_links(void)
{
	u32 count = 0;

	for (u32 id = 0; !bpf_link_get_next_id(id, &id);) {
		int fd = bpf_link_get_fd_by_id(id);
		struct bpf_link_info info = {};
		u32 size = sizeof(info);

		if (fd < 0)
			continue;
		if (!bpf_obj_get_info_by_fd(fd, &info, &size))
			count += info.type == LINK_TYPE_TCX || info.type == LINK_TYPE_NETKIT;
		close(fd);
	}
	printf("%u\n", count);
	return 0;
}

/* The library refuses netdevsim before it changes anything; this goes past that check. */
static int hold_settings(const struct np_link *link, struct netpath_error *err)
{
	struct np_nic nic;
	int ret;

	ret = np_nic_open(&nic, link, true, err);
	if (ret)
		return ret;
	ret = np_journal_lock(&nic.journal, err);
	if (!ret) {
		ret = np_settings_apply(&nic, err) ?: np_settings_force_split(&nic, err);
		np_journal_unlock(&nic.journal);
	}
	puts("holding");
	fflush(stdout);
	while (!ret && getchar() != EOF)
		;
	return np_nic_close(&nic, ret ? NULL : err) ?: ret;
}

static int run(int argc, char **argv, struct netpath_error *err)
{
	struct np_ethtool nic;
	struct np_link link;

	if (argc < 3)
		return np_fail(err, -EINVAL, "usage: nic state|threshold|xdp|links|hold IFACE [N]");
	if (np_link_by_name(&link, argv[2], err) || np_ethtool_open(&nic, &link, err))
		return -1;
	if (!strcmp(argv[1], "state"))
		return print_state(&nic, err);
	if (!strcmp(argv[1], "threshold") && argc == 4)
		return np_rings_set_threshold(&nic, strtoul(argv[3], NULL, 10), err);
	if (!strcmp(argv[1], "xdp"))
		return attach_xdp(&link, err);
	if (!strcmp(argv[1], "links"))
		return print_links();
	if (!strcmp(argv[1], "hold"))
		return hold_settings(&link, err);
	return np_fail(err, -EINVAL, "unknown verb %s", argv[1]);
}

int main(int argc, char **argv)
{
	struct netpath_error err;

	if (!run(argc, argv, &err))
		return EXIT_SUCCESS;
	fprintf(stderr, "nic: %s\n", err.message);
	return EXIT_FAILURE;
}

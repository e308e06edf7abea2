/* SPDX-License-Identifier: MIT */
/* The checks. A new one is a function here and a line in a table of doctor.c. */
#ifndef NP_DOCTOR_CHECKS_H
#define NP_DOCTOR_CHECKS_H

#include "agent/usage.h"
#include "cli/doctor/pci.h"
#include "cli/doctor/report.h"
#include "memory/cuda/driver.h"
#include "nic/support.h"

#define MAX_GPUS      16
#define MAX_PROVIDERS (32 + MAX_GPUS)

/* A PCI device whose memory the NIC would read and write. */
struct provider {
	char name[16]; /* as --mem takes it */
	struct pci_device pci;
};

/* What several checks need to know about an interface. */
struct subject {
	const struct np_link *link; /* the interface itself; all else is about its port */
	struct netpath_error no_port; /* if its code is set, @nic is the interface too */
	const char *name;
	struct np_ethtool nic;
	struct ethtool_drvinfo driver;
	const struct np_driver *traits;
	struct usage usage;
	bool served; /* by the agent, for this user */
	enum direction possible; /* what the driver does not rule out */
	char sysfs[64]; /* its directory; empty if /sys shows another namespace */
	u64 megabits; /* the speed of its link, or 0 */

	struct pci_device pci; /* with an empty path if it is no PCI device */
	int node;
	int nr_cpus; /* that this process may use */
	int nr_near_cpus; /* those of them on @node */
	struct provider providers[MAX_PROVIDERS];
	size_t nr_providers;
};

int subject_open(struct subject *subject, const struct np_link *link, struct netpath_error *err);
void subject_close(struct subject *subject);

/* @subject is NULL for the host. A check_ changes nothing; a fix_ reports what it changed. */
typedef void check_fn(struct report *report, const struct subject *subject);

/* build.c */
check_fn check_build;
/* peers.c */
check_fn check_secret, check_peers, check_stores;
/* host.c */
check_fn check_kernel, check_privileges, check_interfaces, check_memory, check_io_uring;
/* agent.c */
check_fn check_agent;
bool agent_admits_us(void);
/* Whether the agent would receive on @link for us. Without one that admits us, -ENOENT. */
int agent_probe(const struct np_link *link, bool *leased, struct netpath_error *err);
/* limits.c */
check_fn check_socket_limits, fix_socket_limits, check_open_files;
/* bpf.c */
check_fn check_bpf_guard, check_bpf_tracing, check_bpf_views;
/* gpu.c */
check_fn check_gpu_modules, check_gpu_dmabuf, check_gpu_bar1;
size_t gpus_find(struct np_gpu_info gpus[MAX_GPUS]);
/* orphans.c */
check_fn check_orphans, fix_orphans;

/* nic.c */
check_fn check_driver, check_ports, check_setup, check_link, check_subnet;
check_fn check_header_split, check_threshold, check_xdp;
/* For a setting that the first receiver would make. */
void advise_setup(struct finding *finding, const struct subject *subject);
/* steering.c */
check_fn check_ntuple, check_rss, check_queues, check_rules, check_arfs;
/* offloads.c */
check_fn check_offloads, fix_offloads;
/* placement.c */
check_fn check_iommu, check_numa, check_pcie_link, check_pcie_path;
/* rdma.c */
check_fn check_rdma;
/* read_back.c */
check_fn check_read_back;
/* leftovers.c */
check_fn check_leftovers, fix_leftovers;

#endif

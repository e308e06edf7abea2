// SPDX-License-Identifier: MIT
/* Whether the rdma path can use an interface. Devmem does not need it, so it never blocks. */
#include <unistd.h>

#include "cli/doctor/checks.h"
#include "memory/dmaplane/ring.h"
#include "memory/memory.h"
#include "path/rdma/endpoint.h"

static int probe(int device, const struct np_link *link, struct netpath_error *err)
{
	struct dmaplane_channel_create smallest = { .sq_entries = 1, .cq_entries = 1 };
	struct np_ring ring;
	int ret = np_ring_open(&ring, device, &smallest);

	if (ret)
		return np_fail(err, ret, "cannot create a dmaplane channel: %s", np_strerror(ret));
	ret = np_endpoint_probe(ring.fd, link, err);
	np_ring_close(&ring);
	return ret;
}

/* Asking the engine loads it. On a host without the RDMA stack, that would pull it in. */
static bool host_has_rdma(void)
{
	return !access("/sys/class/infiniband", F_OK);
}

void check_rdma(struct report *report, const struct subject *subject)
{
	struct netpath_error err;
	struct np_device device;

	if (!host_has_rdma() || np_device_open(&device, np_memory_dmaplane.name, NULL)) {
		if (report->request->options.ctx.path == NETPATH_PATH_RDMA)
			finding_fix(
				report_add(report, STATUS_NOTE,
					   "the rdma path needs a RoCE device and /dev/dmaplane"),
				"load the NIC's RDMA driver and netpath's modules");
		return;
	}
	report->section->has_rdma = !probe(device.dmaplane, subject->link, &err);
	if (report->section->has_rdma)
		report_add(report, STATUS_OK, "the rdma path can use this interface");
	else
		report_error(report, STATUS_NOTE, &err);
	np_device_close(&device);
}

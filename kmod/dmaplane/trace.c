// SPDX-License-Identifier: GPL-2.0
#include <linux/module.h>

#define CREATE_TRACE_POINTS
#include "trace.h"

EXPORT_TRACEPOINT_SYMBOL_GPL(dmaplane_rdma_state);
EXPORT_TRACEPOINT_SYMBOL_GPL(dmaplane_rdma_post);

/* SPDX-License-Identifier: GPL-2.0 */
#ifndef DMAPLANE_COPY_H
#define DMAPLANE_COPY_H

#include <linux/types.h>

#define DMAPLANE_COPY_MAX_ENTRIES	65536

struct dmaplane_copy_entry;
struct dmaplane_handles;

int dmaplane_copy_list(struct dmaplane_handles *handles,
		       const struct dmaplane_copy_entry __user *entries,
		       u32 count, u32 *done);

#endif

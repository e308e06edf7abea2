/* SPDX-License-Identifier: GPL-2.0 */
#ifndef DMAPLANE_TEST_EXPORTER_H
#define DMAPLANE_TEST_EXPORTER_H

#include <linux/types.h>

struct dmaplane_test_export;
struct dmaplane_test_state;

int exporter_create(struct dmaplane_test_export *args);
int exporter_inspect(struct dmaplane_test_state *args, bool revoke);

#endif

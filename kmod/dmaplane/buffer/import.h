/* SPDX-License-Identifier: GPL-2.0 */
#ifndef DMAPLANE_IMPORT_H
#define DMAPLANE_IMPORT_H

struct dmaplane_account;
struct dmaplane_buf_import;
struct dmaplane_buffer;

struct dmaplane_buffer *dmaplane_import(struct dmaplane_account *account,
					const struct dmaplane_buf_import *args);

#endif

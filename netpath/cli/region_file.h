/* SPDX-License-Identifier: MIT */
/* Whole files in and out of regions, on any memory device. */
#ifndef NP_REGION_FILE_H
#define NP_REGION_FILE_H

#include "cli/output_file.h"

/* "-" is standard input. An empty file gives no region. The context owns the region. */
int region_file_load(struct netpath_ctx *ctx, const char *name, u64 limit,
		     struct netpath_region **region, struct netpath_error *err);

/* Write all of @region, which may be NULL, and commit the file. */
int region_file_save(struct netpath_region *region, struct output_file *file,
		     struct netpath_error *err);

/* Whether the destination @name, which may be "-", is @other under any name. */
bool is_same_file(const char *name, const char *other);

#endif

/* SPDX-License-Identifier: MIT */
/* The one-line files of /sys and /proc. */
#ifndef NP_DOCTOR_SYSFS_H
#define NP_DOCTOR_SYSFS_H

#include "system/error.h"

#define SYSFS_TEXT 128

/* Without the newline. On failure @text is empty. */
int sysfs_read(const char *directory, const char *name, char text[SYSFS_TEXT]);

/* The number that the file starts with, or else @fallback. */
long sysfs_number(const char *directory, const char *name, long fallback);

int sysfs_write(const char *directory, const char *name, const char *text);

#endif

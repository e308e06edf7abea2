/* SPDX-License-Identifier: MIT */
/* The shared secret as it was meant, without what editors and shells put around it. */
#ifndef NP_SECRET_TEXT_H
#define NP_SECRET_TEXT_H

#include "base/error.h"

#define NP_MAX_SECRET_FILE 4096

struct np_secret_text {
	const char *bytes;
	size_t length; /* 0 if there is no secret */

	char file[NP_MAX_SECRET_FILE + 1];
	char utf8[NP_MAX_SECRET_FILE / 2 * 3];
};

/*
 * From @given if that is not NULL, else $NETPATH_SECRET, else the file that
 * $NETPATH_SECRET_FILE names. The caller wipes @text, also after a failure.
 */
int np_secret_text_read(struct np_secret_text *text, const char *given, struct netpath_error *err);

#endif

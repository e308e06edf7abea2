/* SPDX-License-Identifier: MIT */
/* What came of each kind of call, and what may. */
#ifndef RANDOM_TALLY_H
#define RANDOM_TALLY_H

#include "base/util.h"

enum call_kind {
	CALL_INFO,
	CALL_PROVIDER_NEXT,
	CALL_BUF_CREATE,
	CALL_BUF_DESTROY,
	CALL_BUF_EXPORT,
	CALL_BUF_IMPORT,
	CALL_COPY,
	CALL_SYNC,
	CALL_MAP_BUFFER,
	CALL_MAP_DMABUF,
	CALL_MAP_CHANNEL,
	CALL_CHANNEL_CREATE,
	CALL_CHANNEL_WAKE,
	CALL_RDMA_OPEN,
	CALL_RDMA_CLOSE,
	CALL_RDMA_QUERY,
	CALL_NETLINK,
	CALL_KINDS
};

/* These fail the test on an error that the manual does not give. */
int tally_call(enum call_kind kind, int result);
void tally_command(u8 opcode, int result);
/* For a completion whose command nobody knows. */
void tally_stray(int result);

/* Make the ioctl of that kind; now and then with its argument cut off, or read-only. */
int tally_ioctl(enum call_kind kind, int fd, void *args);

/* The name of something that has not yet both succeeded and failed, or NULL. */
const char *tally_missing(void);
void tally_print(void);

#endif

// SPDX-License-Identifier: MIT
#include "base/sized.h"

#define MAX_STRUCT_SIZE 4096

static bool plausible(size_t size)
{
	return size >= sizeof(size_t) && size <= MAX_STRUCT_SIZE;
}

int np_opts_read(void *ours, size_t size, const void *theirs, struct netpath_error *err)
{
	size_t their_size = theirs ? *(const size_t *)theirs : 0;

	memset(ours, 0, size);
	if (!theirs)
		return 0;
	if (!plausible(their_size))
		return np_fail(err, -EINVAL,
			       "the options have a size of %zu; set it to their sizeof",
			       their_size);
	for (size_t i = size; i < their_size; i++)
		if (((const char *)theirs)[i])
			return np_fail(err, -EINVAL,
				       "an option is newer than this library; upgrade libnetpath");
	memcpy(ours, theirs, min_u64(size, their_size));
	return 0;
}

int np_sized_write(void *theirs, const void *ours, size_t size)
{
	size_t their_size = *(size_t *)theirs;

	if (!plausible(their_size))
		return -EINVAL;
	memset(theirs, 0, their_size);
	memcpy(theirs, ours, min_u64(size, their_size));
	*(size_t *)theirs = their_size;
	return 0;
}

int np_sized_deliver(void *theirs, const void *ours, size_t size, struct netpath_error *err)
{
	if (theirs && !np_sized_write(theirs, ours, size))
		return 0;
	return np_fail(err, -EINVAL, "the result needs a struct whose size is set to its sizeof");
}

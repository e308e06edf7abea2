/* SPDX-License-Identifier: MIT */
/*
 * libnetpath's directories: ranges of files, read into regions from a local disk or from a peer
 * that serves them. Disks are read through io_uring and past the page cache, where that works.
 *
 * The conventions of netpath.h hold.
 */
#ifndef NETPATH_DIRECTORY_H
#define NETPATH_DIRECTORY_H

#include <netpath_device.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

#define NETPATH_DIRECTORY_MAX_FILES (1 << 20)

struct netpath_directory;

/**
 * netpath_directory_open() - list local files, to read or to serve them
 * @ctx: the context
 * @paths: directories and files; copied by the call
 * @count: entries in @paths
 * @directory: receives the handle, which the caller frees with netpath_directory_close()
 * @err: receives the reason for a failure
 *
 * The list has the regular files of each path in turn, sorted. A file in @paths goes by its last
 * component, and one below a directory by its path from there. Below a directory, links to files
 * are followed, links to directories are not, and names that start with a dot are left out.
 *
 * Context: Any thread; blocks while it lists.
 * Return: How many files there are; -E2BIG; -EINVAL; -EINTR; -ENOMEM; or why a path cannot be
 * listed.
 */
int netpath_directory_open(struct netpath_ctx *ctx, const char *const *paths, size_t count,
			   struct netpath_directory **directory, struct netpath_error *err);

/**
 * netpath_directory_connect() - get the list of the files that a peer serves
 * @ctx: the context
 * @address: as for netpath_connect()
 * @directory: receives the handle, which the caller frees with netpath_directory_close()
 * @err: receives the reason for a failure
 *
 * Once the peer is lost, every read fails. Connect again then.
 *
 * Context: Any thread; blocks.
 * Return: As netpath_directory_open(), or why there is no such peer.
 */
int netpath_directory_connect(struct netpath_ctx *ctx, const char *address,
			      struct netpath_directory **directory, struct netpath_error *err);

/**
 * netpath_directory_serve() - let peers read the files
 * @directory: from netpath_directory_open()
 * @address: as for netpath_listen(), whose listener it takes
 * @err: receives the reason for a failure
 *
 * The paths are listed anew for each peer, which can read what is on that list and nothing else.
 *
 * Context: Any thread in the context's network namespace; blocks as netpath_listen() does.
 * Return: As netpath_listen(), or -EOPNOTSUPP for a peer's directory.
 */
int netpath_directory_serve(struct netpath_directory *directory, const char *address,
			    struct netpath_error *err);

/**
 * netpath_directory_close() - stop serving, and free a directory
 * @directory: the handle, or NULL
 *
 * Context: Any thread, while no other uses the handle; blocks briefly.
 */
void netpath_directory_close(struct netpath_directory *directory);

/**
 * netpath_directory_get_file() - describe a file on the list
 * @directory: the handle
 * @index: the file, from 0 up
 * @length: receives its size in bytes
 *
 * Context: Any thread; does not block.
 * Return: Its name, which lasts as long as the handle; or NULL past the last. A peer's names are
 * any bytes but NUL, so escape them, and make no path of them.
 */
const char *netpath_directory_get_file(const struct netpath_directory *directory, size_t index,
				       uint64_t *length);

/**
 * netpath_directory_read() - read ranges of files into regions
 * @directory: the handle
 * @regions: where they go
 * @nr_regions: entries in @regions, at most NETPATH_MAX_REGION_LIST
 * @picks: the ranges, in any order and with any alignment
 * @nr_picks: entries in @picks, at most NETPATH_MAX_DESCS
 * @err: receives the reason for a failure
 *
 * A long pick goes from a local disk into host memory without a copy, if its address and its offset
 * in the file are equal modulo 4,096. Any other passes through a bounce buffer.
 *
 * Context: Any thread; blocks, also for another call.
 * Return: 0; -ESTALE if a file has changed since it was listed; -ERANGE; -E2BIG; -EINVAL; -EINTR;
 * -ENOMEM; or the error of the disk or the peer. After a failure any part may have been written.
 */
int netpath_directory_read(struct netpath_directory *directory,
			   struct netpath_region *const *regions, size_t nr_regions,
			   const struct netpath_pick *picks, size_t nr_picks,
			   struct netpath_error *err);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif /* NETPATH_DIRECTORY_H */

/* SPDX-License-Identifier: MIT */
/*
 * A file streams through a window of a few slots in each end's memory device,
 * so that its size does not matter. Block N uses slot N mod the slot count.
 * A directory streams as one file: all of its files end to end, in the order of its listing.
 *
 * Numbers are u64. A block's number and length are its write's notification, since a
 * message could overtake the data.
 *
 *   sender                                 receiver
 *   FILE_OFFER(size or 0, entries)    ->
 *                                     <-   FILE_WANT_LISTING    only for a directory,
 *   FILE_LISTING(see listing.h)       ->                        whose entries are not 0
 *                                     <-   FILE_WINDOW(slot size, key)
 *   write, notifying (N, length)      ->
 *                                     <-   FILE_SLOT_FREE
 *   FILE_END(blocks, size)            ->
 *                                     <-   FILE_SAVED
 */
#ifndef NP_FILE_WINDOW_H
#define NP_FILE_WINDOW_H

#include "cli/outcome.h"

enum {
	FILE_OFFER = TAG_FILE,
	FILE_WINDOW,
	FILE_SLOT_FREE,
	FILE_END,
	FILE_SAVED,
	FILE_WANT_LISTING,
	FILE_LISTING,
};

#define WINDOW_SLOTS	4
#define WINDOW_MAX_SLOT (4 * MiB)

/* The file passes between the disk and the device in pieces that stay in the cache. */
#define FILE_PIECE (256 * KiB)

#endif

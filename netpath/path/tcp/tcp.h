/* SPDX-License-Identifier: MIT */
/* Ordinary sends, which the devmem path also needs for memory that it cannot bind. */
#ifndef NP_TCP_H
#define NP_TCP_H

#include "path/lane.h"

extern const struct np_path_ops np_tcp_sender, np_tcp_receiver;

/* The next piece to send, if the socket and the credit allow any. */
bool np_tcp_next_to_send(struct np_lane *lane, struct np_piece *piece);

/*
 * Send from the cursor on, up to the first piece for which @skip, if given,
 * holds. @done gets the lane's I/O, and must call np_tcp_sent().
 */
void np_tcp_send(struct np_lane *lane, np_piece_filter_fn *skip, void *data,
		 void (*done)(struct np_io *));
void np_tcp_sent(struct np_lane *lane);

#endif

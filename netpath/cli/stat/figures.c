// SPDX-License-Identifier: MIT
#include "cli/stat/figures.h"

#define COUNTER true
#define GAUGE	false

const struct figure flow_figures[NR_FLOW_FIGURES] = {
	[LIBRARY_BYTES] = { "bytes", COUNTER, "Payload sent or received." },
	[LIBRARY_DEVMEM_BYTES] = { "devmem_bytes", COUNTER,
				   "Payload sent from or received into a bound dma-buf." },
	[LIBRARY_BOUNCED_BYTES] = { "bounced_bytes", COUNTER,
				    "Payload that passed through host memory." },
	[LIBRARY_CREDIT] = { "credit_bytes", GAUGE, "Credit that is granted and not yet used." },
	[LIBRARY_STALLS] = { "credit_stalls", COUNTER,
			     "Times that the lane had data but no credit." },
	[LIBRARY_FRAGMENTS] = { "fragments", COUNTER, "Fragments received with a token." },
	[LIBRARY_HELD] = { "tokens_held", GAUGE, "Tokens not yet given back." },
	[LIBRARY_UNSTEERS] = { "unsteers", COUNTER,
			       "Times that the lane was moved off a pool that had run dry." },

	[KERNEL_TCP_BYTES] = { "tcp_received_bytes", COUNTER,
			       "All that TCP has received on the socket." },
	[KERNEL_HELD] = { "tokens_held", GAUGE, "Tokens that the socket holds." },
	[KERNEL_HANDED] = { "fragments_handed_out", COUNTER,
			    "Fragments handed out with a token while traced." },
	[KERNEL_RETURNED] = { "fragments_returned", COUNTER, "Tokens taken back while traced." },
	[KERNEL_GRANTED] = { "granted_bytes", COUNTER, "Payload that the guard will let in." },
	[KERNEL_RECEIVED] = { "received_bytes", COUNTER,
			      "Payload that the guard has let in, each byte counted once." },
	[KERNEL_QUEUE_BYTES] = { "own_queue_bytes", COUNTER,
				 "Payload that arrived on the lane's queue." },
	[KERNEL_STRAY_BYTES] = { "wrong_queue_bytes", COUNTER,
				 "Payload that arrived on other queues." },
	[KERNEL_EXCESS_BYTES] = { "past_grant_bytes", COUNTER,
				  "Payload dropped because it lay past the grant." },
	[KERNEL_EXCESS_PACKETS] = { "past_grant_packets", COUNTER,
				    "Packets dropped because they lay past the grant." },
	[KERNEL_POOL_DROPS] = { "pool_drops", COUNTER,
				"The pool drops of the flow's queue, which its flows share." },
};

const struct figure queue_figures[NR_QUEUE_FIGURES] = {
	[QUEUE_POOL_DROPS] = { "pool_drops", COUNTER,
			       "Times that the driver found the queue's pool empty." },
	[QUEUE_STRANGER_PACKETS] = { "stranger_packets", COUNTER,
				     "Packets on a bound queue that belong to none of its lanes." },
	[QUEUE_STRANGER_BYTES] = { "stranger_bytes", COUNTER,
				   "The bytes of those packets, with their headers." },
};

const struct figure context_figures[NR_CONTEXT_FIGURES] = {
	[CONTEXT_FAILOVERS] = { "failovers", COUNTER,
				"Times that a lane was lost, and its peer was not." },
	[CONTEXT_RESENT_BYTES] = { "resent_bytes", COUNTER,
				   "Payload that was sent again for that." },
	[CONTEXT_RESUMPTIONS] = { "resumptions", COUNTER,
				  "Times that a control connection was replaced." },
	[CONTEXT_LANES_DOWN] = { "lanes_down", GAUGE, "Lanes that are lost or cannot be opened." },
};

/* SPDX-License-Identifier: GPL-2.0 */
/* Objects appear by their ids, never by an address. */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM dmaplane

#if !defined(DMAPLANE_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define DMAPLANE_TRACE_H

#include <linux/tracepoint.h>

#include <dmaplane_rdma.h>

#include "ring/channel.h"

TRACE_DEFINE_ENUM(DMAPLANE_MEM_HOST);
TRACE_DEFINE_ENUM(DMAPLANE_MEM_BAR);
TRACE_DEFINE_ENUM(DMAPLANE_MEM_COHERENT);
TRACE_DEFINE_ENUM(DMAPLANE_MEM_IMPORTED);

DECLARE_EVENT_CLASS(dmaplane_buffer,
	TP_PROTO(u32 buffer, enum dmaplane_memory memory, u64 size, int node),
	TP_ARGS(buffer, memory, size, node),
	TP_STRUCT__entry(
		__field(u64, size)
		__field(u32, buffer)
		__field(int, node)
		__field(u8, memory)
	),
	TP_fast_assign(
		__entry->size = size;
		__entry->buffer = buffer;
		__entry->node = node;
		__entry->memory = memory;
	),
	TP_printk("buffer=%u memory=%s size=%llu node=%d", __entry->buffer,
		  __print_symbolic(__entry->memory,
				   { DMAPLANE_MEM_HOST, "host" },
				   { DMAPLANE_MEM_BAR, "bar" },
				   { DMAPLANE_MEM_COHERENT, "coherent" },
				   { DMAPLANE_MEM_IMPORTED, "imported" }),
		  __entry->size, __entry->node)
);

DEFINE_EVENT(dmaplane_buffer, dmaplane_buffer_create,
	TP_PROTO(u32 buffer, enum dmaplane_memory memory, u64 size, int node),
	TP_ARGS(buffer, memory, size, node)
);

DEFINE_EVENT(dmaplane_buffer, dmaplane_buffer_free,
	TP_PROTO(u32 buffer, enum dmaplane_memory memory, u64 size, int node),
	TP_ARGS(buffer, memory, size, node)
);

TRACE_DEFINE_ENUM(DMAPLANE_OP_NOP);
TRACE_DEFINE_ENUM(DMAPLANE_OP_COPY);
TRACE_DEFINE_ENUM(DMAPLANE_OP_FILL);
TRACE_DEFINE_ENUM(DMAPLANE_OP_CHECKSUM);
TRACE_DEFINE_ENUM(DMAPLANE_OP_RDMA_WAIT);
TRACE_DEFINE_ENUM(DMAPLANE_OP_RDMA_REGISTER);
TRACE_DEFINE_ENUM(DMAPLANE_OP_RDMA_DEREGISTER);
TRACE_DEFINE_ENUM(DMAPLANE_OP_RDMA_SEND);
TRACE_DEFINE_ENUM(DMAPLANE_OP_RDMA_RECV);
TRACE_DEFINE_ENUM(DMAPLANE_OP_RDMA_WRITE);
TRACE_DEFINE_ENUM(DMAPLANE_OP_RDMA_WRITE_IMM);
TRACE_DEFINE_ENUM(DMAPLANE_OP_RDMA_READ);

#define dmaplane_show_op(opcode)					\
	__print_symbolic(opcode,					\
			 { DMAPLANE_OP_NOP, "nop" },			\
			 { DMAPLANE_OP_COPY, "copy" },			\
			 { DMAPLANE_OP_FILL, "fill" },			\
			 { DMAPLANE_OP_CHECKSUM, "checksum" },		\
			 { DMAPLANE_OP_RDMA_WAIT, "rdma-wait" },	\
			 { DMAPLANE_OP_RDMA_REGISTER, "rdma-register" }, \
			 { DMAPLANE_OP_RDMA_DEREGISTER, "rdma-deregister" }, \
			 { DMAPLANE_OP_RDMA_SEND, "rdma-send" },	\
			 { DMAPLANE_OP_RDMA_RECV, "rdma-recv" },	\
			 { DMAPLANE_OP_RDMA_WRITE, "rdma-write" },	\
			 { DMAPLANE_OP_RDMA_WRITE_IMM, "rdma-write-imm" }, \
			 { DMAPLANE_OP_RDMA_READ, "rdma-read" })

TRACE_EVENT(dmaplane_submit,
	TP_PROTO(u32 channel, const struct dmaplane_sqe *sqe),
	TP_ARGS(channel, sqe),
	TP_STRUCT__entry(
		__field(u64, user_data)
		__field(u64, length)
		__field(u32, channel)
		__field(u32, endpoint)
		__field(u8, opcode)
		__field(u8, flags)
	),
	TP_fast_assign(
		__entry->user_data = sqe->user_data;
		__entry->length = sqe->length;
		__entry->channel = channel;
		__entry->endpoint = sqe->endpoint;
		__entry->opcode = sqe->opcode;
		__entry->flags = sqe->flags;
	),
	TP_printk("channel=%u op=%s user_data=%llu length=%llu endpoint=%u flags=%#x",
		  __entry->channel, dmaplane_show_op(__entry->opcode),
		  __entry->user_data, __entry->length, __entry->endpoint,
		  __entry->flags)
);

TRACE_EVENT(dmaplane_complete,
	TP_PROTO(u32 channel, u8 opcode, const struct dmaplane_cqe *cqe, u64 ns),
	TP_ARGS(channel, opcode, cqe, ns),
	TP_STRUCT__entry(
		__field(u64, user_data)
		__field(u64, length)
		__field(u64, ns)
		__field(u32, channel)
		__field(int, result)
		__field(u8, opcode)
	),
	TP_fast_assign(
		__entry->user_data = cqe->user_data;
		__entry->length = cqe->length;
		__entry->ns = ns;
		__entry->channel = channel;
		__entry->result = cqe->result;
		__entry->opcode = opcode;
	),
	TP_printk("channel=%u op=%s user_data=%llu length=%llu result=%d ns=%llu",
		  __entry->channel, dmaplane_show_op(__entry->opcode),
		  __entry->user_data, __entry->length, __entry->result,
		  __entry->ns)
);

TRACE_DEFINE_ENUM(DMAPLANE_STALL_RING);
TRACE_DEFINE_ENUM(DMAPLANE_STALL_CREDIT);
TRACE_DEFINE_ENUM(DMAPLANE_STALL_WINDOW);

TRACE_EVENT(dmaplane_stall,
	TP_PROTO(u32 channel, u32 endpoint, enum dmaplane_stall cause),
	TP_ARGS(channel, endpoint, cause),
	TP_STRUCT__entry(
		__field(u32, channel)
		__field(u32, endpoint)
		__field(u8, cause)
	),
	TP_fast_assign(
		__entry->channel = channel;
		__entry->endpoint = endpoint;
		__entry->cause = cause;
	),
	TP_printk("channel=%u endpoint=%u cause=%s",
		  __entry->channel, __entry->endpoint,
		  __print_symbolic(__entry->cause,
				   { DMAPLANE_STALL_RING, "ring" },
				   { DMAPLANE_STALL_CREDIT, "credit" },
				   { DMAPLANE_STALL_WINDOW, "window" }))
);

TRACE_DEFINE_ENUM(DMAPLANE_RDMA_LISTENING);
TRACE_DEFINE_ENUM(DMAPLANE_RDMA_CONNECTING);
TRACE_DEFINE_ENUM(DMAPLANE_RDMA_ESTABLISHED);
TRACE_DEFINE_ENUM(DMAPLANE_RDMA_CLOSED);

TRACE_EVENT(dmaplane_rdma_state,
	TP_PROTO(u32 channel, u32 endpoint, u32 state, int error),
	TP_ARGS(channel, endpoint, state, error),
	TP_STRUCT__entry(
		__field(u32, channel)
		__field(u32, endpoint)
		__field(u32, state)
		__field(int, error)
	),
	TP_fast_assign(
		__entry->channel = channel;
		__entry->endpoint = endpoint;
		__entry->state = state;
		__entry->error = error;
	),
	TP_printk("channel=%u endpoint=%u state=%s error=%d",
		  __entry->channel, __entry->endpoint,
		  __print_symbolic(__entry->state,
				   { DMAPLANE_RDMA_LISTENING, "listening" },
				   { DMAPLANE_RDMA_CONNECTING, "connecting" },
				   { DMAPLANE_RDMA_ESTABLISHED, "established" },
				   { DMAPLANE_RDMA_CLOSED, "closed" }),
		  __entry->error)
);

TRACE_EVENT(dmaplane_rdma_post,
	TP_PROTO(u32 channel, u32 endpoint, u8 opcode, u32 length, u32 in_flight),
	TP_ARGS(channel, endpoint, opcode, length, in_flight),
	TP_STRUCT__entry(
		__field(u32, channel)
		__field(u32, endpoint)
		__field(u32, length)
		__field(u32, in_flight)
		__field(u8, opcode)
	),
	TP_fast_assign(
		__entry->channel = channel;
		__entry->endpoint = endpoint;
		__entry->length = length;
		__entry->in_flight = in_flight;
		__entry->opcode = opcode;
	),
	TP_printk("channel=%u endpoint=%u op=%s length=%u in_flight=%u",
		  __entry->channel, __entry->endpoint,
		  dmaplane_show_op(__entry->opcode), __entry->length,
		  __entry->in_flight)
);

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>

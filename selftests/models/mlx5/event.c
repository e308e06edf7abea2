// SPDX-License-Identifier: MIT
/*
 * Event and completion queues. The owner bit of an entry tells on which lap it was written.
 * A queue that the driver has armed signals once, as soon as it holds an unread entry:
 * a CQ with an event on its EQ, and an EQ with an interrupt.
 */
#include "mlx5.h"

#define EQ_DOORBELL_EQN_SHIFT 24
#define CQE_OPCODE_SHIFT      4
#define LOG_ENTRY_SIZE	      6

struct eq {
	struct ring ring;
	u64 types; /* of the events that it takes, other than completions */
	u32 vector;
	u32 produced, consumed;
	bool armed;
};

struct cq {
	struct ring ring;
	u32 eqn;
	u64 record; /* of what the driver has consumed */
	u32 produced;
	bool armed;
};

static u32 unread(u32 produced, u32 consumed)
{
	return (produced - consumed) & COUNTER_MASK;
}

static u8 owner_bit(const struct ring *ring, u32 counter)
{
	return counter >> ring->log_size & 1;
}

u8 cmd_create_eq(struct command *cmd)
{
	const u8 *eqc = AT(create_eq_in, cmd->in, eq_context_entry);
	struct ring ring = {
		.log_size = GET(eqc, eqc, log_eq_size),
		.log_stride = LOG_ENTRY_SIZE,
		.log_page = GET(eqc, eqc, log_page_size),
	};
	struct eq *eq = queue_create(cmd, sizeof(*eq), ring, AT(create_eq_in, cmd->in, pas));

	if (!eq)
		return MLX5_CMD_STAT_BAD_PARAM_ERR;
	eq->types = GET(create_eq_in, cmd->in, event_bitmask[0]);
	eq->vector = GET(eqc, eqc, intr);
	return MLX5_CMD_STAT_OK;
}

static void eq_signal(struct device *dev, struct eq *eq)
{
	if (!eq->armed || !unread(eq->produced, eq->consumed))
		return;
	eq->armed = false;
	dev_interrupt(dev, eq->vector);
}

static void eq_post(struct device *dev, struct eq *eq, struct mlx5_eqe *eqe)
{
	if (unread(eq->produced, eq->consumed) >= BIT(eq->ring.log_size)) {
		dev_fault(dev, "EQ %u overflows", eq->ring.id);
		return;
	}
	eqe->owner = owner_bit(&eq->ring, eq->produced);
	dma_publish(dev, ring_entry(&eq->ring, eq->produced++), eqe, sizeof(*eqe),
		    offsetof(struct mlx5_eqe, owner));
	eq_signal(dev, eq);
}

void eq_doorbell(struct device *dev, u32 value, bool arm)
{
	struct eq *eq = object_find(dev, KIND_EQ, value >> EQ_DOORBELL_EQN_SHIFT);

	if (!eq)
		return;
	eq->consumed = value & COUNTER_MASK;
	eq->armed |= arm;
	eq_signal(dev, eq);
}

static struct eq *eq_for(struct device *dev, u8 type)
{
	struct mlx5 *nic = dev->priv;

	for (u32 eqn = 0; eqn < MAX_OBJECTS; eqn++) {
		struct eq *eq = nic->objects[KIND_EQ][eqn];

		if (eq && eq->types & BIT(type))
			return eq;
	}
	return NULL;
}

bool event_is_wanted(struct device *dev, u8 type)
{
	return eq_for(dev, type);
}

void event_post(struct device *dev, struct mlx5_eqe *eqe)
{
	struct eq *eq = eq_for(dev, eqe->type);

	if (eq)
		eq_post(dev, eq, eqe);
}

u8 cmd_create_cq(struct command *cmd)
{
	const u8 *cqc = AT(create_cq_in, cmd->in, cq_context);
	u32 eqn = GET(cqc, cqc, c_eqn_or_apu_element);
	struct ring ring = {
		.log_size = GET(cqc, cqc, log_cq_size),
		.log_stride = LOG_ENTRY_SIZE,
		.log_page = GET(cqc, cqc, log_page_size),
	};
	struct cq *cq;

	if (GET(cqc, cqc, cqe_sz))
		return refuse(cmd, MLX5_CMD_STAT_BAD_PARAM_ERR, "large entries were not offered");
	if (!object_find(cmd->dev, KIND_EQ, eqn))
		return MLX5_CMD_STAT_BAD_RES_ERR;
	cq = queue_create(cmd, sizeof(*cq), ring, AT(create_cq_in, cmd->in, pas));
	if (!cq)
		return MLX5_CMD_STAT_BAD_PARAM_ERR;
	cq->eqn = eqn;
	cq->record = GET(cqc, cqc, dbr_addr);
	return MLX5_CMD_STAT_OK;
}

/* This sets how long an event may be held back, and the model holds none back. */
u8 cmd_modify_cq(struct command *cmd)
{
	if (GET(modify_cq_in, cmd->in, op_mod) != MLX5_MODIFY_CQ_IN_OP_MOD_MODIFY_CQ)
		return refuse(cmd, MLX5_CMD_STAT_BAD_PARAM_ERR, "resizing was not offered");
	return object_of(cmd) ? MLX5_CMD_STAT_OK : MLX5_CMD_STAT_BAD_RES_ERR;
}

static void cq_signal(struct device *dev, struct cq *cq)
{
	struct mlx5_eqe eqe = { .type = MLX5_EVENT_TYPE_COMP };
	struct eq *eq = object_find(dev, KIND_EQ, cq->eqn);

	cq->armed = false;
	eqe.data.comp.cqn = htobe32(cq->ring.id);
	if (eq)
		eq_post(dev, eq, &eqe);
}

/* The high word has what the driver has consumed, and the low word the CQ. */
void cq_doorbell(struct device *dev, u64 value)
{
	const struct mlx5 *nic = dev->priv;
	u32 cqn = value & COUNTER_MASK;
	struct cq *cq;

	/*
	 * The driver arms its CQs after napi_complete_done(), which already lets another
	 * CPU close the channel. A virtual CPU can stand still for that long.
	 */
	if (cqn < MAX_OBJECTS && !nic->objects[KIND_CQ][cqn])
		return;
	cq = object_find(dev, KIND_CQ, cqn);
	if (!cq)
		return;
	cq->armed = true;
	if (unread(cq->produced, value >> 32))
		cq_signal(dev, cq);
}

void cq_post(struct device *dev, u32 cqn, u8 opcode, struct mlx5_cqe64 *cqe)
{
	struct cq *cq = object_find(dev, KIND_CQ, cqn);
	u64 now = np_now();

	if (!cq)
		return;
	if (unread(cq->produced, doorbell_record(dev, cq->record)) >= BIT(cq->ring.log_size)) {
		dev_fault(dev, "CQ %u overflows", cqn);
		return;
	}
	cqe->timestamp_h = htobe32(now >> 32);
	cqe->timestamp_l = htobe32(now);
	cqe->op_own = opcode << CQE_OPCODE_SHIFT | owner_bit(&cq->ring, cq->produced);
	dma_publish(dev, ring_entry(&cq->ring, cq->produced++), cqe, sizeof(*cqe),
		    offsetof(struct mlx5_cqe64, op_own));
	if (cq->armed)
		cq_signal(dev, cq);
}

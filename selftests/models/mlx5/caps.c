// SPDX-License-Identifier: MIT
/* What the device says about itself. Each capability left out spares a part of the driver. */
#include "mlx5.h"

#define STATS_ID "netpath"
/*
 * The driver takes one channel for each CPU and port, and its Ethernet side makes no other
 * use of the number of ports. With the VM's two CPUs this allows 8 channels.
 */
#define PORTS		    4
#define LOG_MAX_ADDRESSES   10
#define MAX_TABLE_LEVEL	    255
#define LOG_DOORBELL_STRIDE 9
/* The internal timer counts nanoseconds. */
#define TIMER_KHZ 1000000

static void general_caps(u8 *caps)
{
	SET(cmd_hca_cap, caps, hca_cap_2, 1);
	SET(cmd_hca_cap, caps, port_type, MLX5_CAP_PORT_TYPE_ETH);
	SET(cmd_hca_cap, caps, num_ports, PORTS);
	SET(cmd_hca_cap, caps, eth_net_offloads, 1);
	SET(cmd_hca_cap, caps, nic_flow_table, 1);
	SET(cmd_hca_cap, caps, device_frequency_khz, TIMER_KHZ);

	SET(cmd_hca_cap, caps, log_max_eq, LOG_MAX_OBJECTS);
	SET(cmd_hca_cap, caps, log_max_rqt_size, LOG_MAX_RQT_SIZE);
	SET(cmd_hca_cap, caps, max_wqe_sz_sq, MAX_SEND_WQE);
	SET(cmd_hca_cap, caps, log_bf_reg_size, LOG_DOORBELL_STRIDE);
	SET(cmd_hca_cap, caps, log_max_current_uc_list, LOG_MAX_ADDRESSES);
	SET(cmd_hca_cap, caps, log_max_current_mc_list, LOG_MAX_ADDRESSES);
	SET(cmd_hca_cap, caps, log_max_vlan_list, LOG_MAX_ADDRESSES);

	/* A device may always do without either. The driver warns if it cannot moderate. */
	SET(cmd_hca_cap, caps, cq_moderation, 1);
	SET(cmd_hca_cap, caps, cqe_compression, 1);

	/* Striding receive queues, and hardware GRO on them. */
	SET(cmd_hca_cap, caps, striding_rq, 1);
	SET(cmd_hca_cap, caps, ext_stride_num_range, 1);
	SET(cmd_hca_cap, caps, umr_ptr_rlky, 1);
	SET(cmd_hca_cap, caps, shampo, 1);
	SET(cmd_hca_cap, caps, fixed_buffer_size, 1);
}

static void general_caps_2(u8 *caps)
{
	SET(cmd_hca_cap_2, caps, min_mkey_log_entity_size_fixed_buffer_valid, 1);
}

static void ethernet_caps(u8 *caps)
{
	SET(per_protocol_networking_offload_caps, caps, csum_cap, 1);
	SET(per_protocol_networking_offload_caps, caps, cqe_checksum_full, 1);
	SET(per_protocol_networking_offload_caps, caps, vlan_cap, 1);
	SET(per_protocol_networking_offload_caps, caps, max_lso_cap, LOG_MAX_LSO);
	SET(per_protocol_networking_offload_caps, caps, rss_ind_tbl_cap, LOG_MAX_RQT_SIZE);
	SET(per_protocol_networking_offload_caps, caps, self_lb_en_modifiable, 1);
	SET(per_protocol_networking_offload_caps, caps, reg_umr_sq, 1);
	SET(per_protocol_networking_offload_caps, caps, wqe_inline_mode,
	    MLX5_CAP_INLINE_MODE_NOT_REQUIRED);
}

/* Without the four ways to change a table, the driver offers no ntuple rules. */
static void receive_table_caps(u8 *caps)
{
	SET(flow_table_prop_layout, caps, ft_support, 1);
	SET(flow_table_prop_layout, caps, flow_modify_en, 1);
	SET(flow_table_prop_layout, caps, modify_root, 1);
	SET(flow_table_prop_layout, caps, identified_miss_table_mode, 1);
	SET(flow_table_prop_layout, caps, flow_table_modify, 1);
	SET(flow_table_prop_layout, caps, log_max_ft_size, LOG_MAX_FLOWS);
	SET(flow_table_prop_layout, caps, max_ft_level, MAX_TABLE_LEVEL);
}

/* The lowest bit of op_mod chooses between the current and the greatest, which are alike. */
u8 cmd_query_hca_cap(struct command *cmd)
{
	u32 type = GET(query_hca_cap_in, cmd->in, op_mod) >> 1;
	u8 *caps = AT(query_hca_cap_out, cmd->out, capability);

	switch (type) {
	case MLX5_CAP_GENERAL:
		general_caps(caps);
		break;
	case MLX5_CAP_GENERAL_2:
		general_caps_2(caps);
		break;
	case MLX5_CAP_ETHERNET_OFFLOADS:
		ethernet_caps(caps);
		break;
	case MLX5_CAP_FLOW_TABLE:
		receive_table_caps(AT(flow_table_nic_cap, caps, flow_table_properties_nic_receive));
		break;
	case MLX5_CAP_SHAMPO:
		SET(shampo_cap, caps, shampo_header_split_data_merge, 1);
		break;
	default:
		return refuse(cmd, MLX5_CMD_STAT_BAD_PARAM_ERR, "type %#x was not offered", type);
	}
	return MLX5_CMD_STAT_OK;
}

/* The interface has had one revision since its first. */
u8 cmd_query_issi(struct command *cmd)
{
	SET(query_issi_out, cmd->out, supported_issi_dw0, BIT(1));
	return MLX5_CMD_STAT_OK;
}

u8 cmd_query_adapter(struct command *cmd)
{
	memcpy(AT(query_adapter_out, cmd->out, query_adapter_struct.vsd_contd_psid), STATS_ID,
	       sizeof(STATS_ID));
	return MLX5_CMD_STAT_OK;
}

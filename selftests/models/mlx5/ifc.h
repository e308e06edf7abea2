/* SPDX-License-Identifier: MIT */
/*
 * The device's interface, from the guest kernel's headers. mlx5_ifc.h describes a layout
 * as a struct with one byte for each bit, so offsetof() and sizeof() count bits there.
 */
#ifndef MLX5_MODEL_IFC_H
#define MLX5_MODEL_IFC_H

#include <linux/types.h>

#include "base/util.h"

/* What those headers expect of the kernel. */
#define __packed		       __attribute__((packed))
#define BIT(bit)		       (1UL << (bit))
#define BIT_ULL(bit)		       (1ULL << (bit))
#define GENMASK(high, low)	       (BIT((high) + 1) - BIT(low))
#define DECLARE_FLEX_ARRAY(type, name) type name[0]
#define struct_group(name, ...) \
	struct {                \
		__VA_ARGS__     \
	}

#include <mlx5_ifc.h>
#include <mlx5_layouts.h>

#define IFC_BIT(type, field)   offsetof(struct mlx5_ifc_##type##_bits, field)
#define IFC_WIDTH(type, field) sizeof(((struct mlx5_ifc_##type##_bits *)0)->field)

#define BYTES(type)		 (sizeof(struct mlx5_ifc_##type##_bits) / 8)
#define FIELD_BYTES(type, field) (IFC_WIDTH(type, field) / 8)
#define AT(type, base, field)	 ((base) + IFC_BIT(type, field) / 8)
#define GET(type, base, field)	 ifc_get(base, IFC_BIT(type, field), IFC_WIDTH(type, field))
#define SET(type, base, field, value) \
	ifc_set(base, IFC_BIT(type, field), IFC_WIDTH(type, field), value)

/* Bit 0 is the highest of the first byte. */
static inline u64 ifc_get(const u8 *base, size_t bit, size_t width)
{
	u64 value = 0;

	for (; width--; bit++)
		value = value << 1 | (base[bit / 8] >> (7 - bit % 8) & 1);
	return value;
}

static inline void ifc_set(u8 *base, size_t bit, size_t width, u64 value)
{
	for (; width--; bit++) {
		u8 mask = 0x80 >> bit % 8;

		base[bit / 8] = value >> width & 1 ? base[bit / 8] | mask : base[bit / 8] & ~mask;
	}
}

#endif

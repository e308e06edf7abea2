# SPDX-License-Identifier: MIT
"""Element types, by the names that PyTorch and NumPy share."""

ITEM_SIZES = {
    "bool": 1,
    "bfloat16": 2,
    **{f"{kind}{bits}": bits // 8 for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": bits // 8 for bits in (16, 32, 64)},
    **{f"complex{bits}": bits // 8 for bits in (64, 128)},
    **{f"float8_{kind}": 1 for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")},
    "float4_e2m1fn_x2": 1,
}


def name_of(dtype: object) -> str:
    """Name a PyTorch dtype, a NumPy dtype or scalar type, or a name."""
    return dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")

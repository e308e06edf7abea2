# SPDX-License-Identifier: MIT
"""Which files of a directory make a model, and where its tensors lie in them."""

from __future__ import annotations

import errno
import json
import os
import re
from collections.abc import Callable, Iterable

from ._dtypes import ITEM_SIZES
from ._errors import ChecksumError, NotFoundError, UnsupportedError, invalid
from ._plan import Piece
from ._shards import Shard

_MAX_HEADER = 100_000_000  # the format's limit
_INDEX = ".safetensors.index.json"
_SHARD = re.compile(r"(.*-)\d+(-of-(\d+)\.safetensors)")
_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F8_{kind}": f"float8_{kind.lower()}" for kind in ("E5M2", "E4M3FNUZ", "E5M2FNUZ")},
    "F8_E4M3": "float8_e4m3fn",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn_x2",
}


def choose(names: Iterable[str], name: str | None, read: Callable[[str], bytes]) -> list[str]:
    """As transformers chooses, and else the only index, or all safetensors files at the top."""
    top = [each for each in names if "/" not in each]
    usual = [each for each in ("model.safetensors", f"model{_INDEX}") if each in top]
    chosen = [name] if name else usual[:1] or [each for each in top if each.endswith(_INDEX)]
    if len(chosen) > 1:
        raise invalid(f"there are {chosen[0]!r} and {chosen[1]!r}; choose one with name=")
    if chosen and chosen[0].endswith(".json"):
        return _shards_of(chosen[0], read(chosen[0]))
    chosen = chosen or _without_index([each for each in top if each.endswith(".safetensors")])
    if not chosen:
        raise NotFoundError(
            errno.ENOENT, "there is no .safetensors file at the top; name the model's own directory"
        )
    return chosen


def _without_index(files: list[str]) -> list[str]:
    for found in filter(None, map(_SHARD.fullmatch, files)):
        stem, rest, count = found.groups()
        if sum(each.startswith(stem) and each.endswith(rest) for each in files) < int(count):
            raise NotFoundError(
                errno.ENOENT, f"some of the shards beside {found[0]!r} are missing; download them"
            )
    return files


def _shards_of(index: str, text: bytes) -> list[str]:
    try:
        files = json.loads(text)["weight_map"].values()
        return sorted({os.path.normpath(os.path.join(os.path.dirname(index), at)) for at in files})
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ChecksumError(
            errno.EBADMSG, f"{index!r} has no weight_map of tensors to files; download it again"
        ) from None


def pieces_of(
    name: str, source: int, length: int, read: Callable[[int, int], bytes]
) -> dict[str, Piece]:
    """The package checks that the tensors fill the file in order, which gives their offsets."""
    import safetensors

    header = int.from_bytes(read(0, min(length, 8)), "little")
    offset = 8 + header if header <= _MAX_HEADER else 8
    pieces = {}
    # It takes only a path, so it gets a file of the same length that has only the header.
    with open(os.memfd_create("header"), "wb", buffering=0) as copy:
        copy.write(read(0, min(offset, length)))
        copy.truncate(length)
        try:
            with safetensors.safe_open(f"/proc/self/fd/{copy.fileno()}", "numpy") as parsed:
                for key in parsed.offset_keys():
                    tensor = parsed.get_slice(key)
                    shard = _shard_of(key, tensor.get_dtype(), tensor.get_shape())
                    pieces[key] = Piece(shard, 0, source, offset)
                    offset += shard.length
        except (safetensors.SafetensorError, ValueError) as error:
            raise ChecksumError(
                errno.EBADMSG,
                f"{name!r} is no whole safetensors file ({str(error)!r}); download it again",
            ) from None
    return pieces


def _shard_of(key: str, code: str, shape: list[int]) -> Shard:
    # PyTorch counts 4-bit floats in pairs.
    if code not in _DTYPES or (code == "F4" and shape[-1] % 2):
        raise UnsupportedError(errno.EOPNOTSUPP, f"{key!r} is {code}{shape}, which no tensor holds")
    if code == "F4":
        shape[-1] //= 2
    return Shard.whole(_DTYPES[code], ITEM_SIZES[_DTYPES[code]], shape)

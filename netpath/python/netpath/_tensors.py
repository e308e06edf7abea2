# SPDX-License-Identifier: MIT
"""Mappings of names to tensors, as broadcasts, checkpoints and directories take them."""

from __future__ import annotations

import contextlib
import errno
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from . import _arrays
from ._buffer import buffer_of
from ._dtypes import ITEM_SIZES, name_of
from ._errors import Error, MismatchError, invalid
from ._region import Region
from ._shards import Shard, runs_of
from ._torch import is_torch

if TYPE_CHECKING:
    from ._context import Context

#: A state dict, pairs such as those of named_parameters(), or a module.
Tensors: TypeAlias = Any


class Local:
    """What this process has of one tensor, under all names that are tied to it.

    Its region is in row-major order. If the tensor is not, that is a staging copy.
    """

    def __init__(self, names: Sequence[str], shard: Shard, tensor: Any, place: Hashable) -> None:
        self.names = list(names)
        self.shard = shard
        self.tensor = tensor
        self.place = place  # equal for the same view of the same memory; None for a twin
        self.staging: Any = None
        self.overlaps = False  # its memory may meet another's, or itself; see unstage()
        self._region: Region | None = None

    @property
    def region(self) -> Region:
        assert self._region
        return self._region

    @functools.cached_property
    def span(self) -> tuple[str, int, int] | None:
        return (_arrays.span_of if _arrays.is_array(self.tensor) else _span_of_buffer)(self.tensor)

    def twin(self, name: str) -> Local:
        """Another tensor like it."""
        like = (
            _arrays.empty_like(self.tensor)
            if is_torch(self.tensor)
            else bytearray(self.shard.length)
        )
        return Local([name], self.shard, like, None)

    def register(self, context: Context, *, writable: bool) -> None:
        with _naming(self.names[0]):
            if writable and isinstance(self.tensor, np.ndarray) and not self.tensor.flags.writeable:
                raise invalid("it is read-only; pass a writable array")
            if isinstance(self.tensor, Region):
                self._region = self.tensor
            elif not self._region:
                in_place = _arrays.is_row_major(self.tensor) and not self.overlaps
                self.staging = None if in_place else _arrays.empty_like(self.tensor)
                self._region = context.register(
                    self.tensor if self.staging is None else self.staging
                )
            if writable:
                self.region._check_writable()

    def take_over(self, earlier: Local) -> None:
        """Use the region of one with the same names and shard, if it is the same memory too."""
        region = earlier._region
        if not region or region._closed or not region._pin.holds():
            return
        if self.place is None and earlier.place is None:
            self.tensor = earlier.tensor
        if (self.place, self.overlaps) == (earlier.place, earlier.overlaps):
            self._region, self.staging, earlier._region = region, earlier.staging, None

    def stage(self) -> None:
        if self.staging is not None:
            _arrays.copy(self.staging, self.tensor)

    def equals(self, other: Local) -> bool:
        """Bit for bit, in their regions."""
        if not is_torch(self.tensor):
            return self.region.get() == other.region.get()
        return _arrays.same_bits(
            *(at.tensor if at.staging is None else at.staging for at in (self, other))
        )

    def close(self) -> None:
        region, self._region = self._region, None
        if region and region is not self.tensor:
            region.close()


def locals_of(tensors: Tensors) -> list[Local]:
    """Sorted by name, so that all processes number them alike. Nothing is registered yet."""
    by_place: dict[Hashable, Local] = {}
    for name, value in sorted(pairs_of(tensors).items()):
        with _naming(name):
            local = _describe(name, value)
        tied = by_place.setdefault(
            (local.place, local.shard) if local.shard.length else name, local
        )
        if tied is not local:
            tied.names.append(name)
    return list(by_place.values())


def destination_of(tensors: Tensors) -> tuple[dict[str, Any], Callable[[], object]]:
    """pairs_of(), and what to call once they are filled.

    A module's state may have copies, as under FSDP1, which reach it only by load_state_dict().
    """
    state = _state_of(tensors)
    named = pairs_of(state)
    if state is not tensors:
        own = {id(each) for each in (*tensors.parameters(), *tensors.buffers())}
        if any(id(each) not in own for each in named.values()):
            return named, functools.partial(tensors.load_state_dict, state)
    return named, lambda: None


def pairs_of(tensors: Tensors) -> dict[str, Any]:
    tensors = _state_of(tensors)
    wanted = "a mapping of names to tensors, such as a state_dict()"
    if isinstance(tensors, str | bytes | np.ndarray) or is_torch(tensors):
        raise invalid(f"this takes {wanted}, not a {type(tensors).__name__}")
    try:
        pairs = list(tensors.items() if isinstance(tensors, Mapping) else tensors)
        named = dict(pairs) if all(isinstance(pair[0], str) for pair in pairs) else None
    except (TypeError, ValueError, IndexError):
        named = None
    if named is None:
        raise invalid(f"this takes {wanted}, whose names are str")
    if not named:
        raise invalid(f"there are no tensors, as in an iterator that is used up; pass {wanted}")
    if len(named) != len(pairs):
        raise invalid("two tensors have one name; give each its own")
    return named


def mark_overlaps(tensors: Iterable[Local]) -> None:
    """Those whose spans of addresses meet, as a matrix and its transpose do, and expanded ones."""
    spans = [(each.span, each) for each in tensors if each.span]
    reach, furthest = ("", 0), None
    for (device, start, end), local in sorted(spans, key=lambda pair: pair[0]):
        if furthest and (device, start) < reach:
            if not _arrays.is_array(local.tensor) or not _arrays.is_array(furthest.tensor):
                raise invalid(
                    f"{furthest.names[0]!r} and {local.names[0]!r} share memory; leave one out, "
                    "or pass both as tensors of PyTorch or NumPy"
                )
            local.overlaps = furthest.overlaps = True
        local.overlaps |= _arrays.may_repeat_elements(local.tensor)
        if (device, end) > reach:
            reach, furthest = (device, end), local


def unstage(tensors: Sequence[Local]) -> list[str]:
    """Once their regions are filled. Returns the problems: overlaps that disagree.

    Of those that overlap, only one that was registered before the others came is in place.
    """
    wanted = {each: each.staging for each in tensors if each.overlaps}
    for each, value in wanted.items():
        if value is None:
            wanted[each] = _arrays.empty_like(each.tensor)
            _arrays.copy(wanted[each], each.tensor)
    for each in tensors:
        if each.staging is not None:
            _arrays.copy(each.tensor, each.staging)
    return [
        f"{each.names[0]!r} shares its memory here, with another or among its elements"
        for each, value in wanted.items()
        if not _arrays.same_bits(each.tensor, value)
    ]


def one_tensor(names: Iterable[str]) -> str:
    return f"{' and '.join(map(repr, names))} are one tensor here"


def two_values(what: str, problems: Sequence[str]) -> MismatchError:
    return mismatch(f"{what} has two values", problems, "Untie them, or tie them there")


def close_all(tensors: Iterable[Local]) -> None:
    with contextlib.ExitStack() as stack:
        for each in tensors:
            stack.callback(each.close)


def mismatch(what: str, problems: Sequence[str], fix: str) -> MismatchError:
    more = f"; and {len(problems) - 3} more" if len(problems) > 3 else ""
    return MismatchError(errno.EINVAL, f"{what}: {'; '.join(problems[:3])}{more}. {fix}")


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise type(error)(error.errno, f"{name!r}: {error.strerror}") from None


def _state_of(tensors: Tensors) -> Any:
    # The parameters themselves, so that a region notices when one moves.
    return tensors.state_dict(keep_vars=True) if hasattr(tensors, "named_parameters") else tensors


def _describe(name: str, value: Any) -> Local:
    if isinstance(value, Region):
        size = ITEM_SIZES.get(value.dtype) or np.dtype(value.dtype).itemsize
        return Local([name], Shard.whole(value.dtype, size, value.shape), value, value)
    if is_torch(value):
        return _describe_torch(name, value)
    if isinstance(value, np.ndarray):
        shard = Shard.whole(name_of(value.dtype), value.itemsize, value.shape)
        return Local([name], shard, value, (value.ctypes.data, value.strides))
    if isinstance(value, Mapping):
        raise invalid("it is a mapping itself; flatten it into names such as 'outer.inner'")
    buffer = buffer_of(value)
    size = ITEM_SIZES.get(buffer.dtype) or np.dtype(buffer.dtype).itemsize
    shard = Shard.whole(buffer.dtype, size, buffer.shape)
    return Local([name], shard, value, (buffer.cuda_device, buffer.address))


def _describe_torch(name: str, tensor: Any) -> Local:
    shard = Shard.whole(name_of(tensor.dtype), tensor.element_size(), tensor.shape)
    if hasattr(tensor, "device_mesh"):
        if tensor.device_mesh.get_coordinate() is None:
            raise invalid("this rank is not in its mesh; leave it out")
        shard, tensor = shard._replace(runs=runs_of(tensor)), tensor.detach().to_local()
        tensor = tensor.wait() if hasattr(tensor, "wait") else tensor
        if tensor.numel() * shard.item_size != shard.length or (
            shard.length and tuple(tensor.shape) != shard.local_shape
        ):
            raise invalid(
                f"this rank has a part of shape {tuple(tensor.shape)}, where its placements say "
                f"{shard.local_shape}; give from_local() the whole shape"
            )
    if str(tensor.layout) != "torch.strided" or tensor.is_nested or tensor.is_quantized:
        raise invalid("it is sparse, nested or quantized; pass the dense tensors that it holds")
    lazy = tensor.is_conj(), tensor.is_neg()
    return Local([name], shard, tensor, (tensor.device, tensor.data_ptr(), tensor.stride(), lazy))


def _span_of_buffer(value: Any) -> tuple[str, int, int] | None:
    buffer = value._buffer() if isinstance(value, Region) else buffer_of(value)
    if not buffer.address or not buffer.length:
        return None
    return buffer.device, buffer.address, buffer.address + buffer.length

# SPDX-License-Identifier: MIT
"""Shuffled records of a tokenised data set, for PyTorch. See Documentation/weights.rst."""

from __future__ import annotations

import collections
import contextlib
import fnmatch
import io
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ._arguments import Amount, as_count, as_size
from ._dtypes import name_of
from ._errors import invalid
from ._plan import pick_rows, torch_dtype
from .directory import Directory, Paths, context_for

__all__ = ["Records"]

# One read takes so many batches that the disk's queue stays full.
_READ_RECORDS = 4096
_READ_BYTES = 16 << 20
_READS_AHEAD = 2
_MAX_NPY_HEADER = 16 << 10
_ROUNDS = 8


class Records(torch.utils.data.IterableDataset):
    """Batches of ``batch_size`` records, each ``length`` tokens of ``dtype``, on ``device``.

    ``location`` is as for netpath.Directory, and ``pattern`` chooses among its files. They hold
    nothing but tokens after the first ``header`` bytes, or are .npy files. A record never spans
    two files. ``rank`` and ``world_size`` are by default those of torch.distributed, and
    ``options`` are for the netpath.Context.
    """

    def __init__(
        self,
        location: Paths,
        length: Amount,
        dtype: object,
        batch_size: Amount = 1,
        *,
        pattern: str | None = None,
        header: Amount = 0,
        shuffle: bool = True,
        seed: Amount = 0,
        rank: Amount | None = None,
        world_size: Amount | None = None,
        drop_last: bool = False,
        device: object = "cpu",
        options: Mapping[str, Any] | None = None,
    ) -> None:
        if (rank is None) != (world_size is None):
            raise invalid("give both rank and world_size, or neither")
        if rank is None and torch.distributed.is_available() and torch.distributed.is_initialized():
            rank, world_size = torch.distributed.get_rank(), torch.distributed.get_world_size()
        self._rank = as_count("rank", rank or 0)
        self._ranks = 1 if world_size is None else as_count("world_size", world_size)
        self._length, self._batch = as_count("length", length), as_count("batch_size", batch_size)
        if not self._length or not self._batch or self._rank >= self._ranks:
            raise invalid("length and batch_size must be above 0, and rank below world_size")
        self._location, self._options = location, dict(options or {})
        self._dtype, self._device = torch_dtype(name_of(dtype)), torch.device(device)
        self._record_bytes = self._length * self._dtype.itemsize
        self._shuffle, self._seed, self._drop_last = shuffle, as_count("seed", seed, 64), drop_last
        # A DataLoader's persistent workers have copies of this object.
        self._position = torch.zeros(2, dtype=torch.int64, device="cpu").share_memory_()
        with context_for(location, "host", **self._options) as context:
            self._survey(Directory(context, location), pattern, as_size("header", header))

    def set_epoch(self, epoch: int, start: int = 0) -> None:
        """Choose the next order. To resume within it, skip ``start`` batches of each rank."""
        position = as_count("epoch", epoch, 63), as_count("start", start, 63)
        self._position.copy_(torch.tensor(position, device="cpu"))

    def __len__(self) -> int:
        """Batches in an epoch, which all ranks have equally many of."""
        whole, rest = divmod(self._count // self._ranks, self._batch)
        return whole + bool(rest and not self._drop_last)

    def __iter__(self) -> Iterator[Any]:
        epoch, start = self._position.tolist()
        worker = torch.utils.data.get_worker_info()
        first, step = (worker.id, worker.num_workers) if worker else (0, 1)
        batches = range(start + first, len(self), step)
        at_once = max(min(_READ_RECORDS, _READ_BYTES // self._record_bytes) // self._batch, 1)
        on_gpu = self._device.type == "cuda"
        memory = str(self._device) if on_gpu else "host"
        reads: collections.deque[Future[Any]] = collections.deque()
        with contextlib.ExitStack() as stack:
            context = stack.enter_context(context_for(self._location, memory, **self._options))
            directory = Directory(context, self._location)
            sources = self._find_files(directory)
            reader = ThreadPoolExecutor(1, "netpath-records")
            stack.callback(reader.shutdown, cancel_futures=True)
            for at in range(0, len(batches), at_once):
                numbers = self._numbers(batches[at : at + at_once], epoch)
                # Here, so that the memory belongs to the consumer's stream.
                shape = len(numbers), self._length
                records = torch.empty(shape, dtype=self._dtype, device=self._device)
                after = torch.cuda.current_stream(self._device) if on_gpu else None
                reads.append(reader.submit(self._read, directory, sources, numbers, records, after))
                if len(reads) > _READS_AHEAD:
                    yield from self._split(reads.popleft().result())
            while reads:
                yield from self._split(reads.popleft().result())

    def _split(self, records: Any) -> Iterator[Any]:
        # A worker would send the whole read to the main process with each view.
        copy = torch.utils.data.get_worker_info() is not None
        return (batch.clone() if copy else batch for batch in records.split(self._batch))

    def _survey(self, directory: Directory, pattern: str | None, header: int) -> None:
        self._pattern = pattern or "*"
        self._files = [
            each for each in directory.files() if fnmatch.fnmatch(each[0], self._pattern)
        ]
        kinds = sorted({os.path.splitext(name)[1].rstrip(".0123456789") for name, _ in self._files})
        # A README or an index would pass for tokens.
        if len(kinds) > 1 and not pattern:
            raise invalid(
                f"there are files that end in {kinds}; choose some, as by pattern='*.bin'"
            )
        starts, counts = [], []
        for source, (name, size) in zip(self._find_files(directory), self._files, strict=True):
            start = self._npy_header(directory, source) if name.endswith(".npy") else header
            if size < start or (size - start) % self._dtype.itemsize:
                raise invalid(
                    f"{name!r} is not {start} bytes and then whole tokens of {self._dtype}; check "
                    "dtype and header, or choose the files with pattern="
                )
            starts.append(start)
            counts.append((size - start) // self._record_bytes)
        self._starts = np.array(starts, np.int64)
        self._firsts = np.cumsum([0, *counts], dtype=np.int64)  # each file's first record
        self._count = int(self._firsts[-1])
        if not len(self):
            raise invalid(
                f"{len(self._files)} files have {self._count} records of {self._length} tokens, "
                f"which make no batch for each of {self._ranks} ranks; check location and length"
            )

    def _npy_header(self, directory: Directory, source: int) -> int:
        name, size = directory._files[source]
        head = io.BytesIO(directory._read_bytes(source, 0, min(size, _MAX_NPY_HEADER)))
        npy: Any = np.lib.format
        try:
            is_old = npy.read_magic(head) == (1, 0)
            parse = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
            shape, by_columns, dtype = parse(head)
        except ValueError as error:
            raise invalid(f"{name!r} is no .npy file ({str(error)!r}); rename it") from None
        if name_of(dtype) != name_of(self._dtype) or (
            len(shape) > 1 and (by_columns or np.prod(shape[1:]) % self._length)
        ):
            raise invalid(
                f"{name!r} has {dtype}{list(shape)}{' by columns' if by_columns else ''}, not rows "
                f"of whole records of {self._length} {name_of(self._dtype)}; check length and dtype"
            )
        return head.tell()

    def _find_files(self, directory: Directory) -> NDArray[np.int64]:
        found = {
            source: each
            for source, each in enumerate(directory.files())
            if fnmatch.fnmatch(each[0], self._pattern)
        }
        if list(found.values()) != self._files:
            raise invalid("the data set's files have changed; make the Records anew")
        return np.array(list(found), np.int64)

    def _numbers(self, batches: range, epoch: int) -> NDArray[np.int64]:
        places = (np.array(batches)[:, None] * self._batch + np.arange(self._batch)).reshape(-1)
        places = places[places < self._count // self._ranks] * self._ranks + self._rank
        return _permute(places, self._count, self._seed, epoch) if self._shuffle else places

    def _read(
        self,
        directory: Directory,
        sources: NDArray[np.int64],
        numbers: NDArray[np.int64],
        records: Any,
        after: object,
    ) -> Any:
        size, files = self._record_bytes, np.searchsorted(self._firsts, numbers, "right") - 1
        offsets = self._starts[files] + (numbers - self._firsts[files]) * size
        picks = pick_rows(sources[files], offsets, 0, np.arange(len(numbers)) * size, size)
        with directory._context.register(records) as region:
            directory._read([region], picks, after)
        return records


def _permute(places: NDArray[np.int64], count: int, seed: int, epoch: int) -> NDArray[np.int64]:
    """A Feistel network, so that a billion records need no table of their order.

    It permutes a power of 4, and is applied again to what falls beyond ``count``.
    """
    keys = np.random.SeedSequence([seed, epoch]).generate_state(_ROUNDS, np.uint64)
    bits = max(((count - 1).bit_length() + 1) // 2, 4)
    half, mask = np.uint64(bits), np.uint64((1 << bits) - 1)
    numbers, beyond = places.astype(np.uint64), np.ones(len(places), bool)
    while beyond.any():
        left, right = numbers[beyond] >> half, numbers[beyond] & mask
        for key in keys:
            mixed = (right ^ key) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
            left, right = right, left ^ (mixed >> np.uint64(32) & mask)
        numbers[beyond] = left << half | right
        beyond = numbers >= count
    return numbers.astype(np.int64)

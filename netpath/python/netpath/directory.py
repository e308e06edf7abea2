# SPDX-License-Identifier: MIT
"""Models from files, on a local disk or at a peer. See Documentation/weights.rst."""

from __future__ import annotations

import errno
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native, _safetensors, _streams
from ._arguments import c_string, c_strings, unsigned
from ._closing import Closing
from ._context import Context
from ._errors import ArgumentError, NotFoundError, invalid
from ._plan import Piece, Plan, allocate, handles, pick_rows, torch_dtype
from ._region import Region
from ._service import Service
from ._tensors import Tensors, close_all, destination_of, locals_of

__all__ = ["Directory", "load"]

#: A directory or a file, or a list of them.
Paths: TypeAlias = "str | os.PathLike[str] | Sequence[str | os.PathLike[str]]"

_SCHEME = "netpath://"
_SECTOR = 4096


class Directory(Closing):
    """The files at ``location`` as they are now. Unless it serves, collecting it closes it.

    ``location`` is a directory, a file, a list of those, or "netpath://host:port[/path]" for a peer
    that serves one. Any thread may use it; calls block, and release the GIL.
    """

    def __init__(self, context: Context, location: Paths) -> None:
        if not isinstance(context, Context):
            raise invalid("a directory's first argument is its netpath.Context")
        create: Callable[..., int] = _native.directory_open
        below = ""
        if url := _url_of(location):
            address, _, below = url[len(_SCHEME) :].rstrip("/").partition("/")
            create, argument = _native.directory_connect, c_string("address", address)
        else:
            argument = c_strings("a path", _paths_of(location))
        self._context = context
        self._service = Service(
            context._engine, "directory", _native.directory_close, create, argument
        )
        self._collector = self._service.close_with(self)
        self._files: list[tuple[str, int]] = []
        sources = []
        for source, (path, length) in enumerate(self._service.call(_native.directory_list)):
            name = os.fsdecode(path)
            if not below or f"{name}/".startswith(f"{below}/"):
                name = os.path.basename(name) if name == below else name[len(below) :].lstrip("/")
                self._files.append((name, length))
                sources.append(source)
        if below and not sources:
            self.close()
            raise NotFoundError(errno.ENOENT, f"{address} serves no {below!r}; check the URL")
        self._sources = np.array(sources, np.int64)  # as the library numbers the files
        self._numbers = {name: number for number, (name, _) in enumerate(self._files)}

    def files(self) -> list[tuple[str, int]]:
        """The name and the length of each file."""
        return list(self._files)

    def read(self, name: str, offset: int = 0, length: int | None = None) -> bytes:
        """Bytes of a file, such as config.json; by default all from ``offset`` on."""
        return self._read_bytes(self._find(name), offset, length)

    def load(
        self,
        tensors: Tensors | None = None,
        *,
        name: str | None = None,
        strict: bool = True,
        device: object = None,
        after: object = _streams.CURRENT,
    ) -> dict[str, Any]:
        """Read a model's safetensors files in place into ``tensors``. Returns those it filled.

        Without ``tensors`` it makes PyTorch tensors on ``device``, by default the context's.
        ``name`` chooses one file or index. Without ``strict``, it takes the names that both have.
        It first waits for ``after``; see Peer.write().
        """
        catalog = self._catalog(name)
        if tensors is None:
            device = device or self._context._device()
            if str(device) == "cpu":
                return self._load_to_new_memory(catalog)
            tensors = allocate(catalog, device)
        named, deliver = destination_of(tensors)
        ours = locals_of(named)
        plan = Plan("the checkpoint", catalog, ours, strict)
        targets = plan.targets(ours)
        try:
            for each in targets:
                each.register(self._context, writable=True)
            for picks in plan.picks.values():
                self._read([each.region for each in targets], picks, after)
            plan.finish(targets)
        finally:
            close_all(targets)
        deliver()
        missing = set(plan.missing)
        return {key: tensor for key, tensor in named.items() if key not in missing}

    def serve(self, address: str) -> int:
        """Let peers read it, in place of the context's listen(). Returns the port."""
        port = self._service.call(_native.directory_serve, c_string("address", address or ""))
        self._collector.detach()
        return port

    def close(self) -> None:
        """Wait for the calls in progress, and stop serving."""
        self._service.close()

    def __repr__(self) -> str:
        state = "closed " if self._service.closed else ""
        return f"<{state}netpath.Directory of {len(self._files)} files>"

    def _find(self, name: str) -> int:
        if name not in self._numbers:
            raise NotFoundError(errno.ENOENT, f"there is no file {name!r}; see files()")
        return self._numbers[name]

    def _read(self, regions: Sequence[Region], picks: NDArray[np.int64], after: object) -> None:
        picks = np.column_stack([self._sources[picks[:, 0]], picks[:, 1:]])
        self._service.follow(after, regions)
        for start in range(0, len(picks), _native.MAX_DESCS):
            some = picks[start : start + _native.MAX_DESCS].tobytes()
            self._service.call(_native.directory_read, handles(regions), some, regions=regions)

    def _read_bytes(self, source: int, offset: int, length: int | None) -> bytes:
        name, size = self._files[source]
        room = size - unsigned("offset", offset)
        length = max(room, 0) if length is None else unsigned("length", length)
        if length > room:
            raise ArgumentError(
                errno.ERANGE, f"{length} bytes at offset {offset} exceed the {size} of {name!r}"
            )
        data = bytearray(length)
        with self._context.register(data) as region:
            self._read([region], pick_rows(source, offset, 0, 0, length), None)
        return bytes(data)

    def _catalog(self, name: str | None) -> dict[str, list[Piece]]:
        names = [each for each, _ in self._files]
        if name is None and len(names) == 1 and not names[0].endswith(".json"):
            name = names[0]
        catalog: dict[str, list[Piece]] = {}
        for file in _safetensors.choose(names, name, self.read):
            source = self._find(file)
            if names.count(file) > 1:
                raise invalid(f"two of the paths have a file {file!r}; open them one by one")
            read = functools.partial(self._read_bytes, source)
            found = _safetensors.pieces_of(file, source, self._files[source][1], read)
            for key, piece in found.items():
                if key in catalog:
                    other = names[catalog[key][0].source]
                    raise invalid(f"{other!r} and {file!r} both have {key!r}; choose with name=")
                catalog[key] = [piece]
        return catalog

    def _load_to_new_memory(self, catalog: dict[str, list[Piece]]) -> dict[str, Any]:
        """A file goes to one buffer with its own alignment, so the disk needs no bounce buffer."""
        import torch

        loaded, buffers = {}, {}
        for name, [piece] in catalog.items():
            shard, dtype = piece.shard, torch_dtype(piece.shard.dtype)
            if piece.source not in buffers:
                buffers[piece.source] = self._read_whole(piece.source)
            data = buffers[piece.source][piece.offset : piece.offset + shard.length]
            # Old files have headers of any length.
            data = data.copy() if piece.offset % shard.item_size else data
            flat = torch.from_numpy(data).view(dtype) if len(data) else torch.empty(0, dtype=dtype)
            loaded[name] = flat.view(shard.shape)
        return loaded

    def _read_whole(self, source: int) -> NDArray[np.uint8]:
        length = self._files[source][1]
        memory = np.empty(length + _SECTOR, np.uint8)
        data = memory[-memory.ctypes.data % _SECTOR :][:length]
        with self._context.register(data) as region:
            self._read([region], pick_rows(source, 0, 0, 0, length), None)
        return data


def load(
    location: Paths,
    tensors: Tensors | None = None,
    *,
    name: str | None = None,
    strict: bool = True,
    device: object = None,
) -> dict[str, Any]:
    """Directory.load(), with a context of its own on the device of ``tensors``."""
    named, deliver = (None, lambda: None) if tensors is None else destination_of(tensors)
    devices = (
        [device] if named is None else [getattr(each, "device", "") for each in named.values()]
    )
    gpus = {str(each) for each in devices if str(each).startswith("cuda")}
    if len(gpus) > 1:
        raise invalid("the tensors are on several GPUs; load each GPU's with strict=False")
    # An index names files beside it.
    if isinstance(location, str | os.PathLike) and str(location).endswith(".index.json"):
        folder, name = os.path.split(location)
        location = folder or "."
    with context_for(location, gpus.pop() if gpus else "host") as context:
        loaded = Directory(context, location).load(named, name=name, strict=strict, device=device)
    deliver()
    return loaded


def context_for(location: Paths, memory: str, **options: Any) -> Context:
    """A local disk needs no NIC, so nothing is exported to one."""
    local: dict[str, Any] = {} if _url_of(location) else {"path": "tcp", "workers": 1}
    return Context(memory, **(local | options))


def _url_of(location: object) -> str:
    url = location.strip() if isinstance(location, str) else ""
    return url if url.lower().startswith(_SCHEME) else ""


def _paths_of(location: Any) -> list[str]:
    paths = location if isinstance(location, list | tuple) else [location]
    if not all(isinstance(each, str | bytes | os.PathLike) for each in paths):
        raise invalid(f"the location is a path, a list of paths or a URL, not {location!r}")
    return [os.path.expanduser(os.fsdecode(each)) for each in paths]

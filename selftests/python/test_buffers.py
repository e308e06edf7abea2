# SPDX-License-Identifier: MIT
"""What can be a region."""

import array
import ctypes
import gc
import mmap
import weakref

import numpy as np
import pytest
import torch
from support import LIMIT, OnlyDLPack, key_to, noise

import netpath


class OldDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.tensor.__dlpack__()


WRAPPERS = {
    "numpy": lambda memory: memory.view(np.float32).reshape(4, -1),
    "numpy datetime": lambda memory: memory.view("datetime64[s]"),
    "torch": torch.from_numpy,
    "torch bf16": lambda memory: torch.from_numpy(memory).view(torch.bfloat16),
    "torch fp8": lambda memory: torch.from_numpy(memory).view(torch.float8_e4m3fn),
    "parameter": lambda memory: torch.nn.Parameter(torch.from_numpy(memory).view(torch.float32)),
    "dlpack": OnlyDLPack,
    "dlpack of torch": lambda memory: OnlyDLPack(torch.from_numpy(memory).view(torch.bfloat16)),
    "old dlpack": OldDLPack,
    "capsule": lambda memory: memory.__dlpack__(),
    "versioned capsule": lambda memory: memory.__dlpack__(max_version=(1, 0)),
    "memoryview": memoryview,
    "pointers": lambda memory: memoryview(memory).cast("P"),
    "ctypes": lambda memory: (ctypes.c_uint16 * (len(memory) // 2)).from_buffer(memory),
}


@pytest.mark.parametrize("kind", WRAPPERS)
def test_memory_is_used_in_place(pair, kind):
    source, destination = np.zeros(1 << 16, np.uint8), np.zeros(1 << 16, np.uint8)
    region = pair.a.register(WRAPPERS[kind](source))
    key = key_to(pair.b.register(WRAPPERS[kind](destination)))
    source[:] = noise(len(source))
    pair.to_b.write(netpath.Descriptors(region, key)).wait(LIMIT)
    assert np.array_equal(destination, source)


@pytest.mark.parametrize("kind", WRAPPERS)
def test_memory_lives_exactly_as_long_as_it_is_registered(pair, kind):
    memory = noise(4096)
    alive = weakref.ref(memory)
    region = pair.a.register(WRAPPERS[kind](memory))
    del memory
    gc.collect()
    assert alive() is not None and region.get() == noise(4096).tobytes()
    region.close()
    gc.collect()
    assert alive() is None


def test_builtin_buffers_work(pair):
    for destination in (bytearray(4), array.array("h", [0, 0]), mmap.mmap(-1, 4)):
        pair.write(b"abcd", destination).wait(LIMIT)
        assert bytes(destination) == b"abcd"


def test_a_registered_bytearray_cannot_move(pair):
    memory = bytearray(8)
    with pair.a.register(memory), pytest.raises(BufferError):
        memory.extend(bytes(1 << 20))
    memory.append(1)


@pytest.mark.parametrize("wrap", [lambda x: x, OnlyDLPack], ids=["torch", "dlpack"])
@pytest.mark.parametrize("dtype", ["bool", "int64", "float16", "bfloat16", "float8_e5m2"])
def test_shape_and_dtype_are_known(pair, wrap, dtype):
    tensor = torch.zeros(5, 3, 1, 2, dtype=getattr(torch, dtype))[1:]
    region = pair.a.register(wrap(tensor))
    assert (region.shape, region.dtype, region.length) == ((4, 3, 1, 2), dtype, tensor.nbytes)
    view = region.as_torch()
    assert (view.data_ptr(), view.dtype) == (tensor.data_ptr(), tensor.dtype)


@pytest.mark.parametrize(
    "strided",
    [
        torch.zeros(4, 8).t(),
        torch.zeros(1).expand(8),
        np.zeros((4, 8))[:, ::2],
        np.zeros((4, 8), order="F"),
        OnlyDLPack(np.zeros((4, 8)).T),
        memoryview(bytearray(8))[::2],
    ],
    ids=["transposed", "expanded", "sliced", "fortran", "dlpack", "memoryview"],
)
def test_a_non_contiguous_tensor_is_refused(pair, strided):
    with pytest.raises(netpath.ArgumentError, match=r"not contiguous \(shape .*register the"):
        pair.a.register(strided)


@pytest.mark.parametrize(
    "source, reason",
    [
        ([1, 2], "type list has no memory"),
        (np.array([None]), "Python objects"),
        (torch.eye(2).to_sparse(), "sparse"),
        (torch.zeros(2, device="meta"), "on meta"),
        (torch.ones(2, dtype=torch.complex64).conj(), "lazy"),
        (OnlyDLPack(np.zeros(2, "datetime64[s]")), "cannot share"),
    ],
)
def test_other_objects_are_refused(pair, source, reason):
    with pytest.raises(netpath.Error, match=reason):
        pair.a.register(source)


def test_a_capsule_serves_once(pair):
    capsule = np.zeros(4).__dlpack__()
    pair.a.register(capsule)
    with pytest.raises(netpath.ArgumentError, match="used before"):
        pair.a.register(capsule)


@pytest.mark.parametrize("wrap", [np.asarray, OnlyDLPack, memoryview])
def test_read_only_memory_is_never_written(pair, wrap):
    region = pair.a.register(wrap(np.frombuffer(b"abcd", np.uint8)))
    destination = bytearray(4)
    ranges = netpath.Descriptors(region, key_to(pair.b.register(destination)))
    for attempt in (
        lambda: region.create_key(write=True),
        lambda: region.put(b"x"),
        lambda: pair.to_b.read(ranges),
    ):
        with pytest.raises(PermissionError, match="read-only"):
            attempt()
    assert not region.as_numpy().flags.writeable
    pair.to_b.write(ranges).wait(LIMIT)
    assert destination == b"abcd"


def test_allocated_memory_is_zeroed_and_outlives_its_context():
    with netpath.Context() as context:
        region = context.allocate((1 << 10, 256), np.float32)
        as_numpy, as_torch = region.as_numpy(), region.as_torch()
        assert not as_numpy.any()
        region.put(np.float32([1.5]), 4)
    del context, region
    gc.collect()
    as_torch[-1, -1] = 2
    assert (as_numpy[0, 1], as_numpy[-1, -1]) == (1.5, 2)


def test_bad_allocations_and_copies_are_refused(pair):
    region = pair.a.allocate(4, torch.bfloat16)
    for attempt, reason in (
        (lambda: pair.a.allocate((2, -1)), "not -1"),
        (lambda: pair.a.allocate(2, "float7"), "float7 is unknown"),
        (lambda: pair.a.allocate(1 << 62), "cannot map"),
        (lambda: region.put(b"abc", 6), "exceed the region's 8"),
        (lambda: region.get(0, 1 << 60), "exceed the region's 8"),
        (lambda: region.get(9), "exceed the region's 8"),
        (region.as_numpy, "NumPy has no bfloat16"),
    ):
        with pytest.raises(netpath.Error, match=reason):
            attempt()

# SPDX-License-Identifier: MIT
"""CuPy arrays, which come through DLPack. These need a GPU."""

import cupy
import numpy as np
import pytest
from support import LIMIT, Pair, key_to, noise

import netpath


@pytest.mark.parametrize("how", ["current", "stream", "event"])
def test_an_array_is_written_after_its_stream(how):
    expected = noise(64 << 20)
    contents = cupy.asarray(expected)
    source, destination = cupy.zeros_like(contents), cupy.zeros_like(contents)
    cupy.cuda.Device().synchronize()
    with Pair("cuda:0") as pair:
        ranges = netpath.Descriptors(pair.a.register(source), key_to(pair.b.register(destination)))
        with cupy.cuda.Stream(non_blocking=True) as stream:
            for _ in range(500):
                cupy.copyto(source, source[:1].copy())
            cupy.copyto(source, contents)
            after = {"current": "current", "stream": stream, "event": stream.record()}[how]
            pair.to_b.write(ranges, after=after).wait(LIMIT)
    assert np.array_equal(destination.get(), expected)


def test_a_strided_array_is_refused():
    with netpath.Context("cuda:0") as context:
        with pytest.raises(netpath.ArgumentError, match="not contiguous"):
            context.register(cupy.zeros((4, 8)).T)

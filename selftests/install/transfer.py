# SPDX-License-Identifier: MIT
"""Write 8 MiB between two contexts, and print where the package that did it lies."""

import numpy

import netpath


def main() -> None:
    source = numpy.random.default_rng().integers(1, 256, 8 << 20, dtype=numpy.uint8)
    destination = numpy.zeros_like(source)
    with netpath.Context() as server, netpath.Context() as client:
        peer = client.connect(f"127.0.0.1:{server.listen('127.0.0.1:0')}")
        key = server.register(destination).create_key(write=True)
        ranges = netpath.Descriptors(client.register(source), netpath.RemoteKey(key.export()))
        peer.write(ranges).wait()
    assert numpy.array_equal(source, destination)
    print(netpath.__file__)


if __name__ == "__main__":
    main()

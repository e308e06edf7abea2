# SPDX-License-Identifier: MIT
"""Write a paged cache over loopback from Python and from C, in turns; use make bench-python."""

import json
import multiprocessing
import socket
import statistics
import subprocess
import sys
import time

import numpy as np

import netpath

LAYERS, BLOCKS, BLOCK = 64, 256, 32 << 10
TRANSFER = LAYERS * BLOCKS * BLOCK
TRANSFERS, RUNS, LIMIT = 8, 7, 120


def register_layers(context: netpath.Context) -> list[netpath.Region]:
    return [context.register(layer) for layer in np.ones((LAYERS, BLOCKS * BLOCK), np.uint8)]


def serve(address: bytes) -> None:
    with netpath.Context() as context:
        peer = context.connect(address, LIMIT)
        for region in register_layers(context):
            peer.notify(region.create_key(write=True).export())
        peer.receive(LIMIT)


def run_python() -> tuple[float, float]:
    """Return bytes per second, and the seconds that building and submitting a transfer takes."""
    with netpath.Context() as context:
        context.listen("127.0.0.1:0")
        server = multiprocessing.get_context("spawn").Process(target=serve, args=[context.export()])
        server.start()
        regions, peer = register_layers(context), context.accept(LIMIT)
        keys = [netpath.RemoteKey(peer.receive(LIMIT).data) for _ in regions]
        shuffle = np.random.default_rng().permutation
        starts, submitting = [], []
        # The first transfer only warms up, as with netpath bench.
        for _ in range(TRANSFERS + 1):
            starts.append(time.perf_counter())
            ids = shuffle(BLOCKS), shuffle(BLOCKS)
            transfer = peer.write(netpath.Descriptors.blocks(regions, keys, *ids, BLOCK))
            submitting.append(time.perf_counter() - starts[-1])
            transfer.wait(LIMIT)
        seconds = time.perf_counter() - starts[1]
        peer.notify(b"").wait(LIMIT)
        server.join()
    return TRANSFERS * TRANSFER / seconds, statistics.median(submitting)


def run_c(command: str) -> float:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    bench, address = [command, "bench", "--mem=host", "--json"], f"127.0.0.1:{port}"
    workload = [f"--block={BLOCK}", f"--batch={LAYERS * BLOCKS}", "--scatter", "--depth=1"]
    with subprocess.Popen([*bench, "--listen", address], stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not subprocess.check_output(
                ["ss", "-Hltn", f"sport = :{port}"]
            ):
                time.sleep(0.05)
            client = [*bench, *workload, f"--bytes={TRANSFERS * TRANSFER}", address]
            result = json.loads(subprocess.check_output(client, timeout=LIMIT))
        finally:
            server.terminate()
    return float(result["bytes_per_second"])


def main() -> None:
    ratios = []
    for _ in range(RUNS):
        (python, submitting), c = run_python(), run_c(sys.argv[1])
        ratios.append(python / c)
        print(
            f"Python {python / 1e6:.0f} MB/s ({submitting * 1000:.2f} ms to build and submit), "
            f"C {c / 1e6:.0f} MB/s"
        )
    print(f"median ratio {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main()

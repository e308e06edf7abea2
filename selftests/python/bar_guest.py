# SPDX-License-Identifier: MIT
"""Inside the VM: move a KV cache between two parts of the BAR, for a model that runs outside.

Orders come as files in a folder, and answers leave as lines of JSON. The payload is in neither:
the model reads and writes the BAR's backing file.
"""

import json
import os
import pathlib
import sys
import time

import netpath

LIMIT = 300
folder = pathlib.Path(sys.argv[1])


def order(name):
    while name not in os.listdir(folder):
        time.sleep(0.02)
    return json.loads((folder / name).read_text())


def open_end(namespace, plan):
    with open(f"/run/netns/{namespace}") as file:
        os.setns(file, os.CLONE_NEWNET)
    context = netpath.Context(
        "bar", path="devmem", no_auth=True, timeout=LIMIT, send_only=namespace == "a"
    )
    regions = [context.allocate(shape, "float32") for shape in plan["shapes"]]
    return context, netpath.kv.PagedCache(context, regions, model=plan["model"], block_axis=1)


def mark(region):
    """Through a view, which shows that a mapping of the dma-buf is the region."""
    random = os.urandom(16)
    region.as_numpy().reshape(-1).view("uint8")[:16] = list(random)
    assert region.get(0, 16) == random
    return random.hex()


def serve(number, blocks, sender, receiver):
    with receiver.request(blocks["remote"]) as incoming, sender.accept(LIMIT) as outgoing:
        for layer in range(len(plan["shapes"])):
            order(f"request{number}.layer{layer}")
            outgoing.send_layer(layer, blocks["local"])
        outgoing.finish()
        return incoming.wait(LIMIT)


def summarise(path, *counts):
    return dict(
        zip(("path", "bytes", "devmem_bytes", "bounced_bytes"), (path, *counts), strict=True)
    )


plan = order("cache")
b, destination = open_end("b", plan)
b.listen("192.0.2.2:7000")
a, source = open_end("a", plan)
to_b = a.connect("192.0.2.2:7000", LIMIT)
sender, receiver = (
    netpath.kv.Sender(to_b, source),
    netpath.kv.Receiver(b.accept(LIMIT), destination),
)
marks = {"a": list(map(mark, source.regions)), "b": list(map(mark, destination.regions))}
print(json.dumps(marks), flush=True)

number = 0
while blocks := order(f"request{number}"):
    before = a.stats()
    got = serve(number, blocks, sender, receiver)
    names = ("tx_bytes", "devmem_bytes", "bounced_bytes")
    sent = (getattr(a.stats(), name) - getattr(before, name) for name in names)
    report = {
        "a": summarise(to_b.info().tx_path, *sent),
        "b": summarise(got.path, got.bytes, got.devmem_bytes, got.bounced_bytes),
    }
    print(json.dumps(report), flush=True)
    number += 1

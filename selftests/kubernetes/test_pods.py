# SPDX-License-Identifier: MIT
"""The stores and the router at work. selftests/vllm/test_kubernetes.py adds vLLM itself."""

import json
import signal

import pytest
from cluster import Cluster, eventually

BLOCKS = 96

# Reaches the stores as the connector does, and prints how many blocks it finds intact.
CLIENT = """
import json, sys, numpy as np, netpath
from netpath.vllm._settings import Settings

config, action, count = json.loads(sys.argv[1]), sys.argv[2], int(sys.argv[3])
settings = Settings.parse(config["kv_connector_extra_config"])
keys = [netpath.store.name_key(str(number)) for number in range(count)]
sent = np.random.default_rng(1).integers(256, size=(count, 1 << 16), dtype=np.uint8)
memory = sent.copy() if action == "put" else np.zeros_like(sent)
with settings.create_context("host") as context:
    store = netpath.Store.connect(context, settings.stores)
    spans = netpath.Spans(context.register(memory), np.arange(count) << 16, 1 << 16)
    done = store.put(keys, spans) if action == "put" else store.get(keys, spans).found
    assert (memory[done] == sent[done]).all()
    print(done.sum())
"""

# In place of vLLM: answers with its own port and what it was sent.
ECHO = """
import argparse, os
from aiohttp import web

async def echo(request):
    allowed = request.headers.get("Authorization") == "Bearer " + os.environ["VLLM_API_KEY"]
    seen = {"port": options.port, "given": (await request.json()).get("kv_transfer_params")}
    return web.json_response({"kv_transfer_params": seen}, status=200 if allowed else 401)

async def health(request):
    return web.Response()

parser = argparse.ArgumentParser()
parser.add_argument("--host")
parser.add_argument("--port", type=int)
options, _ = parser.parse_known_args()
app = web.Application()
app.add_routes([web.post("/v1/completions", echo), web.get("/health", health)])
web.run_app(app, host=options.host, port=options.port)
"""

on_both_families = pytest.mark.parametrize(
    "cluster", ["192.0.2.0/24", "2001:db8::/64"], ids=["IPv4", "IPv6"], indirect=True
)


@pytest.fixture
def cluster(request, tmp_path):
    with Cluster(tmp_path, getattr(request, "param", "192.0.2.0/24")) as made:
        yield made


def client(cluster, name, action):
    [pod] = cluster.pods[name]
    config = pod.workload.option("--kv-transfer-config")
    return pod.run("python3", "-c", CLIENT, config, action, str(BLOCKS))


def blocks(cluster, name, action):
    done = client(cluster, name, action)
    assert done.returncode == 0, done.stderr
    return int(done.stdout)


@on_both_families
def test_the_decoder_gets_from_all_stores_what_the_prefiller_put(cluster):
    stores = cluster.start("store")
    assert blocks(cluster, "prefiller", "put") == blocks(cluster, "decoder", "get") == BLOCKS
    held = [store.metric("netpath_store_blocks") for store in stores]
    assert sum(held) == BLOCKS and min(held) > 0
    assert [store.metric("netpath_store_hits_total") for store in stores] == held


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_a_store_comes_back_with_the_blocks_on_its_volume(cluster, number):
    store, *_ = cluster.start("store")
    assert blocks(cluster, "prefiller", "put") == BLOCKS
    held = store.metric("netpath_store_blocks")
    assert store.stop(number) == (0 if number == signal.SIGTERM else 128 + number)
    assert blocks(cluster, "decoder", "get") == BLOCKS - held

    # What the kubelet does for fsGroup.
    for path in (store.folder / "blocks").iterdir():
        path.chmod(path.stat().st_mode | 0o660)
    store.start().wait()
    assert blocks(cluster, "decoder", "get") == BLOCKS


def test_a_store_that_loses_its_files_fails_its_probes(cluster):
    store = cluster.pods["store"][0]
    (store.folder / "blocks" / "lost+found").mkdir(0o700, parents=True)
    store.start().wait()
    for path in (store.folder / "blocks").iterdir():
        if path.is_file():
            path.unlink()
    eventually(lambda: not store.passes("livenessProbe"), "the probe to fail")
    assert not store.passes("readinessProbe") and store.process.poll() is None


def test_the_capacity_leaves_the_spare_room_on_the_claim(cluster):
    store = cluster.pods["store"][0].start().wait()
    [claim] = store.workload.spec["volumeClaimTemplates"]
    size = int(claim["spec"]["resources"]["requests"]["storage"].removesuffix("Gi")) << 30
    capacity = store.metric("netpath_store_capacity_bytes")
    # A file system keeps about 7% for itself.
    assert size / 2 < capacity * 33 / 32 + (8 << 30) < size * 0.93


def test_the_stores_refuse_another_secret(cluster):
    cluster.start("store")
    cluster.secret["secret"] = "another"
    assert "different secrets" in client(cluster, "prefiller", "put").stderr


def test_a_store_does_not_start_with_an_empty_secret(cluster):
    cluster.secret["secret"] = ""
    store = cluster.pods["store"][0].start()
    assert store.process.wait(60) == 1
    assert "anyone could connect" in store.log.read_text()


@on_both_families
def test_the_router_asks_the_prefiller_and_then_the_decoder(cluster):
    servers = [cluster.pods[name][0] for name in ("prefiller", "decoder")]
    for server in servers:
        server.start(["python3", "-c", ECHO])
    [router] = cluster.start("router")
    first, second = (server.wait().workload.ports["http"] for server in servers)

    request = (router.workload.ports["http"], "/v1/completions", {"prompt": "a"})
    status, text = router.request(*request, key=cluster.secret["api-key"])
    seen = json.loads(text)["kv_transfer_params"]
    assert (status, seen["port"], seen["given"]["port"]) == (200, second, first)
    assert router.request(*request)[0] == 401

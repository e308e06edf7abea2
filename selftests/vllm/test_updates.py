# SPDX-License-Identifier: MIT
"""A trainer updates running servers. The right answer is what transformers computes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
import types
import uuid

import models
import pytest
import tiny
import torch
import transformers
from servers import BLOCK, LIMIT, Store, Vllm, free_port, story
from vllm.distributed.weight_transfer.clients import HTTPVLLMWeightSyncClient

import netpath
from netpath.vllm import Trainer, _reference

BACKEND = ("--weight-transfer-config", json.dumps({"backend": "netpath"}))
TOKENS = 8


class Model:
    def __init__(self, name):
        self.network = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
        self.prompt = transformers.AutoTokenizer.from_pretrained(name)(story(1, 12)).input_ids
        self.original = {name: each.clone() for name, each in self.network.state_dict().items()}

    def train(self, seed):
        """Every tensor changes, the embedding that the LM head is tied to included."""
        torch.manual_seed(seed)
        self.restore()
        with torch.no_grad():
            for each in self.network.parameters():
                each.add_(torch.randn_like(each), alpha=0.15 * float(each.std()))

    def restore(self):
        self.network.load_state_dict(self.original)

    def answer(self):
        tokens, logprobs = list(self.prompt), []
        with torch.no_grad():
            for _ in range(TOKENS):
                best = self.network(torch.tensor([tokens])).logits[0, -1].log_softmax(-1).max(-1)
                tokens.append(int(best.indices))
                logprobs.append(float(best.values))
        return tokens[-TOKENS:], pytest.approx(logprobs, abs=0.01)


def answer(server, model, **body):
    body |= {"max_tokens": TOKENS, "logprobs": 0, "ignore_eos": True, "return_token_ids": True}
    choice = server.ask(model.prompt, **body)["choices"][0]
    server.wait_until_free()
    return choice["token_ids"], choice["logprobs"]["token_logprobs"]


def urls(*servers):
    return [f"http://{each.address}" for each in servers]


@pytest.fixture(scope="module", autouse=True)
def routes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_SERVER_DEV_MODE", "1")
        yield


@pytest.fixture
def context():
    with netpath.Context() as made:
        yield made


@pytest.fixture(scope="module")
def model():
    return Model(models.CHAT)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """One has the real weights and a store, and the other has random ones and no connector."""
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(Store("weights-store", tmp_path_factory.mktemp("store"))).wait()
        settings = {"stores": [store.address], "lookup_timeout": 30}
        real = Vllm("real-weights", models.CHAT, "kv_both", *BACKEND, **settings)
        stack.enter_context(real)
        dummy = Vllm("no-weights", models.CHAT, None, *BACKEND, "--load-format", "dummy")
        yield real.wait(), stack.enter_context(dummy).wait()


def test_answers_follow_an_update_and_return(servers, model, context):
    real, dummy = servers
    original = model.answer()
    assert answer(real, model) == original != answer(dummy, model)
    trainer = Trainer(context, urls(*servers), bucket="100MiB")

    model.train(1)
    result = trainer.update(model.network, version=41)
    assert (result.updated, result.missed) == (urls(*servers), {})
    assert result.sent_bytes < 1.25 * sum(each.nbytes for each in model.network.parameters())
    trained = model.answer()
    assert answer(real, model) == trained and answer(dummy, model) == trained
    assert trained[0] != original[0] and real.tokens("external_kv_transfer") == 0
    assert real.get("/weight_info").json()["weight_version"] == "41"

    model.restore()
    trainer.update(model.network.named_parameters())
    assert answer(real, model) == original and answer(dummy, model) == original
    assert real.tokens("external_kv_transfer") >= 2 * BLOCK, "these weights have their KV again"


def test_deltas_through_a_client_that_pauses_nothing(servers, model, context):
    clients = [HTTPVLLMWeightSyncClient(url) for url in urls(*servers)]
    trainer = Trainer(context, clients, deltas=True)
    model.restore()
    trainer.update(model.network)
    assert [answer(each, model) for each in servers] == [model.answer()] * 2
    with torch.no_grad():
        model.network.model.layers[2].self_attn.v_proj.weight.mul_(-3)
    assert trainer.update(model.network).sent_bytes == 192 * 576 * 4
    assert [answer(each, model) for each in servers] == [model.answer()] * 2


def test_a_failure_behind_a_client_raises_though_others_succeed(servers, model, context):
    class Interrupted(HTTPVLLMWeightSyncClient):
        buckets = 0

        def update_weights(self, update_info):
            self.buckets += 1
            if self.buckets == 2:
                raise ConnectionError("interrupted")
            super().update_weights(update_info)

    first, second = urls(*servers)
    trainer = Trainer(context, [first, Interrupted(second)], bucket="300MiB")
    model.train(6)
    with pytest.raises(netpath.weights.RefusedError, match="interrupted.*paused until"):
        trainer.update(model.network)
    assert answer(servers[0], model) == model.answer()
    assert not trainer.update(model.network).missed
    assert answer(servers[1], model) == model.answer()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model.layers.3.self_attn.k_proj.weight": None}, "only a part of .*qkv_proj"),
        ({"model.norm.weight": None}, "nothing for 'model.norm'"),
        ({"model.layers.9.other": torch.zeros(1)}, "other"),
    ],
)
def test_a_failed_update_leaves_a_server_paused(servers, model, context, change, message):
    server = servers[1]
    trainer = Trainer(context, urls(server), bucket="30MiB")
    model.train(2)
    tensors = model.network.state_dict() | change
    with pytest.raises(netpath.weights.RefusedError, match=message):
        trainer.update({name: each for name, each in tensors.items() if each is not None})
    assert server.get("/is_paused").json()["is_paused"]
    with pytest.raises(netpath.weights.RefusedError, match="send all, with strict=True"):
        trainer.update(
            {"model.norm.weight": tensors["model.layers.0.input_layernorm.weight"]}, strict=False
        )
    model.train(3)
    trainer.update(model.network)
    assert answer(server, model) == model.answer()


@pytest.mark.parametrize(
    "tensor",
    [torch.zeros(3072, 576), torch.zeros(576, 1536), torch.zeros(1536, 576).to(torch.int8)],
)
def test_another_shape_is_refused_before_a_server_is_paused(servers, model, context, tensor):
    before = [answer(each, model)[0] for each in servers]
    tensors = model.network.state_dict() | {"model.layers.7.mlp.up_proj.weight": tensor}
    for url in urls(*servers):
        with pytest.raises(netpath.weights.RefusedError, match=r"up_proj.*\[1536, 576\] here"):
            Trainer(context, url).update(tensors)
    assert context.stats().tx_bytes == 0
    assert [answer(each, model)[0] for each in servers] == before


def test_a_wrapped_model_is_refused_before_a_server_is_paused(servers, model, context):
    wrapped = torch.nn.ModuleDict({"module": model.network})
    with pytest.raises(netpath.weights.RefusedError, match="without its wrapper"):
        Trainer(context, urls(servers[0])).update(wrapped)
    assert not servers[0].get("/is_paused").json()["is_paused"]


DOOMED = """
import os, sys, time, torch, netpath.vllm

netpath.Publisher.publish = lambda *_: time.sleep(float(sys.argv[2])) or os._exit(9)
netpath.vllm.Trainer(netpath.Context(), sys.argv[1]).update({"a": torch.ones(1)})
"""


@pytest.mark.parametrize("seconds", ["0.5", "2.5"])
def test_a_trainer_that_dies_does_not_hold_up_the_next(servers, model, context, seconds):
    [url] = urls(servers[1])
    doomed = subprocess.run([sys.executable, "-c", DOOMED, url, seconds], timeout=LIMIT)
    assert doomed.returncode == 9
    model.train(7)
    assert Trainer(context, url).update(model.network).seconds < 30
    assert answer(servers[1], model) == model.answer()


def test_a_slow_trainer_is_waited_for(servers, model, context, monkeypatch):
    publish = netpath.Publisher.publish
    monkeypatch.setattr(netpath.Publisher, "publish", lambda *all: time.sleep(3) or publish(*all))
    model.train(8)
    Trainer(context, urls(servers[1])).update(model.network)
    assert answer(servers[1], model) == model.answer()


def test_a_server_that_hangs_keeps_no_other_paused(servers, model, context):
    trainer = Trainer(context, urls(*servers), timeout=LIMIT)
    model.train(5)
    with servers[1].frozen():
        result = trainer.update(model.network)
    assert list(result.missed) == urls(servers[1]) and result.seconds < LIMIT / 4
    assert answer(servers[0], model) == model.answer()
    assert not trainer.update(model.network).missed
    assert answer(servers[1], model) == model.answer()


def test_requests_go_on_and_a_server_that_is_down_holds_up_nobody(servers, model, context):
    server, absent = servers[0], f"127.0.0.1:{free_port()}"
    server.post("/start_weight_update", {})  # as by a trainer that then died
    trainer = Trainer(context, f"{absent}, http://{server.address}/v1/")
    model.restore()
    assert list(trainer.update(model.network).missed) == [absent]
    body = {"prompt": model.prompt, "max_tokens": 100, "ignore_eos": True, "stream": True}
    with server.post(
        "/v1/completions", body | {"cache_salt": uuid.uuid4().hex}, stream=True
    ) as got:
        lines = got.iter_lines()
        next(lines)
        with torch.no_grad():
            model.network.model.norm.weight.neg_()
        trainer.update({"model.norm.weight": model.network.model.norm.weight}, strict=False)
        assert b"data: [DONE]" in list(lines)
    assert answer(server, model) == model.answer()


RANK = """
import sys, torch, netpath.vllm, test_updates
from torch.distributed.fsdp import fully_shard

rank, folder, url = sys.argv[1:]
torch.distributed.init_process_group("gloo", f"file://{folder}/ranks", rank=int(rank), world_size=2)
model = test_updates.Model(test_updates.models.DIVISIBLE)
model.train(4)
sharded = fully_shard(model.network, mesh=torch.distributed.init_device_mesh("cpu", (2,)))
print(netpath.vllm.Trainer(netpath.Context(), url, bucket="200MiB").update(sharded).sent_bytes)
torch.distributed.destroy_process_group()
"""


def test_a_sharded_trainer_and_a_parallel_server(tmp_path):
    model = Model(models.DIVISIBLE)
    model.train(4)
    options = *BACKEND, "--load-format", "dummy", "-tp", 2
    with Vllm("parallel-weights", models.DIVISIBLE, None, *options) as server:
        command = [sys.executable, "-c", RANK]
        pipes = {"stdout": subprocess.PIPE, "env": os.environ | {"GLOO_SOCKET_IFNAME": "lo"}}
        [url] = urls(server.wait())
        with netpath.Context() as context, pytest.raises(netpath.Error, match="dummy weights"):
            Trainer(context, url).update(model.network, strict=False)
        ranks = [subprocess.Popen([*command, at, tmp_path, url], **pipes) for at in "01"]
        try:
            sent = [int(each.communicate(timeout=LIMIT)[0].split()[-1]) for each in ranks]
        finally:
            for each in ranks:
                each.send_signal(signal.SIGKILL)
        assert answer(server, model) == model.answer()
        assert max(sent) < 0.8 * sum(each.nbytes for each in model.network.parameters())

        with netpath.Context() as context:
            trainer = Trainer(context, url)
            with pytest.raises(netpath.weights.RefusedError):
                trainer.update({"transformer.other": torch.zeros(1)})
            model.restore()
            trainer.update(model.network)
        assert answer(server, model) == model.answer()


def test_each_source_of_shapes_is_enough(tmp_path):
    folder = tiny.write_model(tmp_path, 0)
    settings = transformers.AutoConfig.from_pretrained(folder)
    config = types.SimpleNamespace(
        model_config=types.SimpleNamespace(model=folder, hf_overrides={}, hf_config=settings)
    )
    expected = {name: ("float32", list(each.shape)) for name, each in tiny.weights(0).items()}
    settings.architectures = ["OfItsOwnCode"]
    assert _reference.shapes_of(config) == expected
    settings.architectures = tiny.CONFIG["architectures"]
    (tmp_path / "model.safetensors").unlink()
    assert _reference.shapes_of(config) == expected

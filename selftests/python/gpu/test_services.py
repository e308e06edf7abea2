# SPDX-License-Identifier: MIT
"""The store, checkpoints, broadcasts and loading with CUDA tensors. These need a GPU."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import inference
import torch

import netpath
from netpath.data import Records

SLEEP_CYCLES = 1 << 29


def test_a_put_and_a_commit_wait_for_the_stream(tmp_path):
    tensor = torch.zeros(4 << 20, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    with netpath.Context("cuda:0") as context, torch.cuda.stream(torch.cuda.Stream()):
        region = context.register(tensor)
        disk, log = netpath.Store(context, tmp_path), netpath.Checkpointer(context)
        log.add("tensor", region)
        log.commit(1)

        torch.cuda._sleep(SLEEP_CYCLES)
        tensor[5000] = 7
        assert log.commit(2).bytes == 4096
        torch.cuda._sleep(SLEEP_CYCLES)
        tensor.fill_(9)
        disk.put([bytes(32)], netpath.Spans(region))

        log.restore()
        assert tensor.sum() == 7
        assert disk.get([bytes(32)], netpath.Spans(region)).prefix == 1
        assert tensor.eq(9).all()


def test_the_examples_give_the_same_tokens(tmp_path):
    shared = ("--model", inference.save_random_llama(tmp_path), "--device", "cuda", "--json")
    result = inference.run("failover.py", *shared, "--tokens", 300)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["tokens_of_primary"] < 300
    result = inference.run("multi_turn.py", *shared)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout.splitlines()[-1])["loaded_tokens"] > 1000


def test_weights_are_loaded_broadcast_and_patched(tmp_path):
    import safetensors.torch

    saved = {"a": torch.rand(1000, 3000), "b": torch.rand(70, 50, dtype=torch.bfloat16)}
    safetensors.torch.save_file(saved, tmp_path / "model.safetensors")
    source = netpath.load(tmp_path, device="cuda")
    targets = [{name: each.t().contiguous().t() * 0 for name, each in source.items()}]
    targets.append({name: each * 0 for name, each in source.items()})
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        here, *others = (stack.enter_context(netpath.Context("cuda:0")) for _ in range(3))
        subscribers = [netpath.Subscriber(each, "127.0.0.1:0") for each in others]
        publisher = netpath.Publisher(here, [each.address for each in subscribers], deltas=True)
        for length in sum(each.nbytes for each in saved.values()), 4096:
            received = pool.map(netpath.Subscriber.receive, subscribers, targets)
            assert publisher.publish(source).sent_bytes == length and len(list(received)) == 2
            assert all(each[name].cpu().equal(saved[name]) for each in targets for name in saved)
            source["a"][5, 5] = saved["a"][5, 5] = 2


def test_records_arrive_on_the_gpu(tmp_path):
    torch.arange(40000, dtype=torch.int32).numpy().tofile(tmp_path / "tokens")
    batches = list(Records(tmp_path, 4, "int32", 64, device="cuda"))
    assert torch.cat(batches).flatten().sort().values.equal(torch.arange(40000).int().cuda())

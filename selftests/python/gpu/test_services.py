# SPDX-License-Identifier: MIT
"""The store and checkpoints with CUDA tensors. These need a GPU."""

import json

import inference
import torch

import netpath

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

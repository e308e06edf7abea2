# SPDX-License-Identifier: MIT
"""The identity of weights follows their content, and not how ranks split or repack them."""

import itertools
import math
import types

import numpy as np
import pytest
import torch

from netpath.vllm import _weights
from netpath.vllm._identity import weights_digest

HEAD, HEADS, KV_HEADS, HIDDEN, EXPERTS = 2, 8, 2, 16, 4


def checkpoint():
    shapes = {
        **dict.fromkeys(["q", "o", "gate", "up"], (HEADS * HEAD, HIDDEN)),
        **dict.fromkeys(["k", "v"], (KV_HEADS * HEAD, HIDDEN)),
        **dict.fromkeys(["w1", "w2", "w3"], (EXPERTS, HIDDEN, HIDDEN)),
        "embedding": (21, HIDDEN),
        "norm": (HIDDEN,),
        "k_scale": (),
    }
    generator = torch.Generator().manual_seed(1)
    return {
        name: torch.randn(size, generator=generator).bfloat16() for name, size in shapes.items()
    }


def layer(tensors, **attributes):
    module = torch.nn.Module()
    vars(module).update(attributes)
    for name, tensor in tensors.items():
        module.register_parameter(name, torch.nn.Parameter(tensor.clone(), requires_grad=False))
        vars(getattr(module, name)).update(output_dim=0, input_dim=1)
    return module


def load(whole, rank, ranks, by_experts=False):
    """One rank's layers, with the attributes that vLLM's have."""

    def column(parts, **more):
        sizes = [len(part) for part in parts]
        split = {"output_partition_sizes": sizes, "output_size": sum(sizes) * ranks}
        return layer({"weight": torch.cat(parts)}, tp_rank=rank, **split, **more)

    def mine(name, axis=0):
        return whole[name].chunk(ranks, axis)[rank]

    copies = max(ranks // KV_HEADS, 1)
    k, v = (whole[name].chunk(ranks // copies)[rank // copies] for name in "kv")
    padded = torch.cat([whole["embedding"], torch.zeros(3, HIDDEN).bfloat16()])
    gate_axis, down_axis = (0, 0) if by_experts else (1, 2)
    places = None
    if by_experts:
        places = torch.full((EXPERTS,), -1)
        places.chunk(ranks)[rank].copy_(torch.arange(EXPERTS // ranks))
    parallel = types.SimpleNamespace(tp_rank=0 if by_experts else rank)
    w13 = torch.cat([mine("w1", gate_axis), mine("w3", gate_axis)], 1)
    layers = {
        "qkv": column([mine("q"), k, v], num_kv_head_replicas=copies),
        "gate_up": column([mine("gate"), mine("up")]),
        "embedding": column([padded.chunk(ranks)[rank]]),
        "o": layer(
            {"weight": mine("o", 1)},
            tp_rank=rank,
            output_partition_sizes=[HIDDEN],
            output_size=HIDDEN,
            input_size=HIDDEN,
            input_size_per_partition=HIDDEN // ranks,
        ),
        "experts": layer(
            {"w13_weight": w13, "w2_weight": mine("w2", down_axis)},
            moe_config=types.SimpleNamespace(is_act_and_mul=True, moe_parallel_config=parallel),
            expert_map_manager=types.SimpleNamespace(expert_map=places),
        ),
        "norm": layer({"weight": whole["norm"]}),
    }
    layers["norm"].register_buffer("_k_scale", whole["k_scale"])
    layers["norm"].register_buffer("scratch", torch.tensor([rank]), persistent=False)
    return torch.nn.ModuleDict(layers)


def identity(whole, ranks, **options):
    models = [load(whole, rank, ranks, **options) for rank in range(ranks)]
    return weights_digest([_weights.Weights().measure(model) for model in models])


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.bfloat16, torch.float32, torch.int64])
@pytest.mark.parametrize("chunk", [1, 7, 40, 1000])
def test_a_checksum_is_exact_in_any_order(dtype, chunk, monkeypatch):
    monkeypatch.setattr(_weights, "_CHUNK_PER_THREAD", chunk)
    size = dtype.itemsize
    raw = np.random.default_rng(2).integers(256, size=(3, 5, 6 * size), dtype=np.uint8)
    tensor, bits = torch.from_numpy(raw).view(dtype).mT, raw.view(f"<i{size}").swapaxes(1, 2)
    coordinates = [np.arange(length) + 10 for length in bits.shape]
    factors = [_weights._factors(*each).tolist() for each in enumerate(coordinates)]
    terms = (
        int(bits[index]) * math.prod(axis[at] for axis, at in zip(factors, index, strict=True))
        for index in np.ndindex(bits.shape)
    )
    assert _weights.checksum(tensor, coordinates) == sum(terms) % 2**64


def test_the_split_does_not_count():
    splits = [(1, False), (2, False), (4, False), (8, False), (2, True), (4, True)]
    assert len({identity(checkpoint(), n, by_experts=by_experts) for n, by_experts in splits}) == 1


@pytest.mark.parametrize("ranks", [1, 4])
def test_each_change_of_a_tensor_counts(ranks):
    whole, changes = checkpoint(), [{}]
    for name, tensor in whole.items():
        for index, bit in ((0, 1), (-1, -0x8000)):
            flipped = tensor.clone()
            flipped.view(-1).view(torch.int16)[index] ^= bit
            changes.append({name: flipped})
        for axis, length in enumerate(tensor.shape):
            changes += [{name: tensor.roll(shift, axis)} for shift in (1, length // 2)]
    for a, b in itertools.combinations(whole, 2):
        if whole[a].shape == whole[b].shape:
            changes.append({a: whole[b], b: whole[a]})
    changes.append({"o": whole["o"].T})
    assert len({identity(whole | change, ranks) for change in changes}) == len(changes)


def test_an_unknown_split_still_tells_weights_apart():
    def digest(*shards):
        return weights_digest([_weights.Weights().measure(layer({"a": each})) for each in shards])

    a, b, c = torch.arange(6.0).chunk(3)
    assert len({digest(a, b), digest(b, a), digest(a, c), digest(a, a), digest(b, b)}) == 5


def transpose(module):
    module.weight.data = module.weight.data.T.contiguous()


def hide(module):
    module.weight = torch.nn.Parameter(torch.empty(0))


def drop(module):
    module.weight = None


def repacked(whole, ranks, repack, then=lambda module: None, watched=True):
    measured = []
    for rank in range(ranks):
        model, weights = load(whole, rank, ranks), _weights.Weights()
        model.qkv.quant_method = types.SimpleNamespace(process_weights_after_loading=repack)
        if watched:
            weights.watch(model)
        for _ in range(3):
            model.qkv.quant_method.process_weights_after_loading(model.qkv)
        then(model.qkv)
        measured.append(weights.measure(model))
    return weights_digest(measured)


@pytest.mark.parametrize("repack", [transpose, hide, drop])
def test_a_repacked_layer_goes_by_what_was_loaded(repack):
    whole = checkpoint()
    assert repacked(whole, 1, repack) == repacked(whole, 4, repack) == identity(whole, 2)
    assert repacked(whole | {"k": whole["v"]}, 1, repack) != identity(whole, 1)


def test_a_layer_that_changes_after_its_repacking_does_not():
    whole = checkpoint()
    assert repacked(whole, 1, transpose, lambda each: each.weight.neg_()) != identity(whole, 1)


@pytest.mark.parametrize("repack", [hide, drop])
def test_weights_that_cannot_be_seen_equal_no_others(repack):
    whole = checkpoint()
    assert repacked(whole, 1, repack, watched=False) != repacked(whole, 1, repack, watched=False)
    loading = load(whole, 0, 1).to("meta")
    assert _weights.Weights().measure(loading) != _weights.Weights().measure(loading)

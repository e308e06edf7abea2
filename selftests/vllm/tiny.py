# SPDX-License-Identifier: MIT
"""A Llama with random weights, and adapters for it. It has no tokenizer.

Two ranks split its fused layers, hold copies of its one KV head, and pad its vocabulary.
"""

import itertools
import json

import numpy as np
from safetensors.numpy import save_file

VOCABULARY, HIDDEN, INNER, HEAD, LAYERS, RANK = 500, 256, 192, 64, 2, 8
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "intermediate_size": INNER,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HIDDEN // HEAD,
    "num_key_value_heads": 1,
    "max_position_embeddings": 512,
    "tie_word_embeddings": False,
}
LINEAR = {
    **dict.fromkeys(["self_attn.q_proj", "self_attn.o_proj"], (HIDDEN, HIDDEN)),
    **dict.fromkeys(["self_attn.k_proj", "self_attn.v_proj"], (HEAD, HIDDEN)),
    **dict.fromkeys(["mlp.gate_proj", "mlp.up_proj"], (INNER, HIDDEN)),
    "mlp.down_proj": (HIDDEN, INNER),
}
VALUES = "model.layers.0.self_attn.v_proj.weight"


def _random(seed, shapes, scale):
    generator = np.random.default_rng(seed)
    return {name: scale * generator.standard_normal(shape, np.float32) for name, shape in shapes}


def weights(version):
    """Versions differ only in the order of the rows of one tensor."""
    shapes = [
        (f"{name}.weight", (VOCABULARY, HIDDEN)) for name in ("model.embed_tokens", "lm_head")
    ]
    norms = ["model.norm"]
    for layer in (f"model.layers.{number}" for number in range(LAYERS)):
        shapes += [(f"{layer}.{name}.weight", shape) for name, shape in LINEAR.items()]
        norms += [f"{layer}.input_layernorm", f"{layer}.post_attention_layernorm"]
    tensors = _random(0, shapes, 0.1)
    tensors[VALUES] = np.roll(tensors[VALUES], version, 0)
    return tensors | {f"{name}.weight": np.ones(HIDDEN, np.float32) for name in norms}


def _write(folder, config_name, config, weights_name, tensors):
    folder.mkdir(exist_ok=True)
    (folder / config_name).write_text(json.dumps(config))
    save_file(tensors, folder / "new")
    (folder / "new").replace(folder / weights_name)
    return str(folder)


def write_model(folder, version):
    return _write(folder, "config.json", CONFIG, "model.safetensors", weights(version))


def write_mixture(folder):
    """As a Mixtral with two experts, whose attention has 8-bit weights."""
    tensors = {name: array for name, array in weights(0).items() if ".mlp." not in name}
    for name in [name for name in tensors if "self_attn" in name]:
        scale = np.abs(tensors[name]).max(1, keepdims=True) / 127
        tensors |= {name: (tensors[name] / scale).astype(np.int8), f"{name}_scale": scale}
    shapes = []
    for layer in (f"model.layers.{number}.block_sparse_moe" for number in range(LAYERS)):
        shapes.append((f"{layer}.gate.weight", (2, HIDDEN)))
        for expert, part in itertools.product(range(2), ("w1", "w2", "w3")):
            shapes.append((f"{layer}.experts.{expert}.{part}.weight", (HIDDEN, HIDDEN)))
    scheme = {
        "targets": ["re:.*self_attn.*_proj"],
        "weights": {"num_bits": 8, "type": "int", "strategy": "channel"},
        "input_activations": {"num_bits": 8, "type": "int", "strategy": "token", "dynamic": True},
    }
    config = CONFIG | {
        "architectures": ["MixtralForCausalLM"],
        "model_type": "mixtral",
        "intermediate_size": HIDDEN,
        "num_local_experts": 2,
        "num_experts_per_tok": 2,
        "quantization_config": {
            "quant_method": "compressed-tensors",
            "format": "int-quantized",
            "config_groups": {"attention": scheme},
            "ignore": ["lm_head", "re:.*block_sparse_moe.*"],
        },
    }
    tensors |= _random(1, shapes, 0.1)
    return _write(folder, "config.json", config, "model.safetensors", tensors)


def write_adapter(folder, seed):
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": RANK, "target_modules": ["v_proj"]}
    name = "base_model.model.model.layers.0.self_attn.v_proj"
    shapes = [(f"{name}.lora_A.weight", (RANK, HIDDEN)), (f"{name}.lora_B.weight", (HEAD, RANK))]
    tensors = _random(seed, shapes, 0.3)
    return _write(folder, "adapter_config.json", config, "adapter_model.safetensors", tensors)

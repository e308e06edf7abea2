# SPDX-License-Identifier: MIT
"""A tiny model with random weights for each kind of KV cache. They have no tokenizer."""

import torch
import transformers

VOCABULARY = 512
_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 1024,
    "tie_word_embeddings": False,
    # With less, the next token would hardly depend on the earlier ones.
    "initializer_range": 0.15,
    **dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], 0),
}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 64}
# Windows and chunks are longer than a block, and shorter than the prompts.
CONFIGS = {
    "gemma3_text": {
        "sliding_window": 65,
        "layer_types": ["sliding_attention"] * 3 + ["full_attention"],
    },
    "mistral": {"sliding_window": 80},
    "llama4_text": {
        "attention_chunk_size": 128,
        "intermediate_size_mlp": 128,
        "num_local_experts": 2,
        "moe_layers": [],
        "interleave_moe_layer_step": 0,
    },
    "qwen3_next": {
        **_EXPERTS,
        "layer_types": ["linear_attention", "full_attention"] * 2,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 64,
        "linear_value_head_dim": 64,
        "num_experts": 2,
        "shared_expert_intermediate_size": 64,
    },
    "falcon_h1": {
        "mamba_d_ssm": 256,
        "mamba_n_heads": 8,
        "mamba_d_head": 32,
        "mamba_n_groups": 1,
        "mamba_d_state": 16,
        "mamba_chunk_size": 32,
        "mamba_rms_norm": True,
    },
    "deepseek_v2": {
        **_EXPERTS,
        "num_key_value_heads": 4,
        "first_k_dense_replace": 4,
        "n_routed_experts": 2,
        "q_lora_rank": None,
    },
}


def write(folder, family):
    config = transformers.AutoConfig.for_model(family, **_COMMON | CONFIGS[family])
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)

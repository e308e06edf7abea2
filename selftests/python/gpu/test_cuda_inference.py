# SPDX-License-Identifier: MIT
"""examples/disaggregated on a GPU, with a model that needs no network."""

import inference
import pytest
import torch
import transformers


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_greedy_output_is_that_of_one_process(tmp_path, dtype):
    folder = inference.save_random_llama(tmp_path, dtype=dtype)
    network = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).cuda()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    shared = ("--model", folder, "--device", "cuda")
    with inference.prefill_process(*shared) as (_, address):
        for prompt in (inference.SHORT_PROMPT, inference.LONG_PROMPT):
            result = inference.decode(address, *shared, "--prompt", prompt, "--tokens", 32)
            print(result)
            expected = inference.single_process(network, tokenizer(prompt).input_ids, 32)
            assert result["tokens"] == expected and len(set(expected)) > 4

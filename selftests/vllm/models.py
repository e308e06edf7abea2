# SPDX-License-Identifier: MIT
"""The models of the tests. Run this to download them, since the servers have no network."""

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT_BYTES = 30 * 3 * 2 * 64 * 4  # of a token: layers, heads, K and V, head size, float32
# The other's three KV heads do not divide between two ranks.
DIVISIBLE = "distilbert/distilgpt2"

if __name__ == "__main__":
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    disable_progress_bars()
    for model in (CHAT, DIVISIBLE):
        patterns = ["*config.json", "*token*.json", "vocab.json", "merges.txt", "model.safetensors"]
        snapshot_download(model, allow_patterns=patterns, ignore_patterns=["*/*"])

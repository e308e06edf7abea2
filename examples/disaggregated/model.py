# SPDX-License-Identifier: MIT
"""A Hugging Face model in two halves, joined by a paged KV cache. No netpath in here."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence

import torch
import transformers

BLOCK_TOKENS = 16
# A layer is [K and V, blocks, BLOCK_TOKENS, heads, head size], as with vLLM's FlashAttention.
BLOCK_AXIS = 1

LayerHook = Callable[[int, torch.Tensor, torch.Tensor], None]


def blocks_for(tokens: int) -> int:
    return -(-tokens // BLOCK_TOKENS)


def store(
    layer: torch.Tensor, blocks: torch.Tensor, keys: torch.Tensor, values: torch.Tensor
) -> None:
    """Put keys and values, each [1, heads, tokens, head size], into blocks of a paged layer."""
    tokens = torch.cat([keys, values]).transpose(1, 2)
    padded = torch.nn.functional.pad(tokens, (0, 0, 0, 0, 0, -tokens.shape[1] % BLOCK_TOKENS))
    layer[:, blocks] = padded.unflatten(1, (-1, BLOCK_TOKENS))


class _ReportingCache(transformers.DynamicCache):  # type: ignore[misc]
    """Hands over each layer's keys and values before that layer's attention runs."""

    def __init__(self, config: transformers.PreTrainedConfig, hook: LayerHook) -> None:
        super().__init__(config=config)
        self._hook = hook

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer: int, *args: object, **kwargs: object
    ) -> object:
        self._hook(layer, keys, values)
        return super().update(keys, values, layer, *args, **kwargs)


class Model:
    def __init__(self, name: str, device: str = "cpu", dtype: str | None = None) -> None:
        self.device = _find_device(device)
        # Few CPUs are fast at a checkpoint's 16-bit type.
        dtype = dtype or ("auto" if self.device.type == "cuda" else "float32")
        transformers.logging.disable_progress_bar()
        self.network = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
        self.identity = _identify(self.network)
        self.network.to(self.device)
        self.max_tokens: int | None = getattr(self.network.config, "max_position_embeddings", None)
        self.vocabulary: int = self.network.get_input_embeddings().num_embeddings
        self._samples = self._sample_layers()
        self.dtype: torch.dtype = self._samples[0].dtype

    def layer_shapes(self, blocks: int) -> list[tuple[int, ...]]:
        return [(2, blocks, BLOCK_TOKENS, keys.shape[1], keys.shape[3]) for keys in self._samples]

    def prefill(self, prompt: Sequence[int], hook: LayerHook) -> int:
        """Run the prompt, calling ``hook`` for each layer. Returns the token that follows it."""
        return self.next_token(prompt, _ReportingCache(self.network.config, hook))

    def new_cache(self) -> transformers.DynamicCache:
        return transformers.DynamicCache(config=self.network.config)

    def rebuild(
        self, layers: Sequence[Sequence[torch.Tensor]], tokens: int
    ) -> transformers.DynamicCache:
        """Make transformers' cache, which is not paged, of each layer's runs of blocks."""
        cache = self.new_cache()
        for index, runs in enumerate(layers):
            joined = torch.cat(list(runs), BLOCK_AXIS).flatten(1, 2)[:, :tokens].transpose(1, 2)
            cache.update(joined[:1], joined[1:], index)
        if self.device.type == "cuda":
            # The blocks are free only now, and the time belongs to this step.
            torch.cuda.synchronize(self.device)
        return cache

    def decode(self, cache: transformers.DynamicCache, token: int) -> Iterator[int]:
        """Yield the greedy tokens after ``token``, up to and with the end of the text."""
        ends = self.network.generation_config.eos_token_id
        while token not in (ends if isinstance(ends, list) else [ends]):
            token = self.next_token([token], cache)
            yield token

    def next_token(self, tokens: Sequence[int], cache: transformers.DynamicCache) -> int:
        """Add ``tokens`` to the cache, and return the greedy one that follows them."""
        with torch.no_grad():
            inputs = torch.tensor([tokens], device=self.device)
            output = self.network(inputs, past_key_values=cache, use_cache=True, logits_to_keep=1)
        return int(output.logits[0, -1].argmax())

    def _sample_layers(self) -> list[torch.Tensor]:
        """Learn the cache's shapes from a run of one token, which also warms the model up."""
        seen: list[tuple[int, torch.Tensor, torch.Tensor]] = []
        self.prefill([0], lambda layer, keys, values: seen.append((layer, keys, values)))
        expected = range(self.network.config.get_text_config(decoder=True).num_hidden_layers)
        if [layer for layer, keys, values in seen if keys.shape == values.shape] != list(expected):
            raise ValueError(
                f"{self.identity} does not have keys and values of one shape in every layer; "
                "choose a model with plain attention"
            )
        return [keys for _, keys, _ in seen]


def _find_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device(name)
    kind, _, number = name.partition(":")
    if kind != "cuda" or not (number or "0").isdecimal():
        raise ValueError(f"there is no device {name!r}; use cpu, cuda or cuda:N")
    if int(number or 0) >= torch.cuda.device_count():
        raise ValueError(f"PyTorch finds no GPU {name}; check the driver, or use --device cpu")
    return torch.device("cuda", int(number or 0))


def _identify(network: transformers.PreTrainedModel) -> str:
    """Digest the settings and all weights: names and folders differ between hosts."""
    settings = network.config.to_dict()
    for incidental in ("_name_or_path", "transformers_version"):
        settings.pop(incidental, None)
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode())
    for weights in network.state_dict().values():
        digest.update(weights.flatten().view(torch.uint8).numpy())
    dtype = str(network.dtype).removeprefix("torch.")
    return f"{type(network).__name__} {dtype} {digest.hexdigest()[:16]}"

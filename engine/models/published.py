"""A wrapper that gives a causal language model of the transformers library the interface of base.py.

Importing this file imports transformers, which takes seconds, so other modules import it only when needed.
"""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM

from engine.config.families import PublishedSettings
from engine.errors import UserError
from engine.models.base import Cache, LanguageModel, Parts, View
from engine.models.layers import TiedOutput

DROPOUT_SUFFIXES = ("dropout", "dropout_prob", "dropout_rate", "pdrop")


class TransformersCache(Cache):
    hf_cache: Any = None  # This is the KV cache object of the transformers library.


class PublishedModel(LanguageModel):
    sequential = True

    def __init__(self, settings: PublishedSettings, vocab_size: int) -> None:
        super().__init__(settings, vocab_size)
        self.net: Any = AutoModelForCausalLM.from_config(  # type: ignore[no-untyped-call]
            hf_config(settings, vocab_size), dtype=torch.float32, trust_remote_code=False
        )
        embedding, output = self.net.get_input_embeddings(), self.net.get_output_embeddings()
        if output.weight is embedding.weight:
            self.net.set_output_embeddings(TiedOutput(embedding, output.bias))
        # Logits are the largest tensor, and most models can leave out all but the last position's.
        can_skip = "logits_to_keep" in inspect.signature(self.net.forward).parameters
        self._last_logits_only = {"logits_to_keep": 1} if can_skip else {}

    def forward(self, tokens: Tensor) -> Tensor:
        return self.net(tokens, use_cache=False).logits

    def new_cache(self) -> TransformersCache:
        return TransformersCache()

    def next_logits(self, tokens: Tensor, padding: int, cache: Cache | None = None) -> Tensor:
        if not isinstance(cache, TransformersCache):
            output = self.net(tokens[:, -self.context :], use_cache=False, **self._last_logits_only)
            return output.logits[:, -1]
        unread = tokens[:, cache.length :]  # Older versions of transformers call `cache` `past_key_values`.
        output = self.net(unread, cache=cache.hf_cache, use_cache=True, **self._last_logits_only)
        if "cache" in output:  # A model that returns no cache rereads all its tokens each time.
            cache.hf_cache, cache.length = output.cache, tokens.shape[1]
        return output.logits[:, -1]

    @property
    def as_written(self) -> nn.Module:
        return self.net

    @property
    def supports_lora(self) -> bool:
        return any(type(layer) is nn.Linear for layer in blocks_of(self.net).modules())

    def parts(self) -> Parts:
        embedding, output = self.net.get_input_embeddings(), self.net.get_output_embeddings()
        return Parts(embedding, body=[blocks_of(self.net)], outputs=[output])

    def views(self) -> list[View]:
        return [View(f"block {n} output", [block], "values") for n, block in enumerate(blocks_of(self.net))]

    def extra_floats(self, length: int) -> int:
        """Fused attention stores no (T, T) scores, so only the (T, T) mask is counted."""
        return 4 * length


def hf_config(settings: PublishedSettings, vocab_size: int) -> Any:
    """Return the published configuration, with this run's vocabulary size and dropout."""
    try:
        config = AutoConfig.for_model(**settings.their_values)
    except (ValueError, TypeError) as error:
        cause = str(error).partition(". ")[0]
        raise UserError(f"transformers cannot build this model: {cause}.") from None
    use_built_in_kernels(config)
    text = config.get_text_config()
    text.vocab_size = vocab_size
    for key, value in text.to_dict().items():
        if key.endswith(DROPOUT_SUFFIXES) and isinstance(value, int | float):
            setattr(text, key, settings.dropout)
        if key in ("pad_token_id", "bos_token_id", "eos_token_id") and isinstance(value, int):
            setattr(text, key, value if value < vocab_size else None)
    return config


def use_built_in_kernels(config: Any) -> None:
    """Ignore any kernels that config.json names, since transformers would download and run them."""
    config._attn_implementation = config._experts_implementation = None


def blocks_of(net: Any) -> nn.ModuleList:
    """Find the list of blocks. Each architecture has its own name for it, but it is the largest list."""
    lists = (layer for layer in net.get_decoder().modules() if isinstance(layer, nn.ModuleList))
    return max(lists, key=lambda layers: sum(weight.numel() for weight in layers.parameters()))


def our_weights(net: Any) -> dict[str, Tensor]:
    """Return a transformers model's weights, under the names that they have in a `PublishedModel`."""
    weights: dict[str, Tensor] = net.state_dict(prefix="net.")
    output = net.get_output_embeddings()
    if output.weight is net.get_input_embeddings().weight:
        name = next(name for name, layer in net.named_modules(prefix="net") if layer is output)
        del weights[f"{name}.weight"]
    return weights

"""A causal language model of the transformers library, fitted to the contract.

Importing this file imports transformers, which takes seconds, so others import it only when they need it.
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

DROPOUT_KEYS = ("dropout", "dropout_prob", "dropout_rate", "pdrop")  # how such a key's name ends


class TransformersCache(Cache):
    theirs: Any = None  # transformers' own key-value cache


class PublishedModel(LanguageModel):
    sequential = True

    def __init__(self, settings: PublishedSettings, vocab_size: int) -> None:
        super().__init__(settings, vocab_size)
        self.net: Any = AutoModelForCausalLM.from_config(  # type: ignore[no-untyped-call]
            their_config(settings, vocab_size), dtype=torch.float32, trust_remote_code=False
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
            return self.net(tokens[:, -self.context :], use_cache=False, **self._last_logits_only).logits[
                :, -1
            ]
        unread = tokens[:, cache.length :]
        output = self.net(unread, cache=cache.theirs, use_cache=True, **self._last_logits_only)
        if "cache" in output:  # a model without one reads all its tokens again each time
            cache.theirs, cache.length = output.cache, tokens.shape[1]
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
        """Fused attention keeps no score for each pair of positions, but its mask has a number for each."""
        return 4 * length


def their_config(settings: PublishedSettings, vocab_size: int) -> Any:
    """The published configuration, with our vocabulary and our dropout."""
    try:
        config = AutoConfig.for_model(**settings.their_values)
    except (ValueError, TypeError) as error:
        cause = str(error).partition(". ")[0]
        raise UserError(f"transformers cannot build this model: {cause}.") from None
    use_built_in_kernels(config)
    text = config.get_text_config()
    text.vocab_size = vocab_size
    for key, value in text.to_dict().items():
        if key.endswith(DROPOUT_KEYS) and isinstance(value, int | float):
            setattr(text, key, settings.dropout)
        if key in ("pad_token_id", "bos_token_id", "eos_token_id") and isinstance(value, int):
            setattr(text, key, value if value < vocab_size else None)
    return config


def use_built_in_kernels(config: Any) -> None:
    """A config.json may name kernels on the hub, which transformers would download and run."""
    config._attn_implementation = config._experts_implementation = None


def blocks_of(net: Any) -> nn.ModuleList:
    """Each architecture has its own name for the list of its blocks, but it is always the largest list."""
    lists = (layer for layer in net.get_decoder().modules() if isinstance(layer, nn.ModuleList))
    return max(lists, key=lambda layers: sum(weight.numel() for weight in layers.parameters()))


def our_weights(net: Any) -> dict[str, Tensor]:
    """The weights of one of transformers' models, under the names that they have in a `PublishedModel`."""
    weights: dict[str, Tensor] = net.state_dict(prefix="net.")
    output = net.get_output_embeddings()
    if output.weight is net.get_input_embeddings().weight:
        name = next(name for name, layer in net.named_modules(prefix="net") if layer is output)
        del weights[f"{name}.weight"]
    return weights

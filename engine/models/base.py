"""The interface between a model and the rest of the engine."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from engine.config import ModelSettings

ViewKind = Literal["values", "tanh", "sigmoid", "relu", "attention"]


@dataclass(frozen=True)
class Parts:
    """A model's layers, grouped by role. Optimizers, freezing and fine-tuning use this instead of names."""

    embedding: nn.Embedding | None = None
    position: nn.Embedding | None = None
    body: Sequence[nn.Module] = ()  # These lie between the embeddings and the output layers.
    outputs: Sequence[nn.Module | None] = ()  # These produce the logits.
    ngrams: nn.Module | None = None  # N-gram embeddings can memorise the data, so they get weight decay.


@dataclass(frozen=True)
class View:
    """Layers whose activations are shown under one title by the probes, which look inside a model."""

    title: str
    layers: Sequence[nn.Module]
    kind: ViewKind  # For an activation function, this decides which values count as saturated or dead.


@dataclass(frozen=True)
class Stack:
    """The blocks along a residual stream. A probe can read the stream after any block, or ablate one."""

    blocks: Sequence[nn.Module]
    attentions: Sequence[nn.Module]  # This is each block's layer that outputs (B, heads, T, D).
    final_norm: nn.Module  # This follows the last block.


@dataclass(frozen=True)
class LrSearch:
    """Replacements for the learning-rate finder's two rules: which rates to try, and which one to pick."""

    rates: Callable[[float, float, int], Sequence[float]]  # (lowest, highest, count) -> rates
    pick: Callable[[list[float], list[float]], float]  # (rates, losses) -> the best rate


class Cache:
    """A model's state during sampling, such as a KV cache. With it, each token is processed only once."""

    length = 0  # This many tokens have been processed.


class LanguageModel(nn.Module):
    """A model that maps a window of `context` tokens to the next token's logits: (B, T) -> (B, V)."""

    sequential = False  # This is true of a model that predicts after every token: (B, T) -> (B, T, V).

    def __init__(self, settings: ModelSettings, vocab_size: int) -> None:
        super().__init__()
        self.settings = settings
        self.context = settings.context

    @property
    def as_written(self) -> nn.Module:
        """The module whose layer names are shown to the user. A wrapper returns the module that it wraps."""
        return self

    def file_names(self) -> dict[str, str]:
        """Map the file names that appear in tracebacks to the names that the user knows."""
        return {}

    def initialise(self, tokens_are_words: bool) -> None:
        """Set the weights of a new model. Unless this is overridden, they keep torch's defaults."""

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor | None:
        """Return a loss to minimise instead of the cross-entropy, or None.

        `logits` is (N, V), and `targets` is (N,). A negative target marks padding.
        """
        return None

    def nats(self, tokens: Tensor, targets: Tensor, *packing: Tensor) -> Tensor:
        """Return the cross-entropy of each unpadded target, in order. `packing` is an optional `pos_ids`."""
        logits, targets = self(tokens, *packing).flatten(0, -2).float(), targets.flatten()
        return F.cross_entropy(logits, targets, reduction="none")[targets >= 0]

    def lr_search(self) -> LrSearch | None:
        return None

    def count(self, contexts: Tensor, targets: Tensor) -> None:
        """Train a count-based model on one chunk of the data. `contexts` is (N, T), and `targets` is (N,)."""
        raise NotImplementedError

    def parts(self) -> Parts:
        """By default, the first layer is taken to be `self.embedding`, and the last `self.output`."""
        layers = dict(self.named_children())
        embedding, output = layers.pop("embedding", None), layers.pop("output", None)
        assert isinstance(embedding, nn.Embedding | None)
        return Parts(embedding, body=list(layers.values()), outputs=[output])

    def views(self) -> list[View]:
        return []

    def stack(self) -> Stack | None:
        return None

    @property
    def supports_lora(self) -> bool:
        """Whether the body is a stack of blocks whose linear layers can take LoRA adapters."""
        return self.stack() is not None

    def extra_floats(self, length: int) -> int:
        """Estimate the floats that training stores per prediction, outside the linear and norm layers."""
        return 0

    def new_cache(self) -> Cache | None:
        """Return an empty cache, or None if the model must reread its whole context for each new token."""
        return None

    def next_logits(self, tokens: Tensor, padding: int, cache: Cache | None = None) -> Tensor:
        """Return the next token's logits, (B, V). The tokens are cropped or padded to fit the context."""
        window = tokens[:, -self.context :]
        return self(F.pad(window, (self.context - window.shape[1], 0), value=padding))


class SequenceModel(LanguageModel):
    """A model that predicts after every token: (B, T) -> (B, T, V). It can be fine-tuned on labels."""

    sequential = True

    @property
    def supports_shared_prefix(self) -> bool:
        """Whether `pos_ids` may restart from n, so that packed sequences share a row's first n tokens."""
        return False

    def state_width(self) -> int:
        """Return the width of the hidden state that a classification head takes."""
        return self.settings.embedding_dim

    def forward(self, tokens: Tensor, pos_ids: Tensor | None = None) -> Tensor:
        return self.logits(self.states(tokens, pos_ids))

    def states(self, tokens: Tensor, pos_ids: Tensor | None = None, cache: Any = None) -> Tensor:
        """Return the final hidden state at each position: (B, T) -> (B, T, C).

        `pos_ids` gives each token's position when several short sequences are packed into one row. It
        restarts from 0 for each sequence, and the sequences must not see each other.
        With a `cache` from `new_cache`, `tokens` continue the tokens of the earlier calls.
        """
        raise NotImplementedError

    def logits(self, states: Tensor) -> Tensor:
        """Turn hidden states into logits: (..., C) -> (..., V)."""
        raise NotImplementedError

    def next_logits(self, tokens: Tensor, padding: int, cache: Cache | None = None) -> Tensor:
        unread = tokens[:, cache.length :] if cache else tokens[:, -self.context :]
        states = self.states(unread, cache=cache)
        if cache:
            cache.length = tokens.shape[1]
        return self.logits(states[:, -1])


def parameters_of(*layers: nn.Module | None) -> set[Tensor]:
    return {parameter for layer in layers if layer is not None for parameter in layer.parameters()}


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Turn off gradients inside the block, and turn off dropout until the next `train()`.

    Do not yield from a job inside the block, or other jobs would run without gradients too.
    """
    if model.training or any(part.training for part in model.children()):
        model.eval()
    with torch.no_grad():
        yield


@contextmanager
def keeping_buffers(model: nn.Module) -> Iterator[None]:
    """Restore the model's buffers afterwards, so that a probe does not move batch norm's statistics."""
    before = {name: buffer.clone() for name, buffer in model.named_buffers()}
    try:
        yield
    finally:
        for name, values in before.items():
            owner, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(owner), attribute, values)

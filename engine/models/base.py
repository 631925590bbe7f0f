"""The contract: all that the rest of the engine may ask of a model."""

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
    """What each layer is for. Optimizers, freezing and fine-tuning go by this, and never by names."""

    embedding: nn.Embedding | None = None  # a row for each token
    position: nn.Embedding | None = None  # a row for each position
    body: Sequence[nn.Module] = ()  # everything between the embeddings and the logits
    outputs: Sequence[nn.Module | None] = ()  # a row for each token, which gives its logit
    ngrams: nn.Module | None = None  # rows for runs of tokens, which unlike the others can memorise the data


@dataclass(frozen=True)
class View:
    """Layers whose output is worth a look, and what to look for in it."""

    title: str
    layers: Sequence[nn.Module]
    kind: ViewKind  # a function's name says which values count as saturated or dead


@dataclass(frozen=True)
class Stack:
    """Blocks that each turn the same x into a new one, so that any of them can be read out or left out."""

    blocks: Sequence[nn.Module]
    attentions: Sequence[nn.Module]  # of each block, the layer that gives (B, heads, T, D)
    finish: nn.Module  # from the last block's x to the states


@dataclass(frozen=True)
class LrSearch:
    """How the lr finder chooses its rates, and one of them."""

    rates: Callable[[float, float, int], Sequence[float]]  # from the lowest, the highest and their number
    pick: Callable[[list[float], list[float]], float]  # from the rates and their losses


class Cache:
    """What a model remembers of the tokens that it has read, so that sampling reads each only once."""

    length = 0  # how many tokens that is


class LanguageModel(nn.Module):
    """Reads a window of `context` tokens, and gives the logits of the next one: (B, T) -> (B, V)."""

    sequential = False  # True if it predicts after every token: (B, T) -> (B, T, V)

    def __init__(self, settings: ModelSettings, vocab_size: int) -> None:
        super().__init__()
        self.settings = settings
        self.context = settings.context

    @property
    def as_written(self) -> nn.Module:
        """The module whose names mean something to the user."""
        return self

    def file_names(self) -> dict[str, str]:
        """What to call its source, where tracebacks have another name for it."""
        return {}

    def initialise(self, tokens_are_words: bool) -> None:
        """Sets the weights of a new model. Without this, they are torch's defaults."""

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor | None:
        """What to minimise in place of the cross-entropy, if anything: (N, V) and (N,) -> one number.

        A negative target is only padding.
        """
        return None

    def nats(self, tokens: Tensor, targets: Tensor, *packing: Tensor) -> Tensor:
        """For scoring: the loss of each target that is no padding, in order."""
        logits, targets = self(tokens, *packing).flatten(0, -2).float(), targets.flatten()
        return F.cross_entropy(logits, targets, reduction="none")[targets >= 0]

    def lr_search(self) -> LrSearch | None:
        """In place of the lr finder's own."""
        return None

    def count(self, contexts: Tensor, targets: Tensor) -> None:
        """How a model that does not learn by gradient learns: (N, T) and (N,), a part of the data."""
        raise NotImplementedError

    def parts(self) -> Parts:
        """This suits a model whose first layer is called `embedding`, and its last `output`."""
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
        """Whether its body is a stack of blocks, whose linear layers can be given adapters."""
        return self.stack() is not None

    def extra_floats(self, length: int) -> int:
        """What training keeps in memory for one prediction, beyond one use of each linear layer and norm."""
        return 0

    def new_cache(self) -> Cache | None:
        """For a model that can sample without reading its whole context again for each token."""
        return None

    def next_logits(self, tokens: Tensor, padding: int, cache: Cache | None = None) -> Tensor:
        """(B, any length) -> (B, V), from as much as fits in the context."""
        window = tokens[:, -self.context :]
        return self(F.pad(window, (self.context - window.shape[1], 0), value=padding))


class SequenceModel(LanguageModel):
    """Predicts after every token at once: (B, T) -> (B, T, V). It can be fine-tuned on labels."""

    sequential = True

    @property
    def supports_shared_prefix(self) -> bool:
        """Whether `positions` may also restart from n, for sequences that share the row's first n tokens."""
        return False

    def state_width(self) -> int:
        """C in `states`, which is what a fine-tuning head reads."""
        return self.settings.embedding_dim

    def forward(self, tokens: Tensor, positions: Tensor | None = None) -> Tensor:
        return self.logits(self.states(tokens, positions))

    def states(self, tokens: Tensor, positions: Tensor | None = None, cache: Any = None) -> Tensor:
        """The last layer at each position: (B, T) -> (B, T, C).

        `positions` restart from 0 where a row holds several short sequences, which must not see each other.
        With a `cache` from `new_cache`, `tokens` continue the ones that were passed with it before.
        """
        raise NotImplementedError

    def logits(self, states: Tensor) -> Tensor:
        """(..., C) -> (..., V)"""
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
    """No gradients, and no dropout until `train()`. A job that yields here passes both to the others."""
    if model.training or any(part.training for part in model.children()):
        model.eval()
    with torch.no_grad():
        yield


@contextmanager
def keeping_buffers(model: nn.Module) -> Iterator[None]:
    """For a look at a model in training mode, where batch norm updates its running statistics."""
    before = {name: buffer.clone() for name, buffer in model.named_buffers()}
    try:
        yield
    finally:
        for name, values in before.items():
            owner, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(owner), attribute, values)

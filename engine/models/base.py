"""The contract: all that the rest of the engine may ask of a model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from engine.config import ModelSettings
from engine.models.kv_cache import KVCache


@dataclass(frozen=True)
class Parts:
    """What each layer is for. Optimizers, freezing and fine-tuning go by this, and never by names."""

    embedding: nn.Embedding | None = None  # a row for each token
    position: nn.Embedding | None = None  # a row for each position
    body: Sequence[nn.Module] = ()  # everything between the embeddings and the logits
    outputs: Sequence[nn.Module | None] = ()  # a row for each token, which gives its logit


@dataclass(frozen=True)
class View:
    """Layers whose output is worth a look, and what to look for in it."""

    title: str
    layers: Sequence[nn.Module]
    kind: Literal["saturation", "sparsity", "attention"]


class LanguageModel(nn.Module):
    """Reads a window of `context` tokens, and gives the logits of the next one: (B, T) -> (B, V)."""

    def __init__(self, settings: ModelSettings, vocab_size: int) -> None:
        super().__init__()
        self.settings = settings
        self.context = settings.context

    def initialise(self, tokens_are_words: bool) -> None:
        """Sets the weights of a new model. Without this, they are torch's defaults."""

    def count(self, stream: Tensor) -> None:
        """How a model that does not learn by gradient learns."""
        raise NotImplementedError

    def parts(self) -> Parts:
        """This suits a model whose first layer is called `embedding`, and its last `output`."""
        layers = dict(self.named_children())
        embedding, output = layers.pop("embedding", None), layers.pop("output", None)
        assert isinstance(embedding, nn.Embedding | None)
        return Parts(embedding, body=list(layers.values()), outputs=[output])

    def views(self) -> list[View]:
        return []

    def floats_per_pair(self) -> int:
        """What training keeps in memory for each pair of positions, as attention does with its scores."""
        return 0

    def new_cache(self) -> KVCache | None:
        """For a model that can sample without reading its whole context again for each token."""
        return None

    def next_logits(self, tokens: Tensor, padding: int, cache: KVCache | None = None) -> Tensor:
        """(B, any length) -> (B, V), from as much as fits in the context."""
        window = tokens[:, -self.context :]
        return self(F.pad(window, (self.context - window.shape[1], 0), value=padding))


class SequenceModel(LanguageModel):
    """Predicts after every token at once: (B, T) -> (B, T, V). Its settings say `sequential = True`."""

    def state_width(self) -> int:
        """C in `states`, which is what a fine-tuning head reads."""
        return self.settings.embedding_dim

    def forward(self, tokens: Tensor, positions: Tensor | None = None) -> Tensor:
        return self.logits(self.states(tokens, positions))

    def states(self, tokens: Tensor, positions: Tensor | None = None, cache: KVCache | None = None) -> Tensor:
        """The last layer at each position: (B, T) -> (B, T, C).

        `positions` restart from 0 where a row holds several short sequences, which must not see each other.
        With a `cache`, `tokens` continue the ones that were passed with it before.
        """
        raise NotImplementedError

    def logits(self, states: Tensor) -> Tensor:
        """(..., C) -> (..., V)"""
        raise NotImplementedError

    def next_logits(self, tokens: Tensor, padding: int, cache: KVCache | None = None) -> Tensor:
        unread = tokens[:, cache.length :] if cache else tokens[:, -self.context :]
        return self.logits(self.states(unread, cache=cache)[:, -1])


def parameters_of(*layers: nn.Module | None) -> set[Tensor]:
    return {parameter for layer in layers if layer is not None for parameter in layer.parameters()}


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """No gradients, and no dropout until `train()`. A job that yields here passes both to the others."""
    if model.training:
        model.eval()
    with torch.no_grad():
        yield

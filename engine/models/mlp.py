"""Bengio et al. 2003: look the context up in an embedding table, then one hidden layer.

logits = b + U tanh(d + Hx) [+ Wx]        x: the context's embeddings, side by side
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from engine.config import ModelSettings
from engine.models.base import LanguageModel
from engine.models.dropout import Dropout

Array = TypeVar("Array", bound=Any)


class MLP(LanguageModel):
    def __init__(self, settings: ModelSettings, vocab_size: int) -> None:
        super().__init__()
        self.context = settings.block_size
        self.dropout = Dropout(settings.dropout)
        inputs = settings.block_size * settings.embedding_dim
        self.embedding = nn.Embedding(vocab_size, settings.embedding_dim)
        self.hidden = nn.Linear(inputs, settings.hidden_units)  # H and d
        self.output = nn.Linear(settings.hidden_units, vocab_size)  # U and b
        self.direct = nn.Linear(inputs, vocab_size, bias=False) if settings.direct else None  # W

        for parameter in self.parameters():
            nn.init.normal_(parameter)
        if settings.init == "scaled":
            with torch.no_grad():
                self.hidden.weight.div_(inputs**0.5)  # keeps tanh out of its flat tails
                self.hidden.bias.mul_(0.01)
                self.output.weight.mul_(0.01)  # logits near zero: every token starts equally likely
                self.output.bias.zero_()
                if self.direct is not None:
                    self.direct.weight.zero_()

    def forward(self, tokens: Tensor, positions: Tensor | None = None) -> Tensor:
        _, _, logits = self.activations(tokens)
        return logits.unsqueeze(1)  # (B, 1, V)

    def activations(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = self.embedding(tokens).flatten(1)  # (B, T) -> (B, T, C) -> (B, T * C)
        h, logits = layers(x, *self.weights(), lambda a: self.dropout(tanh(a)))
        if self.direct is not None:
            logits = logits + self.direct(x)
        return x, h, logits

    def weights(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self.hidden.weight.T, self.hidden.bias, self.output.weight.T, self.output.bias


def layers(
    x: Array, H: Array, d: Array, U: Array, b: Array, activation: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """The network itself. It runs on NumPy arrays too, which the hand-derived training step relies on."""
    h = activation(x @ H + d)  # (B, hidden)
    return h, h @ U + b  # (B, V)


def tanh(x: Tensor) -> Tensor:
    """The same function as torch.tanh, which is several times slower on some processors."""
    return 2 * torch.sigmoid(2 * x.float()) - 1

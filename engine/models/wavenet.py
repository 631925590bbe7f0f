"""A WaveNet, as in makemore's fifth lecture: the context is joined two at a time, in a tree.

a b   c d   e f   g h
 ab    cd    ef    gh         each layer: tanh(norm(W [left, right])), with one W for all its pairs
   abcd        efgh
       abcdefgh

An MLP squeezes the whole context into one layer at once. Here, doubling the context adds one layer.
Shapes: B batch, T positions, C channels, V vocabulary.
"""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from engine.config.fields import setting
from engine.config.model import ModelSettings
from engine.models.base import LanguageModel, View
from engine.models.layers import Activation, activation_views, norm_layer


class WaveNet(LanguageModel):
    settings: "Settings"

    def __init__(self, settings: "Settings", vocab_size: int) -> None:
        super().__init__(settings, vocab_size)
        depth = max(1, math.ceil(math.log2(self.context)))
        widths = [settings.embedding_dim] + [settings.hidden_size] * (depth - 1)
        self.embedding = nn.Embedding(vocab_size, settings.embedding_dim)
        self.levels = nn.Sequential(*(Level(width, settings) for width in widths))
        self.output = nn.Linear(settings.hidden_size, vocab_size)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens)  # (B, T) -> (B, T, C)
        x = self.levels(x)  # Each level halves T, down to (B, 1, hidden).
        return self.output(x[:, 0])  # (B, V)

    @torch.no_grad()
    def initialise(self, tokens_are_words: bool) -> None:
        for layer in self.modules():
            if isinstance(layer, nn.Linear):  # A sum of n inputs is about sqrt(n) times as large as one.
                layer.weight.normal_(std=layer.in_features**-0.5)
        self.output.weight.mul_(0.1)  # Every token starts out about equally likely.
        self.output.bias.zero_()
        if tokens_are_words:  # Most words are too rare for training to undo a large random embedding.
            self.embedding.weight.mul_(0.1)

    def views(self) -> list[View]:
        return activation_views(self, self.settings.activation)

    def extra_floats(self, length: int) -> int:
        return 6 * self.context * self.settings.hidden_size  # The tree has about as many pairs as tokens.


class Level(nn.Module):
    """One level of the tree. It concatenates neighbouring positions in pairs, and applies a hidden layer."""

    def __init__(self, width: int, settings: "Settings") -> None:
        super().__init__()
        norm = norm_layer(settings.norm, settings.hidden_size, settings.norm_momentum)
        self.linear = nn.Linear(2 * width, settings.hidden_size, bias=settings.norm != "batch")
        self.activation = Activation(norm, settings.activation, settings.dropout)

    def forward(self, x: Tensor) -> Tensor:
        B, T, C = x.shape
        if T % 2:  # The oldest position has no partner, so it is paired with zeros.
            x = F.pad(x, (0, 0, 1, 0))
        pairs = x.reshape(B, -1, 2 * C)  # (B, T / 2, 2 * C)
        return self.activation(self.linear(pairs))


class Settings(ModelSettings):
    name = "A WaveNet"
    about = "merges neighbouring positions in pairs, layer by layer"

    activation: Literal["tanh", "sigmoid", "relu", "gelu", "none"] = setting(
        "tanh", "The nonlinearity after each hidden layer."
    )
    norm: Literal["none", "batch", "layer"] = setting(
        "batch", "Batch norm or layer norm in each hidden layer.", basic=True
    )
    norm_momentum: float = setting(
        0.1, "The momentum of batch norm's running statistics.", only={"model.norm": ("batch",)}, gt=0, le=1
    )

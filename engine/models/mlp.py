"""Bengio et al. 2003: look the context up in an embedding table, then one hidden layer.

x      = the embeddings of the last few tokens, side by side
h      = tanh(Hx + d)
logits = Uh + b                 with direct connections, + Wx

Shapes: B batch, T tokens of context, C numbers in an embedding, V vocabulary.
"""

from typing import Literal

import torch
from torch import Tensor, nn

from engine.config.fields import setting
from engine.config.model import ModelSettings
from engine.models.base import LanguageModel, Parts, View


class MLP(LanguageModel):
    settings: "Settings"

    def __init__(self, settings: "Settings", vocab_size: int) -> None:
        super().__init__(settings, vocab_size)
        inputs = self.context * settings.embedding_dim
        self.embedding = nn.Embedding(vocab_size, settings.embedding_dim)
        self.hidden = nn.Linear(inputs, settings.hidden_size)  # H and d
        self.activation = nn.Tanh()
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(settings.hidden_size, vocab_size)  # U and b
        self.direct = nn.Linear(inputs, vocab_size, bias=False) if settings.direct else None  # W

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens)  # (B, T) -> (B, T, C)
        x = x.flatten(1)  # (B, T * C)
        h = self.activation(self.hidden(x))  # (B, hidden)
        logits = self.output(self.dropout(h))  # (B, V)
        if self.direct is not None:
            logits = logits + self.direct(x)
        return logits

    @torch.no_grad()
    def initialise(self, tokens_are_words: bool) -> None:
        for parameter in self.parameters():
            parameter.normal_()
        if self.settings.init == "classic":
            return
        # A sum of n inputs is about sqrt(n) times as large as one, which would push tanh into its flat tails.
        self.hidden.weight.div_(self.hidden.in_features**0.5)
        self.hidden.bias.mul_(0.01)
        # With logits near zero, every token starts out equally likely.
        self.output.weight.mul_(0.01)
        self.output.bias.zero_()
        if self.direct is not None:
            self.direct.weight.zero_()
        if tokens_are_words:  # most words are too rare ever to outgrow a large random start
            self.embedding.weight.mul_(0.1)

    def parts(self) -> Parts:
        return Parts(self.embedding, body=[self.hidden], outputs=[self.output, self.direct])

    def views(self) -> list[View]:
        return [View("hidden units, after tanh", [self.activation], "saturation")]


class Settings(ModelSettings):
    name = "An MLP"
    about = "Bengio's network"

    init: Literal["classic", "scaled"] = setting(
        "scaled", "classic: all weights from N(0, 1). scaled: starts out unsure, and learns sooner."
    )
    direct: bool = setting(False, "Bengio's direct connections from embeddings to logits.")

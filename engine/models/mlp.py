"""Bengio et al. 2003: an MLP that embeds the last few tokens, and passes them through a hidden layer.

x      = the embeddings of the last few tokens, concatenated
h      = tanh(Hx + d)
logits = Uh + b                 with direct connections, + Wx

`Settings`, at the end, can add hidden layers and norms, and replace tanh with another activation.
Shapes: B batch, T tokens of context, C embedding size, V vocabulary.
"""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from engine.config.fields import setting
from engine.config.model import ModelSettings
from engine.models.base import LanguageModel, Parts, View
from engine.models.layers import Activation, activation_views, norm_layer

# Kaiming's gain makes up for how much an activation shrinks its input. By convention, sigmoid's gain is 1.
GAINS = {"tanh": 5 / 3, "sigmoid": 1, "relu": math.sqrt(2), "gelu": math.sqrt(2), "none": 1}


class MLP(LanguageModel):
    settings: "Settings"

    def __init__(self, settings: "Settings", vocab_size: int) -> None:
        super().__init__(settings, vocab_size)
        inputs, width = self.context * settings.embedding_dim, settings.hidden_size
        bias = settings.norm != "batch"  # Batch norm subtracts the mean, which would cancel a bias.
        last_norm = settings.norm if settings.output_norm else "none"

        def activation() -> Activation:
            norm = norm_layer(settings.norm, width, settings.norm_momentum)
            return Activation(norm, settings.activation, settings.dropout)

        self.embedding = nn.Embedding(vocab_size, settings.embedding_dim)
        self.hidden = nn.Linear(inputs, width, bias)  # H and d
        self.activation = activation()
        self.deeper = nn.Sequential()
        for _ in range(settings.layers - 1):
            self.deeper.extend([nn.Linear(width, width, bias), activation()])
        self.output = nn.Linear(width, vocab_size, bias=last_norm != "batch")  # U and b
        self.output_norm = norm_layer(last_norm, vocab_size, settings.norm_momentum)
        self.direct = nn.Linear(inputs, vocab_size, bias=False) if settings.direct else None  # W

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens)  # (B, T) -> (B, T, C)
        x = x.flatten(1)  # (B, T * C)
        h = self.activation(self.hidden(x))  # (B, hidden)
        h = self.deeper(h)  # This is empty unless there are further hidden layers.
        logits = self.output_norm(self.output(h))  # (B, V)
        if self.direct is not None:
            logits = logits + self.direct(x)
        return logits

    @torch.no_grad()
    def initialise(self, tokens_are_words: bool) -> None:
        init = self.settings.init
        for layer in self.modules():
            if isinstance(layer, nn.Embedding | nn.Linear):
                for parameter in layer.parameters():
                    parameter.normal_(std=0 if init == "zero" else 1)
        if init in ("classic", "zero"):
            return

        # A sum of n inputs is about sqrt(n) times as large as one input, which would saturate tanh.
        gain = GAINS[self.settings.activation] if init == "kaiming" else 1
        for layer in (self.hidden, *self.deeper):
            if isinstance(layer, nn.Linear):
                layer.weight.div_(layer.in_features**0.5 / gain)
                if layer.bias is not None:
                    layer.bias.mul_(0.01)

        # With logits near zero, every token starts out equally likely.
        if isinstance(self.output_norm, nn.BatchNorm1d | nn.LayerNorm):  # A norm would undo small weights.
            self.output.weight.div_(self.output.in_features**0.5)
            self.output_norm.weight.fill_(0.1)
        else:
            self.output.weight.mul_(0.01)
        if self.output.bias is not None:
            self.output.bias.zero_()
        if self.direct is not None:
            self.direct.weight.zero_()
        if tokens_are_words:  # Most words are too rare for training to undo a large random embedding.
            self.embedding.weight.mul_(0.1)

    def parts(self) -> Parts:
        body = [self.hidden, self.activation, self.deeper]
        return Parts(self.embedding, body=body, outputs=[self.output, self.output_norm, self.direct])

    def views(self) -> list[View]:
        return activation_views(self, self.settings.activation)


class Settings(ModelSettings):
    name = "An MLP"
    about = "Bengio's network"

    layers: int = setting(1, "The number of hidden layers.", basic=True, ge=1, le=1024)
    activation: Literal["tanh", "sigmoid", "relu", "gelu", "none"] = setting(
        "tanh", "The nonlinearity after each hidden layer."
    )
    norm: Literal["none", "batch", "layer"] = setting(
        "none", "Batch norm or layer norm in each hidden layer.", basic=True
    )
    norm_momentum: float = setting(
        0.1, "The momentum of batch norm's running statistics.", only={"model.norm": ("batch",)}, gt=0, le=1
    )
    output_norm: bool = setting(False, "Normalise the logits too.", only={"model.norm": ("batch", "layer")})
    init: Literal["classic", "scaled", "kaiming", "zero"] = setting(
        "scaled",
        "classic: weights from N(0, 1). scaled: N(0, 1) over sqrt(fan-in), with logits near 0. kaiming: "
        "scaled, times the activation's gain. zero: all 0, so all units stay alike.",
        basic=True,
    )
    direct: bool = setting(False, "Add Bengio's direct connections from the embeddings to the logits.")

    def known_problem(self, steps: float) -> str | None:
        if self.init == "zero":
            return 'From model.init = "zero", no gradient reaches any weight but the last bias.'
        if self.norm == "batch" and steps * self.norm_momentum < 3:
            return "Batch norm's running statistics lag behind so short a run. Raise model.norm_momentum."
        return None

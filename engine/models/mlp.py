"""Bengio et al. 2003: look the context up in an embedding table, then one hidden layer.

logits = b + U tanh(d + Hx) [+ Wx]        x: the context's embeddings, side by side
"""

import torch
from torch import Tensor, nn

from engine.config import ModelSettings
from engine.models.base import LanguageModel
from engine.models.dropout import Dropout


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
                self.hidden.weight /= inputs**0.5  # keeps tanh out of its flat tails
                self.hidden.bias *= 0.01
                self.output.weight *= 0.01  # logits near zero: every token starts equally likely
                self.output.bias.zero_()
                if self.direct is not None:
                    self.direct.weight.zero_()

    def forward(self, tokens: Tensor, positions: Tensor | None = None) -> Tensor:
        _, _, logits = self.activations(tokens)
        return logits.unsqueeze(1)  # (B, 1, V)

    def activations(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = self.embedding(tokens).flatten(1)  # (B, T) -> (B, T, C) -> (B, T * C)
        h = torch.tanh(self.hidden(x))  # (B, hidden)
        logits = self.output(self.dropout(h))  # (B, V)
        if self.direct is not None:
            logits = logits + self.direct(x)
        return x, h, logits
